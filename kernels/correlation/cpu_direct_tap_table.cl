/* Sums over a table of the non-zero taps, for a matrix that is too large to unroll. */

typedef struct {
    DATA_TYPE weight; /* integer weights wrap modulo the type's width, as the sums do */
    ushort row, column;
} Tap;

#define MULTIPLY_TAP(type, tap) (CONVERT(type, AT((tap).row, (tap).column)) * (type)(tap).weight)

/* Sets `sum`, reading the operands through AT(row, column). Blocked summation bounds the floating-point
 * error, and two accumulators hide the latency of the additions. */
#define SUM_TAP_TABLE(type, sum, taps, tap_count, block_length)                                  \
    sum = SPLAT(type, 0);                                                                        \
    NO_UNROLL for (int block_start = 0; block_start < (tap_count); block_start += (block_length)) { \
        const int block_stop = MIN(block_start + (block_length), tap_count);                     \
        VEC(type) even_sum = SPLAT(type, 0), odd_sum = even_sum;                                 \
        NO_UNROLL for (int n = block_start; n + 1 < block_stop; n += 2) {                        \
            even_sum += MULTIPLY_TAP(type, (taps)[n]);                                           \
            odd_sum += MULTIPLY_TAP(type, (taps)[n + 1]);                                        \
        }                                                                                        \
        if ((block_stop - block_start) % 2)                                                      \
            even_sum += MULTIPLY_TAP(type, (taps)[block_stop - 1]);                              \
        sum += even_sum + odd_sum;                                                               \
    }
