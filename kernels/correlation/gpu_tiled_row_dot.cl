/* The first pass of gpu_tiled.cl: the dot products of an input row and a matrix row, for TILE_WIDTH outputs.
 *
 * `make_operand` prepares each of the row's OPERAND_COUNT samples once, and `add_row_products` reuses the
 * operands for every matrix row. The compiler eliminates the unused ones.
 */

#define FIRST_PASS_HEIGHT (SEPARABLE ? 1 : MATRIX_HEIGHT)
#define OPERAND_COUNT (TILE_WIDTH + (MATRIX_WIDTH - 1) * CHANNELS)

#ifdef PACKED_WEIGHTS

/* Integer samples are multiplied one word at a time, with dp4a, dp2a or mma. PHASE_COUNT adjacent pixels
 * share the same WINDOW_WORDS words of samples. Each phase has pre-shifted weights, at no run-time cost.
 *
 *   PACKED_WEIGHTS  indexed by matrix row, phase and word
 *   MMA_PAIR_COUNT  the number of lane pairs that use `accumulate_mma`; even. A pair is one pixel apart
 */
#define Operand uint
#define Weight uint
#define FIRST_PASS_WEIGHTS PACKED_WEIGHTS
#define WEIGHTS_PER_PHASE (WINDOW_WORDS * WEIGHT_WORDS)
#define WEIGHTS_PER_ROW (PHASE_COUNT * WEIGHTS_PER_PHASE)

/* Packs sample `index` and the following samples of its channel into a word. Samples past the end of `row`
 * have zero weight. */
INLINE uint make_operand(const Row *row, int index)
{
    enum { SAMPLE_BYTES = sizeof(DATA_TYPE_IN) };
#define BYTE_OFFSET(n)                                                                           \
    min((index + n / SAMPLE_BYTES * CHANNELS) * SAMPLE_BYTES + n % SAMPLE_BYTES, 4 * ROW_WORDS - 1)
    const int offsets[] = {BYTE_OFFSET(0), BYTE_OFFSET(1), BYTE_OFFSET(2), BYTE_OFFSET(3)};
    /* One permute gathers bytes from two words, and each additional word costs one more. */
    uint word = row->words[offsets[0] / 4];
#define NEEDS_ONE_PERMUTE (offsets[3] / 4 == offsets[0] / 4 && (CHANNELS > 1 || offsets[0] % 4))
    if (NEEDS_ONE_PERMUTE)
        return permute_bytes(
            word, 0,
            offsets[0] % 4 + offsets[1] % 4 * 0x10 + offsets[2] % 4 * 0x100 + offsets[3] % 4 * 0x1000);
    UNROLL for (int n = 1; n < 4; n++) {
        const bool is_first_permute = offsets[n - 1] / 4 == offsets[0] / 4;
#define SELECTOR(m) ((m >= n ? 4 + offsets[m] % 4 : is_first_permute ? offsets[m] % 4 : m) << 4 * m)
        if (offsets[n] / 4 != offsets[n - 1] / 4)
            word = permute_bytes(word, row->words[offsets[n] / 4],
                                 SELECTOR(0) + SELECTOR(1) + SELECTOR(2) + SELECTOR(3));
    }
    return word;
}

typedef struct {
    uint2 fragments[WINDOW_WORDS];
} MmaWeights;

INLINE void load_mma_weights(MmaWeights *rows, global const uint *weights)
{
    UNROLL for (int j = 0; j < FIRST_PASS_HEIGHT; j++, weights += WEIGHTS_PER_ROW)
        UNROLL for (int n = 0; MMA_PAIR_COUNT && n < WINDOW_WORDS; n++)
            rows[j].fragments[n] = load_mma_fragment(weights + n, weights + WEIGHTS_PER_PHASE + n);
}

INLINE void add_row_products(FIRST_PASS_TYPE *sums, const uint *operands, const uint *weights,
                             const MmaWeights *mma_weights)
{
#define OPERAND(lane, n) operands[(lane) + (n) * WORD_SAMPLES * CHANNELS]
#define PAIR_LANE(pair) ((pair) / CHANNELS * 2 * CHANNELS + (pair) % CHANNELS)
    UNROLL for (int pair = 0; pair < MMA_PAIR_COUNT; pair += 2) {
        const int a = PAIR_LANE(pair), b = PAIR_LANE(pair + 1);
        uint4 mma_sums = (uint4)(sums[a], sums[a + CHANNELS], sums[b], sums[b + CHANNELS]);
        UNROLL for (int n = 0; n < WINDOW_WORDS; n += 2) {
            const int last = n + 1 < WINDOW_WORDS ? n + 1 : n;
            const uint4 words = (uint4)(OPERAND(a, n), OPERAND(b, n), OPERAND(a, last), OPERAND(b, last));
            mma_sums = accumulate_mma(words, mma_weights->fragments + n, last - n + 1, mma_sums);
        }
        sums[a] = mma_sums.x, sums[a + CHANNELS] = mma_sums.y,
        sums[b] = mma_sums.z, sums[b + CHANNELS] = mma_sums.w;
    }
    UNROLL for (int lane = 0; lane < TILE_WIDTH; lane++) {
        const int phase = lane / CHANNELS % PHASE_COUNT;
        const int pair = lane / (2 * CHANNELS) * CHANNELS + lane % CHANNELS;
        UNROLL for (int n = 0; n < WINDOW_WORDS; n++)
            if (pair >= MMA_PAIR_COUNT)
                sums[lane] =
                    accumulate_dot(OPERAND(lane - phase * CHANNELS, n),
                                   weights + phase * WEIGHTS_PER_PHASE + n * WEIGHT_WORDS, sums[lane]);
    }
}

#else

#define Operand FIRST_PASS_TYPE
#define Weight DATA_TYPE
#define FIRST_PASS_WEIGHTS COEFFICIENTS
#define WEIGHTS_PER_ROW MATRIX_WIDTH
#define MmaWeights char /* unused */
#define load_mma_weights(rows, weights)
#define make_operand(row, n) PREMULTIPLY_SAMPLE(get_sample(row, n), get_sample(row, ALPHA_INDEX(n)), n)

INLINE void add_row_products(FIRST_PASS_TYPE *sums, const Operand *operands, const Weight *weights,
                             const MmaWeights *mma_weights)
{
    UNROLL for (int i = 0; i < MATRIX_WIDTH; i++)
        if (weights[i] != 0)
            UNROLL for (int lane = 0; lane < TILE_WIDTH; lane++)
                sums[lane] += operands[lane + i * CHANNELS] * (FIRST_PASS_TYPE)weights[i];
}

#endif
