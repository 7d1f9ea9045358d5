/* PNG row filtering. Each output row is a filter type byte followed by the residuals (input - prediction).
 *
 * A group of GROUP_ROWS rows uses the filter type with the minimum sum of absolute residuals in its last row.
 * Paeth is best for most images, but makes edge maps up to 1.4 times as large. Row 0 is filtered as if the
 * previous row were zero, with an equivalent type that does not read that row, so strips are independent.
 *
 * The loops are scalar and rely on auto-vectorization, so one build handles every pixel format.
 */

enum { NONE, SUB, UP, AVERAGE, PAETH }; /* AVERAGE is never much better than the others and is skipped */
#define GROUP_ROWS 8
#define ABS(value) ((short)((value) < 0 ? -(value) : (value)))

static void filter_row(global const uchar *restrict input, global uchar *restrict output, long y, int type,
                       long row_bytes, long bytes_per_pixel)
{
    if (y == 0)
        type = type == UP ? NONE : type == PAETH ? SUB : type;
    global const uchar *row = input + y * row_bytes, *previous_row = row - row_bytes;
    global uchar *residuals = output + y * (row_bytes + 1) + 1;
    residuals[-1] = type;
    /* Bytes before prefix_bytes are predicted without their left neighbor. */
    const long prefix_bytes = type == NONE || type == UP ? row_bytes : bytes_per_pixel;
    if (type < UP)
        for (long x = 0; x < prefix_bytes; x++)
            residuals[x] = row[x];
    else
        for (long x = 0; x < prefix_bytes; x++)
            residuals[x] = row[x] - previous_row[x];
    if (type == SUB)
        for (long x = prefix_bytes; x < row_bytes; x++)
            residuals[x] = row[x] - row[x - bytes_per_pixel];
    else
        for (long x = prefix_bytes; x < row_bytes; x++) {
            /* Paeth predictor: the neighbor nearest to left + up - up_left; ties resolve in that order. */
            const short left = row[x - bytes_per_pixel], up = previous_row[x];
            const short up_left = previous_row[x - bytes_per_pixel];
            const short gradient_x = up - up_left, gradient_y = left - up_left;
            const short gradient_sum = gradient_x + gradient_y;
            const short left_distance = ABS(gradient_x), up_distance = ABS(gradient_y);
            const short up_left_distance = ABS(gradient_sum);
            const short nearest_above = up_distance <= up_left_distance ? up : up_left;
            const short above_distance = up_distance <= up_left_distance ? up_distance : up_left_distance;
            residuals[x] = row[x] - (left_distance <= above_distance ? left : nearest_above);
        }
}

/* The row groups are partitioned evenly among the work-items. */
kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void filter_png_rows(global const uchar *input, global uchar *output, long height, long row_bytes,
                     long bytes_per_pixel)
{
    const long group_count = (height + GROUP_ROWS - 1) / GROUP_ROWS;
    const long start_y = group_count * get_global_id(0) / get_global_size(0) * GROUP_ROWS;
    const long end_y = group_count * (get_global_id(0) + 1) / get_global_size(0) * GROUP_ROWS;
    for (long first_y = start_y; first_y < end_y; first_y += GROUP_ROWS) {
        const long last_y = (first_y + GROUP_ROWS < height ? first_y + GROUP_ROWS : height) - 1;
        global const char *residuals = (global const char *)output + last_y * (row_bytes + 1) + 1;
        int best_type = NONE;
        uint min_sum = UINT_MAX; /* an overflowing sum affects only the compressed size */
        for (int type = NONE; type <= PAETH; type += type == UP ? 2 : 1) {
            filter_row(input, output, last_y, type, row_bytes, bytes_per_pixel);
            uint sum = 0;
            for (long x = 0; x < row_bytes; x++)
                sum += ABS(residuals[x]);
            if (sum < min_sum)
                min_sum = sum, best_type = type;
        }
        for (long y = first_y; y <= last_y; y++)
            filter_row(input, output, y, best_type, row_bytes, bytes_per_pixel);
    }
}
