/* Register-tiled correlation: the `Tile` for stencil/gpu_tiles.cl. Each input row is accumulated into every
 * output row whose window contains it.
 *
 *   COEFFICIENTS     the list MAT0,MAT1,...
 *   BLOCKED_SUM      1 sums each matrix row separately, which bounds the rounding error of a long float sum
 *   PACKED_U16_SUMS  1 if the second pass's sums fit in a ushort and need only a shift: two share a register
 *
 * In `constants`, PACKED_WEIGHTS follows the constant border.
 */

#define PACKED_TILE PACKED_U16_SUMS
#define SUMS_PER_ROW (PACKED_U16_SUMS ? TILE_WIDTH / 2 : TILE_WIDTH)
#if PACKED_U16_SUMS
#define PACK_SUMS(even, odd) ((even) + (odd) * 0x10000u)
#else
#define PACK_SUMS(even, odd) (even)
#endif

/* Sums start at the rounding term of `compute_output_value`. `get_output_sums` subtracts it again, and the
 * compiler cancels that subtraction against the addition. */
#if EXACT && !FLOAT_OUTPUT && !ALPHA && ROUNDING != TRUNCATE
#define ROUNDING_BIAS ((DATA_TYPE)(SCALE / 2))
#else
#define ROUNDING_BIAS ((DATA_TYPE)0)
#endif

/* sums[term][j] belongs to the output row whose window has the most recent input row as its row j. */
typedef struct {
    DATA_TYPE sums[TERM_COUNT][MATRIX_HEIGHT][SUMS_PER_ROW];
    MmaWeights mma_weights[FIRST_PASS_HEIGHT];
} Tile;

#define init_tile(tile, constants)                                                               \
    load_mma_weights((tile)->mma_weights, (global const uint *)(constants) + ROW_WORDS)

INLINE void accumulate_row(Tile *tile, const Row *row)
{
    const Weight weights[] = {FIRST_PASS_WEIGHTS};
    Operand operands[OPERAND_COUNT];
    UNROLL for (int n = 0; n < OPERAND_COUNT; n++)
        operands[n] = make_operand(row, n);
#define PARTIAL_SUM(n) (j ? sums[j - 1][n] : PACK_SUMS(ROUNDING_BIAS, ROUNDING_BIAS))
    UNROLL for (int term = 0; term < TERM_COUNT; term++) {
        DATA_TYPE (*sums)[SUMS_PER_ROW] = tile->sums[term];
#if SEPARABLE
        const DATA_TYPE coefficients[] = {COEFFICIENTS};
        const int term_offset = term * (MATRIX_WIDTH + MATRIX_HEIGHT);
        FIRST_PASS_TYPE row_sums[TILE_WIDTH] = {0};
        add_row_products(row_sums, operands, weights + term_offset, tile->mma_weights);
        UNROLL for (int n = 0; n < SUMS_PER_ROW; n++) {
            const DATA_TYPE row_sum = PACK_SUMS(row_sums[n * TILE_WIDTH / SUMS_PER_ROW], row_sums[2 * n + 1]);
            UNROLL for (int j = MATRIX_HEIGHT - 1; j >= 0; j--) {
                const DATA_TYPE weight = coefficients[term_offset + MATRIX_WIDTH + j];
                sums[j][n] = weight != 0 ? PARTIAL_SUM(n) + row_sum * weight : PARTIAL_SUM(n);
            }
        }
#else
        UNROLL for (int j = MATRIX_HEIGHT - 1; j >= 0; j--) {
            UNROLL for (int lane = 0; lane < TILE_WIDTH; lane++)
                sums[j][lane] = BLOCKED_SUM ? 0 : PARTIAL_SUM(lane);
            add_row_products(sums[j], operands, weights + j * WEIGHTS_PER_ROW, tile->mma_weights + j);
            UNROLL for (int lane = 0; lane < TILE_WIDTH && BLOCKED_SUM; lane++)
                sums[j][lane] += PARTIAL_SUM(lane);
        }
#endif
    }
}

/* Returns the sums at `index` in the completed output row. */
INLINE Sums get_output_sums(const Tile *tile, int index)
{
    Sums sums;
    UNROLL for (int term = 0; term < TERM_COUNT; term++)
        sums.term[term] = tile->sums[term][MATRIX_HEIGHT - 1][index] - (PACKED_U16_SUMS ? 0 : ROUNDING_BIAS);
    return sums;
}

#define GET_OUTPUT_PAIR(tile, index) ((uint)GET_SUM(get_output_sums(tile, index)) >> SCALE_BITS)
#define get_packed_word(tile, word_index)                                                        \
    permute_bytes(GET_OUTPUT_PAIR(tile, 2 * word_index), GET_OUTPUT_PAIR(tile, 2 * word_index + 1), 0x6420)

/* `center_row` is the input row at the center of the completed windows. */
INLINE OutputValue get_output_value(const Tile *tile, int lane, const Row *center_row)
{
    const int center_index = lane + MATRIX_WIDTH / 2 * CHANNELS;
#if ALPHA
    const Center center = {get_sample(center_row, center_index),
                           get_sample(center_row, ALPHA_INDEX(center_index)), IS_ALPHA(lane)};
    return convert_sample(get_output_sums(tile, lane), get_output_sums(tile, ALPHA_INDEX(lane)), center);
#else
    return compute_output_value(
        COMBINE_SUMS(get_output_sums(tile, lane), get_sample(center_row, center_index)));
#endif
}
