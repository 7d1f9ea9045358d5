/* GPU direct convolution, for layers with few channels or few filters. Each work-item computes one thread
 * tile for one filter block, and reads the input straight from global memory.
 */

/* Returns the input for word j of the tap block in output row `row`. */
INLINE WORD_TYPE pack_word(WORD_TYPE columns[CHANNELS_PER_WORD][SLOT_COUNT], int row, int j)
{
    WORD_TYPE word = 0;
    UNROLL for (int n = 0; n < SAMPLES_PER_WORD; n++)
        if (!PACKS_ROWS)
            word = insert_sample(word, columns[n % CHANNELS_PER_WORD][SLOT_INDEX(row, j)], n);
        else if (j * SAMPLES_PER_WORD + n < TAP_BLOCK_ROWS)
            word = insert_sample(word, columns[0][SLOT_INDEX(row, j * SAMPLES_PER_WORD + n)], n);
    return finalize_word(word);
}

#define HAS_INTERLEAVED_GROUPS (CHANNELS_LAST && GROUP_COUNT > 1)

WORK_GROUP_KERNEL conv_forward(FORWARD_PARAMETERS)
{
    /* The filter block varies fastest, so concurrent tasks cover the same tiles and share cached input. */
    const uint task = HAS_INTERLEAVED_GROUPS ? get_global_id(0) : get_group_id(0);
    const uint filter_block = task % (GROUP_COUNT * FILTER_BLOCK_COUNT),
               group = filter_block / FILTER_BLOCK_COUNT,
               spatial_index = task / (GROUP_COUNT * FILTER_BLOCK_COUNT);
    const uint tile_index =
        HAS_INTERLEAVED_GROUPS ? spatial_index : spatial_index * LOCAL_SIZE + get_local_id(0);
    if (tile_index >= count_thread_tiles(&layer))
        return;
    const TileOrigin origin = get_thread_tile_origin(tile_index, &layer);
    global const uint4 *weight_vectors =
        (global const uint4 *)weights + filter_block * (SLICE_COUNT * SLICE_VEC4_COUNT);

    TileSums sums = {0};
    DECLARE_TOTALS(HAS_LONG_SUMS * FILTER_BLOCK * TILE_ROWS);
    NO_UNROLL for (int slice = 0; slice < SLICE_COUNT; slice++)
        UNROLL_BY(TAP_LOOP_UNROLL) for (int tap_block = 0; tap_block < TAPS_X * TAP_BLOCKS_Y;
                                        tap_block++, weight_vectors += TAP_BLOCK_WORDS / 4) {
            if (tap_block % TAP_LOOP_UNROLL == 0)
                FLUSH_SUMS_IF_FULL(sums, TAP_BLOCK * TAP_LOOP_UNROLL)
            WORD_TYPE columns[CHANNELS_PER_WORD][SLOT_COUNT];
            UNROLL for (int n = 0; n < CHANNELS_PER_WORD; n++) {
                const int channel = slice / TAPS_Z * CHANNELS_PER_WORD + n;
                load_column(columns[n], input + input_offset, &layer, origin, group * CHANNEL_COUNT + channel,
                            slice % TAPS_Z, tap_block % TAP_BLOCKS_Y * TAP_BLOCK * ROWS_PER_WORD,
                            tap_block / TAP_BLOCKS_Y, channel < CHANNEL_COUNT, quantization);
            }
#define LOAD_WORD(row, j) pack_word(columns, row, j)
            ACCUMULATE_TAP_BLOCK_VEC4(sums, LOAD_WORD, weight_vectors, tap_block % TAP_BLOCKS_Y * TAP_BLOCK,
                                      tap_block / TAP_BLOCKS_Y)
        }
    ADD_TOTALS(sums);
    store_thread_tile(output + output_offset, sums, biases + biases_offset, &layer, origin, group,
                      filter_block % FILTER_BLOCK_COUNT, quantization);
}
