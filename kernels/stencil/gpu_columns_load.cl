/* The interface between gpu_columns.cl and an operation: a work-item's column, which is loaded BATCH_ROWS
 * samples at a time, and the block of local memory that receives the outputs.
 *
 * The operation's file defines
 *
 *   filter_column(block, lane, column, y, is_strip_start, state, weights)
 *
 * which sets block->values[term][block_row][lane] for the outputs in [y, y + BLOCK_ROWS). It may save one
 * value in `state` for the next call. `state` is uninitialized if `is_strip_start` is true.
 *
 *   VALUE_TYPE         the type in which a pass computes
 *   INTERMEDIATE_TYPE  the type of the intermediate image between the two passes
 */

typedef VALUE_TYPE Value;

typedef struct {
    Value values[TERM_COUNT][BLOCK_ROWS][LOCAL_SIZE + PACKED_CHANNELS]; /* padded to avoid bank conflicts */
} Block;

typedef struct {
    bool is_horizontal;
    global const DATA_TYPE_IN *input;
    global const INTERMEDIATE_TYPE *intermediate;
    long plane_size, pitch;
    int x, input_height, input_width, anchor, border_mode;
    DATA_TYPE_IN border_value;
} Column;

#define WINDOW_LENGTH(column) ((column)->is_horizontal ? MATRIX_WIDTH : MATRIX_HEIGHT)

#if IS_RANK
#define TO_VALUE(sample, alpha, channel) encode_key(sample)
#else
#define TO_VALUE(sample, alpha, channel) PREMULTIPLY_SAMPLE(sample, alpha, channel)
#endif

/* Loads BATCH_ROWS values, starting at the first row of output y's window. `line_index` is the term of a
 * separable filter, or the matrix column of a dense filter. */
INLINE void load_batch(Value *values, const Column *column, int y, int line_index)
{
    const int start_y = y - column->anchor;
    const int row_count = column->is_horizontal ? column->input_width : column->input_height;
    const int channel = (uint)column->x % CHANNELS, column_pixel = (uint)column->x / CHANNELS;
    const int pixel = SEPARABLE ? (column_pixel < column->input_width ? column_pixel : -1)
                                : map_border_index(column_pixel - ANCHOR_X + line_index, column->input_width,
                                                   column->border_mode);
    global const INTERMEDIATE_TYPE *intermediate = column->intermediate + line_index * column->plane_size;
    global const DATA_TYPE_IN *input = column->input + max(pixel, 0) * CHANNELS + channel;
    const DATA_TYPE_IN border_value = column->border_value;
    const Value padding = TO_VALUE(BORDER_SAMPLE(channel), BORDER_SAMPLE(CHANNELS - 1), channel);
#define LOAD_VALUE(row)                                                                          \
    (column->is_horizontal                                                                       \
         ? (Value)intermediate[(row) * column->pitch]                                            \
         : (Value)TO_VALUE(input[(row) * column->pitch],                                         \
                           input[(row) * column->pitch + CHANNELS - 1 - channel], channel))
    if (start_y >= 0 && start_y <= row_count - BATCH_ROWS && (column->is_horizontal || pixel >= 0)) {
        UNROLL for (int n = 0; n < BATCH_ROWS; n++)
            values[n] = LOAD_VALUE(start_y + (long)n);
        return;
    }
    /* `rows` is filled as a shift register, because a dynamic index would spill it to memory. */
    int rows[BATCH_ROWS];
    NO_UNROLL for (int n = 0; n < BATCH_ROWS; n++) {
        UNROLL for (int m = 1; m < BATCH_ROWS; m++)
            rows[m - 1] = rows[m];
        const int mapped_y = map_border_index(start_y + n, row_count, column->border_mode);
        rows[BATCH_ROWS - 1] =
            column->is_horizontal ? (mapped_y < 0 ? row_count : mapped_y) : pixel < 0 ? -1 : mapped_y;
    }
    UNROLL for (int n = 0; n < BATCH_ROWS; n++)
        values[n] = column->is_horizontal || rows[n] >= 0 ? LOAD_VALUE(rows[n]) : padding;
}
