/* Computes the rank of one window, sharing no work with adjacent windows. The kernel variant must first
 * define the type `Window` and the function `load_key`.
 *
 *   COUNT_TYPE  holds the sample count of a window, and is as wide as a key if possible
 */

#define LOAD_KEY(row, column) load_key(window, row, column, center)

#ifdef LINE_NETWORK

INLINE VEC(DATA_TYPE_OUT) compute_rank(Window window, Center center)
{
    Key line_keys[WINDOW_SIZE][KEYS_PER_LINE], selected;
#define KEY(n) LOAD_KEY(line, n)
    UNROLL for (int line = 0; line < WINDOW_SIZE; line++)
        REDUCE_LINE(line_keys[line])
#undef KEY
#define KEY(n) line_keys[(n) / KEYS_PER_LINE][(n) % KEYS_PER_LINE]
    SELECT_RANK(selected)
    return convert_rank_output(selected, center);
}

#else

#define FOR_EACH_TAP(row, column)                                                                \
    NO_UNROLL for (int row = 0; row < WINDOW_SIZE; row++)                                        \
        UNROLL_BY(3) for (int column = 0; column < WINDOW_SIZE; column++)

/* Finds the minimum and the maximum in one pass. The median is then found by bisection of that range: each
 * iteration counts the keys above the midpoint. */
INLINE VEC(DATA_TYPE_OUT) compute_rank(Window window, Center center)
{
    Key low = LOAD_KEY(0, 0), high = low;
#if ALPHA
    if (!ANY(center.alpha > (DATA_TYPE_IN)0)) /* every center is transparent, so the rank is unused */
        return convert_rank_output(low, center);
#endif
    FOR_EACH_TAP(row, column) {
        const Key key = LOAD_KEY(row, column);
        low = MIN(low, key), high = MAX(high, key);
    }
    while (OPERATION == MEDIAN && ANY(low != high)) {
        const Key midpoint = (low & high) + ((low ^ high) >> 1);
        VEC(COUNT_TYPE) count_above = SPLAT(COUNT_TYPE, 0);
        FOR_EACH_TAP(row, column)
            count_above += CONVERT(COUNT_TYPE, LOAD_KEY(row, column) > midpoint) *
                           (COUNT_TYPE)(VECTOR_WIDTH > 1 ? -1 : 1);
        const Key is_above =
            CONVERT(KEY_TYPE, count_above > SPLAT(COUNT_TYPE, WINDOW_SIZE * WINDOW_SIZE / 2));
        low = is_above != SPLAT(KEY_TYPE, 0) ? midpoint + SPLAT(KEY_TYPE, 1) : low;
        high = is_above != SPLAT(KEY_TYPE, 0) ? high : midpoint;
    }
    return convert_rank_output(OPERATION == MAXIMUM ? high : low, center);
}

#endif
