/* CPU forward convolution. A tile of FILTER_BLOCK filters by TILE_ROWS rows by one vector stays in registers
 * while all its taps are accumulated.
 *
 * With many filters, this is a GEMM microkernel that reads its columns from the packed input. With few, the
 * tile is tall instead, and the taps of a window column reuse each other's loads.
 *
 * The weights are [group][filter block][slice][i][tap block][TAP_BLOCK_WORDS], and the innermost dimension is
 * [tap word][filter].
 */

#if SAMPLES_PER_WORD == 1 && OUTPUT_PITCH_X == 1 && (USES_AVX512 || USES_AVX2)
#define HAS_NONTEMPORAL_STORES 1
#endif

/* The cache lines that a tile reads and writes, divided by the number of its tap blocks. */
#define PREFETCHES_PER_TAP_BLOCK                                                                 \
    MIN(8, CEIL_DIV(3 * TILE_ROWS * (STRIDE_Y * STRIDE_X * SLICE_COUNT + FILTER_COUNT) * VECTOR_WIDTH, \
                    2 * 16 * FILTER_BLOCK_COUNT * SLICE_COUNT * TAPS_X * TAP_BLOCKS_Y))

/* 1 if a full tile can be written from registers with vector stores. */
#define HAS_VECTOR_STORES (SAMPLES_PER_WORD == 1 && OUTPUT_PITCH_X == 1 && PHASE_COUNT == 1)

typedef VEC(SUM_TYPE) TileSums[FILTER_BLOCK][TILE_ROWS];

/* A non-temporal store bypasses the cache, which avoids reading each cache line before it is written. */
INLINE void store_vector(global SAMPLE_TYPE *output, VEC(SAMPLE_TYPE) values, bool is_nontemporal)
{
#if HAS_NONTEMPORAL_STORES
    /* Inline assembly, because the compiler would merge its non-temporal builtin with the plain store. */
    if (is_nontemporal)
        __asm__("vmovntps %1, %0" : "=m"(*(global VEC(float) *)output) : "v"(values));
    else
#endif
        STORE(SAMPLE_TYPE, values, output);
}

/* Stores the first `lane_count` lanes of `values`. */
INLINE void store_partial_vector(global SAMPLE_TYPE *output, VEC(SAMPLE_TYPE) values, int lane_count)
{
#if USES_AVX512 && OUTPUT_PITCH_X == 1
    const ushort mask = (1 << MAX(lane_count, 0)) - 1;
#define MASKED_STORE(instruction)                                                                \
    __asm__(#instruction " %1, %0 %{%2%}"                                                        \
            : "+m"(*(global PASTE(SAMPLE_TYPE, _unaligned) *)output) : "v"(values), "Yk"(mask))
#if SAMPLES_PER_WORD == 1
    MASKED_STORE(vmovups);
#else
    MASKED_STORE(vmovdqu8);
#endif
#else
    const VECTOR_UNION(SAMPLE_TYPE) samples = {values};
    NO_UNROLL for (int lane = 0; lane < lane_count; lane++)
        output[lane * OUTPUT_PITCH_X] = samples.lanes[lane];
#endif
}

INLINE void compute_tile(TileSums sums, global const WORD_TYPE *packed_input, global const uint *weights,
                         long pitch, long slice_pitch, PrefetchQueue *queue)
{
    UNROLL for (int n = 0; n < FILTER_BLOCK * TILE_ROWS; n++)
        sums[n / TILE_ROWS][n % TILE_ROWS] = 0;
    DECLARE_TOTALS(HAS_LONG_SUMS * FILTER_BLOCK * TILE_ROWS);
    NO_UNROLL for (int slice = 0; slice < SLICE_COUNT; slice++, packed_input += slice_pitch)
        UNROLL_BY(TAP_LOOP_UNROLL) for (int i = 0; i < TAPS_X; i++)
            NO_UNROLL for (int first_j = 0; first_j < TAP_WORDS_Y;
                           first_j += TAP_BLOCK, weights += TAP_BLOCK_WORDS) {
                global const WORD_TYPE *column = packed_input + get_tap_offset(first_j, i, pitch);
#define LOAD_WORD(row, j)                                                                        \
    LOAD(WORD_TYPE, column + (row * PACKED_STRIDE_Y + j * PACKED_DILATION_Y) * PACKED_PHASE_COUNT * pitch)
                /* Branches between unrolled iterations would make the compiler spill registers. */
                if (i % TAP_LOOP_UNROLL == 0) {
                    issue_prefetches(queue, PREFETCHES_PER_TAP_BLOCK * TAP_LOOP_UNROLL);
                    FLUSH_SUMS_IF_FULL(sums, TAP_BLOCK * TAP_LOOP_UNROLL)
                }
                ACCUMULATE_TAP_BLOCK(sums, LOAD_WORD, weights, first_j, i)
            }
    ADD_TOTALS(sums);
}

/* Stores any tile, with bounds checks. `top` and `x` are relative to the plane, not the cache block. */
NOINLINE void store_tile(global SAMPLE_TYPE *tile_output, TileSums sums, global const Bias *biases,
                         int first_filter, int filter_count, const LayerGeometry *layer, int top, int x,
                         Quantization quantization)
{
    NO_UNROLL for (int n = 0; n < filter_count; n++) {
        const Extent phase_size = get_phase_size(layer, first_filter + n);
        const int row_count = MIN(TILE_ROWS, phase_size.y - top), lane_count = phase_size.x - x;
        global SAMPLE_TYPE *output = tile_output + get_filter_offset(layer, first_filter + n);
        NO_UNROLL for (int row = 0; row < row_count; row++, output += layer->output_pitch.y) {
            const VECTOR_UNION(SAMPLE_TYPE) samples = {
                convert_output(sums[n][row], biases[(first_filter + n) / PHASE_COUNT], quantization)};
            if (lane_count < VECTOR_WIDTH)
                store_partial_vector(output, samples.vector, lane_count);
            else if (OUTPUT_PITCH_X == 1)
                STORE(SAMPLE_TYPE, samples.vector, output);
            else
                UNROLL for (int lane = 0; lane < VECTOR_WIDTH; lane++)
                    output[lane * OUTPUT_PITCH_X] = samples.lanes[lane];
        }
    }
}

/* Computes one cache block for one filter block. */
NOINLINE void compute_block(global SAMPLE_TYPE *restrict output,
                            global const WORD_TYPE *restrict packed_input,
                            global const uint *restrict weights, global const Bias *restrict biases,
                            int first_filter, int filter_count, const LayerGeometry *layer,
                            const BlockShape *shape, const CacheBlock *block, Quantization quantization,
                            bool is_nontemporal, PrefetchQueue *caller_queue)
{
    const long pitch = shape->pitch, row_pitch = layer->output_pitch.y,
               filter_pitch = OUTPUT_CHANNEL_PITCH(*layer);
    const int row_count = block->row_count, column_count = block->column_count;
    PrefetchQueue queue = *caller_queue;
    NO_UNROLL for (int top = 0; top < row_count; top += TILE_ROWS)
        NO_UNROLL for (int aligned_x = 0; aligned_x < column_count; aligned_x += VECTOR_WIDTH) {
            /* The last vector overlaps the previous one, because a partial store is slower. */
            const int x = MAX(0, MIN(aligned_x, column_count - VECTOR_WIDTH));
            TileSums sums, spilled_sums;
            compute_tile(sums, packed_input + top * PACKED_STRIDE_Y * PACKED_PHASE_COUNT * pitch + x, weights,
                         pitch, shape->packed_row_count * PACKED_PHASE_COUNT * pitch, &queue);
            global SAMPLE_TYPE *tile_output = output + top * row_pitch + (long)x * OUTPUT_PITCH_X;
            const bool is_full_tile =
                filter_count == FILTER_BLOCK && top + TILE_ROWS <= row_count && column_count >= VECTOR_WIDTH;
            if (HAS_VECTOR_STORES && is_full_tile)
                UNROLL for (int n = 0; n < FILTER_BLOCK; n++)
                    UNROLL for (int row = 0; row < TILE_ROWS; row++)
                        store_vector(tile_output + (first_filter + n) * filter_pitch + row * row_pitch,
                                     convert_output(sums[n][row], biases[first_filter + n], quantization),
                                     is_nontemporal);
            else {
                UNROLL for (int n = 0; n < FILTER_BLOCK * TILE_ROWS; n++)
                    spilled_sums[n / TILE_ROWS][n % TILE_ROWS] = sums[n / TILE_ROWS][n % TILE_ROWS];
                store_tile(tile_output, spilled_sums, biases, first_filter, filter_count, layer,
                           block->top + top, block->left + x, quantization);
            }
        }
    *caller_queue = queue;
}

/* A task is one cache block of one group, and a partition is a contiguous range of tasks. */
NOINLINE void compute_partition(FORWARD_PARAMETERS, BlockShape shape, bool exceeds_cache, int partition,
                                int partition_count)
{
    input += input_offset;
    output += output_offset;
    bool is_nontemporal = false;
#if HAS_NONTEMPORAL_STORES
    is_nontemporal = exceeds_cache && layer.output_size.x % 16 == 0 && (size_t)output % 64 == 0;
#endif
    DECLARE_PREFETCH_QUEUE(queue);
    const long task_count = (long)count_cache_blocks(&layer, &shape) * GROUP_COUNT;
    NO_UNROLL for (int task = task_count * partition / partition_count;
                   task < task_count * (partition + 1) / partition_count; task++) {
        const int group = task % GROUP_COUNT, next_group = (task + 1) % GROUP_COUNT;
        const CacheBlock block = get_cache_block(task / GROUP_COUNT, &layer, &shape);
        const CacheBlock next_block = get_cache_block((task + 1) / GROUP_COUNT, &layer, &shape);
        pack_input(scratch, input, &layer, &shape, &block, group, 0, CHANNEL_WORD_COUNT, quantization);
        clear_prefetch_queue(&queue);
        if (exceeds_cache && task + 1 < task_count) {
            enqueue_input_block(&queue, input, &layer, &next_block, next_group * CHANNEL_COUNT,
                                CHANNEL_COUNT);
            if (FILTER_COUNT <= FILTER_BLOCK && !is_nontemporal)
                enqueue_output_block(&queue, output, &layer, &next_block, next_group * FILTER_COUNT,
                                     FILTER_COUNT);
        }
        NO_UNROLL for (int filter_block = 0; filter_block < FILTER_BLOCK_COUNT; filter_block++)
            compute_block(output + get_block_offset(&layer, &block, 0), scratch,
                          weights + (long)(group * FILTER_BLOCK_COUNT + filter_block)
                                        * SLICE_COUNT * TAPS_X * TAP_BLOCKS_Y * TAP_BLOCK_WORDS,
                          biases + biases_offset, group * FILTER_COUNT + filter_block * FILTER_BLOCK,
                          MIN(FILTER_BLOCK, FILTER_COUNT - filter_block * FILTER_BLOCK), &layer, &shape,
                          &block, quantization, is_nontemporal, &queue);
    }
#if HAS_NONTEMPORAL_STORES
    X86_STORE_FENCE();
#endif
}

/* Each work-item computes one partition, using `partition_words` words of `scratch`.
 * `exceeds_cache` is 1 if the input and output together are too large to stay in the cache. */
kernel void conv_forward(FORWARD_PARAMETERS, BlockShape shape, long partition_words, int exceeds_cache)
{
    compute_partition(input, output, weights, biases, scratch + get_global_id(0) * partition_words,
                      input_offset, output_offset, biases_offset, quantization, layer, shape, exceeds_cache,
                      get_global_id(0), get_global_size(0));
}
