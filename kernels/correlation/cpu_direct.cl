/* Direct correlation on the CPU: each output is a sum of products.
 *
 *   dense:      input lines -> first pass
 *   separable:  input lines -> first pass (vertical) -> one intermediate line per term -> second pass
 *
 *   INTERMEDIATE_TYPE, INTERMEDIATE_BIAS
 *                      an intermediate line holds (sum - INTERMEDIATE_BIAS), in this type
 *   FIRST_PASS_SUMS, SECOND_PASS_SUMS
 *                      each pass as a list of unrolled expressions over AT(row, column), one per term
 *   TAP_TABLE_OFFSETS  replaces those for a matrix that is too large to unroll: the index in the tap table of
 *                      the first tap of each pass of each term, followed by the table's length
 */

#ifdef TAP_TABLE_OFFSETS
#define SUM_PASS(type, sums, pass, EXPRESSIONS, block_length)                                    \
    VEC(type) sums[TERM_COUNT];                                                                  \
    UNROLL for (int term = 0; term < TERM_COUNT; term++) {                                       \
        const int offsets[] = {TAP_TABLE_OFFSETS}, list_index = term * (1 + SEPARABLE) + pass;   \
        global const Tap *taps = (global const Tap *)constants + offsets[list_index];            \
        SUM_TAP_TABLE(type, sums[term], taps, offsets[list_index + 1] - offsets[list_index], block_length) \
    }
#else
#define SUM_PASS(type, sums, pass, EXPRESSIONS, block_length)                                    \
    const VEC(type) sums[TERM_COUNT] = {EXPRESSIONS};
#endif

/* AT(row, column) loads the operands of one tap of the current pass. */
#define AT(row, column) LOAD_OPERANDS(lines[row] + x + (SEPARABLE ? 0 : column) * CHANNELS)

#if SEPARABLE

typedef struct {
    global const INTERMEDIATE_TYPE *sums[TERM_COUNT];
} RowState;

INLINE RowState prepare_row(const Tile *tile, const Line *lines, int tile_y, global const void *constants)
{
#define INTERMEDIATE_LINE(group_y, term)                                                         \
    SCRATCH_LINE(INTERMEDIATE_TYPE, tile, ((group_y) * TERM_COUNT + (term)) * sizeof(INTERMEDIATE_TYPE))
#if ROWS_PER_GROUP > 1
    /* The lines of a tall window exceed the cache and cause conflict misses, so each column of vectors is
     * copied to a contiguous buffer and reused for ROWS_PER_GROUP output rows. */
    global OPERAND_TYPE *column_buffer = (global OPERAND_TYPE *)(
        tile->scratch + ROWS_PER_GROUP * TERM_COUNT * sizeof(INTERMEDIATE_TYPE) * tile->pitch);
#undef AT
#define AT(row, column) LOAD(OPERAND_TYPE, column_buffer + (group_y + row) * VECTOR_WIDTH)
#endif
    if (tile_y % ROWS_PER_GROUP == 0)
        FOR_EACH_COLUMN(x, tile) {
#if ROWS_PER_GROUP > 1
            NO_UNROLL for (int n = 0; n < MATRIX_HEIGHT + ROWS_PER_GROUP - 1; n++)
                STORE(OPERAND_TYPE, LOAD_OPERANDS(lines[n] + x), column_buffer + n * VECTOR_WIDTH);
#endif
            NO_UNROLL for (long group_y = 0; group_y < ROWS_PER_GROUP; group_y++) {
                SUM_PASS(FIRST_PASS_TYPE, sums, 0, FIRST_PASS_SUMS, FIRST_PASS_BLOCK_LENGTH)
                UNROLL for (int term = 0; term < TERM_COUNT; term++)
                    STORE(INTERMEDIATE_TYPE,
                          CONVERT(INTERMEDIATE_TYPE, sums[term]) -
                              SPLAT(INTERMEDIATE_TYPE, INTERMEDIATE_BIAS),
                          INTERMEDIATE_LINE(group_y, term) + x);
            }
        }
    RowState state;
    UNROLL for (int term = 0; term < TERM_COUNT; term++) {
        state.sums[term] = INTERMEDIATE_LINE(tile_y % ROWS_PER_GROUP, term);
        PAD_LINE(INTERMEDIATE_TYPE, INTERMEDIATE_LINE(tile_y % ROWS_PER_GROUP, term), tile)
    }
    return state;
}

/* In the second pass, a tap's row index selects the term. */
#undef AT
#define AT(term, column)                                                                         \
    LOAD(INTERMEDIATE_TYPE, state.sums[TERM_COUNT > 1 ? term : 0] + x + (column) * CHANNELS)

#else
#define RowState const Line *
#define prepare_row(tile, lines, tile_y, constants) (lines)
#endif

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState state, long x, Center center,
                                                global const void *constants)
{
#if SEPARABLE
    SUM_PASS(DATA_TYPE, term_sums, 1, SECOND_PASS_SUMS, SECOND_PASS_BLOCK_LENGTH)
#else
    const Line *lines = state;
    SUM_PASS(DATA_TYPE, term_sums, 0, FIRST_PASS_SUMS, FIRST_PASS_BLOCK_LENGTH)
#endif
    Sums sums;
    UNROLL for (int n = 0; n < TERM_COUNT; n++)
        sums.term[n] = term_sums[n];
    return convert_sums(sums, center);
}
