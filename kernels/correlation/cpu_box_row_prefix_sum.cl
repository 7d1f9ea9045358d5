/* The horizontal pass of a wide integer box filter, at a cost independent of the width: a window's sum is the
 * difference of two prefix sums. The prefix sums may wrap around; their difference is still exact.
 *
 *   PREFIX_SUM_TYPE  unsigned, and as wide as DATA_TYPE; the prefix sums use the line after the column sums
 */

typedef global const PREFIX_SUM_TYPE *RowState;

INLINE RowState sum_horizontally(const Tile *tile, global DATA_TYPE *column_sums)
{
    global PREFIX_SUM_TYPE *prefix_sums = (global PREFIX_SUM_TYPE *)column_sums + tile->pitch;
    const long sample_count = (tile->window_stop - tile->window_start) * CHANNELS;
    NO_UNROLL for (int channel = 0; channel < CHANNELS; channel++) {
        PREFIX_SUM_TYPE running_sum = prefix_sums[channel] = 0;
#pragma unroll 8
        for (long x = channel; x < sample_count; x += CHANNELS)
            prefix_sums[x + CHANNELS] = running_sum += column_sums[x];
    }
    return prefix_sums;
}

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState prefix_sums, long x, Center center,
                                                global const void *constants)
{
    const VEC(PREFIX_SUM_TYPE) sum = LOAD(PREFIX_SUM_TYPE, prefix_sums + x + MATRIX_WIDTH * CHANNELS) -
                                     LOAD(PREFIX_SUM_TYPE, prefix_sums + x);
    return convert_sums((Sums){{BITCAST(DATA_TYPE, sum)}}, center);
}
