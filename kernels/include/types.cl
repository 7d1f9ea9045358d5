/* Attribute macros, vector types and the parameter list that all kernels share.
 *
 * An image is rows of interleaved samples. The window of output sample x consists of input samples at a
 * stride of CHANNELS, starting ANCHOR_X pixels to the left and anchor_y rows above, so one kernel handles
 * any channel count. A dense matrix takes one pass. A separable matrix takes a row pass and a column pass,
 * with no rounding between them.
 *
 *   DATA_TYPE_IN, DATA_TYPE_OUT  sample types of the input and the output
 *   DATA_TYPE                    accumulator type of the last pass
 *   FIRST_PASS_TYPE              accumulator type of the first pass; DATA_TYPE if there is one pass
 *   MATRIX_WIDTH, MATRIX_HEIGHT  window size in pixels
 *   SEPARABLE                    1 for a two-pass correlation or a rank filter
 *   MAT0, MAT1, ...              coefficients, ordered by term, then pass, then row
 *   FIRST_PASS_BLOCK_LENGTH, SECOND_PASS_BLOCK_LENGTH
 *                                products per partial sum, for a pass that reads its taps from a table
 *   VECTOR_WIDTH                 lane count of VEC(type); 1 makes it a scalar
 *   PORTABLE                     1 restricts the code to OpenCL C 1.2, without target-specific instructions
 */

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
/* PoCL compiles a kernel's body three times, but a NOINLINE function only once. */
#define NOINLINE static __attribute__((noinline))
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)

/* Values of ALPHA; 0 means that the image has no alpha channel. */
#define STRAIGHT 1
#define PREMULTIPLIED 2

#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(factor) PRAGMA(unroll factor)
/* Disables unrolling and auto-vectorization, for loops where they would only increase the build time. */
#if VECTOR_WIDTH == 1
#define NO_UNROLL UNROLL_BY(1)
#else
#define NO_UNROLL PRAGMA(clang loop vectorize(disable) unroll(disable))
#endif

/* x86 instructions are inline assembly, because Clang changes its builtins' names and parameter types between
 * releases. Each use is guarded by the compiler's target macros: LLVM aborts the process on a register that
 * its target does not have. */
#define X86_BINARY(instruction, type, a, b)                                                      \
    ({ type output_; __asm__(#instruction " %2, %1, %0" : "=v"(output_) : "v"(a), "v"(b)); output_; })
#define X86_ACCUMULATE(instruction, sum, a, b)                                                   \
    __asm__(#instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define X86_STORE_FENCE() __asm__ volatile("sfence" : : : "memory")

#if !PORTABLE && defined(__AVX512BW__) && defined(__AVX512VL__)
#define HAS_AVX512 1
#endif
/* The host sets VNNI to 1 if the CPU has AVX-512 VNNI. PoCL's newest target, skylake-avx512, predates that
 * extension and defines no macro for it, but its assembler accepts the instructions. */
#define HAS_VNNI (HAS_AVX512 && VNNI)

#if !PORTABLE && defined(__AVX2__) && VECTOR_WIDTH == 32
#define HAS_AVX2 1
/* In SHUFFLE(a, b, indices...), the lane indices of b follow those of a. A quarter of an int vector, or half
 * of a short vector, fills one 256-bit register. */
#define SHUFFLE __builtin_shufflevector
#define LANE_INDICES4(n) n, n + 1, n + 2, n + 3
#define LANE_INDICES8(n) LANE_INDICES4(n), LANE_INDICES4(n + 4)
#define GET_QUARTER(vector, n) as_int8(SHUFFLE(vector, vector, LANE_INDICES8(8 * n)))
#define GET_HALF(shorts, n) SHUFFLE(shorts, shorts, LANE_INDICES8(16 * n), LANE_INDICES8(16 * n + 8))
#define CONCAT_HALVES(a, b)                                                                      \
    SHUFFLE(a, b, LANE_INDICES8(0), LANE_INDICES8(8), LANE_INDICES8(16), LANE_INDICES8(24))
#define CONCAT_QUARTERS(F)                                                                       \
    CONCAT_HALVES(SHUFFLE(F(0), F(1), LANE_INDICES8(0), LANE_INDICES8(8)),                       \
                  SHUFFLE(F(2), F(3), LANE_INDICES8(0), LANE_INDICES8(8)))
#endif

/* A portable kernel passes its vectors to OpenCL's library functions, except on x86 without AVX-512: there
 * Clang warns that each such call changes the ABI, and PoCL 7.2 prints the warning count despite -w. */
#if VECTOR_WIDTH > 1 && (!PORTABLE || defined(__clang__) && defined(__x86_64__) && !defined(__AVX512F__))
#define CLANG_VECTORS 1
#endif

#if VECTOR_WIDTH == 1
#define VEC(type) type
#define CONVERT(type, value) ((type)(value))
#elif !CLANG_VECTORS
#define VEC(type) PASTE(type, VECTOR_WIDTH)
#define CONVERT(type, value) PASTE(convert_, VEC(type))(value)
#define LOAD(type, address) PASTE(vload, VECTOR_WIDTH)(0, address)
#define STORE(type, value, address) PASTE(vstore, VECTOR_WIDTH)(value, 0, address)
#else
/* Clang's extended vectors may exceed OpenCL's 16 lanes, and their conversions need no library call. */
#define DECLARE_VECTOR(type)                                                                     \
    typedef type type##_vector __attribute__((ext_vector_type(VECTOR_WIDTH)));                   \
    typedef type##_vector type##_unaligned __attribute__((aligned(1), may_alias));
DECLARE_VECTOR(char)
DECLARE_VECTOR(uchar)
DECLARE_VECTOR(short)
DECLARE_VECTOR(ushort)
DECLARE_VECTOR(int)
DECLARE_VECTOR(uint)
DECLARE_VECTOR(long)
DECLARE_VECTOR(ulong)
DECLARE_VECTOR(float)
#ifdef cl_khr_fp64
DECLARE_VECTOR(double)
#endif
#define VEC(type) PASTE(type, _vector)
#define CONVERT(type, value) __builtin_convertvector(value, VEC(type))
#define LOAD(type, address) (*(global const PASTE(type, _unaligned) *)(address))
#define STORE(type, value, address) (*(global PASTE(type, _unaligned) *)(address) = (value))
#endif

#if !CLANG_VECTORS
#define BITCAST(type, value) PASTE(as_, VEC(type))(value)
#else
#define BITCAST(type, value) __builtin_astype(value, VEC(type))
#endif

#define SPLAT(type, value) ((VEC(type))((type)(value)))

/* PoCL compiles the built-in `min` and `max` to calls, which spill every vector register. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Returns the horizontal sum of `values`, which must be non-negative. */
INLINE short sum_lanes(VEC(short) values)
{
#if VECTOR_WIDTH == 1
    return values;
#else
#if VECTOR_WIDTH == 32
    const short8 partial_sums = values.lo.lo + values.lo.hi + values.hi.lo + values.hi.hi;
#elif VECTOR_WIDTH == 16
    const short8 partial_sums = values.lo + values.hi;
#else
    const short8 partial_sums = values;
#endif
    return as_ulong(partial_sums.lo + partial_sums.hi) * 0x0001000100010001 >> 48;
#endif
}

#define ANY(mask) (sum_lanes(CONVERT(short, mask) & (short)1) != 0)

/* The leading parameters of every image kernel. Offsets and row pitches are in samples. */
#define IMAGE_PARAMETERS                                                                         \
    global const DATA_TYPE_IN *restrict input, global DATA_TYPE_OUT *restrict output,            \
    global const void *restrict constants, global uchar *restrict scratch,                       \
    long input_offset, long output_offset, int input_height, int input_width, int input_pitch,   \
    int output_height, int output_width, int output_pitch, int anchor_y,                         \
    int border_mode, DATA_TYPE_IN border_value
#define IMAGE_ARGUMENTS                                                                          \
    input, output, constants, scratch, input_offset, output_offset, input_height, input_width,   \
    input_pitch, output_height, output_width, output_pitch, anchor_y, border_mode, border_value
