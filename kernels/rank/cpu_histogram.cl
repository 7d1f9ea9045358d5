/* Median filters with large windows of u8 on the CPU, in constant time per sample (Perreault-Hebert).
 *
 * Each column has a cumulative histogram of 256 one-byte bins, which is updated with the row that enters the
 * window and the row that leaves it. The window's cumulative histogram is likewise updated with two columns.
 * The median is the number of bins whose count is at most half the window, which needs no branch.
 */

#define WARMUP_ROWS (MATRIX_HEIGHT - 1)
#define VECTORS_PER_HISTOGRAM (256 / VECTOR_WIDTH)
typedef global const uchar *RowState;

/* Loads vector n of the cumulative histogram of one sample. `constants` holds 256 zeros, then 256 ones. */
#define SAMPLE_BINS(sample, n)                                                                   \
    LOAD(char, (global const char *)constants + 256 - (sample) + (n) * VECTOR_WIDTH)
/* The address of vector n of the histogram of column x. */
#define COLUMN_BINS(x, n) (histograms + (x) * 256 + (n) * VECTOR_WIDTH)

INLINE RowState prepare_row(const Tile *tile, const Line *lines, int tile_y, global const void *constants)
{
    global uchar *medians = SCRATCH_LINE(uchar, tile, 0);
    global char *histograms = (global char *)tile->scratch + tile->pitch;
    const Line newest_row = lines[WINDOW_SIZE - 1], oldest_row = lines[0];
    const long sample_count = (tile->window_stop - tile->window_start) * CHANNELS;
    if (tile_y < 0) {
        NO_UNROLL for (long x = 0; x < sample_count; x++)
            UNROLL for (int n = 0; n < VECTORS_PER_HISTOGRAM; n++) {
                const VEC(char) counts =
                    tile_y > -WARMUP_ROWS ? LOAD(char, COLUMN_BINS(x, n)) : SPLAT(char, 0);
                STORE(char, counts + SAMPLE_BINS(newest_row[x], n), COLUMN_BINS(x, n));
            }
        return medians;
    }

    /* Between rows, a column's histogram holds WINDOW_SIZE - 1 samples. The newest sample is added when the
     * column enters the window, and the oldest is removed when the column leaves it. */
    NO_UNROLL for (int channel = 0; channel < CHANNELS; channel++) {
        /* The window's cumulative counts, biased so that exactly the bins below the median are negative. */
        VEC(short) biased_counts[VECTORS_PER_HISTOGRAM];
        UNROLL for (int n = 0; n < VECTORS_PER_HISTOGRAM; n++)
            biased_counts[n] = SPLAT(short, -(WINDOW_SIZE * WINDOW_SIZE / 2) - 1);
        NO_UNROLL for (long x = channel; x < sample_count + WINDOW_SIZE * CHANNELS; x += CHANNELS) {
            const long left = x - WINDOW_SIZE * CHANNELS;
            const int newest = x < sample_count ? newest_row[x] : 0,
                      oldest = left >= 0 ? oldest_row[left] : 0;
            VEC(short) bins_below_median = SPLAT(short, 0);
            UNROLL for (int n = 0; n < VECTORS_PER_HISTOGRAM; n++) {
                VEC(char) delta = SPLAT(char, 0);
                if (x < sample_count) {
                    delta = LOAD(char, COLUMN_BINS(x, n)) + SAMPLE_BINS(newest, n);
                    STORE(char, delta, COLUMN_BINS(x, n));
                }
                if (left >= 0) {
                    const VEC(char) counts = LOAD(char, COLUMN_BINS(left, n));
                    STORE(char, counts - SAMPLE_BINS(oldest, n), COLUMN_BINS(left, n));
                    delta -= counts;
                }
                biased_counts[n] += CONVERT(short, delta);
                bins_below_median -= biased_counts[n] >> 15;
            }
            if (left + CHANNELS >= 0)
                medians[left + CHANNELS] = sum_lanes(bins_below_median);
        }
    }
    return medians;
}

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState medians, long x, Center center,
                                                global const void *constants)
{
    return convert_rank_output(LOAD(uchar, medians + x), center);
}
