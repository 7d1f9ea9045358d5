/* The weight gradient as an implicit GEMM with a split reduction (split-K). A column is one weight of each
 * filter, and a term is an output position. A work-group's split is `iteration_count` * TILE_DEPTH positions.
 */

#define WEIGHTS_PER_FILTER (CHANNEL_COUNT * TAP_COUNT)
#define COLUMN_TILE_COUNT CEIL_DIV(WEIGHTS_PER_FILTER, TILE_COLUMNS)

WORK_GROUP_KERNEL conv_weight_gradient(GRADIENT_PARAMETERS, int iteration_count)
{
    const uint row_tile = (uint)get_group_id(0) / COLUMN_TILE_COUNT;
    const uint first_weight = get_group_id(0) % COLUMN_TILE_COUNT * TILE_COLUMNS;
    const uint first_filter = row_tile % FILTER_TILE_COUNT * TILE_FILTERS,
               group = row_tile / FILTER_TILE_COUNT % GROUP_COUNT;
    const uint split = row_tile / FILTER_TILE_COUNT / GROUP_COUNT, term = get_local_id(0) % TILE_DEPTH;
    input += input_offset;
    gradient += gradient_offset + (group * FILTER_COUNT + first_filter) * OUTPUT_CHANNEL_PITCH(layer);

    local OperandTile tiles[2];
    local InputPosition taps[TILE_COLUMNS];
    COOPERATIVE_FOR(TILE_COLUMNS, n, index) {
        const uint weight = min(first_weight + index, WEIGHTS_PER_FILTER - 1u);
        taps[index] =
            get_tap_position(&layer, group * CHANNEL_COUNT + weight / TAP_COUNT, weight % TAP_COUNT);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float sums[FILTER_BLOCK][COLUMN_BLOCK] = {0}, bias_sums[ITERATIONS_PER_ITEM(TILE_FILTERS)] = {0};
    DECLARE_TOTALS(HAS_LONG_SPLITS * FILTER_BLOCK * COLUMN_BLOCK);
    NO_UNROLL for (uint iteration = 0; iteration <= iteration_count; iteration++) {
        FLUSH_SUMS_IF_FULL(sums, TILE_DEPTH)
        float next_gradients[ITERATIONS_PER_ITEM(TILE_DEPTH * TILE_FILTERS)],
              next_samples[ITERATIONS_PER_ITEM(TILE_DEPTH * TILE_COLUMNS)];
        if (iteration < iteration_count) {
            int position_offset;
            const InputPosition window = get_window_origin(
                &layer, (split * iteration_count + iteration) * TILE_DEPTH + term, &position_offset);
            COOPERATIVE_FOR(TILE_DEPTH * TILE_FILTERS, n, index) {
                const bool is_valid_filter =
                    FILTER_COUNT % TILE_FILTERS == 0 || first_filter + index / TILE_DEPTH < FILTER_COUNT;
                next_gradients[n] = (is_valid_filter & (position_offset >= 0))
                    ? gradient[position_offset + index / TILE_DEPTH * OUTPUT_CHANNEL_PITCH(layer)] : 0;
            }
            COOPERATIVE_FOR(TILE_DEPTH * TILE_COLUMNS, n, index) {
                const InputPosition tap = taps[index / TILE_DEPTH];
                next_samples[n] =
                    is_tap_in_bounds(&layer, window, tap) ? input[window.offset + tap.offset] : 0;
            }
        }
        if (iteration > 0) {
            local const OperandTile *tile = &tiles[(iteration - 1) % 2];
            multiply_tile(sums, tile);
            if (first_weight == 0)
                COOPERATIVE_FOR(TILE_FILTERS, n, index) {
                    float tile_sum = 0;
                    UNROLL for (int position = 0; position < TILE_DEPTH; position++)
                        tile_sum += as_float(tile->filters[position][index]);
                    bias_sums[n] += tile_sum;
                }
        }
        if (iteration < iteration_count) {
            local OperandTile *tile = &tiles[iteration % 2];
            COOPERATIVE_FOR(TILE_DEPTH * TILE_FILTERS, n, index)
                tile->filters[term][index / TILE_DEPTH] = as_uint(next_gradients[n]);
            COOPERATIVE_FOR(TILE_DEPTH * TILE_COLUMNS, n, index)
                tile->columns[term][index / TILE_DEPTH] = as_uint(next_samples[n]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    ADD_TOTALS(sums);

    partials = GET_PARTIAL_ROW(split, group * FILTER_COUNT + first_filter);
    UNROLL for (int row = 0; row < FILTER_BLOCK; row++)
        UNROLL for (int n = 0; n < COLUMN_BLOCK; n++)
            if (first_filter + FILTER_INDEX(row) < FILTER_COUNT
                && first_weight + COLUMN_INDEX(n) < WEIGHTS_PER_FILTER)
                partials[FILTER_INDEX(row) * GRADIENT_ROW_LENGTH + first_weight + COLUMN_INDEX(n)] =
                    sums[row][n];
    COOPERATIVE_FOR(TILE_FILTERS, n, index)
        if (first_weight == 0 && first_filter + index < FILTER_COUNT)
            partials[index * GRADIENT_ROW_LENGTH + WEIGHTS_PER_FILTER] = bias_sums[n];
}
