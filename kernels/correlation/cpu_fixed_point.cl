/* Separable blurs of u8 on the CPU, in 16-bit fixed point. `operations/correlation/fir_design.py` computes
 * the weights, and proves that the error before the final rounding is under half an output unit.
 *
 * Each axis is an interpolated FIR filter: a sparse FIR, followed by a triangle FIR that interpolates between
 * its taps. For a short window the sparse FIR has the matrix's own taps, and there is no triangle FIR.
 *
 *   input lines -> sparse FIR (y) -> ring buffer -> triangle FIR (y) -> sparse FIR (x) -> triangle FIR (x)
 *
 *   SPARSE_FIR_Y, TRIANGLE_FIR_Y, SPARSE_FIR_X, TRIANGLE_FIR_X
 *                     each FIR is symmetric, so only one tap of each mirrored pair is listed. A list holds
 *                     the right shift of the sum, then for every two taps: both indices, and both 16-bit
 *                     weights packed into one int
 *   TRIANGLE_RADIUS_Y, TRIANGLE_RADIUS_X
 *                     0 if the axis has no triangle FIR
 *   SUM_TO_FLOAT      the factor that converts the last pass's fixed-point sum to the correlation's sum
 *   SHIFT_TO_OUTPUT   1 if the output is u8 in the input's units, so that a right shift converts that sum
 *   UNSHARP_FACTOR    for UNSHARP in that case, 512 * AMOUNT: the Q15 factor that converts a fixed-point
 *                     difference to output units
 */

#define WARMUP_ROWS (2 * TRIANGLE_RADIUS_Y)
#define RING_LINE_COUNT (WARMUP_ROWS + 1)
typedef global const short *RowState;

constant int sparse_fir_y[] = {SPARSE_FIR_Y}, triangle_fir_y[] = {TRIANGLE_FIR_Y};
constant int sparse_fir_x[] = {SPARSE_FIR_X}, triangle_fir_x[] = {TRIANGLE_FIR_X};

/* Each pass defines MIRRORED_SUM(index), the sum of the samples under a tap and under its mirror image. Long
 * lists are not unrolled, to limit the build time. */
#define ARRAY_LENGTH(fir) (int)(sizeof(fir) / sizeof(int))
#define ACCUMULATE_TAPS(sum, fir)                                                                \
    for (int n = 1; n < ARRAY_LENGTH(fir); n += 3)                                               \
        sum += dot_shorts(MIRRORED_SUM(fir[n]), MIRRORED_SUM(fir[n + 1]), fir[n + 2])
#define SUM_PASS(sum, fir, initial_value)                                                        \
    VEC(uint) sum = SPLAT(uint, initial_value);                                                  \
    if (ARRAY_LENGTH(fir) < 42)                                                                  \
        UNROLL ACCUMULATE_TAPS(sum, fir);                                                        \
    else                                                                                         \
        NO_UNROLL ACCUMULATE_TAPS(sum, fir);
/* Declares `shorts` as the sum of a pass after a rounding right shift. */
#define SUM_PASS_TO_SHORTS(shorts, fir)                                                          \
    SUM_PASS(sum, fir, 1u << fir[0] >> 1)                                                        \
    const VEC(short) shorts = pack_short_dots(sum >> fir[0]);

#define MIRRORED_SUM_X(line, index, last_index)                                                  \
    (LOAD(short, line + x + (index) * CHANNELS) + LOAD(short, line + x + ((last_index) - (index)) * CHANNELS))

/* A long vertical FIR reads more rows than the hardware prefetcher can track. */
INLINE VEC(uchar) load_with_prefetch(Line samples)
{
    if (TRIANGLE_RADIUS_Y > 8) {
        PREFETCH(samples + 6 * VECTOR_WIDTH);
    }
    return LOAD(uchar, samples);
}

INLINE RowState prepare_row(const Tile *tile, const Line *lines, int tile_y, global const void *constants)
{
#define SHORT_LINE(n) SCRATCH_LINE(short, tile, 2 * (n))
    global short *line = SHORT_LINE(0), *ring[RING_LINE_COUNT];
    NO_UNROLL for (int n = 0; n < RING_LINE_COUNT; n++) /* ring[0] is the newest line */
        ring[n] =
            TRIANGLE_RADIUS_Y ? SHORT_LINE(2 + (tile_y + 2 * RING_LINE_COUNT - n) % RING_LINE_COUNT) : line;

#define MIRRORED_SUM(index)                                                                      \
    CONVERT(short, DOT_BYTES(load_with_prefetch(lines[WARMUP_ROWS + index] + x), 1,              \
                             load_with_prefetch(lines[MATRIX_HEIGHT - 1 - index] + x), 1))
    FOR_EACH_COLUMN(x, tile) {
        SUM_PASS_TO_SHORTS(shorts, sparse_fir_y)
        STORE(short, REORDER_BYTE_DOTS(shorts), ring[0] + x);
    }
#undef MIRRORED_SUM
    if (tile_y < 0)
        return line;

#if TRIANGLE_RADIUS_Y
#define MIRRORED_SUM(index) (LOAD(short, ring[index] + x) + LOAD(short, ring[WARMUP_ROWS - index] + x))
    FOR_EACH_COLUMN(x, tile) {
        SUM_PASS_TO_SHORTS(shorts, triangle_fir_y)
        STORE(short, shorts, line + x);
    }
#undef MIRRORED_SUM
#endif
    PAD_LINE(short, line, tile)

#if TRIANGLE_RADIUS_X
#define MIRRORED_SUM(index) MIRRORED_SUM_X(line, index, MATRIX_WIDTH - 1 - 2 * TRIANGLE_RADIUS_X)
    const int pixel_count =
        tile->window_stop - tile->window_start - (MATRIX_WIDTH - 1) + 2 * TRIANGLE_RADIUS_X;
    NO_UNROLL for (long x = 0; x < pixel_count * CHANNELS; x += VECTOR_WIDTH) {
        SUM_PASS_TO_SHORTS(shorts, sparse_fir_x)
        STORE(short, shorts, SHORT_LINE(1) + x);
    }
#undef MIRRORED_SUM
    return SHORT_LINE(1);
#define LAST_FIR triangle_fir_x
#define MIRRORED_SUM(index) MIRRORED_SUM_X(line, index, 2 * TRIANGLE_RADIUS_X)
#else
    return line;
#define LAST_FIR sparse_fir_x
#define MIRRORED_SUM(index) MIRRORED_SUM_X(line, index, MATRIX_WIDTH - 1)
#endif
}

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState line, long x, Center center,
                                                global const void *constants)
{
#if SHIFT_TO_OUTPUT
    SUM_PASS_TO_SHORTS(blurred, LAST_FIR)
#if OPERATION == UNSHARP
    const VEC(short) center_color = CONVERT(short, center.color);
    return saturate_shorts(center_color + multiply_q15((center_color << 6) - blurred, UNSHARP_FACTOR));
#else
    return saturate_shorts(blurred);
#endif
#else
    SUM_PASS(sum, LAST_FIR, 0)
    return convert_sums((Sums){{CONVERT(float, CONVERT(int, REORDER_SHORT_DOTS(sum))) * SUM_TO_FLOAT}},
                        center);
#endif
}
