/* The horizontal pass of a box filter as a radix-4 hierarchy of partial sums, with no subtraction and no
 * loop-carried dependency. Level n holds, for every pixel, the sum of the 4^n columns that start there. A
 * window's sum is a few partial sums from each level.
 *
 *   LEVEL_COUNT       number of levels, one scratch line each; level 0 holds the column sums
 *   PARTIAL_SUM_TYPE  element type of those lines; it holds the top level, and may be narrower than DATA_TYPE
 */

typedef struct {
    global PARTIAL_SUM_TYPE *levels;
    size_t pitch;
} RowState;

#define LOAD_PARTIAL_SUM(level, pixel)                                                           \
    LOAD(PARTIAL_SUM_TYPE, state.levels + (level) * state.pitch + x + (pixel) * CHANNELS)

INLINE RowState sum_horizontally(const Tile *tile, global PARTIAL_SUM_TYPE *column_sums)
{
    const RowState state = {column_sums, tile->pitch};
    const long sample_count = (tile->window_stop - tile->window_start) * CHANNELS;
    NO_UNROLL for (int level = 0, span = 1; level < LEVEL_COUNT - 1; level++, span *= 4)
        NO_UNROLL for (long x = 0; x < sample_count - 3 * span * CHANNELS; x += VECTOR_WIDTH) {
            const VEC(PARTIAL_SUM_TYPE) left = LOAD_PARTIAL_SUM(level, 0) + LOAD_PARTIAL_SUM(level, span);
            const VEC(PARTIAL_SUM_TYPE) right =
                LOAD_PARTIAL_SUM(level, 2 * span) + LOAD_PARTIAL_SUM(level, 3 * span);
            STORE(PARTIAL_SUM_TYPE, left + right, state.levels + (level + 1) * state.pitch + x);
        }
    return state;
}

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState state, long x, Center center,
                                                global const void *constants)
{
    VEC(DATA_TYPE) sum = 0;
    UNROLL for (int level = 0; level < LEVEL_COUNT; level++) {
        const int span = 1 << 2 * level,
                  start = level < LEVEL_COUNT - 1 ? MATRIX_WIDTH / (4 * span) * 4 * span : 0;
        UNROLL for (int n = 0; n < 8; n++)
            if (start + (n + 1) * span <= MATRIX_WIDTH)
                sum += CONVERT(DATA_TYPE, LOAD_PARTIAL_SUM(level, start + n * span));
    }
    return convert_sums((Sums){{sum}}, center);
}
