/* Correlation with a large dense matrix on a GPU, by overlap-save FFT.
 *
 * A block is FFT_SIZE by FFT_SIZE complex pixels in double precision. It holds two vertically adjacent tiles
 * of the image, one in the real part and one in the imaginary part. Three kernels process a batch of blocks
 * in `scratch`:
 *
 *   fft_columns          transforms the columns
 *   fft_filter_rows      transforms the rows, multiplies by the matrix's spectrum, and inverts the row FFT
 *   inverse_fft_columns  inverts the column FFT, and writes the output
 *
 * A work-group transforms GROUP_LINES lines (rows or columns), with RADIX work-items per line.
 *
 * `constants` holds the twiddle factors exp(-2 pi i n / FFT_SIZE), the matrix's spectrum in row-major order,
 * and the matrix. See cpu_fft.cl for RECOMPUTE_SMALL_SUMS and RECOMPUTE_THRESHOLD. With RECOMPUTE_SMALL_SUMS,
 * each block has an extra row that holds the largest sample magnitude in each work-group's lines.
 */

#define RADIX 16
#define FFT_SIZE (RADIX * RADIX)
#define GROUP_LINES 8
#define ROW_SAMPLES (FFT_SIZE * CHANNELS)
#define TILE_HEIGHT (FFT_SIZE - MATRIX_HEIGHT + 1)
#define TILE_WIDTH (FFT_SIZE - MATRIX_WIDTH + 1)

INLINE double2 multiply_complex(double2 a, double2 b)
{
    return (double2)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

#define REVERSE_BITS(n) ((n) % 2 * 8 + (n) / 2 % 2 * 4 + (n) / 4 % 2 * 2 + (n) / 8)

/* Computes a 16-point radix-2 FFT in place, by decimation in frequency. Bin n is at z[REVERSE_BITS(n)]. */
INLINE void transform_registers(double2 *z)
{
    const double cosines[] = {1, 0.92387953251128674, M_SQRT1_2, 0.38268343236508977, 0};
    UNROLL for (int n = 0; n < 2 * RADIX; n++) {
        const int stride = 8 >> n / 8, index = n % 8 / stride * 2 * stride + n % stride;
        const int exponent = n % stride * 8 / stride;
        const double2 difference = z[index] - z[index + stride];
        const double2 rotated = exponent < 4 ? difference : (double2)(difference.y, -difference.x);
        z[index] += z[index + stride];
        const double2 twiddle = (double2)(cosines[exponent % 4], -cosines[4 - exponent % 4]);
        z[index + stride] = exponent % 4 ? multiply_complex(rotated, twiddle) : rotated;
    }
}

typedef struct {
    double2 points[FFT_SIZE][GROUP_LINES];
} ExchangeBuffer;

/* Computes the FFT of one line, as a RADIX by RADIX Cooley-Tukey decomposition. The work-item passes points
 * lane, lane + RADIX, ... in `z`, and receives the bins with the same indices. Swapping the real and
 * imaginary parts before and after the call gives the inverse FFT. */
INLINE void transform_line(double2 *z, int line, int lane, local ExchangeBuffer *exchange,
                           global const double2 *twiddles)
{
    transform_registers(z);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int n = 0; n < RADIX; n++)
        exchange->points[n * RADIX + lane][line] = multiply_complex(z[REVERSE_BITS(n)], twiddles[n * lane]);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int n = 0; n < RADIX; n++)
        z[n] = exchange->points[lane * RADIX + n][line];
    transform_registers(z);
    UNROLL for (int n = 0; n < RADIX; n++)
        if (n < REVERSE_BITS(n)) {
            const double2 swapped = z[n];
            z[n] = z[REVERSE_BITS(n)], z[REVERSE_BITS(n)] = swapped;
        }
}

/* PoCL cannot unroll a loop that has an unknown trip count and calls its built-in library. It warns about an
 * unroll pragma on such a loop. */
#if PORTABLE
#define UNROLL_TWICE NO_UNROLL
#else
#define UNROLL_TWICE UNROLL_BY(2)
#endif

#define FFT_KERNEL(name)                                                                         \
    kernel __attribute__((reqd_work_group_size(GROUP_LINES * RADIX, 1, 1)))                      \
    void name(IMAGE_PARAMETERS, int first_block)

/* Declares the variables that all three kernels use. `line` is the work-item's line within the work-group,
 * and `block_line` is its index among the ROW_SAMPLES lines of the block. */
#define DECLARE_FFT_VARIABLES                                                                    \
    local ExchangeBuffer exchange;                                                               \
    const int line = get_local_id(0) % GROUP_LINES, lane = get_local_id(0) / GROUP_LINES;        \
    const int block_index = get_group_id(0) / (ROW_SAMPLES / GROUP_LINES);                       \
    const int blocks_per_row = (output_width + TILE_WIDTH - 1) / TILE_WIDTH;                     \
    const int block_line = get_group_id(0) % (ROW_SAMPLES / GROUP_LINES) * GROUP_LINES + line;   \
    const int channel = block_line % CHANNELS;                                                   \
    const int block_x = (first_block + block_index) % blocks_per_row * TILE_WIDTH;               \
    const int block_y = (first_block + block_index) / blocks_per_row * 2 * TILE_HEIGHT;          \
    global double2 *block =                                                                      \
        (global double2 *)scratch + block_index * (FFT_SIZE + RECOMPUTE_SMALL_SUMS) * ROW_SAMPLES; \
    global uint *group_maxima = (global uint *)(block + FFT_SIZE * ROW_SAMPLES);                 \
    double2 z[RADIX]

/* These load the input sample at (y, pixel), relative to the block's origin. */
#define LOAD_SAMPLE(y, pixel, channel)                                                           \
    load_padded_sample(input + input_offset, block_y + (y) - anchor_y, block_x + (pixel) - ANCHOR_X, \
                       channel, input_width, input_height, input_pitch, border_mode, border_value)
#define LOAD_PREMULTIPLIED(y, pixel, channel)                                                    \
    PREMULTIPLY_SAMPLE(LOAD_SAMPLE(y, pixel, channel), LOAD_SAMPLE(y, pixel, CHANNELS - 1), channel)

FFT_KERNEL(fft_columns)
{
    DECLARE_FFT_VARIABLES;
    UNROLL_TWICE for (int y = lane; y < FFT_SIZE; y += RADIX)
        exchange.points[y][line] =
            (double2)(LOAD_PREMULTIPLIED(y, block_line / CHANNELS, channel),
                      LOAD_PREMULTIPLIED(y + TILE_HEIGHT, block_line / CHANNELS, channel));
    uint max_bits = 0; /* the largest magnitude, as float bits, in which NaN compares greatest */
    UNROLL for (int n = 0; n < RADIX; n++) {
        z[n] = exchange.points[lane + n * RADIX][line];
        max_bits = max(max_bits, max(as_uint((float)z[n].x) & INT_MAX, as_uint((float)z[n].y) & INT_MAX));
    }
    transform_line(z, line, lane, &exchange, constants);
    UNROLL for (int n = 0; n < RADIX; n++)
        block[(lane + n * RADIX) * ROW_SAMPLES + block_line] = z[n];
#if RECOMPUTE_SMALL_SUMS
    local uint *item_maxima = (local uint *)&exchange;
    barrier(CLK_LOCAL_MEM_FENCE);
    item_maxima[get_local_id(0)] = max_bits;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        UNROLL_BY(16) for (int n = 0; n < GROUP_LINES * RADIX; n++)
            max_bits = max(max_bits, item_maxima[n]);
        group_maxima[block_line / GROUP_LINES] = max_bits;
    }
#endif
}

FFT_KERNEL(fft_filter_rows)
{
    DECLARE_FFT_VARIABLES;
    const int row = block_line / CHANNELS;
    global double2 *points = block + row * ROW_SAMPLES + lane * CHANNELS + channel;
    global const double2 *spectrum = (global const double2 *)constants + (row + 1) * FFT_SIZE + lane;
    UNROLL for (int n = 0; n < RADIX; n++)
        z[n] = points[n * RADIX * CHANNELS];
    transform_line(z, line, lane, &exchange, constants);
    UNROLL for (int n = 0; n < RADIX; n++)
        z[n] = multiply_complex(z[n], spectrum[n * RADIX]).yx;
    transform_line(z, line, lane, &exchange, constants);
    UNROLL for (int n = 0; n < RADIX; n++)
        if (lane + n * RADIX < TILE_WIDTH)
            points[n * RADIX * CHANNELS] = z[n];
}

/* The real and imaginary parts are still swapped, so the upper tile is in the imaginary part. */
#define SUM_ADDRESS(y) ((local double *)&exchange.points[(y) % TILE_HEIGHT][line] + ((y) < TILE_HEIGHT))

FFT_KERNEL(inverse_fft_columns)
{
    DECLARE_FFT_VARIABLES;
    const int x = block_x * CHANNELS + block_line, end_x = min(block_x + TILE_WIDTH, output_width) * CHANNELS;
    UNROLL for (int n = 0; n < RADIX; n++)
        z[n] = x < end_x ? block[(lane + n * RADIX) * ROW_SAMPLES + block_line] : 0;
    transform_line(z, line, lane, &exchange, constants);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int n = 0; n < RADIX; n++)
        exchange.points[lane + n * RADIX][line] = z[n];
    barrier(CLK_LOCAL_MEM_FENCE);
#define OUTPUT_ROWS min(2 * TILE_HEIGHT, output_height - block_y)
#if RECOMPUTE_SMALL_SUMS
    uint max_bits = 0;
    for (int n = 0; n < ROW_SAMPLES / GROUP_LINES; n++)
        max_bits = max(max_bits, group_maxima[n]);
    const double threshold = max_bits ? as_float(max_bits) * RECOMPUTE_THRESHOLD : -1;
    global const double *matrix = (global const double *)constants + 2 * (FFT_SIZE + 1) * FFT_SIZE;
    NO_UNROLL for (int y = lane; y < OUTPUT_ROWS && x < end_x; y += RADIX) {
        if (fabs(*SUM_ADDRESS(y)) > threshold)
            continue;
        double sum = 0;
        NO_UNROLL for (int row = 0; row < MATRIX_HEIGHT; row++)
            NO_UNROLL for (int column = 0; column < MATRIX_WIDTH; column++) {
                const double weight = matrix[row * MATRIX_WIDTH + column];
                sum += weight != 0
                           ? LOAD_PREMULTIPLIED(y + row, block_line / CHANNELS + column, channel) * weight
                           : 0;
            }
        *SUM_ADDRESS(y) = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif

    UNROLL_TWICE for (int y = lane; y < OUTPUT_ROWS && x < end_x; y += RADIX) {
        local const double *sums = SUM_ADDRESS(y);
#define LOAD_SUMS(n) ((Sums){{EXACT ? (DATA_TYPE)convert_long_rte(sums[2 * n]) : (DATA_TYPE)sums[2 * n]}})
        const Center center =
            load_center(input + input_offset, input_pitch, anchor_y, block_y + y, x, channel);
        output[output_offset + (long)(block_y + y) * output_pitch + x] =
            convert_sample(LOAD_SUMS(0), LOAD_SUMS(ALPHA_OFFSET(channel)), center);
    }
}
