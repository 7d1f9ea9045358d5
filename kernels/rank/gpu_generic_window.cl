/* `Window` and `load_key` for generic_rank.cl on a GPU. Samples are read directly from global memory. */

typedef struct {
    global const DATA_TYPE_IN *input; /* offset by `channel` */
    int top, left, channel, input_height, input_width, input_pitch, border_mode;
    DATA_TYPE_IN border_value;
#ifdef LINE_NETWORK /* a network's indices are constants, so each row and column is border-mapped only once */
    int rows[WINDOW_SIZE], columns[WINDOW_SIZE];
#endif
} Window;

#define MAP_ROW(window, row) map_border_index(window.top + (row), window.input_height, window.border_mode)
#define MAP_COLUMN(window, column)                                                               \
    map_border_index(window.left + (column), window.input_width, window.border_mode)

INLINE Key load_key(Window window, int row, int column, Center center)
{
#ifdef LINE_NETWORK
    const int y = window.rows[row], x = window.columns[column];
#else
    const int y = MAP_ROW(window, row), x = MAP_COLUMN(window, column);
#endif
    const DATA_TYPE_IN border_value = window.border_value;
    global const DATA_TYPE_IN *address = window.input + (long)y * window.input_pitch + x * CHANNELS;
    const DATA_TYPE_IN sample = (x | y) < 0 ? BORDER_SAMPLE(window.channel) : *address;
    const DATA_TYPE_IN alpha = !ALPHA || (x | y) < 0 ? OPAQUE : address[CHANNELS - 1 - window.channel];
    return make_neighbor_key(PREMULTIPLY_SAMPLE(sample, alpha, window.channel), alpha, center);
}
