/* GPU implicit GEMM, for layers with many channels and filters: a tiled matrix product whose rows are the
 * filters. The im2col matrix is never stored; each of its tiles is gathered straight into local memory.
 *
 *   ITEMS_Y, ITEMS_X            the work-items of a work-group, along the filters and along the columns
 *   FILTER_BLOCK, COLUMN_BLOCK  the filters and the columns that a work-item accumulates; multiples of 4
 *   TILE_DEPTH                  the terms of each sum that one iteration loads into local memory (the K tile)
 *
 * The main loop is software-pipelined: the next operands are loaded into registers while the current ones are
 * multiplied. Local memory is double-buffered, so one barrier per iteration is enough.
 */

#define TILE_FILTERS (ITEMS_Y * FILTER_BLOCK)
#define TILE_COLUMNS (ITEMS_X * COLUMN_BLOCK)
#define FILTER_TILE_COUNT CEIL_DIV(FILTER_COUNT, TILE_FILTERS)

/* Each row has 4 words of padding to avoid bank conflicts between terms. */
typedef struct {
    uint filters[TILE_DEPTH][TILE_FILTERS * WEIGHT_WORD_COUNT + 4], columns[TILE_DEPTH][TILE_COLUMNS + 4];
} __attribute__((aligned(16))) OperandTile;

/* The tile index of a work-item's filter or column n. The work-items are interleaved in vectors of 4. */
#define FILTER_INDEX(n) ((n) / 4 * 4 * ITEMS_Y + (uint)get_local_id(0) / ITEMS_X * 4 + (n) % 4)
#define COLUMN_INDEX(n) ((n) / 4 * 4 * ITEMS_X + (uint)get_local_id(0) % ITEMS_X * 4 + (n) % 4)

INLINE void multiply_tile(SUM_TYPE sums[FILTER_BLOCK][COLUMN_BLOCK], local const OperandTile *tile)
{
    UNROLL for (int term = 0; term < TILE_DEPTH; term++) {
        uint weights[FILTER_BLOCK * WEIGHT_WORD_COUNT], words[COLUMN_BLOCK];
        UNROLL for (int n = 0; n < FILTER_BLOCK * WEIGHT_WORD_COUNT; n += 4) {
            const uint offset = FILTER_INDEX(n / (4 * WEIGHT_WORD_COUNT) * 4) * WEIGHT_WORD_COUNT
                                + n % (4 * WEIGHT_WORD_COUNT);
            unpack_vec4(weights + n, *(local const uint4 *)&tile->filters[term][offset]);
        }
        UNROLL for (int n = 0; n < COLUMN_BLOCK; n += 4)
            unpack_vec4(words + n, *(local const uint4 *)&tile->columns[term][COLUMN_INDEX(n)]);
        UNROLL for (int filter = 0; filter < FILTER_BLOCK; filter++)
            UNROLL for (int n = 0; n < COLUMN_BLOCK; n++)
                sums[filter][n] =
                    multiply_add(sums[filter][n], as_word(words[n]), weights + filter * WEIGHT_WORD_COUNT);
    }
}

/* The input offset and coordinates of a window's origin, or of a tap relative to that origin.
 * `offset` is unsigned because it may wrap around outside the input. */
typedef struct {
    uint offset;
    int z, y, x;
} __attribute__((aligned(16))) InputPosition;

#define OUT_OF_BOUNDS_Y (-(1 << 30)) /* stays out of bounds after adding any tap's y */

INLINE InputPosition make_input_position(const LayerGeometry *layer, int image, int channel,
                                         int z, int y, int x)
{
    return (InputPosition){get_input_offset(layer, image, channel, z, y, x), z, y, x};
}

/* Returns the window origin of the flat output index `position`.
 * Sets *position_offset to its offset in the output, or to -1 if `position` is out of range. */
INLINE InputPosition get_window_origin(const LayerGeometry *layer, uint position, int *position_offset)
{
    const uint width = layer->output_size.x, height = layer->output_size.y,
               depth = IS_2D ? 1 : layer->output_size.z;
    const uint x = position % width, y = position / width % height, plane = position / width / height;
    const uint z = plane % depth, image = plane / depth;
    const bool is_valid = image < layer->batch_size;
    *position_offset = is_valid ? get_output_offset(layer, image, 0, z, y, x) : -1;
    return make_input_position(layer, is_valid ? image : 0, 0, z * STRIDE_Z - layer->pad.z,
                               is_valid ? y * STRIDE_Y - layer->pad.y : OUT_OF_BOUNDS_Y,
                               x * STRIDE_X - layer->pad.x);
}

INLINE InputPosition get_tap_position(const LayerGeometry *layer, uint channel, uint tap)
{
    return make_input_position(layer, 0, channel, tap / (TAPS_Y * TAPS_X) * DILATION_Z,
                               tap / TAPS_X % TAPS_Y * DILATION_Y, tap % TAPS_X * DILATION_X);
}

INLINE bool is_tap_in_bounds(const LayerGeometry *layer, InputPosition window, InputPosition tap)
{
    return is_column_in_bounds(layer, window.z + tap.z, window.x + tap.x)
           & IS_IN_RANGE(window.y + tap.y, layer->input_size.y);
}
