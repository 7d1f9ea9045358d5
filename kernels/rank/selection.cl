/* Sort keys and selection macros for the minimum, median and maximum of a square window, on any device.
 *
 * Samples are compared as integer keys. The key of a float preserves its order, with NaN as the largest.
 * With alpha, each sample is blended over the center before it is ranked, so windows cannot share work.
 *
 *   RANKED_TYPE      type of the values that are ranked: samples, or blended samples
 *   KEY_TYPE         type of their keys
 *   RANKED_IS_FLOAT  1 if RANKED_TYPE is floating point, so that values must be encoded as keys
 *   SKIP_CONVERSION  1 if the selected sample is the output, unchanged
 *   PACKED_KEYS      1 if a Key is two 16-bit keys packed into an int
 *   LINE_NETWORK     sorting network for one line (row or column) of the window
 *   WINDOW_NETWORK   selection network for the median of all the sorted lines
 *
 * `operations/rank/sorting_networks.py` generates both networks.
 */

#define WINDOW_SIZE MATRIX_WIDTH
typedef VEC(KEY_TYPE) Key;

#if RANKED_IS_FLOAT
#define MAX_KEY_VALUE SPLAT(KEY_TYPE, ~0UL >> (65 - 8 * sizeof(KEY_TYPE)))
/* Maps sign-magnitude order to two's complement order. The mapping is its own inverse. */
#define TO_ORDERED_BITS(bits) ((bits) < SPLAT(KEY_TYPE, 0) ? (bits) ^ MAX_KEY_VALUE : (bits))
#define encode_key(values) ((values) == (values) ? TO_ORDERED_BITS(BITCAST(KEY_TYPE, values)) : MAX_KEY_VALUE)
#define decode_key(keys) BITCAST(RANKED_TYPE, TO_ORDERED_BITS(keys))
#else
#define encode_key(values) (values)
#define decode_key(keys) (keys)
#endif

/* Returns the key of a window sample. `sample` has been through PREMULTIPLY; `alpha` is its pixel's alpha. */
INLINE Key make_neighbor_key(VEC(SAMPLE_TYPE) sample, VEC(SAMPLE_TYPE) alpha, Center center)
{
#if ALPHA
    const VEC(WORK_TYPE) blended =
        blend_over_center(CONVERT(WORK_TYPE, sample), CONVERT(WORK_TYPE, alpha), center);
    return encode_key(blended);
#else
    return encode_key(sample);
#endif
}

INLINE VEC(DATA_TYPE_OUT) convert_rank_output(Key selected, Center center)
{
#if ALPHA
    return convert_color(decode_key(selected), CONVERT(WORK_TYPE, center.alpha), center);
#elif SKIP_CONVERSION
    return decode_key(selected);
#else
    return convert_output(CONVERT(DATA_TYPE, decode_key(selected)));
#endif
}

#ifndef __has_builtin
#define __has_builtin(name) 0
#endif

/* Applies `function`, min or max, to both 16-bit halves of a and b. */
#if PACKED_KEYS && PORTABLE
#define APPLY_PACKED(function, a, b)                                                             \
    ((DATA_TYPE_IN)-1 < 0 ? as_int(function(as_short2(a), as_short2(b)))                         \
                          : as_int(function(as_ushort2(a), as_ushort2(b))))
#elif PACKED_KEYS
#define APPLY_PACKED(function, a, b)                                                             \
    ({ int pair;                                                                                 \
       if ((DATA_TYPE_IN)-1 < 0) __asm__(#function ".s16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b)); \
       else __asm__(#function ".u16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));               \
       pair; })
#endif

#if PACKED_KEYS
#define min_key(a, b) APPLY_PACKED(min, a, b)
#define max_key(a, b) APPLY_PACKED(max, a, b)
#elif VECTOR_WIDTH > 1 && !PORTABLE && __has_builtin(__builtin_elementwise_min)
#define min_key __builtin_elementwise_min /* a large network compiles faster with these builtins */
#define max_key __builtin_elementwise_max
#else
#define min_key MIN
#define max_key MAX
#endif

INLINE Key reduce_keys(Key a, Key b)
{
    return OPERATION == MINIMUM ? min_key(a, b) : max_key(a, b);
}

/* Selection has two stages, so that adjacent windows can share the first. REDUCE_LINE reduces one line to
 * KEYS_PER_LINE candidates, and SELECT_RANK selects among the candidates of all WINDOW_SIZE lines. Both read
 * their inputs through KEY(n), which the caller defines. */
#if OPERATION != MEDIAN

#define KEYS_PER_LINE 1
#define SELECT_RANK(selected)                                                                    \
    selected = KEY(0);                                                                           \
    UNROLL for (int n = 1; n < WINDOW_SIZE; n++)                                                 \
        selected = reduce_keys(selected, KEY(n));
#define REDUCE_LINE(line_keys) SELECT_RANK(line_keys[0])

#elif defined(LINE_NETWORK)

/* The compiler eliminates the min or the max of a COMPARE_SWAP if that result is unused. */
#define KEYS_PER_LINE WINDOW_SIZE
#define LOAD_WIRE(n) wires[n] = KEY(n);
#define COMPARE_SWAP(a, b)                                                                       \
    saved_wire = wires[a], wires[a] = min_key(saved_wire, wires[b]), wires[b] = max_key(saved_wire, wires[b]);
#define STORE_WIRE(n) *next_output++ = wires[n];
#define RUN_NETWORK(NETWORK, outputs)                                                            \
    {                                                                                            \
        Key wires[WINDOW_SIZE * WINDOW_SIZE], saved_wire, *next_output = outputs;                \
        NETWORK                                                                                  \
    }
#define SELECT_RANK(selected) RUN_NETWORK(WINDOW_NETWORK, &selected)
#define REDUCE_LINE(line_keys) RUN_NETWORK(LINE_NETWORK, line_keys)

#endif
