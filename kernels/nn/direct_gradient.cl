/* GPU direct weight gradient with a split reduction, for layers with few channels or few filters.
 *
 * A work-group reduces one split of the thread tiles for one patch of weights: FILTER_BLOCK filters, one
 * slice, and TAP_BLOCK by PATCH_WIDTH taps. Each work-item accumulates the entire patch, and the work-group
 * then adds up those sums in local memory.
 *
 *   ONE_SPLIT_PER_ITEM  1 if the groups are interleaved in memory. Each work-item then reduces a split and a
 *                       patch by itself, so that adjacent work-items read adjacent channels
 *
 * The output must have at least TILE_ROWS rows.
 */

#define PATCHES_X CEIL_DIV(TAPS_X, PATCH_WIDTH)
#define PATCH_COUNT (CHANNEL_COUNT * TAPS_Z * TAP_BLOCKS_Y * PATCHES_X)
#define SUMS_PER_FILTER (TAP_BLOCK * PATCH_WIDTH + 1) /* the last is the bias gradient */
#define ITEMS_PER_SPLIT (ONE_SPLIT_PER_ITEM ? 1 : LOCAL_SIZE)
#define REDUCTION_BATCH MIN(ITEMS_PER_SPLIT, 16) /* the sums that are reduced in local memory at a time */

WORK_GROUP_KERNEL conv_weight_gradient(GRADIENT_PARAMETERS, int iteration_count)
{
    const uint task = ONE_SPLIT_PER_ITEM ? get_global_id(0) : get_group_id(0),
               item = ONE_SPLIT_PER_ITEM ? 0 : get_local_id(0);
    const uint patch = task % PATCH_COUNT, filter_block = task / PATCH_COUNT % FILTER_BLOCK_COUNT;
    const uint group = task / PATCH_COUNT / FILTER_BLOCK_COUNT % GROUP_COUNT;
    const uint split = task / PATCH_COUNT / FILTER_BLOCK_COUNT / GROUP_COUNT,
               slice = patch / (TAP_BLOCKS_Y * PATCHES_X);
    const int first_i = patch % PATCHES_X * PATCH_WIDTH,
              first_j = patch / PATCHES_X % TAP_BLOCKS_Y * TAP_BLOCK;
    input += input_offset;
    gradient += gradient_offset;

    float sums[FILTER_BLOCK * SUMS_PER_FILTER] = {0};
    DECLARE_TOTALS(HAS_LONG_SPLITS * FILTER_BLOCK * SUMS_PER_FILTER);
    const uint end_tile =
        min((uint)count_thread_tiles(&layer), (split + 1) * iteration_count * ITEMS_PER_SPLIT);
    NO_UNROLL for (uint tile_index = split * iteration_count * ITEMS_PER_SPLIT + item; tile_index < end_tile;
                   tile_index += ITEMS_PER_SPLIT) {
        FLUSH_SUMS_IF_FULL(sums, TILE_ROWS)
        /* The last tile of a column is shifted up, so that no sample outside a window is multiplied. */
        TileOrigin origin = get_thread_tile_origin(tile_index, &layer);
        const int overlap_rows = max(0, origin.y + TILE_ROWS - layer.output_size.y);
        origin.y -= overlap_rows;
        float gradients[FILTER_BLOCK][TILE_ROWS];
        UNROLL for (int filter = 0; filter < FILTER_BLOCK; filter++) {
            const int filter_index = filter_block * FILTER_BLOCK + filter,
                      clamped_index =
                          FILTER_COUNT % FILTER_BLOCK ? min(filter_index, FILTER_COUNT - 1) : filter_index;
            const int tile_offset = GET_TILE_OFFSET(&layer, origin, group * FILTER_COUNT + clamped_index);
            UNROLL for (int row = 0; row < TILE_ROWS; row++) {
                gradients[filter][row] =
                    row >= overlap_rows ? gradient[tile_offset + row * layer.output_pitch.y] : 0;
                sums[filter * SUMS_PER_FILTER + SUMS_PER_FILTER - 1] += gradients[filter][row];
            }
        }
        UNROLL for (int i = 0; i < PATCH_WIDTH; i++) {
            float column[SLOT_COUNT];
            load_column(column, input, &layer, origin, group * CHANNEL_COUNT + slice / TAPS_Z, slice % TAPS_Z,
                        first_j, first_i + i, true, (Quantization){0});
            UNROLL for (int row = 0; row < TILE_ROWS; row++)
                UNROLL for (int j = 0; j < TAP_BLOCK; j++)
                    UNROLL for (int filter = 0; filter < FILTER_BLOCK; filter++)
                        sums[filter * SUMS_PER_FILTER + j * PATCH_WIDTH + i] +=
                            gradients[filter][row] * column[SLOT_INDEX(row, j)];
        }
    }
    ADD_TOTALS(sums);

#if !ONE_SPLIT_PER_ITEM
    local float item_sums[REDUCTION_BATCH][LOCAL_SIZE + 1];
#endif
    UNROLL for (int first_sum = 0; first_sum < FILTER_BLOCK * SUMS_PER_FILTER; first_sum += REDUCTION_BATCH) {
#if ONE_SPLIT_PER_ITEM
        const float split_sum = sums[first_sum];
#else
        UNROLL for (int n = 0; n < REDUCTION_BATCH; n++)
            item_sums[n][item] = sums[MIN(first_sum + n, FILTER_BLOCK * SUMS_PER_FILTER - 1)];
        barrier(CLK_LOCAL_MEM_FENCE);
        float split_sum = 0;
        UNROLL_BY(16) for (int n = item < REDUCTION_BATCH ? 0 : LOCAL_SIZE; n < LOCAL_SIZE; n++)
            split_sum += item_sums[item][n];
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        const int filter = filter_block * FILTER_BLOCK + (first_sum + item) / SUMS_PER_FILTER,
                  tap = (first_sum + item) % SUMS_PER_FILTER;
        const int j = first_j + tap / PATCH_WIDTH, i = first_i + tap % PATCH_WIDTH;
        const bool is_bias = tap == SUMS_PER_FILTER - 1,
                   should_store = is_bias ? patch == 0 : j < TAPS_Y && i < TAPS_X;
        const bool has_sum = item < REDUCTION_BATCH && first_sum + item < FILTER_BLOCK * SUMS_PER_FILTER
                             && split * iteration_count * ITEMS_PER_SPLIT < end_tile;
        const int weight = is_bias ? GRADIENT_ROW_LENGTH - 1 : (slice * TAPS_Y + j) * TAPS_X + i;
        if (has_sum && should_store && filter < FILTER_COUNT)
            GET_PARTIAL_ROW(split, group * FILTER_COUNT + filter)[weight] = split_sum;
    }
}
