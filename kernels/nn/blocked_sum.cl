/* Blocked summation: a long float sum is accumulated in blocks of at most SUM_BLOCK_TERMS terms, and each
 * block is then added to a total. A plain sequential sum of 4608 equal terms has a relative error of 4e-5.
 * The totals are volatile to keep them out of registers.
 *
 *   HAS_LONG_SPLITS  1 if the splits of a weight gradient need blocked summation
 */

#define SUM_BLOCK_TERMS 384
/* 1 if a forward kernel needs blocked summation. */
#define HAS_LONG_SUMS (SAMPLES_PER_WORD == 1 && CHANNEL_COUNT * TAP_COUNT > SUM_BLOCK_TERMS)

#define FOR_EACH_SUM(n) UNROLL for (int n = 0; n < TOTAL_COUNT; n++)
#define SUM_ELEMENT(sums, n) ((VEC(SUM_TYPE) *)(sums))[n]

/* `sum_count` is the number of sums, or 0 to disable blocked summation. */
#define DECLARE_TOTALS(sum_count)                                                                \
    enum { TOTAL_COUNT = (sum_count) };                                                          \
    volatile VEC(SUM_TYPE) totals[TOTAL_COUNT + 1];                                              \
    int block_term_count = 0;                                                                    \
    FOR_EACH_SUM(n) totals[n] = 0

/* Moves `sums` into the totals if the next `term_count` terms would exceed the block length. */
#define FLUSH_SUMS_IF_FULL(sums, term_count)                                                     \
    if (TOTAL_COUNT && (block_term_count += (term_count)) > SUM_BLOCK_TERMS) {                   \
        block_term_count = (term_count);                                                         \
        FOR_EACH_SUM(n) totals[n] += SUM_ELEMENT(sums, n), SUM_ELEMENT(sums, n) = 0;             \
    }

#define ADD_TOTALS(sums) FOR_EACH_SUM(n) SUM_ELEMENT(sums, n) += totals[n]
