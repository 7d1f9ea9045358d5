/* Combines a window's sums into the value S that conversion.cl takes. With these operations the sums are
 * always float or double:
 *
 *   ADDITION    S is the sum of two matrices' sums
 *   MAGNITUDE   S is the Euclidean norm of two matrices' sums
 *   UNSHARP     S is center + AMOUNT * (center - sum), or the center if |center - sum| < THRESHOLD
 *
 * WEIGHT_SUM is the sum of the weights; the center and the threshold are multiplied by it.
 */

typedef struct {
    VEC(DATA_TYPE) term[TERM_COUNT];
} Sums;

#define GET_SECOND_SUM(sums) (sums).term[TERM_COUNT - 1]
#if OPERATION == ADDITION
#define GET_SUM(sums) ((sums).term[0] + GET_SECOND_SUM(sums))
#else
#define GET_SUM(sums) (sums).term[0]
#endif

#define SPLAT_SUM(value) SPLAT(DATA_TYPE, value)
#define ABS(value) MAX(value, -(value))

#if OPERATION == MAGNITUDE

INLINE VEC(DATA_TYPE) vector_sqrt(VEC(DATA_TYPE) values)
{
#if !CLANG_VECTORS
    return sqrt(values);
#else /* PoCL's `sqrt` is a call, whereas the compiler vectorizes these builtins */
    UNROLL for (int n = 0; n < VECTOR_WIDTH; n++)
        values[n] = sizeof(DATA_TYPE) == 4 ? __builtin_sqrtf(values[n]) : __builtin_sqrt(values[n]);
    return values;
#endif
}

INLINE VEC(DATA_TYPE) combine_sums(VEC(DATA_TYPE) x, VEC(DATA_TYPE) y, VEC(DATA_TYPE) center_sum,
                                   VEC(DATA_TYPE) unit_sum)
{
    if (sizeof(DATA_TYPE_IN) < 4)
        return vector_sqrt(x * x + y * y);
    /* With float input the squares may overflow or underflow, so extreme values are scaled toward 1 first. */
    const VEC(DATA_TYPE) max_abs = MAX(ABS(x), ABS(y));
#define SELECT_FACTOR(if_large, if_small)                                                        \
    (max_abs > SPLAT_SUM(0x1p50f) ? SPLAT_SUM(if_large)                                          \
                                  : max_abs < SPLAT_SUM(0x1p-50f) ? SPLAT_SUM(if_small) : SPLAT_SUM(1))
    x *= SELECT_FACTOR(0x1p-90f, 0x1p90f);
    y *= SELECT_FACTOR(0x1p-90f, 0x1p90f);
    return vector_sqrt(x * x + y * y) * SELECT_FACTOR(0x1p90f, 0x1p-90f);
}

#elif OPERATION == UNSHARP

/* `center_sum` and `unit_sum` are the sums of constant windows with the center's value and with 1. */
INLINE VEC(DATA_TYPE) combine_sums(VEC(DATA_TYPE) blurred, VEC(DATA_TYPE) unused, VEC(DATA_TYPE) center_sum,
                                   VEC(DATA_TYPE) unit_sum)
{
    const VEC(DATA_TYPE) difference = center_sum - blurred,
                         sharpened = center_sum + difference * SPLAT_SUM(AMOUNT);
    if (THRESHOLD == 0)
        return sharpened;
    return ABS(difference) < unit_sum * SPLAT_SUM(THRESHOLD) ? center_sum : sharpened;
}

#else
#define combine_sums(sum, second_sum, center_sum, unit_sum) (sum)
#endif

/* Computes S for an image without alpha, from `Sums` and the center sample. */
#define COMBINE_SUMS(sums, center)                                                               \
    combine_sums(GET_SUM(sums), GET_SECOND_SUM(sums), CONVERT(DATA_TYPE, center) * SPLAT_SUM(WEIGHT_SUM), \
                 SPLAT_SUM(WEIGHT_SUM))
