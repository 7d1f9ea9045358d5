/* The GPU loop nest for small windows, by register tiling: each work-item keeps a tile of TILE_WIDTH samples
 * by MATRIX_HEIGHT rows in registers.
 *
 * A work-item iterates over the rows of a strip. It loads each input row once and adds it to the tile, which
 * completes the tile's oldest output row. The loop body therefore covers few rows, which keeps the build
 * time short, and needs no local memory.
 *
 *   PRELOAD_ROWS   the input rows whose loads are in flight during the arithmetic
 *   PREFETCH_ROWS  the cache prefetch distance, in rows after the preloaded rows
 *
 * The operation's file defines:
 *
 *   Tile                                      the state in registers
 *   init_tile(tile, constants)                prepares a zeroed tile
 *   accumulate_row(tile, row)                 adds the next input row
 *   PACKED_TILE                               1 if the tile holds two 16-bit lanes per register
 *   get_packed_word(tile, word_index)         if PACKED_TILE: returns a word of the completed output row
 *   get_output_value(tile, lane, center_row)  otherwise: returns one value of that row, not yet saturated
 *
 * `constants` starts with ROW_WORDS words of the constant border. The operation may append its own data.
 */

INLINE uint get_output_word(const Tile *tile, int word_index, const Row *center_row)
{
#if PACKED_TILE
    return get_packed_word(tile, word_index);
#else
    OutputValue values[TILE_WIDTH / CHUNK_WORDS];
    UNROLL for (int n = 0; n < TILE_WIDTH / CHUNK_WORDS; n++)
        values[n] = get_output_value(tile, word_index * TILE_WIDTH / CHUNK_WORDS + n, center_row);
    return pack_output_word(values);
#endif
}

/* The `tile_count` tiles are numbered by strip, and by chunk within a strip. A tile whose x is in
 * [interior_start, interior_end) reads the input. The others read the border buffer, which their work-group
 * first writes to `scratch`.
 *
 * `overlap` is 1 if `store_chunk` needs the next work-item's chunk. Each strip then starts one chunk early,
 * and the last work-item of a warp computes the same tile as the first work-item of the next warp. */
kernel __attribute__((reqd_work_group_size(LOCAL_SIZE, 1, 1)))
void filter_tiles(IMAGE_PARAMETERS, int tile_count, int strip_rows, int overlap, int interior_start,
                  int interior_end, int border_pitch, int gap_start, int gap_length)
{
    const uint chunk_count = (output_width * CHANNELS + TILE_WIDTH - 1) / TILE_WIDTH + overlap;
#define TILE_INDEX(id) min((uint)(id) - overlap * ((uint)(id) / WARP_SIZE), (uint)tile_count - 1)
#define TILE_X(id) ((int)(TILE_INDEX(id) % chunk_count - overlap) * TILE_WIDTH)
#define TILE_Y(id) ((int)(TILE_INDEX(id) / chunk_count) * strip_rows)
    const int input_rows = strip_rows + MATRIX_HEIGHT - 1;
    global DATA_TYPE_IN *border_buffer = (global DATA_TYPE_IN *)scratch;
    input += input_offset;

    /* This work-group has the left ends of the strips that start at `left_start_y` or later, and the right
     * ends of the strips before `right_end_y`. Most work-groups have neither. */
    const uint first_id = get_group_id(0) * LOCAL_SIZE, last_id = first_id + LOCAL_SIZE - 1;
    const int left_start_y =
        TILE_Y(first_id) + (gap_length && TILE_X(first_id) >= interior_start ? strip_rows : 0);
    const int right_end_y = TILE_Y(last_id) + (gap_length && TILE_X(last_id) < interior_end ? 0 : strip_rows);
    const int border_rows = max(TILE_Y(last_id) + strip_rows - left_start_y, right_end_y - TILE_Y(first_id));
    if (border_rows)
        fill_border_buffer(border_buffer, border_pitch, gap_start, gap_length, left_start_y, TILE_Y(first_id),
                           border_rows + MATRIX_HEIGHT - 1, input, input_height, input_width, input_pitch,
                           anchor_y, border_mode, border_value);
    barrier(CLK_GLOBAL_MEM_FENCE);

    const int x = TILE_X(get_global_id(0)), strip_y = TILE_Y(get_global_id(0));
    const bool is_duplicate = overlap && get_local_id(0) % WARP_SIZE == WARP_SIZE - 1;
    const uint output_rows = is_duplicate ? 0 : min(output_height - strip_y, strip_rows);
    global DATA_TYPE_OUT *output_address =
        output + output_offset + (long)(strip_y - (MATRIX_HEIGHT - 1)) * output_pitch + x;

    /* Input row n of the strip is row y + n of `column` if 0 <= y + n < end_y, and otherwise a border row. */
    const bool is_interior = x >= interior_start && x < interior_end;
    global const uchar *column = (global const uchar *)(
        is_interior ? input + x - ANCHOR_X * CHANNELS
                    : border_buffer + (x < interior_start ? max(x, 0) : x - gap_length));
    const uint pitch_bytes = (is_interior ? input_pitch : border_pitch) * sizeof(DATA_TYPE_IN);
    const int y = is_interior ? strip_y - anchor_y : strip_y;
    const uint end_y = is_interior ? min(y + input_rows, input_height) : y + input_rows;
#define ROW_ADDRESS(y) (column + (ulong)(uint)(y) * pitch_bytes)
#define PREFETCH_ROW(n) prefetch_cache_line(ROW_ADDRESS(min((uint)(y + (n)), end_y - 1)))
#define LOAD_ROW(row, n)                                                                         \
    do {                                                                                         \
        global const uchar *address = ROW_ADDRESS(y + (n));                                      \
        if ((uint)(y + (n)) >= end_y) {                                                          \
            const int mapped_y = map_border_index(y + (n), input_height, border_mode);           \
            address = mapped_y < 0 ? (global const uchar *)constants : ROW_ADDRESS(mapped_y);    \
        }                                                                                        \
        load_row(&row, address);                                                                 \
    } while (0)

    Row preloaded[PRELOAD_ROWS];
    UNROLL for (int n = 0; n < PRELOAD_ROWS; n++)
        LOAD_ROW(preloaded[n], n);
    UNROLL for (int n = 0; n < PREFETCH_ROWS; n++)
        PREFETCH_ROW(PRELOAD_ROWS + n);
    Tile tile = {0};
    init_tile(&tile, constants);

#pragma unroll 1
    for (int first_row = 0; first_row < input_rows; first_row += PRELOAD_ROWS) {
        UNROLL for (int slot = 0; slot < PRELOAD_ROWS; slot++) {
            const int n = first_row + slot, output_row = n - (MATRIX_HEIGHT - 1);
            Row row = preloaded[slot], center_row;
            align_row(&row);
            LOAD_ROW(preloaded[slot], min(n + PRELOAD_ROWS, input_rows - 1));
            PREFETCH_ROW(n + PRELOAD_ROWS + PREFETCH_ROWS);
#if NEEDS_CENTER
            LOAD_ROW(center_row, max(output_row, 0) + MATRIX_HEIGHT / 2);
            align_row(&center_row);
#endif
            accumulate_row(&tile, &row);
            /* The first MATRIX_HEIGHT - 1 rows complete no output, but a branch costs more than it saves. */
            uint chunk[CHUNK_WORDS];
            UNROLL for (int word_index = 0; word_index < CHUNK_WORDS; word_index++)
                chunk[word_index] = get_output_word(&tile, word_index, &center_row);
            store_chunk((global uchar *)output_address, chunk, x, output_width * CHANNELS,
                        (uint)output_row < output_rows);
            output_address += output_pitch;
        }
    }
}
