/* Input tiling in GPU local memory. A work-group's tile consists of ITEMS_X by ITEMS_Y thread tiles, and its
 * input is copied to local memory with halo and padding. A tap then costs one load at a constant offset, with
 * no bounds check. Each row is deinterleaved into STRIDE_X phases, so that adjacent work-items read adjacent
 * words. LOCAL_SIZE must be at least INPUT_TILE_WIDTH.
 *
 *   FILTER_SUBGROUPS  the filter blocks of a work-group. Each has its own subgroup of work-items
 */

#define GROUP_TILE_ROWS (ITEMS_Y * TILE_ROWS)
#define INPUT_TILE_HEIGHT                                                                        \
    ((GROUP_TILE_ROWS - 1) * STRIDE_Y + (TAP_WORDS_Y - 1) * ROWS_PER_WORD * DILATION_Y + 1)
#define INPUT_TILE_WIDTH INPUT_SPAN(ITEMS_X, X)
#define PHASE_PITCH CEIL_DIV(INPUT_TILE_WIDTH, STRIDE_X)
#define INPUT_TILE_PITCH (STRIDE_X * PHASE_PITCH)
/* Offsets in the input tile: of input column x, and of tap word j for output row `row`. */
#define TILE_OFFSET_X(x) ((uint)(x) % STRIDE_X * PHASE_PITCH + (uint)(x) / STRIDE_X)
#define TILE_OFFSET_Y(row, j) (((row) * STRIDE_Y + (j) * ROWS_PER_WORD * DILATION_Y) * INPUT_TILE_PITCH)
#define INPUT_TILE_WORDS (INPUT_TILE_HEIGHT * INPUT_TILE_PITCH)
#define FILTER_TILE_COUNT CEIL_DIV(FILTER_BLOCK_COUNT, FILTER_SUBGROUPS)

INLINE int count_group_tiles(const LayerGeometry *layer)
{
    return layer->batch_size * layer->output_size.z * CEIL_DIV(layer->output_size.y, GROUP_TILE_ROWS)
           * CEIL_DIV(layer->output_size.x, ITEMS_X);
}

/* A work-item copies every ROWS_PER_LOAD-th row of one column of the input tile, through registers. */
#define ROWS_PER_LOAD (LOCAL_SIZE / INPUT_TILE_WIDTH)
#define LOAD_COUNT CEIL_DIV(INPUT_TILE_HEIGHT, ROWS_PER_LOAD)
typedef WORD_TYPE PreloadedSamples[LOAD_COUNT][SAMPLES_PER_WORD];

/* Loads this work-item's part of the input tile of `slice` from global memory into `samples`. */
INLINE void preload_input_tile(PreloadedSamples samples, global const SAMPLE_TYPE *input,
                               const LayerGeometry *layer, TileOrigin origin, int group, int slice,
                               Quantization quantization)
{
    const uint column = (uint)get_local_id(0) % INPUT_TILE_WIDTH,
               first_row = (uint)get_local_id(0) / INPUT_TILE_WIDTH;
    const int channel = slice / TAPS_Z * CHANNELS_PER_WORD;
    const int z = origin.z * STRIDE_Z + slice % TAPS_Z * DILATION_Z - layer->pad.z;
    const int y = origin.y * STRIDE_Y + first_row - layer->pad.y;
    const int x = origin.x * STRIDE_X + column - layer->pad.x;
    const int valid_height =
        first_row < ROWS_PER_LOAD && is_column_in_bounds(layer, z, x) ? layer->input_size.y : 0;
    global const STORAGE_TYPE *column_start =
        (global const STORAGE_TYPE *)input
        + get_input_offset(layer, origin.image, group * CHANNEL_COUNT + channel, z, y, x);
    UNROLL for (int load_index = 0; load_index < LOAD_COUNT; load_index++)
        UNROLL for (int n = 0; n < SAMPLES_PER_WORD; n++) {
            const int dy = load_index * ROWS_PER_LOAD + PACKS_ROWS * n * DILATION_Y;
            const bool is_valid_sample = PACKS_ROWS
                ? n < TAPS_Y : CHANNEL_COUNT % SAMPLES_PER_WORD == 0 || channel + n < CHANNEL_COUNT;
            samples[load_index][n] = (is_valid_sample & IS_IN_RANGE(y + dy, valid_height))
                ? column_start[(long)dy * layer->input_pitch.y
                               + !PACKS_ROWS * n * INPUT_CHANNEL_PITCH(*layer)]
                : PAD_VALUE;
        }
}

/* Packs the preloaded `samples` into words and stores them to local memory. */
INLINE void store_input_tile(local WORD_TYPE *input_tile, PreloadedSamples samples)
{
    const uint column = (uint)get_local_id(0) % INPUT_TILE_WIDTH,
               first_row = (uint)get_local_id(0) / INPUT_TILE_WIDTH;
    input_tile += first_row * INPUT_TILE_PITCH + TILE_OFFSET_X(column);
    UNROLL for (int load_index = 0; load_index < LOAD_COUNT; load_index++) {
        WORD_TYPE word = 0;
        UNROLL for (int n = 0; n < SAMPLES_PER_WORD; n++)
            word = insert_sample(word, samples[load_index][n], n);
        if (first_row < MIN(ROWS_PER_LOAD, INPUT_TILE_HEIGHT - load_index * ROWS_PER_LOAD))
            input_tile[load_index * ROWS_PER_LOAD * INPUT_TILE_PITCH] = finalize_word(word);
    }
}
