/* Shared by all convolution layer kernels: the geometry, the multiply-add, and the output conversion.
 *
 *   output[image][group][filter][z][y][x] = the sum, over the group's channels and the taps (k, j, i), of
 *       weight[group][filter][channel][k][j][i] * input[image][group][channel][z'][y'][x']
 *   where x' = x * STRIDE_X + i * DILATION_X - pad.x, and likewise for y' and z'. The input is zero-padded.
 *
 * Terms:
 *   word        the 32 bits of samples that one instruction multiplies: 1 float or 4 bytes
 *   slice       the 2D input of one word of channels at one depth tap k
 *   tap block   consecutive words of one window column, whose multiply-adds are unrolled
 *   phase       in a transposed layer, the outputs with the same position modulo the stride. Each phase of a
 *               filter counts as a separate filter
 *   split       in a weight gradient, a set of output positions that is reduced to one partial gradient
 *
 * Build options:
 *   GROUP_COUNT                    convolution groups
 *   CHANNEL_COUNT, FILTER_COUNT    per group
 *   TAPS_*, STRIDE_*, DILATION_*   for X, Y and Z
 *   IS_2D                          1 if there is no z axis
 *   INPUT_PITCH_X, OUTPUT_PITCH_X  the pitch from x to x + 1
 *   CHANNELS_LAST                  1 if the channel pitch is 1
 *   PHASE_COUNT_*                  for X and Y: the phases at each output position
 *   MISSING_TAP_MASK_*             for X and Y: a bit for each [phase][tap] that has no weight. If either is
 *                                  nonzero, FILTER_BLOCK is a multiple of PHASE_COUNT
 *   FILTER_BLOCK, TILE_ROWS        the filters and the output rows that a work-item accumulates together
 *   TAP_BLOCK                      the words in a tap block
 *   TAP_BLOCK_WORDS                the uints that hold the weights of one tap block for one filter block
 *   TAP_LOOP_UNROLL                the unroll factor of the loop over a slice's tap blocks: 1 or their count
 *   SAMPLE_TYPE                    float or char: the type of the input and of the output
 *   SAMPLES_PER_WORD               1 or 4
 *   PACKS_ROWS                     1 if a word holds four taps of a window column, 0 if four channels
 *   WEIGHT_WORD_COUNT              the uints that hold a word's weights: 2 if integer weights are 16-bit
 *   SUM_TYPE                       float, int or long
 *
 * Sizes and padding are kernel arguments, so one build serves every input size.
 */

#pragma OPENCL FP_CONTRACT ON

/* USES_AVX512 or USES_AVX2 is 1 if a vector of sums is exactly one register of that instruction set. */
#if HAS_AVX512 && VECTOR_WIDTH == 16
#define USES_AVX512 1
/* Without min_vector_width, LLVM splits each vector over two 256-bit registers. */
#undef NOINLINE
#define NOINLINE static __attribute__((noinline, min_vector_width(512)))
#elif !PORTABLE && defined(__AVX2__) && VECTOR_WIDTH == 8
#define USES_AVX2 1
#endif

#define CEIL_DIV(dividend, divisor) (((dividend) + (divisor) - 1) / (divisor))
#define IS_IN_RANGE(index, size) ((uint)(index) < (uint)(size))

#define INPUT_SPAN(output_size, AXIS)                                                            \
    (((output_size) - 1) * STRIDE_##AXIS + (TAPS_##AXIS - 1) * DILATION_##AXIS + 1)
#define TAP_COUNT (TAPS_Z * TAPS_Y * TAPS_X)
#define CHANNELS_PER_WORD (PACKS_ROWS ? 1 : SAMPLES_PER_WORD)
#define ROWS_PER_WORD (PACKS_ROWS ? SAMPLES_PER_WORD : 1)
#define CHANNEL_WORD_COUNT CEIL_DIV(CHANNEL_COUNT, CHANNELS_PER_WORD)
#define TAP_WORDS_Y CEIL_DIV(TAPS_Y, ROWS_PER_WORD)
#define SLICE_COUNT (CHANNEL_WORD_COUNT * TAPS_Z)
#define TAP_BLOCKS_Y CEIL_DIV(TAP_WORDS_Y, TAP_BLOCK)
#define FILTER_BLOCK_COUNT CEIL_DIV(FILTER_COUNT, FILTER_BLOCK)

typedef struct {
    int z, y, x;
} Extent;

typedef struct {
    int image, channel, z, y;
} Pitches;

typedef struct {
    Pitches input_pitch, output_pitch;
    /* output_size counts the outputs of the first phase, and full_output_size those of all phases. */
    Extent input_size, output_size, pad, full_output_size;
    int batch_size, input_length, output_start;
} LayerGeometry;

#define INPUT_CHANNEL_PITCH(layer) (CHANNELS_LAST ? 1 : (layer).input_pitch.channel)
#define OUTPUT_CHANNEL_PITCH(layer) (CHANNELS_LAST ? 1 : (layer).output_pitch.channel)

/* Returns a long, because a position in the padding may lie far outside the input. */
INLINE long get_input_offset(const LayerGeometry *layer, int image, int channel, int z, int y, int x)
{
    return image * layer->input_pitch.image + channel * INPUT_CHANNEL_PITCH(*layer)
           + (IS_2D ? 0 : (long)z * layer->input_pitch.z) + (long)y * layer->input_pitch.y
           + (long)x * INPUT_PITCH_X;
}

INLINE int get_output_offset(const LayerGeometry *layer, int image, int filter, int z, int y, int x)
{
    return layer->output_start + image * layer->output_pitch.image + filter * OUTPUT_CHANNEL_PITCH(*layer)
           + z * layer->output_pitch.z + y * layer->output_pitch.y + x * OUTPUT_PITCH_X;
}

#define PHASE_COUNT (PHASE_COUNT_Y * PHASE_COUNT_X)
#define PHASE_Y(filter) ((filter) % PHASE_COUNT / PHASE_COUNT_X)
#define PHASE_X(filter) ((filter) % PHASE_COUNT_X)
#define IS_BIT_SET(mask, bit) ((mask) && (ulong)(mask) >> (bit) & 1)
#define HAS_TAP(filter, j, i)                                                                    \
    ((TAP_WORDS_Y % TAP_BLOCK == 0 || (j) < TAP_WORDS_Y)                                         \
     && !IS_BIT_SET(MISSING_TAP_MASK_Y, PHASE_Y(filter) * TAPS_Y + (j))                          \
     && !IS_BIT_SET(MISSING_TAP_MASK_X, PHASE_X(filter) * TAPS_X + (i)))

/* Returns the offset of the first output of `filter`, an index over all groups. */
INLINE int get_filter_offset(const LayerGeometry *layer, uint filter)
{
    return filter / PHASE_COUNT * OUTPUT_CHANNEL_PITCH(*layer)
           + PHASE_Y(filter) * (layer->output_pitch.y / PHASE_COUNT_Y)
           + PHASE_X(filter) * (OUTPUT_PITCH_X / PHASE_COUNT_X);
}

/* Returns the output size of the phase of `filter`. The last row and column may lack some phases. */
INLINE Extent get_phase_size(const LayerGeometry *layer, uint filter)
{
    return (Extent){layer->output_size.z,
                    CEIL_DIV(layer->full_output_size.y - PHASE_Y(filter), PHASE_COUNT_Y),
                    CEIL_DIV(layer->full_output_size.x - PHASE_X(filter), PHASE_COUNT_X)};
}

typedef struct {
    int input_zero, shift, output_zero;
} Quantization;

#define FORWARD_PARAMETERS                                                                       \
    global const SAMPLE_TYPE *restrict input, global SAMPLE_TYPE *restrict output,               \
    global const uint *restrict weights, global const Bias *restrict biases,                     \
    global WORD_TYPE *restrict scratch, long input_offset, long output_offset,                   \
    long biases_offset, Quantization quantization, LayerGeometry layer

/* A weight gradient kernel writes `partials` as [split][group][filter][GRADIENT_ROW_LENGTH]. A row holds the
 * gradients of a filter's weights, followed by the gradient of its bias. */
#define GRADIENT_ROW_LENGTH (CHANNEL_COUNT * TAP_COUNT + 1)
#define GRADIENT_PARAMETERS                                                                      \
    global const float *restrict input, global const float *restrict gradient,                   \
    global float *restrict partials, global float *restrict scratch,                             \
    long input_offset, long gradient_offset, LayerGeometry layer
#define GET_PARTIAL_ROW(split, filter)                                                           \
    (partials + ((long)(split) * GROUP_COUNT * FILTER_COUNT + (filter)) * GRADIENT_ROW_LENGTH)

/* Adds the tap block at word `first_j` of window column i to sums[FILTER_BLOCK][TILE_ROWS].
 * LOAD_WORD(row, j) returns the input for word j of the tap block, in output row `row`. */
#define ACCUMULATE_TAP_BLOCK(sums, LOAD_WORD, weights, first_j, i)                               \
    UNROLL for (int j = 0; j < TAP_BLOCK; j++)                                                   \
        UNROLL for (int n = 0; n < FILTER_BLOCK; n++)                                            \
            if (HAS_TAP(n, (first_j) + j, i))                                                    \
                UNROLL for (int row = 0; row < TILE_ROWS; row++)                                 \
                    sums[n][row] = multiply_add(sums[n][row], LOAD_WORD(row, j),                 \
                                                (weights) + (j * FILTER_BLOCK + n) * WEIGHT_WORD_COUNT);

#if SAMPLES_PER_WORD == 1

#define WORD_TYPE float
#define STORAGE_TYPE float
#define PAD_VALUE 0.f
typedef float Bias;

#define insert_sample(word, sample, index) (sample)
#define finalize_word(word) (word)
#define as_word(bits) as_float(bits)
#define multiply_add(sum, word, weight) ((sum) + (word) * as_float((weight)[0]))
#define convert_output(sum, bias, quantization) ((sum) + (bias))

#else

#define WORD_TYPE uint
#define STORAGE_TYPE uchar
#define PAD_VALUE ((uchar)quantization.input_zero)

/* `offset` is the filter's bias, corrected for the input zero point and for finalize_word. */
typedef struct {
    long offset, scale;
} Bias;

/* `sample` is a byte zero-extended to a uint. */
#define insert_sample(word, sample, index) ((word) | (sample) << 8 * (index))
/* Adds 128 to each byte, because x86 multiplies unsigned bytes by signed bytes. */
#define finalize_word(word) ((word) ^ 0x80808080)
#define as_word(bits) (bits)

/* Adds the dot product of the four bytes of `word` and their weights to `sum`. If WEIGHT_WORD_COUNT is 1,
 * weights0 holds four signed bytes. Otherwise it holds shorts for samples 0 and 2, and weights1 for 1 and 3.
 */
INLINE VEC(int) accumulate_dot(VEC(int) sum, VEC(uint) word, uint weights0, uint weights1)
{
#define PTX_DOT(instruction, a, b) __asm__(instruction " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b))
#define EVEN_BYTES (word & 0x00ff00ff)
#define ODD_BYTES (word >> 8 & 0x00ff00ff)
#if VECTOR_WIDTH == 1 && !PORTABLE && WEIGHT_WORD_COUNT == 1
    PTX_DOT("dp4a.u32.s32", word, weights0);
#elif VECTOR_WIDTH == 1 && !PORTABLE
    PTX_DOT("dp2a.lo.s32.u32", weights0, as_uint(as_uchar4(word).xzyw));
    PTX_DOT("dp2a.hi.s32.u32", weights1, as_uint(as_uchar4(word).xzyw));
#elif HAS_VNNI && WEIGHT_WORD_COUNT == 1
    X86_ACCUMULATE(vpdpbusd, sum, word, SPLAT(uint, weights0));
#elif HAS_VNNI
    X86_ACCUMULATE(vpdpwssd, sum, EVEN_BYTES, SPLAT(uint, weights0));
    X86_ACCUMULATE(vpdpwssd, sum, ODD_BYTES, SPLAT(uint, weights1));
#elif (USES_AVX512 || USES_AVX2) && WEIGHT_WORD_COUNT == 2
    sum += X86_BINARY(vpmaddwd, VEC(int), EVEN_BYTES, SPLAT(uint, weights0))
           + X86_BINARY(vpmaddwd, VEC(int), ODD_BYTES, SPLAT(uint, weights1));
#else
    UNROLL for (int n = 0; n < 4; n++) {
        const int weight = WEIGHT_WORD_COUNT == 1 ? (char)(weights0 >> 8 * n)
                                                  : (short)((n % 2 ? weights1 : weights0) >> n / 2 * 16);
        sum += BITCAST(int, word >> 8 * n & 0xff) * weight;
    }
#endif
    return sum;
}

#define ACCUMULATE_DOT(sum, word, weight)                                                        \
    accumulate_dot(sum, word, (weight)[0], (weight)[WEIGHT_WORD_COUNT - 1])
#define multiply_add(sum, word, weight)                                                          \
    (sizeof(SUM_TYPE) == 4 ? CONVERT(SUM_TYPE, ACCUMULATE_DOT(CONVERT(int, sum), word, weight))  \
                           : (sum) + CONVERT(SUM_TYPE, ACCUMULATE_DOT(SPLAT(int, 0), word, weight)))

/* Requantizes `sum` to int8: scales it, shifts it with rounding half to even, and saturates. */
INLINE VEC(char) convert_output(VEC(SUM_TYPE) sum, Bias bias, Quantization quantization)
{
    const VEC(long) scaled = CONVERT(long, sum) * (long)(int)bias.scale + bias.offset;
    const long rounding_bias = ((1L << quantization.shift) - 1) >> 1, parity_mask = quantization.shift > 0;
    const VEC(long) value =
        ((scaled + rounding_bias + (scaled >> quantization.shift & parity_mask)) >> quantization.shift)
        + (long)quantization.output_zero;
    return CONVERT(char, MIN(MAX(value, SPLAT(long, -128)), SPLAT(long, 127)));
}

#endif
