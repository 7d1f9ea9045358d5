/* The generic stencil's GPU loop nest. Each work-group computes one tile.
 *
 *   LOCAL_SIZE        work-items per work-group
 *   USE_LOCAL_MEMORY  1 copies the tile and its halo to local memory; 0 reads each tap from global memory
 *   LINE_PITCH        values per staged line
 */

#if USE_LOCAL_MEMORY

typedef struct {
    local const WORK_TYPE *center;
} Window;

INLINE Value load_sample(Window window, int input_index, int dy, int dx, int channel)
{
    return window.center[STAGED_LINE(dy, input_index, channel) + dx];
}

#else

typedef struct {
    const Image *images;
    int y, x;
} Window;

INLINE Value load_sample(Window window, int input_index, int dy, int dx, int channel)
{
    return read_padded_sample(window.images[input_index], window.y + dy, window.x + dx, channel);
}

#endif

INLINE void PIXEL_FUNCTION(Window window, Parameters parameters, Value output[OUTPUT_COLORS]);

kernel __attribute__((reqd_work_group_size(LOCAL_SIZE, 1, 1))) void filter_stencil(STENCIL_PARAMETERS)
{
    const Image images[INPUT_COUNT] = {FOR_EACH_INPUT(INITIALIZE_IMAGE)};
    const uint tile_columns = (output_width + TILE_WIDTH - 1) / TILE_WIDTH, tile = get_group_id(0);
    const int top = tile / tile_columns * TILE_HEIGHT, left = tile % tile_columns * TILE_WIDTH;
    const int input_top = top - anchor_y, input_left = left - ANCHOR_X;

#if USE_LOCAL_MEMORY
    local WORK_TYPE lines[STAGED_LINE(TILE_HEIGHT + MATRIX_HEIGHT - 1, 0, 0)];
    const uint staged_pixel_count = (TILE_HEIGHT + MATRIX_HEIGHT - 1) * LINE_PITCH;
    for (uint index = get_local_id(0); index < staged_pixel_count; index += LOCAL_SIZE) {
        const int row = index / LINE_PITCH, column = index % LINE_PITCH;
        UNROLL for (int n = 0; n < INPUT_COUNT; n++)
            FOR_EACH_COLOR(channel, CHANNELS)
                lines[STAGED_LINE(row, n, channel) + column] =
                    read_padded_sample(images[n], input_top + row, input_left + column, channel);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif

    NO_UNROLL for (uint index = get_local_id(0); index < TILE_HEIGHT * TILE_WIDTH; index += LOCAL_SIZE) {
        const int row = index / TILE_WIDTH, column = index % TILE_WIDTH;
        if (top + row >= output_height || left + column >= output_width)
            continue;
#if USE_LOCAL_MEMORY
        const Window window = {lines + STAGED_LINE(row + HALO_TOP, 0, 0) + column + HALO_LEFT};
#else
        const Window window = {images, input_top + row + HALO_TOP, input_left + column + HALO_LEFT};
#endif
        COMPUTE_OUTPUT_PIXEL(pixel, window)
        const long position =
            output_offset + (long)(top + row) * output_pitch + (left + column) * OUTPUT_CHANNELS;
        FOR_EACH_COLOR(channel, OUTPUT_CHANNELS)
            output[position + channel] = pixel[channel];
    }
}
