/* The CPU loop nest for stencils: each work-item processes tiles row by row, with SIMD vectors.
 *
 * The image is split into strips of rows, and each strip into tiles narrow enough for MATRIX_HEIGHT lines to
 * stay in cache. Lines are padded, so an algorithm needs no border tests: see cpu_rows_interface.cl.
 *
 *   COLUMNS_FIRST   1 if the algorithm starts with a vertical pass and applies PAD_LINE to its result, so
 *                   that the input lines need no padding
 *   ROWS_PER_GROUP  the algorithm receives the input lines for this many consecutive output rows
 */

#ifndef WARMUP_ROWS
#define WARMUP_ROWS 0
#endif
#define LINE_COUNT (MATRIX_HEIGHT + ROWS_PER_GROUP - 1)

/* Processes one partition of the tiles. Its partition of `scratch` holds, in order: the tail buffer, a ring
 * buffer of input lines, and the algorithm's scratch lines. */
NOINLINE void filter_partition(IMAGE_PARAMETERS, int scratch_pages, size_t line_pitch, int tile_width,
                               int strip_height, long partition, long partition_count)
{
    input += input_offset;
    output += output_offset;
    global uchar *tail_buffer = SCRATCH_PARTITION(partition, scratch_pages);
    global LINE_TYPE *ring = (global LINE_TYPE *)(tail_buffer + TAIL_BUFFER_BYTES);
    const long tiles_per_strip = (output_width + tile_width - 1) / tile_width;
    const long tile_count = tiles_per_strip * ((output_height + strip_height - 1) / strip_height);
    const long tile_stop = tile_count * (partition + 1) / partition_count;

    for (long tile_index = tile_count * partition / partition_count; tile_index < tile_stop; tile_index++) {
        const int left = tile_index % tiles_per_strip * tile_width,
                  top = tile_index / tiles_per_strip * strip_height;
        const int pixel_count = MIN(tile_width, output_width - left);
        const int bottom = MIN(top + strip_height, output_height);

        /* The windows cover pixels [window_start, window_stop), of which [inner_start, inner_stop) are in the
         * image. The input lines need no padding if the two ranges are equal, or if every border pixel maps
         * into the inner range, so that PAD_LINE can pad the result of the vertical pass instead. */
        const int window_start = left - ANCHOR_X, window_stop = window_start + pixel_count + MATRIX_WIDTH - 1;
        const int inner_start = MAX(window_start, 0), inner_stop = MIN(window_stop, input_width);
        const int min_inner_width = border_mode == BORDER_WRAP        ? input_width
                                    : border_mode == BORDER_REPLICATE ? 1
                                                                      : MIN(MATRIX_WIDTH, input_width);
        const bool defers_padding =
            COLUMNS_FIRST && border_mode != BORDER_CONSTANT && inner_stop - inner_start >= min_inner_width;
        const bool skips_padding = window_stop - window_start == inner_stop - inner_start || defers_padding;
        const bool is_zero_copy = RAW_LINES && pixel_count * CHANNELS >= VECTOR_WIDTH && skips_padding;
        const Tile tile = {window_start, defers_padding ? inner_start : window_start,
                           defers_padding ? inner_stop : window_stop, window_stop, input_width, border_mode,
                           (global uchar *)(ring + LINE_COUNT * line_pitch), line_pitch};

        /* Each iteration appends one input row to `lines`; for y >= top, that completes output row y. */
        Line lines[LINE_COUNT] = {0};
        for (int y = top + 1 - LINE_COUNT, slot = 0; y < bottom; y++) {
            const int input_y = map_border_index(y + LINE_COUNT - 1 - anchor_y, input_height, border_mode);
            global const DATA_TYPE_IN *row = input_y < 0 ? 0 : input + (size_t)input_y * input_pitch;
#pragma unroll 8
            for (int j = 1; j < LINE_COUNT; j++)
                lines[j - 1] = lines[j];
            slot = slot ? slot - 1 : LINE_COUNT - 1;
            lines[LINE_COUNT - 1] =
                is_zero_copy && row ? (Line)(row + window_start * CHANNELS) : ring + slot * line_pitch;
            if (!(is_zero_copy && row))
                load_padded_row(ring + slot * line_pitch + FIRST_VALID_SAMPLE(&tile), row, tile.valid_start,
                                tile.valid_stop, input_width, border_mode, border_value);
            if (y < top - WARMUP_ROWS)
                continue;
            RowState state = prepare_row(&tile, lines, y - top, constants);
            if (y < top)
                continue;
            global DATA_TYPE_OUT *output_row = output + (long)y * output_pitch + left * CHANNELS;
            store_output_row(output_row, pixel_count * CHANNELS, state, constants,
                             input + (long)(y + CENTER_Y) * input_pitch + (left + CENTER_X) * CHANNELS,
                             tail_buffer, input + (long)(input_y + 1) * input_pitch + left * CHANNELS,
                             output_row + output_pitch,
                             (long)output_height * output_width * CHANNELS >= MIN_NONTEMPORAL_SAMPLES);
        }
    }
    fence_nontemporal_stores();
}

kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void filter_rows(IMAGE_PARAMETERS, int scratch_pages, int line_pitch, int tile_width, int strip_height)
{
    filter_partition(IMAGE_ARGUMENTS, scratch_pages, line_pitch, tile_width, strip_height, get_global_id(0),
                     get_global_size(0));
}
