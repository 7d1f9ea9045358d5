/* CPU weight gradient. A register tile of FILTER_BLOCK filters by WEIGHT_BLOCK weights accumulates over the
 * output gradient vectors of a cache block.
 *
 * A task is one split of the cache blocks, one group, and `channel_block` channels: as many as fit the cache.
 * `scratch` holds the packed output gradient as [vector][filter], then the offset of each vector in the
 * packed input, then the packed input. The partial vectors at the row ends are accumulated first, so that
 * one mask can clear their excess lanes.
 */

#define PREFETCHES_PER_VECTOR                                                                    \
    CEIL_DIV(FILTER_BLOCK + STRIDE_Y * STRIDE_X, CEIL_DIV(CHANNEL_COUNT * TAP_COUNT, WEIGHT_BLOCK))

typedef struct {
    global float *gradients, *packed_input;
    global int *input_offsets;
    int partial_vector_count, vector_count;
    VEC(int) partial_vector_mask; /* true in the valid lanes */
} PackedOperands;

INLINE float sum_float_lanes(VEC(float) values)
{
#if VECTOR_WIDTH == 16
    const float8 sums8 = values.lo + values.hi;
#else
    const float8 sums8 = values;
#endif
    const float4 sums4 = sums8.lo + sums8.hi;
    const float2 sums2 = sums4.lo + sums4.hi;
    return sums2.x + sums2.y;
}

/* Packs the output gradient of `block` for one filter, and returns its sum: the block's bias gradient. */
INLINE float pack_gradient(PackedOperands *operands, int filter, global const float *gradient,
                           long filter_offset, int gradient_length, const LayerGeometry *layer,
                           const BlockShape *shape, const CacheBlock *block, int channel_count)
{
    const int aligned_width = block->column_count / VECTOR_WIDTH * VECTOR_WIDTH;
    operands->partial_vector_mask = get_lane_indices() < block->column_count - aligned_width;
    VEC(float) sum = 0;
    int vector_count = 0;
    NO_UNROLL for (int is_partial = 1; is_partial >= 0; is_partial--) {
        operands->partial_vector_count = vector_count;
        NO_UNROLL for (int plane = 0; plane < block->plane_count; plane++) {
            const long block_offset = filter_offset + get_block_offset(layer, block, plane);
            NO_UNROLL for (int row = 0; row < block->row_count; row++)
                NO_UNROLL for (int x = is_partial * aligned_width;
                               x < (is_partial ? block->column_count : aligned_width); x += VECTOR_WIDTH) {
                    const long offset = block_offset + row * layer->output_pitch.y + x * OUTPUT_PITCH_X;
                    const VEC(float) values = load_strided(gradient, gradient_length, offset, OUTPUT_PITCH_X);
                    sum += is_partial ? operands->partial_vector_mask ? values : 0 : values;
                    STORE(float, values,
                          operands->gradients + (vector_count * FILTER_BLOCK + filter) * VECTOR_WIDTH);
                    operands->input_offsets[vector_count++] =
                        (plane * channel_count * TAPS_Z * shape->packed_row_count + row * PACKED_STRIDE_Y)
                        * PACKED_PHASE_COUNT * shape->pitch + x;
                }
        }
    }
    operands->vector_count = vector_count;
    return sum_float_lanes(sum);
}

/* Adds the products for the gradient vectors in [start, end) to `sums`. */
INLINE void accumulate_vectors(VEC(float) sums[FILTER_BLOCK][WEIGHT_BLOCK], const PackedOperands *operands,
                               global const float **tap_inputs, int start, int end, PrefetchQueue *queue)
{
    NO_UNROLL for (long n = start; n < end; n++) {
        issue_prefetches(queue, PREFETCHES_PER_VECTOR);
        UNROLL for (int tap = 0; tap < WEIGHT_BLOCK; tap++)
            UNROLL for (int filter = 0; filter < FILTER_BLOCK; filter++)
                sums[filter][tap] +=
                    LOAD(float, operands->gradients + (n * FILTER_BLOCK + filter) * VECTOR_WIDTH)
                    * LOAD(float, tap_inputs[tap] + operands->input_offsets[n]);
    }
}

/* Adds one cache block to the partial gradients of `weight_count` weights of `filter_count` filters. */
NOINLINE void accumulate_block(global float *restrict partials, const PackedOperands *operands_pointer,
                               const BlockShape *shape, int filter_count, int weight_count,
                               PrefetchQueue *caller_queue)
{
    PrefetchQueue queue = *caller_queue;
    const PackedOperands operands = *operands_pointer;
    NO_UNROLL for (int first_weight = 0; first_weight < weight_count; first_weight += WEIGHT_BLOCK) {
        global const float *tap_inputs[WEIGHT_BLOCK];
        VEC(float) sums[FILTER_BLOCK][WEIGHT_BLOCK];
        UNROLL for (int tap = 0; tap < WEIGHT_BLOCK; tap++) {
            const uint weight = MIN(first_weight + tap, weight_count - 1);
            tap_inputs[tap] =
                operands.packed_input
                + weight / (TAPS_Y * TAPS_X) * shape->packed_row_count * PACKED_PHASE_COUNT * shape->pitch
                + get_tap_offset(weight / TAPS_X % TAPS_Y, weight % TAPS_X, shape->pitch);
        }
        UNROLL for (int n = 0; n < FILTER_BLOCK * WEIGHT_BLOCK; n++)
            sums[n / WEIGHT_BLOCK][n % WEIGHT_BLOCK] = 0;
        accumulate_vectors(sums, &operands, tap_inputs, 0, operands.partial_vector_count, &queue);
        UNROLL for (int n = 0; n < FILTER_BLOCK * WEIGHT_BLOCK; n++)
            sums[n / WEIGHT_BLOCK][n % WEIGHT_BLOCK] =
                operands.partial_vector_mask ? sums[n / WEIGHT_BLOCK][n % WEIGHT_BLOCK] : 0;
        accumulate_vectors(sums, &operands, tap_inputs, operands.partial_vector_count, operands.vector_count,
                           &queue);
        UNROLL for (int n = 0; n < FILTER_BLOCK * WEIGHT_BLOCK; n++)
            if (n / WEIGHT_BLOCK < filter_count && first_weight + n % WEIGHT_BLOCK < weight_count)
                partials[n / WEIGHT_BLOCK * GRADIENT_ROW_LENGTH + first_weight + n % WEIGHT_BLOCK] +=
                    sum_float_lanes(sums[n / WEIGHT_BLOCK][n % WEIGHT_BLOCK]);
    }
    *caller_queue = queue;
}

/* The task with the last channel block also computes the bias gradient. */
NOINLINE void run_task(GRADIENT_PARAMETERS, BlockShape shape, int split_count, int channel_block, int task)
{
    const int channel_block_count = CEIL_DIV(CHANNEL_COUNT, channel_block);
    const int first_channel = task % channel_block_count * channel_block,
              group = task / channel_block_count % GROUP_COUNT,
              split = task / channel_block_count / GROUP_COUNT;
    const int channel_count = MIN(channel_block, CHANNEL_COUNT - first_channel),
              gradient_length = layer.batch_size * layer.output_pitch.image;
    const int max_vector_count =
        shape.plane_count * shape.row_count * CEIL_DIV(shape.column_count, VECTOR_WIDTH);
    PackedOperands operands = {scratch};
    operands.input_offsets = (global int *)(scratch + max_vector_count * FILTER_BLOCK * VECTOR_WIDTH);
    operands.packed_input =
        (global float *)operands.input_offsets + CEIL_DIV(max_vector_count, VECTOR_WIDTH) * VECTOR_WIDTH;
    input += input_offset;
    gradient += gradient_offset;
    partials = GET_PARTIAL_ROW(split, group * FILTER_COUNT);
    NO_UNROLL for (int filter = 0; filter < FILTER_COUNT; filter++)
        for (int n = 0; n < channel_count * TAP_COUNT + (first_channel + channel_block >= CHANNEL_COUNT); n++)
            partials[filter * GRADIENT_ROW_LENGTH + first_channel * TAP_COUNT + n] = 0;

    DECLARE_PREFETCH_QUEUE(queue);
    const long block_count = count_cache_blocks(&layer, &shape);
    NO_UNROLL for (int block_index = block_count * split / split_count;
                   block_index < block_count * (split + 1) / split_count; block_index++) {
        const CacheBlock block = get_cache_block(block_index, &layer, &shape);
        pack_input(operands.packed_input, input, &layer, &shape, &block, group, first_channel, channel_count,
                   (Quantization){0});
        NO_UNROLL for (int first_filter = 0; first_filter < FILTER_COUNT; first_filter += FILTER_BLOCK) {
            const int filter_count = MIN(FILTER_BLOCK, FILTER_COUNT - first_filter);
            NO_UNROLL for (int filter = 0; filter < filter_count; filter++) {
                const long filter_offset =
                    (group * FILTER_COUNT + first_filter + filter) * OUTPUT_CHANNEL_PITCH(layer);
                const float bias_sum = pack_gradient(&operands, filter, gradient, filter_offset,
                                                     gradient_length, &layer, &shape, &block, channel_count);
                if (first_channel + channel_block >= CHANNEL_COUNT)
                    partials[(first_filter + filter + 1) * GRADIENT_ROW_LENGTH - 1] += bias_sum;
            }
            const bool is_last_filter_block = first_filter + FILTER_BLOCK >= FILTER_COUNT;
            const CacheBlock next_block = get_cache_block(block_index + is_last_filter_block, &layer, &shape);
            const int next_filter = is_last_filter_block ? 0 : first_filter + FILTER_BLOCK;
            clear_prefetch_queue(&queue);
            if (block_index + is_last_filter_block < block_count) {
                enqueue_output_block(&queue, gradient, &layer, &next_block,
                                     group * FILTER_COUNT + next_filter,
                                     MIN(FILTER_BLOCK, FILTER_COUNT - next_filter));
                if (is_last_filter_block)
                    enqueue_input_block(&queue, input, &layer, &next_block,
                                        group * CHANNEL_COUNT + first_channel, channel_count);
            }
            accumulate_block(partials + first_filter * GRADIENT_ROW_LENGTH + first_channel * TAP_COUNT,
                             &operands, &shape, filter_count, channel_count * TAP_COUNT, &queue);
        }
    }
}

/* The work-items take the tasks round-robin. Each uses `partition_words` words of `scratch`. */
kernel void conv_weight_gradient(GRADIENT_PARAMETERS, BlockShape shape, long partition_words, int split_count,
                                 int channel_block)
{
    const int task_count = split_count * GROUP_COUNT * CEIL_DIV(CHANNEL_COUNT, channel_block);
    NO_UNROLL for (int task = get_global_id(0); task < task_count; task += get_global_size(0))
        run_task(input, gradient, partials, scratch + get_global_id(0) * partition_words, input_offset,
                 gradient_offset, layer, shape, split_count, channel_block, task);
}
