/* Large u8 medians on a GPU, by Huang's sliding histogram. Each work-item processes one column of a strip.
 * For each output, it removes one row from the histogram, adds one, and updates the median incrementally. */

typedef struct {
    local ushort *bins;      /* the stride is LOCAL_SIZE, to avoid bank conflicts between work-items */
    int median, count_below; /* `count_below` is the number of samples less than `median` */
} Histogram;

INLINE void update_histogram(Histogram *histogram, int value, int delta)
{
    histogram->bins[value * LOCAL_SIZE] += delta;
    histogram->count_below += value < histogram->median ? delta : 0;
}

kernel __attribute__((reqd_work_group_size(LOCAL_SIZE, 1, 1)))
void histogram_median(IMAGE_PARAMETERS, int strip_rows)
{
    local ushort bins[256 * LOCAL_SIZE];
    const int row_samples = output_width * CHANNELS, strip_index = get_global_id(0) / row_samples;
    const int start_y = strip_index * strip_rows;
    const int x = get_global_id(0) - (size_t)strip_index * row_samples, window_x = x / CHANNELS - ANCHOR_X;
    const bool is_interior = window_x >= 0 && window_x + WINDOW_SIZE <= input_width;
    Histogram histogram = {bins + get_local_id(0), 0, 0};
    for (int value = 0; value < 256; value++)
        histogram.bins[value * LOCAL_SIZE] = 0;
    input += input_offset;

    const int end_y = start_y < output_height ? min(start_y + strip_rows, output_height) : -WINDOW_SIZE;
    NO_UNROLL for (int y = start_y + 1 - WINDOW_SIZE; y < end_y; y++) {
        NO_UNROLL for (int delta = y > start_y ? -1 : 1; delta <= 1; delta += 2) {
            const int input_y = y - anchor_y + (delta > 0 ? WINDOW_SIZE - 1 : -1);
            const int mapped_y = map_border_index(input_y, input_height, border_mode);
            global const uchar *window_row = input + (long)mapped_y * input_pitch + x - ANCHOR_X * CHANNELS;
            if (is_interior && mapped_y >= 0)
                UNROLL_BY(8) for (int n = 0; n < WINDOW_SIZE; n++)
                    update_histogram(&histogram, window_row[n * CHANNELS], delta);
            else
                NO_UNROLL for (int n = 0; n < WINDOW_SIZE; n++)
                    update_histogram(&histogram,
                                     load_padded_sample(input, input_y, window_x + n, x % CHANNELS,
                                                        input_width, input_height, input_pitch, border_mode,
                                                        border_value),
                                     delta);
        }
        if (y < start_y)
            continue;
#define MEDIAN_RANK (WINDOW_SIZE * WINDOW_SIZE / 2)
        while (histogram.count_below > MEDIAN_RANK)
            histogram.count_below -= histogram.bins[--histogram.median * LOCAL_SIZE];
        while (histogram.count_below + histogram.bins[histogram.median * LOCAL_SIZE] <= MEDIAN_RANK)
            histogram.count_below += histogram.bins[histogram.median++ * LOCAL_SIZE];
        output[output_offset + (long)y * output_pitch + x] =
            convert_rank_output(histogram.median, (Center){0});
    }
}
