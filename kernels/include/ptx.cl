/* NVIDIA PTX instructions on 32-bit words of packed samples, each with a portable fallback.
 *
 *   TENSOR_CORES  1 if the device has the integer `mma` instruction
 *   WEIGHT_WORDS  the words of packed weights per word of samples; enables the dot products
 */

#define WORD_SAMPLES (4 / (int)sizeof(DATA_TYPE_IN))
#define WARP_SIZE 32

/* Returns the four bytes that the hexadecimal digits of `selector` index: 0 to 3 in `a`, 4 to 7 in `b`. */
INLINE uint permute_bytes(uint a, uint b, uint selector)
{
    uint permuted = 0;
#if PORTABLE
    UNROLL for (int n = 0; n < 4; n++)
        permuted |= (uint)(upsample(b, a) >> 8 * (selector >> 4 * n & 7) & 0xff) << 8 * n;
#else
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(permuted) : "r"(a), "r"(b), "r"(selector));
#endif
    return permuted;
}

/* Returns the low word of the 64-bit value high:low, shifted right by `bits` % 32. */
INLINE uint funnel_shift_right(uint low, uint high, uint bits)
{
#if PORTABLE
    return upsample(high, low) >> bits % 32;
#else
    __asm__("shf.r.wrap.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(bits));
    return low;
#endif
}

/* Given array elements, the compiler would turn `?:` into a dynamic index and spill the array to memory. */
INLINE uint select_word(uint condition, uint if_true, uint if_false)
{
#if PORTABLE
    return condition ? if_true : if_false;
#else
    __asm__("{ .reg .pred p; setp.ne.u32 p, %2, 0; selp.b32 %0, %1, %0, p; }"
            : "+r"(if_false) : "r"(if_true), "r"(condition));
    return if_false;
#endif
}

INLINE void prefetch_cache_line(global const uchar *address)
{
#if !PORTABLE
    __asm__ volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

#if !PORTABLE
/* Returns the `word` of the next work-item in the warp. Portable kernels do not need it. */
INLINE uint shuffle_down(uint word)
{
    __asm__ volatile("shfl.sync.down.b32 %0, %0, 1, 31, -1;" : "+r"(word));
    return word;
}
#endif

#define AS_SAMPLE(type, bits) (sizeof(type) == 4 ? (type)as_float(bits) : (type)(bits))
#define EXTRACT_SAMPLE(word, n) AS_SAMPLE(DATA_TYPE_IN, (word) >> (n) % WORD_SAMPLES * 32 / WORD_SAMPLES)

/* `pack_output_word` saturates output values and packs them into one word. */
#if FLOAT_OUTPUT
typedef float OutputValue;
#define pack_output_word(values) as_uint((values)[0])
#else
typedef int OutputValue;
INLINE uint pack_output_word(const int *values)
{
    enum { SAMPLE_BITS = 8 * sizeof(DATA_TYPE_OUT) };
    uint word = 0;
#if TENSOR_CORES /* every device with the integer `mma` also has `cvt.pack` */
    if (SAMPLE_BITS == 8)
        UNROLL for (int n = 2; n >= 0; n -= 2)
            __asm__("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %0;"
                    : "+r"(word) : "r"(values[n + 1]), "r"(values[n]));
    else if (OUTPUT_MIN)
        __asm__("cvt.pack.sat.s16.s32 %0, %1, %2;" : "=r"(word) : "r"(values[1]), "r"(values[0]));
    else
        __asm__("cvt.pack.sat.u16.s32 %0, %1, %2;" : "=r"(word) : "r"(values[1]), "r"(values[0]));
#else
    UNROLL for (int n = 0; n < 32 / SAMPLE_BITS; n++)
        word |= (uint)(saturate_ints(values[n]) & OUTPUT_MAX - OUTPUT_MIN) << n * SAMPLE_BITS;
#endif
    return word;
}
#endif

#ifdef WEIGHT_WORDS

/* Returns `sum` plus the dot product (dp4a or dp2a) of the samples in `word` and their signed weights.
 * The weights are 8-bit values in one word or, for u8 samples only, 16-bit values in two. */
INLINE uint accumulate_dot(uint word, const uint *weights, uint sum)
{
#if PORTABLE
    UNROLL for (int n = 0; n < WORD_SAMPLES; n++) {
        const int weight =
            WEIGHT_WORDS == 1 ? (char)(weights[0] >> 8 * n) : (short)(weights[n / 2] >> n % 2 * 16);
        sum += (uint)EXTRACT_SAMPLE(word, n) * weight;
    }
#else
#define DOT(instruction, a, b) __asm__(instruction " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
#if WEIGHT_WORDS == 2
    if (weights[0])
        DOT("dp2a.lo.s32.u32", weights[0], word);
    if (weights[1])
        DOT("dp2a.hi.s32.u32", weights[1], word);
#else
    if (weights[0] == 0)
        return sum;
    if (WORD_SAMPLES == 4)
        DOT("dp4a.u32.s32", word, weights[0]);
    else if ((DATA_TYPE_IN)-1 < 0)
        DOT("dp2a.lo.s32.s32", word, weights[0]);
    else
        DOT("dp2a.lo.u32.s32", word, weights[0]);
#endif
#endif
    return sum;
}

/* Returns the weight fragment for `accumulate_mma`, given the 8-bit weights of a pair's two sums.
 *
 * A tensor core multiplies a warp's 16x32 samples by 32x8 weights. With a block-diagonal weight matrix, each
 * work-item receives the sums of its own samples, at several times the throughput of `accumulate_dot`.
 * The weights are loaded from memory because the compiler would rematerialize a constant for every row. */
INLINE uint2 load_mma_fragment(global const uint *first_weights, global const uint *second_weights)
{
#if TENSOR_CORES
    const uint warp_lane = get_local_id(0) % WARP_SIZE;
    return warp_lane / 8 == warp_lane % 4 ? *(warp_lane & 4 ? second_weights : first_weights) : 0;
#else
    return (uint2)(*first_weights, *second_weights);
#endif
}

/* Returns `sums` plus four dot products, each over `word_count` (1 or 2) words of u8 samples.
 * The pair sums.xy reads words.x and words.z, and the pair sums.zw reads words.y and words.w. */
INLINE uint4 accumulate_mma(uint4 words, const uint2 *weights, int word_count, uint4 sums)
{
#if TENSOR_CORES
#define MMA_OUTPUTS "=r"(x), "=r"(y), "=r"(z), "=r"(w)
#define MMA_INPUTS(vector) "r"(vector.x), "r"(vector.y), "r"(vector.z), "r"(vector.w)
    uint x, y, z, w;
    if (word_count == 2)
        __asm__ volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
                         : MMA_OUTPUTS
                         : MMA_INPUTS(words), "r"(weights[0].x), "r"(weights[1].x), MMA_INPUTS(sums));
    else
        __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.s32.u8.s8.s32 "
                         "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %8, %9, %10};"
                         : MMA_OUTPUTS : "r"(words.x), "r"(words.y), "r"(weights[0].x), MMA_INPUTS(sums));
    return (uint4)(x, y, z, w);
#else
    UNROLL for (int n = 0; n < word_count; n++, words = words.zwxy) {
        const uint first = weights[n].x, second = weights[n].y;
        sums = (uint4)(accumulate_dot(words.x, &first, sums.x), accumulate_dot(words.x, &second, sums.y),
                       accumulate_dot(words.y, &first, sums.z), accumulate_dot(words.y, &second, sums.w));
    }
    return sums;
#endif
}

#endif
