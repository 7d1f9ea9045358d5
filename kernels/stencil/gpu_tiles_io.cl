/* Row loads and stores for gpu_tiles.cl. A chunk is the part of an output row that one work-item computes.
 *
 * Only aligned accesses reach full memory bandwidth, and the rows of most images are unaligned. These
 * functions therefore access aligned addresses, and shift the samples in registers.
 *
 *   ALIGNMENT_SAMPLES  divides the buffer offset of every window and every chunk
 *   TILE_WIDTH         the samples in a chunk, which is 4, 8 or 16 bytes long
 *   LOAD_WORDS         the size and alignment of a load, in words: 1, 2 or 4
 *   LOAD_COUNT         the loads that cover all the windows of a chunk, at any alignment
 */

#define ROW_WORDS (LOAD_COUNT * LOAD_WORDS)
#define CHUNK_WORDS (TILE_WIDTH * (int)sizeof(DATA_TYPE_OUT) / 4)
#define CHUNK_BYTES (4 * CHUNK_WORDS)

/* Shifts `words` toward index 0 by `bytes` % (4 * period_words) bytes, a multiple of `alignment_bytes`. */
INLINE void shift_words(uint *words, int word_count, uint bytes, int period_words, int alignment_bytes)
{
    UNROLL for (int n = 0; n + 2 < word_count && period_words == 4 && alignment_bytes <= 8; n++)
        words[n] = select_word(bytes & 8, words[n + 2], words[n]);
    UNROLL for (int n = 0; n + 1 < word_count && period_words >= 2 && alignment_bytes <= 4; n++)
        words[n] = select_word(bytes & 4, words[n + 1], words[n]);
    if (alignment_bytes < 4)
        UNROLL for (int n = 0; n < word_count; n++)
            words[n] = funnel_shift_right(words[n], words[n + 1 < word_count ? n + 1 : n], 8 * bytes);
}

typedef struct {
    uint words[ROW_WORDS];
    uint misalignment; /* the bytes before the first sample, which `align_row` shifts out */
} Row;

INLINE void load_row(Row *row, global const uchar *address)
{
    row->misalignment =
        ALIGNMENT_SAMPLES * sizeof(DATA_TYPE_IN) < 4 * LOAD_WORDS ? (uintptr_t)address % (4 * LOAD_WORDS) : 0;
    UNROLL for (int n = 0; n < LOAD_COUNT; n++) {
        uint *words = row->words + n * LOAD_WORDS;
        if (LOAD_WORDS == 4) {
            const uint4 vector = ((global const uint4 *)(address - row->misalignment))[n];
            words[0] = vector.x, words[1] = vector.y, words[2] = vector.z, words[3] = vector.w;
        } else if (LOAD_WORDS == 2) {
            const uint2 vector = ((global const uint2 *)(address - row->misalignment))[n];
            words[0] = vector.x, words[1] = vector.y;
        } else {
            words[0] = ((global const uint *)(address - row->misalignment))[n];
        }
    }
}

/* This is separate from `load_row`, so that the work-item does not stall on a load until it uses the row. */
INLINE void align_row(Row *row)
{
    shift_words(row->words, ROW_WORDS, row->misalignment, LOAD_WORDS,
                ALIGNMENT_SAMPLES * sizeof(DATA_TYPE_IN));
}

INLINE DATA_TYPE_IN get_sample(const Row *row, int index)
{
    return EXTRACT_SAMPLE(row->words[index / WORD_SAMPLES], index);
}

/* Stores `chunk` at `address`, which is sample x of an output row, clipped to [0, row_samples).
 *
 * With PTX, a work-item stores the aligned chunk that starts inside its own, and gets the remaining bytes
 * from the next work-item by a warp shuffle. The whole warp must therefore call this function, including the
 * work-items for which `is_enabled` is false. */
INLINE void store_chunk(global uchar *address, const uint *chunk, int x, int row_samples, bool is_enabled)
{
    enum { SAMPLE_BYTES = sizeof(DATA_TYPE_OUT), SAMPLES_PER_WORD = 4 / SAMPLE_BYTES };
    uint words[8] = {0};
    UNROLL for (int n = 0; n < CHUNK_WORDS; n++)
        words[n] = chunk[n];
#if PORTABLE
#define STORE_VECTOR(type, bytes, value) vstore##bytes(as_uchar##bytes(value), 0, address)
#else
#define STORE_VECTOR(type, bytes, value) *(global type *)address = (value)
    UNROLL for (int n = 0; n < CHUNK_WORDS && ALIGNMENT_SAMPLES < TILE_WIDTH; n++)
        words[CHUNK_WORDS + n] = shuffle_down(words[n]);
    const uint shift_bytes = ALIGNMENT_SAMPLES < TILE_WIDTH ? -(uintptr_t)address % CHUNK_BYTES : 0;
    shift_words(words, 2 * CHUNK_WORDS, shift_bytes, CHUNK_WORDS, ALIGNMENT_SAMPLES * SAMPLE_BYTES);
    address += shift_bytes;
    x += shift_bytes / SAMPLE_BYTES;
#endif
    const uint4 vector = (uint4)(words[0], words[1], words[2], words[3]);
    if (is_enabled && (uint)x < (uint)max(row_samples - TILE_WIDTH + 1, 0)) {
        if (CHUNK_WORDS == 4)
            STORE_VECTOR(uint4, 16, vector);
        else if (CHUNK_WORDS == 2)
            STORE_VECTOR(uint2, 8, vector.xy);
        else
            STORE_VECTOR(uint, 4, vector.x);
    } else if (is_enabled) {
        UNROLL for (int lane = 0; lane < TILE_WIDTH; lane++) {
            const uint bits = words[lane / SAMPLES_PER_WORD] >> lane % SAMPLES_PER_WORD * 8 * SAMPLE_BYTES;
            if ((uint)(x + lane) < (uint)row_samples)
                ((global DATA_TYPE_OUT *)address)[lane] = AS_SAMPLE(DATA_TYPE_OUT, bits);
        }
    }
}
