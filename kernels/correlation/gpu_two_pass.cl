/* Direct correlation: `filter_column` for stencil/gpu_columns.cl. BATCH_ROWS outputs share each load, so a
 * sample is multiplied by BATCH_ROWS weights while it is in a register.
 *
 * `weights` holds one line per term (separable) or per matrix column (dense): first the lines of the vertical
 * pass, then those of the horizontal pass. Each line is zero-padded to a multiple of BATCH_ROWS. Zero weights
 * are skipped, so that they do not propagate a NaN sample.
 */

#define LINE_COUNT (SEPARABLE ? TERM_COUNT : MATRIX_WIDTH)
#define COUNT_BATCHES(length) (((length) + BATCH_ROWS - 1) / BATCH_ROWS)

INLINE void accumulate_line(Value *totals, const Column *column, int y, int line_index,
                            global const DATA_TYPE *weights)
{
    /* Blocked summation bounds the rounding error of a float sum. */
    const int batches_per_sum =
        max((column->is_horizontal ? SECOND_PASS_BLOCK_LENGTH : FIRST_PASS_BLOCK_LENGTH) / BATCH_ROWS, 1);
    const int batch_count = COUNT_BATCHES(WINDOW_LENGTH(column));
    Value samples[2 * BATCH_ROWS], partial_sums[BATCH_ROWS] = {0}, *sums = EXACT ? totals : partial_sums;
    weights += (column->is_horizontal ? LINE_COUNT * COUNT_BATCHES(MATRIX_HEIGHT) : 0) * BATCH_ROWS +
               line_index * batch_count * BATCH_ROWS;
    NO_UNROLL for (int batch = -1; batch < batch_count; batch++) {
        UNROLL for (int n = 0; n < BATCH_ROWS; n++)
            samples[n] = samples[BATCH_ROWS + n];
        load_batch(samples + BATCH_ROWS, column, y + (batch + 1) * BATCH_ROWS, line_index);
        if (batch < 0)
            continue;
        UNROLL for (int tap = 0; tap < BATCH_ROWS; tap++) {
            const Value weight = weights[batch * BATCH_ROWS + tap];
            if (weight != 0)
                UNROLL for (int n = 0; n < BATCH_ROWS; n++)
                    sums[n] += samples[tap + n] * weight;
        }
        if (!EXACT && (batch == batch_count - 1 || (SEPARABLE && (batch + 1) % batches_per_sum == 0)))
            UNROLL for (int n = 0; n < BATCH_ROWS; n++)
                totals[n] += partial_sums[n], partial_sums[n] = 0;
    }
}

INLINE void filter_column(local Block *block, int lane, const Column *column, int y, bool is_strip_start,
                          Value *state, global const DATA_TYPE *weights)
{
    NO_UNROLL for (int block_row = 0; block_row < BLOCK_ROWS; block_row += BATCH_ROWS)
        NO_UNROLL for (int term = 0; term < TERM_COUNT; term++) {
            Value totals[BATCH_ROWS] = {0};
            NO_UNROLL for (int matrix_x = 0; matrix_x < LINE_COUNT / TERM_COUNT; matrix_x++)
                accumulate_line(totals, column, y + block_row, term + matrix_x, weights);
            UNROLL for (int n = 0; n < BATCH_ROWS; n++)
                block->values[term][block_row + n][lane] = totals[n];
        }
}
