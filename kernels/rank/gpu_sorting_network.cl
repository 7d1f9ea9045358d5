/* Register-tiled rank filter: the `Tile` for stencil/gpu_tiles.cl. Each input row is reduced once (sorted,
 * for a median), and every window that contains the row reuses the reduced keys. */

#define PACKED_TILE PACKED_KEYS
#define KEY_COLUMNS (TILE_WIDTH >> PACKED_KEYS)

typedef struct {
    Key keys[KEY_COLUMNS][WINDOW_SIZE * KEYS_PER_LINE];
} Tile;

#define init_tile(tile, constants)

/* Returns the key of sample `index`. With PACKED_KEYS, the high half is the key of sample `index` + 1, and an
 * 8-bit sample is duplicated into both bytes of its half, which preserves the order. */
INLINE Key get_key(const Row *row, int index)
{
#if PACKED_KEYS
    enum { SAMPLE_BYTES = sizeof(DATA_TYPE_IN) };
    const int low_byte = index % WORD_SAMPLES * SAMPLE_BYTES;
    const int high_byte = 4 + (index + 1) % WORD_SAMPLES * SAMPLE_BYTES;
    return permute_bytes(row->words[index / WORD_SAMPLES], row->words[(index + 1) / WORD_SAMPLES],
                         (low_byte + high_byte * 0x100) * 0x11 + (SAMPLE_BYTES - 1) * 0x1010);
#else
    return encode_key(get_sample(row, index));
#endif
}

INLINE void accumulate_row(Tile *tile, const Row *row)
{
    UNROLL for (int column = 0; column < KEY_COLUMNS; column++) {
        UNROLL for (int n = KEYS_PER_LINE; n < WINDOW_SIZE * KEYS_PER_LINE; n++)
            tile->keys[column][n - KEYS_PER_LINE] = tile->keys[column][n];
        Key *last_line = tile->keys[column] + (WINDOW_SIZE - 1) * KEYS_PER_LINE;
#define KEY(n) get_key(row, (column << PACKED_KEYS) + (n) * CHANNELS)
        REDUCE_LINE(last_line)
#undef KEY
    }
}

INLINE Key select_output_key(const Tile *tile, int column)
{
#define KEY(n) tile->keys[column][n]
    Key selected;
    SELECT_RANK(selected)
    return selected;
}

#if PACKED_KEYS
#define get_packed_word(tile, word_index)                                                        \
    (WORD_SAMPLES == 2 ? select_output_key(tile, word_index)                                     \
                       : permute_bytes(select_output_key(tile, 2 * word_index),                  \
                                       select_output_key(tile, 2 * word_index + 1), 0x6420))
#else
INLINE OutputValue get_output_value(const Tile *tile, int lane, const Row *center_row)
{
    const Key selected = select_output_key(tile, lane);
    return SKIP_CONVERSION ? decode_key(selected) : compute_output_value(decode_key(selected));
}
#endif
