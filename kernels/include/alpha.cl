/* Alpha-weighted filtering of images whose last channel is alpha. CHANNELS is then 2 or 4, so a vector or an
 * aligned chunk always holds complete pixels.
 *
 * The passes sum color * alpha in the color channels, and alpha in the last channel. One division, with one
 * rounding, then combines the two sums. `codegen/alpha.py` derives the formulas.
 *
 *   ALPHA           0, STRAIGHT, or PREMULTIPLIED if the input and the output hold color * alpha
 *   FILTER_ALPHA    1 filters alpha too; 0 preserves it, and blends each neighbor over the center pixel
 *   SAMPLE_TYPE     holds color * alpha
 *   OPAQUE          maximum alpha of the input
 *   OPAQUE_SUM      weighted sum of alpha over an opaque window
 *   WORK_TYPE       a signed type that holds every intermediate value
 *   ALPHA_GAIN, ALPHA_SCALE
 *                   convert the preserved or summed alpha to output alpha
 *   CENTER_GAIN, CENTER_SHIFT, CENTER_SCALE
 *                   convert an unfiltered color to output units
 *   MEAN_DIVISOR    sum of the weights; defined only for a normalized blur of u8
 *   CLAMP_TO_ALPHA  1 if color saturates at its alpha, the maximum of a premultiplied color
 */

#if !ALPHA
#define SAMPLE_TYPE DATA_TYPE_IN
#define OPAQUE 0
#endif

/* `index` is the index of a sample in a row or a vector. */
#define IS_ALPHA(index) (ALPHA && (index) % CHANNELS == CHANNELS - 1)
#define ALPHA_INDEX(index) ((index) | (CHANNELS - 1))
#define ALPHA_OFFSET(channel) (ALPHA ? CHANNELS - 1 - (channel) : 0)
#define BORDER_SAMPLE(index) (IS_ALPHA(index) ? (DATA_TYPE_IN)OPAQUE : border_value)

/* Returns the input sample at (y, pixel, channel), applying the border mode outside the image. */
INLINE DATA_TYPE_IN load_padded_sample(global const DATA_TYPE_IN *input, int y, int pixel, int channel,
                                       int width, int height, int pitch, int border_mode,
                                       DATA_TYPE_IN border_value)
{
    y = map_border_index(y, height, border_mode);
    pixel = map_border_index(pixel, width, border_mode);
    const DATA_TYPE_IN sample = input[(size_t)max(y, 0) * pitch + max(pixel, 0) * CHANNELS + channel];
    return y < 0 || pixel < 0 ? BORDER_SAMPLE(channel) : sample;
}

/* Offset from an output coordinate to its window's center in the input; non-zero only for border `crop`. */
#define CENTER_X (MATRIX_WIDTH / 2 - ANCHOR_X)
#define CENTER_Y (MATRIX_HEIGHT / 2 - anchor_y)

/* The value that the passes sum, given a sample and its pixel's alpha. Alpha 0 gives 0, even for a NaN. */
#if ALPHA == STRAIGHT
#define PREMULTIPLY(type, value, alpha, is_alpha)                                                \
    ((alpha) > (type)0 ? ((is_alpha) ? (type)1 : (value)) * (alpha) : (type)0)
#else
#define PREMULTIPLY(type, value, alpha, is_alpha) (value)
#endif
#define PREMULTIPLY_SAMPLE(value, alpha, index)                                                  \
    PREMULTIPLY(SAMPLE_TYPE, (SAMPLE_TYPE)(value), (SAMPLE_TYPE)(alpha), IS_ALPHA(index))

#if ALPHA && VECTOR_WIDTH > 1
/* BROADCAST_ALPHA copies each pixel's alpha to all its lanes. ALPHA_LANE_MASK is 1 in the alpha lanes. */
#define MAP_8_LANES(F, n) F(n), F(n + 1), F(n + 2), F(n + 3), F(n + 4), F(n + 5), F(n + 6), F(n + 7)
#if VECTOR_WIDTH == 8
#define MAP_LANES(F) MAP_8_LANES(F, 0)
#define BROADCAST_ALPHA(vector) (CHANNELS == 2 ? (vector).s11335577 : (vector).s33337777)
#elif VECTOR_WIDTH == 16
#define MAP_LANES(F) MAP_8_LANES(F, 0), MAP_8_LANES(F, 8)
#define BROADCAST_ALPHA(vector) (CHANNELS == 2 ? (vector).s1133557799bbddff : (vector).s33337777bbbbffff)
#else
#define MAP_LANES(F) MAP_8_LANES(F, 0), MAP_8_LANES(F, 8), MAP_8_LANES(F, 16), MAP_8_LANES(F, 24)
#define BROADCAST_ALPHA(vector) __builtin_shufflevector(vector, vector, MAP_LANES(ALPHA_INDEX))
#endif
#define ALPHA_LANE_MASK(type) ((VEC(type))(MAP_LANES(IS_ALPHA)))
#endif

/* The input at the center of each lane's window. The fields are read only if NEEDS_CENTER is true. */
typedef struct {
    VEC(DATA_TYPE_IN) color, alpha;
    VEC(uchar) is_alpha;
} Center;

#if VECTOR_WIDTH == 1
/* Loads the center for sample x of output row y. `channel` is the channel of that sample. */
INLINE Center load_center(global const DATA_TYPE_IN *input, int pitch, int anchor_y, int y, int x,
                          int channel)
{
    global const DATA_TYPE_IN *address = input + (long)(y + CENTER_Y) * pitch + CENTER_X * CHANNELS + x;
    return (Center){address[0], address[ALPHA_OFFSET(channel)], ALPHA_OFFSET(channel) == 0};
}
#endif

/* In each lane, `alpha_sums` holds the sums of the alpha channel of that lane's pixel. */
#define SAMPLE_PARAMETERS Sums sums, Sums alpha_sums, Center center

#ifdef MEAN_DIVISOR

/* Fast path for the most common case, a normalized blur of u8. Every output is a mean, rounded to nearest:
 * a color sum divided by its alpha sum, or an alpha sum divided by MEAN_DIVISOR. A mean whose divisor is 0 is
 * discarded. */
INLINE VEC(uchar) convert_sample(SAMPLE_PARAMETERS)
{
    const VEC(int) is_color = CONVERT(int, center.is_alpha) - 1;
    const VEC(int) divisor = is_color ? CONVERT(int, GET_SUM(alpha_sums)) : SPLAT(int, MEAN_DIVISOR);
    const VEC(uint) sum = CONVERT(uint, GET_SUM(sums));
#if MEAN_DIVISOR <= 256 && !PORTABLE && VECTOR_WIDTH > 1
    /* Both operands are exact as floats, and a correctly rounded quotient cannot produce a false tie. */
    const VEC(int) mean = CONVERT(int, CONVERT(float, CONVERT(int, sum)) / CONVERT(float, divisor) + 0.5f);
#else
    /* The estimate leaves two candidates. The remainder is small, so its operands may wrap around. */
    const int sum_shift = MEAN_DIVISOR >= 1 << 15;
    const VEC(float) estimate = CONVERT(float, CONVERT(int, sum >> sum_shift)) / CONVERT(float, divisor);
    const VEC(int) quotient = CONVERT(int, sum_shift ? estimate + estimate : estimate);
    const VEC(int) residual = CONVERT(int, sum - CONVERT(uint, quotient) * CONVERT(uint, divisor));
    const VEC(int) mean = residual >= divisor - residual ? quotient + 1 : quotient;
#endif
    const VEC(uchar) values = saturate_ints(mean);
#if VECTOR_WIDTH == 1
    return is_color && 2 * divisor < MEAN_DIVISOR ? center.color : values;
#else
    return (BROADCAST_ALPHA(values) | center.is_alpha) == SPLAT(uchar, 0) ? center.color : values;
#endif
}

#elif ALPHA

/* `divide_and_round` returns saturate(round(dividend / divisor) + offset), for divisor > 0. */
#if FLOAT_OUTPUT
#define OUTPUT_VALUE_TYPE float
INLINE VEC(float) divide_and_round(VEC(WORK_TYPE) dividend, VEC(WORK_TYPE) divisor, float offset)
{
    return (EXACT ? CONVERT(float, dividend) / CONVERT(float, divisor) : CONVERT(float, dividend / divisor)) +
           offset;
}
#elif !EXACT
#define OUTPUT_VALUE_TYPE WORK_TYPE
#define divide_and_round(dividend, divisor, offset) round_and_clamp((dividend) / (divisor), offset, ROUNDING)
#else
/* There is no SIMD integer division. A float division is within 0.1 of any in-range quotient, so its nearest
 * integer is the floor or the floor + 1, and the sign of the exact remainder distinguishes the two. */
#define OUTPUT_VALUE_TYPE WORK_TYPE
INLINE VEC(WORK_TYPE) divide_and_round(VEC(WORK_TYPE) dividend, VEC(WORK_TYPE) divisor, WORK_TYPE offset)
{
    const WORK_TYPE bias = offset - OUTPUT_MIN; /* maps OUTPUT_MIN to 0 */
    const VEC(WORK_TYPE) biased = dividend + divisor * bias;
    const VEC(float) estimate = CONVERT(float, biased) / CONVERT(float, divisor) + 0.5f;
    const VEC(int) nearest = CONVERT(int, CLAMP(float, estimate, 0, OUTPUT_MAX - OUTPUT_MIN + 1));
    VEC(WORK_TYPE) quotient = CONVERT(WORK_TYPE, nearest), residual = biased - quotient * divisor;
    quotient -= residual < SPLAT_WORK(0) ? SPLAT_WORK(1) : SPLAT_WORK(0);
    residual += residual < SPLAT_WORK(0) ? divisor : SPLAT_WORK(0);
#if ROUNDING == TRUNCATE
    quotient += ((dividend < SPLAT_WORK(0)) & (residual > SPLAT_WORK(0))) ? SPLAT_WORK(1) : SPLAT_WORK(0);
#else
    const VEC(WORK_TYPE) tie_rounds_up = ROUNDING == EVEN ? (quotient ^ bias) & SPLAT_WORK(1) : SPLAT_WORK(1);
    quotient += residual + tie_rounds_up > divisor - residual ? SPLAT_WORK(1) : SPLAT_WORK(0);
#endif
    return CLAMP(WORK_TYPE, quotient, 0, OUTPUT_MAX - OUTPUT_MIN) + SPLAT_WORK(OUTPUT_MIN);
}
#endif

/* OFFSET and ROUNDING do not apply to alpha, which always rounds to nearest. */
INLINE VEC(OUTPUT_VALUE_TYPE) compute_output_alpha(VEC(WORK_TYPE) coverage)
{
    const VEC(WORK_TYPE) scaled = CLAMP_MIN(WORK_TYPE, coverage, 0) * SPLAT_WORK(ALPHA_GAIN);
#if FLOAT_OUTPUT
    return divide_and_round(scaled, SPLAT_WORK(ALPHA_SCALE), 0);
#elif EXACT
    return (scaled + SPLAT_WORK(ALPHA_SCALE / 2)) / SPLAT_WORK(ALPHA_SCALE);
#else
    return round_and_clamp(scaled, 0, NEAREST);
#endif
}

/* Returns a window's sum, or a single sample, with each pixel composited over the center, times OPAQUE. */
INLINE VEC(WORK_TYPE) blend_over_center(VEC(WORK_TYPE) sum, VEC(WORK_TYPE) alpha_sum, Center center)
{
    return (ALPHA == PREMULTIPLIED ? sum * CONVERT(WORK_TYPE, center.alpha) : sum) +
           CONVERT(WORK_TYPE, center.color) * (SPLAT_WORK(OPAQUE_SUM) - alpha_sum);
}

INLINE VEC(DATA_TYPE_OUT) convert_color(VEC(WORK_TYPE) sum, VEC(WORK_TYPE) coverage, Center center)
{
    const VEC(WORK_TYPE) center_color = CONVERT(WORK_TYPE, center.color);
#if ABSOLUTE
    sum = sum < SPLAT_WORK(0) ? -sum : sum;
#endif
#if ALPHA == PREMULTIPLIED
    const VEC(WORK_TYPE) shift_factor = coverage, divisor = SPLAT_WORK(1);
#else
    const VEC(WORK_TYPE) shift_factor =
        FILTER_ALPHA ? (coverage > SPLAT_WORK(0) ? coverage : SPLAT_WORK(1)) : SPLAT_WORK(1);
    const VEC(WORK_TYPE) divisor = shift_factor;
#endif
    VEC(OUTPUT_VALUE_TYPE) color = divide_and_round(sum * SPLAT_WORK(GAIN) + shift_factor * SPLAT_WORK(SHIFT),
                                                    divisor * SPLAT_WORK(SCALE), OFFSET);
    const VEC(OUTPUT_VALUE_TYPE) alpha = compute_output_alpha(coverage);

#ifdef CENTER_GAIN
    const VEC(OUTPUT_VALUE_TYPE) unfiltered = divide_and_round(
        center_color * SPLAT_WORK(CENTER_GAIN) + SPLAT_WORK(CENTER_SHIFT), SPLAT_WORK(CENTER_SCALE), 0);
#else
    const VEC(OUTPUT_VALUE_TYPE) unfiltered = CONVERT(OUTPUT_VALUE_TYPE, center_color);
#endif
#if CLAMP_TO_ALPHA
    /* An input pixel whose color already exceeds its alpha is emissive, and is not clamped. */
    color = ((color > alpha) & (center_color <= CONVERT(WORK_TYPE, center.alpha))) ? alpha : color;
#endif
#if ALPHA == STRAIGHT || !FILTER_ALPHA
    color = alpha > SPLAT(OUTPUT_VALUE_TYPE, 0) ? color : unfiltered;
#endif
    return SATURATE_OUTPUT(
        CONVERT(OUTPUT_VALUE_TYPE, center.is_alpha) > SPLAT(OUTPUT_VALUE_TYPE, 0) ? alpha : color);
}

INLINE VEC(DATA_TYPE_OUT) convert_sample(SAMPLE_PARAMETERS)
{
#if FILTER_ALPHA
    return convert_color(CONVERT(WORK_TYPE, GET_SUM(sums)), CONVERT(WORK_TYPE, GET_SUM(alpha_sums)), center);
#else
#define BLEND_TERM(GET_TERM)                                                                     \
    blend_over_center(CONVERT(WORK_TYPE, GET_TERM(sums)), CONVERT(WORK_TYPE, GET_TERM(alpha_sums)), center)
    const VEC(WORK_TYPE) coverage = CONVERT(WORK_TYPE, center.alpha);
    const VEC(WORK_TYPE) sum =
        combine_sums(BLEND_TERM(GET_SUM), BLEND_TERM(GET_SECOND_SUM),
                     CONVERT(WORK_TYPE, center.color) * SPLAT_WORK(OPAQUE_SUM),
                     ALPHA == PREMULTIPLIED ? coverage * SPLAT_WORK(WEIGHT_SUM) : SPLAT_WORK(OPAQUE_SUM));
    return convert_color(sum, coverage, center);
#endif
}

#else
#define convert_sample(sums, alpha_sums, center) convert_output(COMBINE_SUMS(sums, (center).color))
#endif
