/* Bounds the FFT's relative error in float results. A NaN, or a sample much larger than those of a window,
 * affects every sum of its block, so any sum that does not exceed the error threshold is recomputed by direct
 * correlation. */

/* Returns the range [x, y) from the first to the last non-zero sample of `line`, and updates `max_abs` with
 * the line's largest absolute value. */
INLINE int2 find_nonzero_range(global const double *line, double *max_abs)
{
    int2 range = (int2)(0, ROW_SAMPLES);
    while (range.x < ROW_SAMPLES && line[range.x] == 0)
        range.x++;
    while (range.y > range.x && line[range.y - 1] == 0)
        range.y--;
    VEC(double) lane_maxima = *max_abs;
    NO_UNROLL for (int x = 0; x < ROW_SAMPLES; x += VECTOR_WIDTH)
        lane_maxima = MAX(ABS(LOAD(double, line + x)), lane_maxima);
    UNROLL for (int n = 0; n < VECTOR_WIDTH; n++)
        *max_abs = MAX(((double *)&lane_maxima)[n], *max_abs);
    return range;
}

/* All-zero regions are common and never exceed `threshold`, so window rows that are all zero are skipped. */
INLINE void recompute_small_sums(global double *sums, int sample_count, double threshold,
                                 global const double *lines, const int2 *nonzero_ranges,
                                 global const double *matrix)
{
    FOR_EACH_VECTOR(x, 0, MAX(sample_count, VECTOR_WIDTH)) {
        if (!ANY(!(ABS(LOAD(double, sums + x)) > threshold)))
            continue;
        VEC(double) sum = 0;
        NO_UNROLL for (int row = 0; row < MATRIX_HEIGHT; row++) {
            if (x >= nonzero_ranges[row].y ||
                x + VECTOR_WIDTH + (MATRIX_WIDTH - 1) * CHANNELS <= nonzero_ranges[row].x)
                continue;
            VEC(double) row_sum = 0;
            NO_UNROLL for (int column = 0; column < MATRIX_WIDTH; column++) {
                const double weight = matrix[row * MATRIX_WIDTH + column];
                if (weight != 0)
                    row_sum += LOAD(double, lines + row * LINE_PITCH + x + column * CHANNELS) * weight;
            }
            sum += row_sum;
        }
        STORE(double, sum, sums + x);
    }
}
