/* GPU weight gradient tiled in local memory, for a large window and few channels or few filters.
 *
 * A work-group reduces a range of `iteration_count` tiles, for FILTER_SUBGROUPS filter blocks and SLICE_BLOCK
 * slices. It divides the thread tiles of each tile round-robin among SPLITS_PER_GROUP splits. A work-item
 * accumulates one window column of one slice, for one filter block and one split. One more work-item for each
 * filter block and split reads a slice of ones, and so computes the bias gradient.
 *
 * FILTER_BLOCK must be a multiple of 4, and the output must be at least as large as a tile.
 */

#define ITEMS_PER_SPLIT (SLICE_BLOCK * TAPS_X + 1)
#define SLICE_BLOCK_COUNT CEIL_DIV(SLICE_COUNT, SLICE_BLOCK)
#define TILE_POSITIONS (GROUP_TILE_ROWS * ITEMS_X)
#define FILTER_VEC4_COUNT (FILTER_SUBGROUPS * FILTER_BLOCK / 4)
#define SLICE_PITCH (CEIL_DIV(INPUT_TILE_WORDS, 32) * 32 + 11) /* starts each slice in a different bank */

WORK_GROUP_KERNEL conv_weight_gradient(GRADIENT_PARAMETERS, int iteration_count)
{
    const uint task = get_group_id(0), item = get_local_id(0);
    const uint first_slice = task % SLICE_BLOCK_COUNT * SLICE_BLOCK;
    const uint first_filter = task / SLICE_BLOCK_COUNT % FILTER_TILE_COUNT * FILTER_SUBGROUPS * FILTER_BLOCK;
    const uint group = task / (SLICE_BLOCK_COUNT * FILTER_TILE_COUNT) % GROUP_COUNT;
    const uint range_index = task / (SLICE_BLOCK_COUNT * FILTER_TILE_COUNT * GROUP_COUNT);
    const uint local_slice = item % ITEMS_PER_SPLIT / TAPS_X, i = item % ITEMS_PER_SPLIT % TAPS_X;
    const uint local_split = item / ITEMS_PER_SPLIT % SPLITS_PER_GROUP,
               subgroup = min(item / (ITEMS_PER_SPLIT * SPLITS_PER_GROUP), FILTER_SUBGROUPS - 1u);
    /* A padding work-item only fills the last warp, and duplicates the sums of another. */
    const bool is_padding_item = item >= FILTER_SUBGROUPS * SPLITS_PER_GROUP * ITEMS_PER_SPLIT;
    input += input_offset;
    gradient += gradient_offset;

    local float input_tiles[SLICE_BLOCK + 1][SLICE_PITCH];
    local float4 gradient_tile[FILTER_VEC4_COUNT][TILE_POSITIONS + 1];
    COOPERATIVE_FOR(INPUT_TILE_WORDS, n, index)
        input_tiles[SLICE_BLOCK][index] = 1;

    float sums[FILTER_BLOCK][TAPS_Y] = {0};
    DECLARE_TOTALS(HAS_LONG_SPLITS * FILTER_BLOCK * TAPS_Y);
    const uint end_tile = min((uint)count_group_tiles(&layer), (range_index + 1) * iteration_count);
    NO_UNROLL for (uint tile_index = range_index * iteration_count; tile_index < end_tile; tile_index++) {
        FLUSH_SUMS_IF_FULL(sums, CEIL_DIV(TILE_POSITIONS, SPLITS_PER_GROUP))
        /* Edge tiles are shifted inward, so that no sample outside a window is multiplied. */
        TileOrigin origin = get_tile_origin(tile_index, &layer, GROUP_TILE_ROWS, ITEMS_X);
        const int overlap_rows = max(0, origin.y + GROUP_TILE_ROWS - layer.output_size.y);
        const int overlap_columns = max(0, origin.x + ITEMS_X - layer.output_size.x);
        origin.y -= overlap_rows;
        origin.x -= overlap_columns;
        global const float *tile_start =
            gradient + GET_TILE_OFFSET(&layer, origin, group * FILTER_COUNT + first_filter);
#define FILTER_VEC4_INDEX(index) (CHANNELS_LAST ? (index) % FILTER_VEC4_COUNT : (index) / TILE_POSITIONS)
#define POSITION_INDEX(index) (CHANNELS_LAST ? (index) / FILTER_VEC4_COUNT : (index) % TILE_POSITIONS)
        float gradients[ITERATIONS_PER_ITEM(FILTER_VEC4_COUNT * TILE_POSITIONS)][4];
        COOPERATIVE_FOR(FILTER_VEC4_COUNT * TILE_POSITIONS, n, index) {
            const int row = POSITION_INDEX(index) / ITEMS_X, x = POSITION_INDEX(index) % ITEMS_X;
            const int filter = 4 * FILTER_VEC4_INDEX(index);
            const bool is_outside_overlap = row >= overlap_rows & x >= overlap_columns;
            global const float *first_lane =
                tile_start
                + (row * layer.output_pitch.y + x * OUTPUT_PITCH_X + filter * OUTPUT_CHANNEL_PITCH(layer));
            UNROLL for (int lane = 0; lane < 4; lane++) {
                const bool is_valid_filter = FILTER_COUNT % (4 * FILTER_VEC4_COUNT) == 0
                                             || first_filter + filter + lane < FILTER_COUNT;
                gradients[n][lane] = (is_valid_filter & is_outside_overlap)
                    ? first_lane[(long)lane * OUTPUT_CHANNEL_PITCH(layer)] : 0;
            }
        }
        PreloadedSamples samples[SLICE_BLOCK];
        UNROLL for (int n = 0; n < SLICE_BLOCK; n++)
            preload_input_tile(samples[n], input, &layer, origin, group,
                               MIN(first_slice + n, SLICE_COUNT - 1), (Quantization){0});
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int n = 0; n < SLICE_BLOCK; n++)
            store_input_tile(input_tiles[n], samples[n]);
        COOPERATIVE_FOR(FILTER_VEC4_COUNT * TILE_POSITIONS, n, index)
            gradient_tile[FILTER_VEC4_INDEX(index)][POSITION_INDEX(index)] =
                (float4)(gradients[n][0], gradients[n][1], gradients[n][2], gradients[n][3]);
        barrier(CLK_LOCAL_MEM_FENCE);

        NO_UNROLL for (uint thread_tile = local_split; thread_tile < ITEMS_Y * ITEMS_X;
                       thread_tile += SPLITS_PER_GROUP) {
            const uint y = thread_tile / ITEMS_X * TILE_ROWS, x = thread_tile % ITEMS_X;
            local const float *column =
                input_tiles[local_slice] + TILE_OFFSET_Y(y, 0) + x + TILE_OFFSET_X(i * DILATION_X);
            UNROLL for (int row = 0; row < TILE_ROWS; row++)
                UNROLL for (int n = 0; n < FILTER_BLOCK; n += 4) {
                    uint gradient_bits[4];
                    unpack_vec4(gradient_bits, as_uint4(gradient_tile[subgroup * (FILTER_BLOCK / 4) + n / 4]
                                                                     [(y + row) * ITEMS_X + x]));
                    UNROLL for (int j = 0; j < TAPS_Y; j++)
                        UNROLL for (int lane = 0; lane < 4; lane++)
                            sums[n + lane][j] +=
                                as_float(gradient_bits[lane]) * column[TILE_OFFSET_Y(row, j)];
                }
        }
    }
    ADD_TOTALS(sums);

    const bool is_bias = local_slice == SLICE_BLOCK;
    if (!is_padding_item && (is_bias ? first_slice == 0 : first_slice + local_slice < SLICE_COUNT))
        UNROLL for (int n = 0; n < FILTER_BLOCK; n++) {
            const uint filter = first_filter + subgroup * FILTER_BLOCK + n;
            global float *column =
                GET_PARTIAL_ROW(range_index * SPLITS_PER_GROUP + local_split, group * FILTER_COUNT + filter)
                + (is_bias ? GRADIENT_ROW_LENGTH - 1 : (first_slice + local_slice) * TAPS_Y * TAPS_X + i);
            UNROLL for (int j = 0; j < TAPS_Y; j++)
                if (filter < FILTER_COUNT && (j == 0 || !is_bias))
                    column[j * TAPS_X] = sums[n][j];
        }
}
