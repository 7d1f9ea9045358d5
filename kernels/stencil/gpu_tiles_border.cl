/* The border buffer of gpu_tiles.cl: a padded copy of the left and right ends of the input rows, so that the
 * main loop needs no horizontal bounds checks.
 *
 * Row y of the buffer corresponds to input row y - anchor_y. It starts at the first output's window, and
 * omits the `gap_length` samples at `gap_start`, which only interior chunks read.
 */

#define BORDER_BATCH_ROWS 8 /* the rows whose loads a work-item has in flight */

/* The work-group writes `row_count` rows, starting at row `left_y` for the left end and at row `right_y` for
 * the right end. Work-groups that need the same samples write identical values, so the race is benign. */
INLINE void fill_border_buffer(global DATA_TYPE_IN *buffer, int pitch, int gap_start, int gap_length,
                               int left_y, int right_y, int row_count, global const DATA_TYPE_IN *input,
                               int input_height, int input_width, int input_pitch, int anchor_y,
                               int border_mode, DATA_TYPE_IN border_value)
{
    const uint batch_count = (row_count + BORDER_BATCH_ROWS - 1) / BORDER_BATCH_ROWS;
    for (uint index = get_local_id(0); index < batch_count * pitch; index += LOCAL_SIZE) {
        const int column = index % pitch, x = column < gap_start ? column : column + gap_length;
        const int y = (column < gap_start ? left_y : right_y) + index / pitch * BORDER_BATCH_ROWS;
        const int pixel = map_border_index(x / CHANNELS - ANCHOR_X, input_width, border_mode);
        const int channel = x % CHANNELS;
        global DATA_TYPE_IN *buffer_column = buffer + (size_t)y * pitch + column;
        if (pixel >= 0 && y >= anchor_y && y - anchor_y + BORDER_BATCH_ROWS <= input_height) {
            global const DATA_TYPE_IN *input_column =
                input + (size_t)(y - anchor_y) * input_pitch + pixel * CHANNELS + channel;
            DATA_TYPE_IN samples[BORDER_BATCH_ROWS];
            UNROLL for (int n = 0; n < BORDER_BATCH_ROWS; n++)
                samples[n] = input_column[(size_t)n * input_pitch];
            UNROLL for (int n = 0; n < BORDER_BATCH_ROWS; n++)
                buffer_column[n * pitch] = samples[n];
        } else {
#pragma unroll 1
            for (int n = 0; n < BORDER_BATCH_ROWS; n++)
                buffer_column[n * pitch] =
                    load_padded_sample(input, y - anchor_y + n, x / CHANNELS - ANCHOR_X, channel, input_width,
                                       input_height, input_pitch, border_mode, border_value);
        }
    }
}
