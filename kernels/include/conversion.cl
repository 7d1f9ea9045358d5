/* Converts a sum S to an output sample:  saturate(round((S * GAIN + SHIFT) / SCALE) + OFFSET).
 *
 *   EXACT         1 if S is an integer; GAIN, SHIFT and SCALE are then integers too
 *   FLOAT_OUTPUT  1 if DATA_TYPE_OUT is float; the output is then neither rounded nor saturated
 *   ABSOLUTE      1 replaces S with |S|
 *   ROUNDING      NEAREST (round half up), EVEN (round half to even) or TRUNCATE (round toward zero)
 *   WORK_TYPE     holds every intermediate value before the division
 */

#define NEAREST 0
#define EVEN 1
#define TRUNCATE 2

#define SPLAT_WORK(value) SPLAT(WORK_TYPE, value)

#if !EXACT && !FLOAT_OUTPUT
/* Adding and then subtracting 1.5 * 2^(mantissa bits) rounds half to even. */
#define ROUNDING_MAGIC SPLAT_WORK(sizeof(WORK_TYPE) == 4 ? 3L << 22 : 3L << 51)

INLINE VEC(WORK_TYPE) round_and_clamp(VEC(WORK_TYPE) value, WORK_TYPE offset, int rounding)
{
    VEC(WORK_TYPE) rounded = (value + ROUNDING_MAGIC) - ROUNDING_MAGIC;
    const VEC(WORK_TYPE) sign = value < SPLAT_WORK(0) ? SPLAT_WORK(-1) : SPLAT_WORK(1);
    if (rounding == NEAREST)
        rounded += value - rounded == SPLAT_WORK(0.5f) ? SPLAT_WORK(1) : SPLAT_WORK(0);
    if (rounding == TRUNCATE)
        rounded -= rounded * sign > value * sign ? sign : SPLAT_WORK(0);
    rounded = value == value ? rounded + offset : SPLAT_WORK(0); /* NaN becomes 0 */
    return CLAMP(WORK_TYPE, rounded, OUTPUT_MIN, OUTPUT_MAX);
}
#endif

#if !ALPHA /* alpha.cl converts images that have alpha */

INLINE VEC(WORK_TYPE) apply_gain(VEC(DATA_TYPE) sum)
{
    VEC(WORK_TYPE) value = CONVERT(WORK_TYPE, sum);
#if ABSOLUTE
    value = value < SPLAT_WORK(0) ? -value : value;
#endif
    return value * SPLAT_WORK(GAIN);
}

#define compute_numerator(sum) (apply_gain(sum) + SPLAT_WORK(SHIFT))

/* `compute_output_value` need not saturate: `convert_output` does that with the pack instructions that narrow
 * the values. */
#if FLOAT_OUTPUT

#define OUTPUT_VALUE_TYPE float
INLINE VEC(float) compute_output_value(VEC(DATA_TYPE) sum)
{
#if EXACT
    /* A correctly rounded division preserves a constant image and gives the same bytes on every device. */
    return CONVERT(float, compute_numerator(sum)) / (float)(SCALE) + (float)(OFFSET);
#elif VECTOR_WIDTH == 1 && !SCALE_IS_POWER_OF_TWO
    /* Multiplication by the reciprocal with one FMA refinement step, which only rarely differs from a
     * division, in the last bit. A GPU's division branches, and is slow on zeros. */
    const WORK_TYPE estimate = apply_gain(sum) * (1 / SPLAT_WORK(SCALE));
    const WORK_TYPE refined =
        fma(fma(-estimate, SPLAT_WORK(SCALE), apply_gain(sum)), 1 / SPLAT_WORK(SCALE), estimate);
    return (refined == refined ? refined : estimate) + SPLAT_WORK(OFFSET);
#else
    return CONVERT(float, apply_gain(sum) / SPLAT_WORK(SCALE) + SPLAT_WORK(OFFSET));
#endif
}

#elif EXACT

/* Integer division by a constant. The quotient is exact if the output is in range; otherwise it saturates to
 * the correct limit.
 *
 *   OUTPUT_VALUE_TYPE  holds SCALE and the dividend, numerator - NUMERATOR_BASE
 *   MIN_NUMERATOR, MAX_NUMERATOR
 *                      if defined, the numerator is first clamped to these, so that it fits that type
 *   NUMERATOR_BASE     a multiple of SCALE: 0 for a shift, otherwise at most the smallest in-range numerator
 *   SCALE_BITS         log2(SCALE), if SCALE is a power of two
 *   RECIPROCAL         1 / SCALE in fixed point, with (bits of OUTPUT_VALUE_TYPE + RECIPROCAL_SHIFT) fraction
 *                      bits. It must be exact only for these dividends, so it is cheaper than the compiler's
 *                      general division by a constant
 *   OFFSET             includes NUMERATOR_BASE / SCALE, whose parity is BASE_PARITY
 */
#define SPLAT_OUTPUT_VALUE(value) SPLAT(OUTPUT_VALUE_TYPE, value)

INLINE VEC(OUTPUT_VALUE_TYPE) compute_output_value(VEC(DATA_TYPE) sum)
{
    VEC(WORK_TYPE) value = compute_numerator(sum);
#if ROUNDING == TRUNCATE
    value += value < SPLAT_WORK(0) ? SPLAT_WORK(SCALE - 1) : SPLAT_WORK(0);
#else
    value += SPLAT_WORK(SCALE / 2);
#endif
#ifdef MIN_NUMERATOR
    value = CLAMP_MIN(WORK_TYPE, value, MIN_NUMERATOR);
#endif
#ifdef MAX_NUMERATOR
    value = CLAMP_MAX(WORK_TYPE, value, MAX_NUMERATOR);
#endif
    const VEC(OUTPUT_VALUE_TYPE) dividend =
        CONVERT(OUTPUT_VALUE_TYPE, value) - SPLAT_OUTPUT_VALUE(NUMERATOR_BASE);
#if defined(SCALE_BITS)
    VEC(OUTPUT_VALUE_TYPE) quotient = dividend >> SCALE_BITS;
#elif defined(RECIPROCAL)
    VEC(OUTPUT_VALUE_TYPE) quotient = multiply_high(dividend, RECIPROCAL) >> RECIPROCAL_SHIFT;
#else
    VEC(OUTPUT_VALUE_TYPE) quotient = dividend / SPLAT_OUTPUT_VALUE(SCALE);
#endif
#if ROUNDING == EVEN && SCALE % 2 == 0
    /* A zero remainder indicates a tie that was rounded up; subtract 1 if that gave an odd quotient. */
    const VEC(OUTPUT_VALUE_TYPE) is_odd =
        (quotient ^ SPLAT_OUTPUT_VALUE(BASE_PARITY)) & SPLAT_OUTPUT_VALUE(1);
    quotient -= dividend == quotient * SPLAT_OUTPUT_VALUE(SCALE) ? is_odd : SPLAT_OUTPUT_VALUE(0);
#endif
    return quotient + SPLAT_OUTPUT_VALUE(OFFSET);
}

#else

/* Floating-point sum, integer output: GAIN includes the scale. VALUE_IS_BOUNDED is 1 if the value fits an int
 * and negative values saturate to 0, so that truncation is equivalent to floor. */
#define OUTPUT_VALUE_TYPE int
INLINE VEC(int) compute_output_value(VEC(DATA_TYPE) sum)
{
#if VALUE_IS_BOUNDED && ROUNDING == NEAREST
    return CONVERT(int, apply_gain(sum) + SPLAT_WORK(SHIFT + OFFSET + 0.5f));
#else
    return CONVERT(int, round_and_clamp(compute_numerator(sum), OFFSET, ROUNDING));
#endif
}

#endif

INLINE VEC(DATA_TYPE_OUT) convert_output(VEC(DATA_TYPE) sum)
{
    const VEC(OUTPUT_VALUE_TYPE) values = compute_output_value(sum);
    if (sizeof(OUTPUT_VALUE_TYPE) > 2)
        return SATURATE_OUTPUT(values);
    if (sizeof(DATA_TYPE_OUT) == 1)
        return CONVERT(DATA_TYPE_OUT, saturate_shorts(CONVERT(short, values)));
    return CONVERT(DATA_TYPE_OUT, values);
}

#endif
