/* Minimum and maximum filter: `filter_column` for stencil/gpu_columns.cl.
 *
 * This is the van Herk/Gil-Werman algorithm with segments of BATCH_ROWS <= WINDOW_SIZE samples, which fit in
 * registers. Each of BATCH_ROWS consecutive windows consists of a suffix of the first batch, a middle range
 * that all of them share, and a prefix of the last batch.
 */

INLINE void filter_column(local Block *block, int lane, const Column *column, int y, bool is_strip_start,
                          Value *state, global const DATA_TYPE *weights)
{
    NO_UNROLL for (int block_row = 0; block_row < BLOCK_ROWS; block_row += BATCH_ROWS) {
        Value suffixes[BATCH_ROWS], batch[BATCH_ROWS];
        load_batch(suffixes, column, y + block_row, 0);
        UNROLL for (int n = BATCH_ROWS - 2; n >= 0; n--)
            suffixes[n] = reduce_keys(suffixes[n], suffixes[n + 1]);
        Value prefix = suffixes[BATCH_ROWS - 1];
        NO_UNROLL for (int offset = BATCH_ROWS; offset < WINDOW_SIZE - 1; offset += BATCH_ROWS) {
            load_batch(batch, column, y + block_row + min(offset, WINDOW_SIZE - BATCH_ROWS), 0);
            UNROLL for (int n = MAX(0, 2 * BATCH_ROWS - WINDOW_SIZE); n < BATCH_ROWS; n++)
                prefix = reduce_keys(prefix, batch[n]);
        }
        load_batch(batch, column, y + block_row + WINDOW_SIZE - 1, 0);
        UNROLL for (int n = 0; n < BATCH_ROWS; n++) {
            prefix = reduce_keys(prefix, batch[n]);
            block->values[0][block_row + n][lane] = reduce_keys(suffixes[n], prefix);
        }
    }
}
