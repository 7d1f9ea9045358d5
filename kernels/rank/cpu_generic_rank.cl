/* Connects generic_rank.cl to the CPU line buffers, for the rank filters that no faster algorithm covers. */

typedef struct {
    const Line *lines;
    long x;
} Window;

INLINE Key load_key(Window window, int row, int column, Center center)
{
    const VEC(LINE_TYPE) samples = LOAD(LINE_TYPE, window.lines[row] + window.x + column * CHANNELS);
#if ALPHA
    return make_neighbor_key(samples, BROADCAST_ALPHA(samples), center);
#else
    return samples;
#endif
}

#define RowState const Line *
#define prepare_row(tile, lines, tile_y, constants) (lines)
#define compute_output_vector(lines, x, center, constants) compute_rank((Window){lines, x}, center)
