/* Integer box filter: `filter_column` for stencil/gpu_columns.cl. A running sum adds the sample that enters
 * the window and subtracts the sample that leaves it. `state` holds the sum between calls. */

INLINE void filter_column(local Block *block, int lane, const Column *column, int y, bool is_strip_start,
                          Value *state, global const DATA_TYPE *weights)
{
    const int warmup_rows = WINDOW_LENGTH(column) - 1;
    Value entering[BATCH_ROWS], leaving[BATCH_ROWS], sum = is_strip_start ? 0 : *state;
    NO_UNROLL for (int offset = 0; offset < warmup_rows && is_strip_start; offset += BATCH_ROWS) {
        load_batch(entering, column, y + offset, 0);
        UNROLL for (int n = 0; n < BATCH_ROWS; n++)
            sum += offset + n < warmup_rows ? entering[n] : 0;
    }
    NO_UNROLL for (int block_row = 0; block_row < BLOCK_ROWS; block_row += BATCH_ROWS) {
        load_batch(entering, column, y + block_row + warmup_rows, 0);
        load_batch(leaving, column, y + block_row, 0);
        UNROLL for (int n = 0; n < BATCH_ROWS; n++) {
            block->values[0][block_row + n][lane] = sum += entering[n];
            sum -= leaving[n];
        }
    }
    *state = sum;
}
