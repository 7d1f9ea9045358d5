/* Minimum and maximum filters with large windows on the CPU.
 *
 * The vertical pass is the van Herk/Gil-Werman algorithm: rows form blocks of WINDOW_SIZE, and a window is a
 * suffix of one block plus a prefix of the next, which costs three comparisons per sample at any window size.
 * The horizontal pass reduces spans of 4, 16 and up to MAX_SPAN pixels, until a few spans cover the window.
 */

#define MAX_SPAN (WINDOW_SIZE > 96 ? 64 : WINDOW_SIZE > 24 ? 16 : 4)
typedef global const KEY_TYPE *RowState;

INLINE RowState prepare_row(const Tile *tile, const Line *lines, int tile_y, global const void *constants)
{
#define KEY_LINE(n) SCRATCH_LINE(KEY_TYPE, tile, (n) * sizeof(KEY_TYPE))
#define LOAD_KEYS(line) LOAD(KEY_TYPE, line + x)
    const int block_y = tile_y % WINDOW_SIZE;
    global KEY_TYPE *line = KEY_LINE(WINDOW_SIZE), *prefix_line = KEY_LINE(WINDOW_SIZE + 1);
    if (block_y == 0) /* KEY_LINE(n) receives the reduction of the block's rows [n, WINDOW_SIZE) */
        NO_UNROLL for (int n = WINDOW_SIZE - 1; n >= 0; n--) {
            const Line row = lines[n], next_suffix_line = n == WINDOW_SIZE - 1 ? row : KEY_LINE(n + 1);
            global KEY_TYPE *suffix_line = KEY_LINE(n);
            FOR_EACH_COLUMN(x, tile)
                STORE(KEY_TYPE, reduce_keys(LOAD_KEYS(row), LOAD_KEYS(next_suffix_line)), suffix_line + x);
        }
    const Line newest_row = lines[WINDOW_SIZE - 1], previous_prefix_line = block_y ? prefix_line : newest_row,
               suffix_line = KEY_LINE(block_y);
    FOR_EACH_COLUMN(x, tile) {
        const Key prefix = reduce_keys(LOAD_KEYS(previous_prefix_line), LOAD_KEYS(newest_row));
        STORE(KEY_TYPE, prefix, prefix_line + x);
        STORE(KEY_TYPE, reduce_keys(prefix, LOAD_KEYS(suffix_line)), line + x);
    }
    PAD_LINE(KEY_TYPE, line, tile)

    const long sample_count = (tile->window_stop - tile->window_start) * CHANNELS;
#define LOAD_SPAN(pixel) LOAD_KEYS(line + (pixel) * CHANNELS)
    NO_UNROLL for (int span = 1; span < MAX_SPAN; span *= 4)
        NO_UNROLL for (long x = 0; x < sample_count - 3 * span * CHANNELS; x += VECTOR_WIDTH) {
            const Key left = reduce_keys(LOAD_SPAN(0), LOAD_SPAN(span));
            const Key right = reduce_keys(LOAD_SPAN(2 * span), LOAD_SPAN(3 * span));
            STORE(KEY_TYPE, reduce_keys(left, right), line + x);
        }
    return line;
}

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState line, long x, Center center,
                                                global const void *constants)
{
    Key selected = LOAD_SPAN(WINDOW_SIZE - MAX_SPAN);
    UNROLL for (int pixel = 0; pixel < WINDOW_SIZE - MAX_SPAN; pixel += MAX_SPAN)
        selected = reduce_keys(selected, LOAD_SPAN(pixel));
    return convert_rank_output(selected, center);
}
