/* GPU forward convolution tiled in local memory, for a large window and few channels or few filters.
 *
 * For each slice, a work-group copies its input tile and the weights of FILTER_SUBGROUPS filter blocks to
 * local memory. The loop is software-pipelined: the next slice is loaded into registers while the current
 * one is accumulated.
 */

#define WEIGHT_VEC4_COUNT (FILTER_SUBGROUPS * SLICE_VEC4_COUNT)

INLINE void preload_weights(uint4 *next_weights, global const uint4 *group_weights, uint first_block,
                            int slice)
{
    COOPERATIVE_FOR(WEIGHT_VEC4_COUNT, n, index) {
        const uint filter_block = MIN(first_block + index / SLICE_VEC4_COUNT, FILTER_BLOCK_COUNT - 1);
        next_weights[n] =
            group_weights[(filter_block * SLICE_COUNT + slice) * SLICE_VEC4_COUNT + index % SLICE_VEC4_COUNT];
    }
}

WORK_GROUP_KERNEL conv_forward(FORWARD_PARAMETERS)
{
    const uint task = get_group_id(0), item = get_local_id(0);
    const uint first_block = task % FILTER_TILE_COUNT * FILTER_SUBGROUPS,
               group = task / FILTER_TILE_COUNT % GROUP_COUNT;
    const uint x = item % ITEMS_X, subgroup = item / ITEMS_X % FILTER_SUBGROUPS,
               y = item / (ITEMS_X * FILTER_SUBGROUPS) * TILE_ROWS;
    const TileOrigin origin =
        get_tile_origin(task / (FILTER_TILE_COUNT * GROUP_COUNT), &layer, GROUP_TILE_ROWS, ITEMS_X);
    global const uint4 *group_weights =
        (global const uint4 *)weights + group * (FILTER_BLOCK_COUNT * SLICE_COUNT * SLICE_VEC4_COUNT);
    input += input_offset;

    local WORD_TYPE input_tile[INPUT_TILE_WORDS];
    /* The odd pitch avoids bank conflicts between subgroups. */
    local uint4 weight_tile[FILTER_SUBGROUPS][SLICE_VEC4_COUNT | 1];
    uint4 next_weights[ITERATIONS_PER_ITEM(WEIGHT_VEC4_COUNT)];
    PreloadedSamples next_samples;
    preload_weights(next_weights, group_weights, first_block, 0);
    preload_input_tile(next_samples, input, &layer, origin, group, 0, quantization);

    TileSums sums = {0};
    DECLARE_TOTALS(HAS_LONG_SUMS * FILTER_BLOCK * TILE_ROWS);
    NO_UNROLL for (int slice = 0; slice < SLICE_COUNT; slice++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        store_input_tile(input_tile, next_samples);
        COOPERATIVE_FOR(WEIGHT_VEC4_COUNT, n, index)
            weight_tile[index / SLICE_VEC4_COUNT][index % SLICE_VEC4_COUNT] = next_weights[n];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (slice + 1 < SLICE_COUNT) {
            preload_weights(next_weights, group_weights, first_block, slice + 1);
            preload_input_tile(next_samples, input, &layer, origin, group, slice + 1, quantization);
        }
        UNROLL_BY(TAP_LOOP_UNROLL) for (uint tap_block = 0; tap_block < TAPS_X * TAP_BLOCKS_Y; tap_block++) {
            if (tap_block % TAP_LOOP_UNROLL == 0)
                FLUSH_SUMS_IF_FULL(sums, TAP_BLOCK * TAP_LOOP_UNROLL)
            const int first_j = tap_block % TAP_BLOCKS_Y * TAP_BLOCK, i = tap_block / TAP_BLOCKS_Y;
            local const WORD_TYPE *column =
                input_tile + TILE_OFFSET_Y(y, first_j) + x + TILE_OFFSET_X(i * DILATION_X);
#define LOAD_WORD(row, j) column[TILE_OFFSET_Y(row, j)]
            ACCUMULATE_TAP_BLOCK_VEC4(sums, LOAD_WORD,
                                      weight_tile[subgroup] + tap_block * (TAP_BLOCK_WORDS / 4), first_j, i)
        }
    }
    ADD_TOTALS(sums);
    const TileOrigin thread_origin = {origin.image, origin.z, origin.y + y, origin.x + x};
    store_thread_tile(output + output_offset, sums, biases + biases_offset, &layer, thread_origin, group,
                      first_block + subgroup, quantization);
}
