/* Rank filters with small windows on the CPU. Each column is reduced once, for all the windows that contain
 * it: a sorting network sorts it for a median, and a minimum or maximum reduces it to one key. */

/* Scratch line n holds key n of every reduced column. */
typedef struct {
    global const KEY_TYPE *key_lines;
    size_t pitch;
} RowState;

INLINE RowState prepare_row(const Tile *tile, const Line *lines, int tile_y, global const void *constants)
{
    global KEY_TYPE *key_lines = SCRATCH_LINE(KEY_TYPE, tile, 0);
    const size_t pitch = tile->pitch;
#define KEY(n) LOAD(KEY_TYPE, lines[n] + x)
    FOR_EACH_COLUMN(x, tile) {
        Key column_keys[KEYS_PER_LINE];
        REDUCE_LINE(column_keys)
        UNROLL for (int key_index = 0; key_index < KEYS_PER_LINE; key_index++)
            STORE(KEY_TYPE, column_keys[key_index], key_lines + key_index * pitch + x);
    }
#undef KEY
    NO_UNROLL for (int key_index = 0; key_index < KEYS_PER_LINE; key_index++)
        PAD_LINE(KEY_TYPE, key_lines + key_index * pitch, tile)
    return (RowState){key_lines, pitch};
}

INLINE VEC(DATA_TYPE_OUT) compute_output_vector(RowState state, long x, Center center,
                                                global const void *constants)
{
#define KEY(n)                                                                                   \
    LOAD(KEY_TYPE, state.key_lines + (n) % KEYS_PER_LINE * state.pitch + x + (n) / KEYS_PER_LINE * CHANNELS)
    Key selected;
    SELECT_RANK(selected)
    return convert_rank_output(selected, center);
}
