/* Saturating conversions and multiply-high: AVX2 implementations, each with a portable fallback. */

#define CLAMP_MIN(type, value, low) MAX(value, SPLAT(type, low))
#define CLAMP_MAX(type, value, high) MIN(value, SPLAT(type, high))
#define CLAMP(type, value, low, high) CLAMP_MAX(type, CLAMP_MIN(type, value, low), high)

#if FLOAT_OUTPUT
#define SATURATE_OUTPUT(values) (values)
#else
#define SATURATE_OUTPUT(values) saturate_ints(CONVERT(int, values))

/* The range of DATA_TYPE_OUT. */
#define OUTPUT_MIN ((DATA_TYPE_OUT)-1 < 0 ? -32768 : 0)
#define OUTPUT_MAX (OUTPUT_MIN + (1 << 8 * (int)sizeof(DATA_TYPE_OUT)) - 1)

INLINE VEC(DATA_TYPE_OUT) saturate_ints(VEC(int) values)
{
#if HAS_AVX2
    if (sizeof(DATA_TYPE_OUT) == 1) { /* one final permute; the compiler would emit one after every pack */
        const short16 low = X86_BINARY(vpackssdw, short16, GET_QUARTER(values, 0), GET_QUARTER(values, 1));
        const short16 high = X86_BINARY(vpackssdw, short16, GET_QUARTER(values, 2), GET_QUARTER(values, 3));
        const int8 packed = X86_BINARY(vpackuswb, int8, low, high);
        return CONVERT(DATA_TYPE_OUT, __builtin_astype(packed.s04152637, VEC(uchar)));
    }
#endif
#if PORTABLE && !CLANG_VECTORS
    return PASTE(PASTE(convert_, VEC(DATA_TYPE_OUT)), _sat)(values);
#else
    return CONVERT(DATA_TYPE_OUT, CLAMP(int, values, OUTPUT_MIN, OUTPUT_MAX));
#endif
}
#endif

INLINE VEC(uchar) saturate_shorts(VEC(short) values)
{
    return CONVERT(uchar, CLAMP(short, values, 0, 255));
}

#ifdef PRODUCT_TYPE
/* Returns the high half of values * factor. PRODUCT_TYPE is twice as wide as OUTPUT_VALUE_TYPE. */
INLINE VEC(OUTPUT_VALUE_TYPE) multiply_high(VEC(OUTPUT_VALUE_TYPE) values, PRODUCT_TYPE factor)
{
#if HAS_AVX2 /* avoids the cross-lane shuffles that the compiler would emit to widen the operands */
#define MULTIPLY_BY_FACTOR(signed_instruction, unsigned_instruction, type, a)                    \
    ((OUTPUT_VALUE_TYPE)-1 < 0 ? X86_BINARY(signed_instruction, type, a, (type)factor)           \
                               : X86_BINARY(unsigned_instruction, type, a, (type)factor))
    if (sizeof(OUTPUT_VALUE_TYPE) == 2) {
        const VEC(short) shorts = CONVERT(short, values);
#define MULTIPLY_HIGH_SHORTS(n) MULTIPLY_BY_FACTOR(vpmulhw, vpmulhuw, short16, GET_HALF(shorts, n))
        return CONVERT(OUTPUT_VALUE_TYPE, CONCAT_HALVES(MULTIPLY_HIGH_SHORTS(0), MULTIPLY_HIGH_SHORTS(1)));
    }
    const VEC(int) ints = CONVERT(int, values);
#define MULTIPLY_EVEN_LANES(a) MULTIPLY_BY_FACTOR(vpmuldq, vpmuludq, int8, a)
#define MULTIPLY_HIGH_INTS(n)                                                                    \
    SHUFFLE(MULTIPLY_EVEN_LANES(GET_QUARTER(ints, n)),                                           \
            MULTIPLY_EVEN_LANES(GET_QUARTER(ints, n).s11335577), 1, 9, 3, 11, 5, 13, 7, 15)
    return CONVERT(OUTPUT_VALUE_TYPE, CONCAT_QUARTERS(MULTIPLY_HIGH_INTS));
#else
    return CONVERT(OUTPUT_VALUE_TYPE,
                   CONVERT(PRODUCT_TYPE, values) * factor >> 8 * (int)sizeof(OUTPUT_VALUE_TYPE));
#endif
}
#endif
