/* The interface between the loop nest in cpu_rows.cl and a filter algorithm: tile extents and scratch lines.
 *
 * An algorithm is a file that defines:
 *
 *   RowState     whatever `compute_output_vector` needs for one output row
 *   prepare_row(tile, lines, tile_y, constants)
 *                returns the RowState of row `tile_y` of a tile, given the input lines under its windows
 *   compute_output_vector(state, x, center, constants)
 *                returns the VECTOR_WIDTH outputs of that row that start at sample x
 *   WARMUP_ROWS  optional: `prepare_row` is first called with tile_y = -WARMUP_ROWS, ..., -1
 */

/* The windows of a tile's row cover input pixels [window_start, window_stop), but the input lines are valid
 * only in [valid_start, valid_stop). Element 0 of every line, input or scratch, is pixel window_start. */
typedef struct {
    int window_start, valid_start, valid_stop, window_stop, input_width, border_mode;
    global uchar *scratch;
    size_t pitch; /* samples per line, including 32 for alignment and 32 for a vector past the line's end */
} Tile;

#define FIRST_VALID_SAMPLE(tile) (((tile)->valid_start - (tile)->window_start) * CHANNELS)

/* Returns a scratch line. `preceding_bytes` is the total element size of all the scratch lines before it.
 * The line is offset so that the stores in FOR_EACH_COLUMN are aligned. */
#define SCRATCH_LINE(type, tile, preceding_bytes)                                                \
    ((global type *)((tile)->scratch + (preceding_bytes) * (tile)->pitch) + -FIRST_VALID_SAMPLE(tile) % 32u)

/* Iterates x over vectors that cover [valid_start, valid_stop). The last vector overlaps the previous one, so
 * state that is updated in place must be indexed by `state_x`, whose vectors are disjoint. */
#define FOR_EACH_COLUMN(x, tile)                                                                 \
    NO_UNROLL for (long state_x = FIRST_VALID_SAMPLE(tile), is_last = 0,                         \
                   last_x = MAX(((tile)->valid_stop - (tile)->window_start) * CHANNELS - VECTOR_WIDTH, \
                                state_x);                                                        \
                   is_last < 2; is_last++)                                                       \
        NO_UNROLL for (long x = is_last ? last_x : state_x; x < last_x + is_last;                \
                       x += VECTOR_WIDTH, state_x += VECTOR_WIDTH)

/* Fills the pixels of a scratch line outside [valid_start, valid_stop) according to the border mode. For a
 * wide window with BORDER_REPLICATE, only VECTOR_WIDTH pixels per side are filled one at a time; those are
 * then copied outward as vectors. */
#define PAD_LINE(type, line, tile)                                                               \
    {                                                                                            \
        const Tile t = *(tile);                                                                  \
        global type *origin = (line) - t.window_start * CHANNELS;                                \
        const bool copies_vectors = MATRIX_WIDTH > 4 * VECTOR_WIDTH && t.border_mode == BORDER_REPLICATE; \
        const int scalar_start = copies_vectors && t.valid_start - t.window_start >= 2 * VECTOR_WIDTH \
                                     ? t.valid_start - VECTOR_WIDTH : t.window_start;            \
        const int scalar_stop =                                                                  \
            copies_vectors ? MIN(t.window_stop, t.valid_stop + VECTOR_WIDTH) : t.window_stop;    \
        FOR_EACH_PADDING_PIXEL(pixel, scalar_start, t.valid_start, t.valid_stop, scalar_stop) {  \
            const int input_x = map_border_index(pixel, t.input_width, t.border_mode);           \
            NO_UNROLL for (int channel = 0; channel < CHANNELS; channel++)                       \
                origin[pixel * CHANNELS + channel] = origin[input_x * CHANNELS + channel];       \
        }                                                                                        \
        if (copies_vectors) {                                                                    \
            NO_UNROLL for (int x = scalar_start * CHANNELS; x > t.window_start * CHANNELS;) {    \
                x = MAX(x - VECTOR_WIDTH, t.window_start * CHANNELS);                            \
                STORE(type, LOAD(type, origin + x + VECTOR_WIDTH * CHANNELS), origin + x);       \
            }                                                                                    \
            NO_UNROLL for (int x = scalar_stop * CHANNELS; x < t.window_stop * CHANNELS; x += VECTOR_WIDTH) \
                STORE(type, LOAD(type, origin + x - VECTOR_WIDTH * CHANNELS), origin + x);       \
        }                                                                                        \
    }

/* Converts a vector of window sums to output samples. */
INLINE VEC(DATA_TYPE_OUT) convert_sums(Sums sums, Center center)
{
#if ALPHA
    Sums alpha_sums;
    UNROLL for (int term = 0; term < TERM_COUNT; term++)
        alpha_sums.term[term] = BROADCAST_ALPHA(sums.term[term]);
#endif
    return convert_sample(sums, alpha_sums, center);
}
