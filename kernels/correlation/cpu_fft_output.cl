/* Converts a line of double-precision sums to output samples. If EXACT is 1, each sum is within 0.5 of the
 * exact integer sum, which rounding recovers. */

typedef global const double *RowState;

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState sums, long x, Center center,
                                                global const void *constants)
{
    VEC(double) sum = LOAD(double, sums + x);
#if EXACT
    /* Adding 1.5 * 2^52 leaves the nearest integer in the low mantissa bits. */
    const VEC(double) rounding_magic = SPLAT(double, 3L << 51);
    const VEC(long) integer_sum = BITCAST(long, sum + rounding_magic) - BITCAST(long, rounding_magic);
    return convert_sums((Sums){{CONVERT(DATA_TYPE, integer_sum)}}, center);
#else
    return convert_sums((Sums){{CONVERT(DATA_TYPE, sum)}}, center);
#endif
}
