/* Cache blocking and input packing for the CPU kernels. The output is divided into cache blocks, and the
 * input of each is first copied into a scratch buffer that stays in the cache.
 *
 * The packed input includes the padding, is contiguous along x in either tensor layout, and has each row
 * deinterleaved into STRIDE_X phases, so that one vector load gives a tap's samples for VECTOR_WIDTH outputs.
 * Its layout is [plane][channel word][k][row][phase][pitch]. A plane is one z of one output image.
 *
 *   SPARSE_Y, SPARSE_X  1 if adjacent windows share few samples along that axis. Each tap then has its own
 *                       row or phase, and the samples between taps are not copied
 */

#define INPUT_LANE_PITCH ((long)STRIDE_X * INPUT_PITCH_X)
#define PACKED_PHASE_COUNT (SPARSE_X ? TAPS_X : STRIDE_X)
/* The packed rows between adjacent output rows, and between adjacent words of a window column. */
#define PACKED_STRIDE_Y (SPARSE_Y ? TAP_WORDS_Y : STRIDE_Y)
#define PACKED_DILATION_Y (SPARSE_Y ? 1 : ROWS_PER_WORD * DILATION_Y)

/* The maximum size of a cache block, and the rows and pitch of one slice of its packed input. */
typedef struct {
    int plane_count, row_count, column_count, packed_row_count, pitch;
} BlockShape;

/* A region of the output. */
typedef struct {
    int first_plane, plane_count, top, row_count, left, column_count;
} CacheBlock;

#define VECTOR_UNION(type) union { VEC(type) vector; type lanes[VECTOR_WIDTH]; }

INLINE VEC(int) get_lane_indices(void)
{
    VECTOR_UNION(int) indices;
    UNROLL for (int lane = 0; lane < VECTOR_WIDTH; lane++)
        indices.lanes[lane] = lane;
    return indices.vector;
}

INLINE int count_cache_blocks(const LayerGeometry *layer, const BlockShape *shape)
{
    return CEIL_DIV(layer->batch_size * layer->output_size.z, shape->plane_count)
           * CEIL_DIV(layer->output_size.y, shape->row_count)
           * CEIL_DIV(layer->output_size.x, shape->column_count);
}

INLINE CacheBlock get_cache_block(int index, const LayerGeometry *layer, const BlockShape *shape)
{
    const int blocks_x = CEIL_DIV(layer->output_size.x, shape->column_count);
    const int blocks_y = CEIL_DIV(layer->output_size.y, shape->row_count);
    const int left = index % blocks_x * shape->column_count,
              top = index / blocks_x % blocks_y * shape->row_count;
    const int plane = index / blocks_x / blocks_y * shape->plane_count;
    return (CacheBlock){plane, MIN(shape->plane_count, layer->batch_size * layer->output_size.z - plane),
                        top,   MIN(shape->row_count, layer->output_size.y - top),
                        left,  MIN(shape->column_count, layer->output_size.x - left)};
}

/* Returns the output offset of the top left of `block` in `plane`, which is relative to its first plane. */
INLINE int get_block_offset(const LayerGeometry *layer, const CacheBlock *block, int plane)
{
    const int image = (block->first_plane + plane) / layer->output_size.z,
              z = (block->first_plane + plane) % layer->output_size.z;
    return get_output_offset(layer, image, 0, z, block->top, block->left);
}

/* Returns the offset in a packed slice of word j of window column i, for the block's first output. */
INLINE int get_tap_offset(int j, int i, int pitch)
{
    const uint x = SPARSE_X ? i : i * DILATION_X;
    return (j * PACKED_DILATION_Y * PACKED_PHASE_COUNT + x % PACKED_PHASE_COUNT) * pitch
           + x / PACKED_PHASE_COUNT;
}

/* Loads a vector of samples `lane_pitch` apart. Lanes outside [0, tensor_length) get unspecified values. */
INLINE VEC(WORD_TYPE) load_strided(global const STORAGE_TYPE *tensor, int tensor_length, long offset,
                                   long lane_pitch)
{
    VECTOR_UNION(STORAGE_TYPE) samples;
    if (offset < 0 || offset + VECTOR_WIDTH * lane_pitch > tensor_length)
        NO_UNROLL for (int lane = 0; lane < VECTOR_WIDTH; lane++, offset += lane_pitch)
            samples.lanes[lane] = tensor[offset >= 0 && offset < tensor_length ? offset : 0];
    else if (lane_pitch == 1)
        return CONVERT(WORD_TYPE, LOAD(STORAGE_TYPE, tensor + offset));
    else if (lane_pitch == 2)
        return CONVERT(WORD_TYPE,
                       (VEC(STORAGE_TYPE))(LOAD(STORAGE_TYPE, tensor + offset).even,
                                           LOAD(STORAGE_TYPE, tensor + offset + VECTOR_WIDTH).even));
    else {
        VECTOR_UNION(STORAGE_TYPE) gathered;
        UNROLL for (int lane = 0; lane < VECTOR_WIDTH; lane++)
            gathered.lanes[lane] = tensor[offset + lane * lane_pitch];
        return CONVERT(WORD_TYPE, gathered.vector);
    }
    return CONVERT(WORD_TYPE, samples.vector);
}

/* Packs the input of `block` for `word_count` channel words, starting at `first_channel` of `group`. */
NOINLINE void pack_input(global WORD_TYPE *restrict packed_input, global const SAMPLE_TYPE *restrict input,
                         const LayerGeometry *layer_pointer, const BlockShape *shape, const CacheBlock *block,
                         int group, int first_channel, int word_count, Quantization quantization)
{
    const LayerGeometry layer = *layer_pointer;
    const int top = block->top * STRIDE_Y - layer.pad.y, left = block->left * STRIDE_X - layer.pad.x;
    const int pitch = shape->pitch, packed_row_count = shape->packed_row_count;
    NO_UNROLL for (int slice = 0; slice < block->plane_count * word_count * TAPS_Z; slice++) {
        const int plane = block->first_plane + slice / TAPS_Z / word_count;
        const int channel = first_channel + slice / TAPS_Z % word_count * CHANNELS_PER_WORD;
        const int z = plane % layer.output_size.z * STRIDE_Z + slice % TAPS_Z * DILATION_Z - layer.pad.z;
        const long slice_offset =
            get_input_offset(&layer, plane / layer.output_size.z, group * CHANNEL_COUNT + channel, z, 0, 0);
        NO_UNROLL for (int row = 0; row < packed_row_count; row++) {
            const int dy = SPARSE_Y
                ? row / PACKED_STRIDE_Y * STRIDE_Y + row % PACKED_STRIDE_Y * ROWS_PER_WORD * DILATION_Y : row;
            long row_offsets[SAMPLES_PER_WORD];
            bool is_in_bounds[SAMPLES_PER_WORD];
            UNROLL for (int n = 0; n < SAMPLES_PER_WORD; n++) {
                const int y = top + dy + PACKS_ROWS * n * DILATION_Y;
                row_offsets[n] = slice_offset + (long)y * layer.input_pitch.y
                                 + !PACKS_ROWS * n * INPUT_CHANNEL_PITCH(layer);
                is_in_bounds[n] = IS_IN_RANGE(z, layer.input_size.z) && IS_IN_RANGE(y, layer.input_size.y)
                                  && (PACKS_ROWS ? n < TAPS_Y : channel + n < CHANNEL_COUNT);
            }
            NO_UNROLL for (int phase = 0; phase < PACKED_PHASE_COUNT; phase++)
                NO_UNROLL for (int column = 0; column < pitch;
                               column += VECTOR_WIDTH, packed_input += VECTOR_WIDTH) {
                    const int x = left + phase * (SPARSE_X ? DILATION_X : 1) + column * STRIDE_X;
                    const VEC(int) lane_x = x + get_lane_indices() * STRIDE_X;
                    VEC(WORD_TYPE) word = 0, pad_word = 0;
                    UNROLL for (int n = 0; n < SAMPLES_PER_WORD; n++) {
                        VEC(WORD_TYPE) samples = PAD_VALUE;
                        pad_word = insert_sample(pad_word, samples, n);
                        if (is_in_bounds[n])
                            samples = load_strided((global const STORAGE_TYPE *)input, layer.input_length,
                                                   row_offsets[n] + (long)x * INPUT_PITCH_X,
                                                   INPUT_LANE_PITCH);
                        word = insert_sample(word, samples, n);
                    }
                    STORE(WORD_TYPE,
                          finalize_word(BITCAST(uint, lane_x) < (uint)layer.input_size.x ? word : pad_word),
                          packed_input);
                }
        }
    }
}
