/* The vertical pass of a large integer box filter on the CPU, as running sums: each column adds the row that
 * enters the window and subtracts the row that leaves it. The horizontal pass, `sum_horizontally`, comes from
 * cpu_box_row_radix4.cl or cpu_box_row_prefix_sum.cl.
 *
 *   PARTIAL_SUM_TYPE  the type in which the horizontal pass reads the column sums
 */

#define WARMUP_ROWS (MATRIX_HEIGHT - 1)

INLINE RowState prepare_row(const Tile *tile, const Line *lines, int tile_y, global const void *constants)
{
    global FIRST_PASS_TYPE *running_sums = SCRATCH_LINE(FIRST_PASS_TYPE, tile, 0);
    global PARTIAL_SUM_TYPE *column_sums = SCRATCH_LINE(PARTIAL_SUM_TYPE, tile, sizeof(FIRST_PASS_TYPE));
    FOR_EACH_COLUMN(x, tile) {
        VEC(FIRST_PASS_TYPE) sum = LOAD_OPERANDS(lines[MATRIX_HEIGHT - 1] + x);
        if (tile_y > -WARMUP_ROWS)
            sum += LOAD(FIRST_PASS_TYPE, running_sums + state_x);
        if (tile_y >= 0) {
            STORE(PARTIAL_SUM_TYPE, CONVERT(PARTIAL_SUM_TYPE, sum), column_sums + x);
            sum -= LOAD_OPERANDS(lines[0] + x);
        }
        STORE(FIRST_PASS_TYPE, sum, running_sums + state_x);
    }
    if (tile_y < 0)
        return (RowState){0};
    PAD_LINE(PARTIAL_SUM_TYPE, column_sums, tile)
    return sum_horizontally(tile, column_sums);
}
