/* Forward convolution as an implicit GEMM. A column is an output position, and a term is one channel word at
 * one tap. If TILE_DEPTH divides CHANNEL_WORD_COUNT, all terms of an iteration have the same tap and share
 * one bounds check. Otherwise the tap varies fastest. The weights are [group][filter tile][term][filter].
 */

#define ITERATION_COUNT CEIL_DIV(CHANNEL_WORD_COUNT * TAP_COUNT, TILE_DEPTH)
#define ONE_TAP_PER_ITERATION (CHANNEL_WORD_COUNT % TILE_DEPTH == 0)
#define GET_TAP(iteration, term)                                                                 \
    ((ONE_TAP_PER_ITERATION ? (iteration) : (iteration) * TILE_DEPTH + (term)) % TAP_COUNT)
#define GET_CHANNEL_WORD(iteration, term)                                                        \
    (ONE_TAP_PER_ITERATION ? (iteration) / TAP_COUNT * TILE_DEPTH + (term)                       \
                           : ((iteration) * TILE_DEPTH + (term)) / TAP_COUNT)
#define VEC4S_PER_TERM (TILE_FILTERS * WEIGHT_WORD_COUNT / 4) /* of weights */

/* Maps a cooperative loop's index to a position and a term, so that the loads coalesce. */
#define POSITION_INDEX(index) (CHANNELS_LAST ? (index) / TILE_DEPTH : (index) % TILE_COLUMNS)
#define TERM_INDEX(index) (CHANNELS_LAST ? (index) % TILE_DEPTH : (index) / TILE_COLUMNS)
/* A work-item's columns are ITEMS_X positions apart, so that the output stores coalesce too. */
#define POSITION_TO_COLUMN(position)                                                             \
    ((position) / (4 * ITEMS_X) * 4 * ITEMS_X + (position) % ITEMS_X * 4 + (position) / ITEMS_X % 4)

WORK_GROUP_KERNEL conv_forward(FORWARD_PARAMETERS)
{
    const uint filter_tile = get_group_id(0) % (GROUP_COUNT * FILTER_TILE_COUNT),
               group = filter_tile / FILTER_TILE_COUNT;
    const uint first_position = (uint)get_group_id(0) / (GROUP_COUNT * FILTER_TILE_COUNT) * TILE_COLUMNS;
    global const STORAGE_TYPE *samples = (global const STORAGE_TYPE *)input + input_offset;
    global const uint4 *weight_vectors =
        (global const uint4 *)weights + filter_tile * (ITERATION_COUNT * TILE_DEPTH * VEC4S_PER_TERM);

    local OperandTile tiles[2];
    local InputPosition windows[TILE_COLUMNS];
    local int position_offsets[TILE_COLUMNS];
    COOPERATIVE_FOR(TILE_COLUMNS, n, index) {
        int offset;
        windows[index] = get_window_origin(&layer, first_position + index, &offset);
        position_offsets[index] = offset;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    SUM_TYPE sums[FILTER_BLOCK][COLUMN_BLOCK] = {0};
    DECLARE_TOTALS(HAS_LONG_SUMS * FILTER_BLOCK * COLUMN_BLOCK);
    NO_UNROLL for (uint iteration = 0; iteration <= ITERATION_COUNT; iteration++) {
        FLUSH_SUMS_IF_FULL(sums, TILE_DEPTH)
        uint4 next_weights[ITERATIONS_PER_ITEM(TILE_DEPTH * VEC4S_PER_TERM)];
        WORD_TYPE next_samples[ITERATIONS_PER_ITEM(TILE_DEPTH * TILE_COLUMNS)][SAMPLES_PER_WORD];
        if (iteration < ITERATION_COUNT) {
            COOPERATIVE_FOR(TILE_DEPTH * VEC4S_PER_TERM, n, index)
                next_weights[n] = weight_vectors[iteration * TILE_DEPTH * VEC4S_PER_TERM + index];
            COOPERATIVE_FOR(TILE_DEPTH * TILE_COLUMNS, n, index) {
                const InputPosition window = windows[POSITION_INDEX(index)];
                const InputPosition tap =
                    get_tap_position(&layer, group * CHANNEL_COUNT, GET_TAP(iteration, TERM_INDEX(index)));
                const bool is_in_bounds = is_tap_in_bounds(&layer, window, tap);
                UNROLL for (int lane = 0; lane < SAMPLES_PER_WORD; lane++) {
                    const uint channel =
                        GET_CHANNEL_WORD(iteration, TERM_INDEX(index)) * SAMPLES_PER_WORD + lane;
                    const bool is_valid_channel =
                        CHANNEL_COUNT % (TILE_DEPTH * SAMPLES_PER_WORD) == 0 || channel < CHANNEL_COUNT;
                    const uint offset = window.offset + tap.offset + channel * INPUT_CHANNEL_PITCH(layer);
                    next_samples[n][lane] = (is_in_bounds & is_valid_channel) ? samples[offset] : PAD_VALUE;
                }
            }
        }
        if (iteration > 0)
            multiply_tile(sums, &tiles[(iteration - 1) % 2]);
        if (iteration < ITERATION_COUNT) {
            local OperandTile *tile = &tiles[iteration % 2];
            COOPERATIVE_FOR(TILE_DEPTH * VEC4S_PER_TERM, n, index)
                *(local uint4 *)&tile->filters[index / VEC4S_PER_TERM][index % VEC4S_PER_TERM * 4] =
                    next_weights[n];
            COOPERATIVE_FOR(TILE_DEPTH * TILE_COLUMNS, n, index) {
                WORD_TYPE word = 0;
                UNROLL for (int lane = 0; lane < SAMPLES_PER_WORD; lane++)
                    word = insert_sample(word, next_samples[n][lane], lane);
                tile->columns[TERM_INDEX(index)][POSITION_TO_COLUMN(POSITION_INDEX(index))] =
                    as_uint(finalize_word(word));
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    ADD_TOTALS(sums);

    UNROLL for (int row = 0; row < FILTER_BLOCK; row++) {
        const int filter = filter_tile % FILTER_TILE_COUNT * TILE_FILTERS + FILTER_INDEX(row);
        if (FILTER_COUNT % TILE_FILTERS == 0 || filter < FILTER_COUNT) {
            const Bias bias = biases[biases_offset + (group * FILTER_COUNT + filter) / PHASE_COUNT];
            global SAMPLE_TYPE *filter_output =
                output + output_offset + get_filter_offset(&layer, group * FILTER_COUNT + filter);
            UNROLL for (int n = 0; n < COLUMN_BLOCK; n++) {
                const int offset = position_offsets[n * ITEMS_X + get_local_id(0) % ITEMS_X];
                if (offset >= 0)
                    filter_output[offset] = convert_output(sums[row][n], bias, quantization);
            }
        }
    }
}
