/* x86 multiply-add instructions for CPU kernels, each with a portable fallback.
 *
 * DOT_BYTES and DOT_SHORTS compute a * j + b * k in lanes twice as wide as those of a and b. Their lanes are
 * in the permuted order that AVX2 unpacking produces; REORDER_BYTE_DOTS and REORDER_SHORT_DOTS restore the
 * order of a finished sum. `dot_byte_quads` adds four byte products to a sum that has both permutations.
 */
#if HAS_AVX2

/* ZIP interleaves the lanes of a and b. AVX2 does so within each 128-bit half, which permutes the lanes. */
#define ZIP4(n) n, n + 32, n + 1, n + 33, n + 2, n + 34, n + 3, n + 35
#define ZIP8(n) ZIP4(n), ZIP4(n + 4)
#define ZIP_BYTES(a, b, n) as_short16(SHUFFLE(a, b, ZIP8(8 * n), ZIP8(8 * n + 16)))
#define ZIP_SHORTS(a, b, n) SHUFFLE(a, b, ZIP4(n / 2 * 16 + n % 2 * 4), ZIP4(n / 2 * 16 + n % 2 * 4 + 8))

/* vpmaddubsw. The result must fit a short, because the instruction saturates. */
INLINE VEC(ushort) dot_bytes(VEC(uchar) a, char j, VEC(uchar) b, char k)
{
    const short16 weights = as_short((char2)(j, k));
#define DOT_HALF(n) X86_BINARY(vpmaddubsw, short16, ZIP_BYTES(a, b, n), weights)
    return CONVERT(ushort, CONCAT_HALVES(DOT_HALF(0), DOT_HALF(1)));
}

/* vpmaddwd. `packed_weights` holds j in its low 16 bits and k in its high 16 bits. */
INLINE VEC(uint) dot_shorts(VEC(short) a, VEC(short) b, int packed_weights)
{
    const int8 weights = packed_weights;
#define DOT_QUARTER(n) X86_BINARY(vpmaddwd, int8, ZIP_SHORTS(a, b, n), weights)
    return CONVERT(uint, CONCAT_QUARTERS(DOT_QUARTER));
}

/* These are macros, because a sum of byte products may have been widened before it is reordered. */
#define REORDER_BYTE_DOTS(sum)                                                                   \
    ({ const __auto_type s_ = sum;                                                               \
       SHUFFLE(s_, s_, LANE_INDICES8(0), LANE_INDICES8(16), LANE_INDICES8(8), LANE_INDICES8(24)); })
#define REORDER_SHORT_DOTS(sum)                                                                  \
    ({ const VEC(uint) t_ = sum;                                                                 \
       SHUFFLE(t_, t_, LANE_INDICES4(0), LANE_INDICES4(8), LANE_INDICES4(4), LANE_INDICES4(12),  \
               LANE_INDICES4(16), LANE_INDICES4(24), LANE_INDICES4(20), LANE_INDICES4(28)); })

/* Narrows a sum of DOT_SHORTS, which must fit a short. vpackssdw also inverts the lane permutation. */
INLINE VEC(short) pack_short_dots(VEC(uint) sum)
{
#define PACK_HALF(n) X86_BINARY(vpackssdw, short16, GET_QUARTER(sum, 2 * n), GET_QUARTER(sum, (2 * n + 1)))
    return CONCAT_HALVES(PACK_HALF(0), PACK_HALF(1));
}

/* vpmulhrsw. Returns the rounded product; `factor` is in Q15 fixed point. */
INLINE VEC(short) multiply_q15(VEC(short) values, short factor)
{
#define MULTIPLY_HALF(n) X86_BINARY(vpmulhrsw, short16, GET_HALF(values, n), (short16)factor)
    return CONCAT_HALVES(MULTIPLY_HALF(0), MULTIPLY_HALF(1));
}

#else

INLINE VEC(ushort) dot_bytes(VEC(uchar) a, char j, VEC(uchar) b, char k)
{
    return CONVERT(ushort, a) * (ushort)j + CONVERT(ushort, b) * (ushort)k;
}

INLINE VEC(uint) dot_shorts(VEC(short) a, VEC(short) b, int packed_weights)
{
    return CONVERT(uint, a) * (uint)as_short2(packed_weights).x +
           CONVERT(uint, b) * (uint)as_short2(packed_weights).y;
}

#define REORDER_BYTE_DOTS(sum) (sum)
#define REORDER_SHORT_DOTS(sum) (sum)
#define pack_short_dots(sum) CONVERT(short, sum)
#define multiply_q15(values, factor) CONVERT(short, (CONVERT(int, values) * (factor) + 0x4000) >> 15)

#endif

#define DOT_BYTES(a, j, b, k) dot_bytes(a, j, b, k)
#define DOT_SHORTS(a, j, b, k)                                                                   \
    dot_shorts(CONVERT(short, a), CONVERT(short, b), as_int((short2)((short)(j), (short)(k))))

/* vpdpbusd. Returns sum + a * j + b * k + c * l + d * m. */
INLINE VEC(uint) dot_byte_quads(VEC(uint) sum, VEC(uchar) a, char j, VEC(uchar) b, char k, VEC(uchar) c,
                                char l, VEC(uchar) d, char m)
{
#if HAS_AVX2 && HAS_VNNI
    const int8 weights = as_int((char4)(j, k, l, m));
    const VEC(short) ab = CONCAT_HALVES(ZIP_BYTES(a, b, 0), ZIP_BYTES(a, b, 1));
    const VEC(short) cd = CONCAT_HALVES(ZIP_BYTES(c, d, 0), ZIP_BYTES(c, d, 1));
#define ACCUMULATE_QUARTER(n)                                                                    \
    ({ int8 accumulator = GET_QUARTER(sum, n);                                                   \
       X86_ACCUMULATE(vpdpbusd, accumulator, ZIP_SHORTS(ab, cd, n), weights);                    \
       accumulator; })
    return CONVERT(uint, CONCAT_QUARTERS(ACCUMULATE_QUARTER));
#else
#define MULTIPLY_WIDE(a, j) DOT_SHORTS(DOT_BYTES(a, 1, a, 0), j, SPLAT(short, 0), 0)
    return sum + MULTIPLY_WIDE(a, j) + MULTIPLY_WIDE(b, k) + MULTIPLY_WIDE(c, l) + MULTIPLY_WIDE(d, m);
#endif
}
