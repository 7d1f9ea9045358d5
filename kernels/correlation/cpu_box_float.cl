/* The vertical pass of a large floating-point box filter on the CPU. It never subtracts, so a NaN or an
 * outlier affects only the windows that contain it.
 *
 * Rows form blocks of MATRIX_HEIGHT, and a window's sum is a suffix sum of one block plus a prefix sum of the
 * next (the van Herk/Gil-Werman decomposition, as in rank/cpu_van_herk.cl). These sums are doubles, so the
 * block alignment has no effect at float precision. The horizontal pass is cpu_box_row_radix4.cl.
 *
 *   BOX_WEIGHT  the weight of every tap
 */

INLINE RowState prepare_row(const Tile *tile, const Line *lines, int tile_y, global const void *constants)
{
#define DOUBLE_LINE(n) SCRATCH_LINE(double, tile, (n) * sizeof(double))
#define LOAD_DOUBLES(line) CONVERT(double, LOAD_OPERANDS(line + x))
    global DATA_TYPE *column_sums = SCRATCH_LINE(DATA_TYPE, tile, (MATRIX_HEIGHT + 1) * sizeof(double));
    const int block_y = tile_y % MATRIX_HEIGHT;
    if (block_y == 0) /* DOUBLE_LINE(n) receives the sum of the block's rows [n, MATRIX_HEIGHT) */
        NO_UNROLL for (int n = MATRIX_HEIGHT - 1; n >= 0; n--)
            FOR_EACH_COLUMN(x, tile) {
                const VEC(double) next_suffix =
                    n < MATRIX_HEIGHT - 1 ? LOAD(double, DOUBLE_LINE(n + 1) + x) : 0;
                STORE(double, LOAD_DOUBLES(lines[n]) + next_suffix, DOUBLE_LINE(n) + x);
            }
    global double *prefix_line = DOUBLE_LINE(MATRIX_HEIGHT), *suffix_line = DOUBLE_LINE(block_y);
    FOR_EACH_COLUMN(x, tile) {
        const VEC(double) prefix =
            block_y ? LOAD(double, prefix_line + state_x) + LOAD_DOUBLES(lines[MATRIX_HEIGHT - 1]) : 0;
        STORE(double, prefix, prefix_line + state_x);
        STORE(DATA_TYPE, CONVERT(DATA_TYPE, (prefix + LOAD(double, suffix_line + x)) * BOX_WEIGHT),
              column_sums + x);
    }
    PAD_LINE(DATA_TYPE, column_sums, tile)
    return sum_horizontally(tile, column_sums);
}
