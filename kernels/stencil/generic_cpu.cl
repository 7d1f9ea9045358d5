/* The generic stencil's CPU loop nest. Each work-item copies a tile and its halo into planar lines in its
 * scratch memory, so that the pixel function loads whole vectors with no border test.
 *
 *   LINE_PITCH  values per staged line
 */

typedef struct {
    global const WORK_TYPE *center;
} Window;

INLINE Value load_sample(Window window, int input_index, int dy, int dx, int channel)
{
    return LOAD(WORK_TYPE, window.center + STAGED_LINE(dy, input_index, channel) + dx);
}

INLINE void PIXEL_FUNCTION(Window window, Parameters parameters, Value output[OUTPUT_COLORS]);

/* Deinterleaves `width` pixels of row y, starting at column `left`, into consecutive lines. */
NOINLINE void stage_row(global WORK_TYPE *restrict lines, const Image *image, int y, int left, int width)
{
    const int source_y = map_border_index(y, image->height, image->border_mode);
    const int interior_start = source_y < 0 ? width : MIN(MAX(-left, 0), width);
    const int interior_end = MAX(MIN(image->width - left, width), interior_start);
    global const DATA_TYPE_IN *restrict row = image->samples + (long)MAX(source_y, 0) * image->pitch;
    for (long x = interior_start; x < interior_end; x++) { /* the compiler vectorizes this loop */
        global const DATA_TYPE_IN *pixel = row + (left + x) * CHANNELS;
        FOR_EACH_COLOR(channel, CHANNELS)
            lines[channel * LINE_PITCH + x] = decode_sample(pixel[channel], pixel[CHANNELS - 1], channel);
    }
    NO_UNROLL for (int index = 0; index < width - (interior_end - interior_start); index++) {
        const int x = index < interior_start ? index : index - interior_start + interior_end;
        NO_UNROLL for (int channel = 0; channel < CHANNELS; channel++)
            lines[channel * LINE_PITCH + x] = read_padded_sample(*image, y, left + x, channel);
    }
}

/* `planes` has one line of TILE_WIDTH samples for each output channel. */
NOINLINE void filter_row(global DATA_TYPE_OUT *restrict output, global DATA_TYPE_OUT *restrict planes,
                         global const WORK_TYPE *centers, Parameters parameters, int width)
{
    NO_UNROLL for (int x = 0; x < width; x += VECTOR_WIDTH) {
        const Window window = {centers + x};
        COMPUTE_OUTPUT_PIXEL(pixel, window)
        FOR_EACH_COLOR(channel, OUTPUT_CHANNELS)
            STORE(DATA_TYPE_OUT, pixel[channel], planes + channel * TILE_WIDTH + x);
    }
    for (long x = 0; x < width; x++) /* the compiler vectorizes this loop */
        FOR_EACH_COLOR(channel, OUTPUT_CHANNELS)
            output[x * OUTPUT_CHANNELS + channel] = planes[channel * TILE_WIDTH + x];
}

kernel void filter_stencil(STENCIL_PARAMETERS, long scratch_stride)
{
    const Image images[INPUT_COUNT] = {FOR_EACH_INPUT(INITIALIZE_IMAGE)};
    global WORK_TYPE *lines = scratch + get_global_id(0) * scratch_stride;
    global WORK_TYPE *planes = lines + STAGED_LINE(TILE_HEIGHT + MATRIX_HEIGHT - 1, 0, 0);
    const long tile_columns = (output_width + TILE_WIDTH - 1) / TILE_WIDTH;
    const long tile_count = tile_columns * ((output_height + TILE_HEIGHT - 1) / TILE_HEIGHT);
    const long end_tile = (get_global_id(0) + 1) * tile_count / get_global_size(0);

    for (long tile = get_global_id(0) * tile_count / get_global_size(0); tile < end_tile; tile++) {
        const int top = tile / tile_columns * TILE_HEIGHT, left = tile % tile_columns * TILE_WIDTH;
        const int height = MIN(output_height - top, TILE_HEIGHT), width = MIN(output_width - left, TILE_WIDTH);
        const int staged_width = (width + VECTOR_WIDTH - 1) / VECTOR_WIDTH * VECTOR_WIDTH + MATRIX_WIDTH - 1;
        NO_UNROLL for (int row = 0; row < height + MATRIX_HEIGHT - 1; row++) {
            UNROLL for (int n = 0; n < INPUT_COUNT; n++)
                stage_row(lines + STAGED_LINE(row, n, 0), &images[n], top + row - anchor_y, left - ANCHOR_X,
                          staged_width);
            const int y = row - (MATRIX_HEIGHT - 1); /* the output row whose window is now complete */
            if (y >= 0)
                filter_row(output + output_offset + (long)(top + y) * output_pitch + left * OUTPUT_CHANNELS,
                           (global DATA_TYPE_OUT *)planes, lines + STAGED_LINE(y + HALO_TOP, 0, 0) + HALO_LEFT,
                           parameters, width);
        }
    }
}
