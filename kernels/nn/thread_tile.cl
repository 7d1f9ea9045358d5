/* Thread tiles for the direct and local-memory GPU kernels. A thread tile is a column of TILE_ROWS outputs
 * that one work-item computes. Adjacent work-items are adjacent in x, so their loads and stores coalesce, and
 * the taps of a window column reuse the samples that a work-item has loaded.
 */

#define TAP_BLOCK_ROWS MIN(TAP_BLOCK * ROWS_PER_WORD, TAPS_Y)
/* The input of one tap block is loaded into a private array of SLOT_COUNT slots. The dense layout has a slot
 * for each input row in the span. If most of those would be unused, there is a slot for each (row, tap). */
#define SPANNED_ROWS ((TILE_ROWS - 1) * STRIDE_Y + (TAP_BLOCK_ROWS - 1) * DILATION_Y + 1)
#define IS_DENSE (SPANNED_ROWS <= 2 * TILE_ROWS * TAP_BLOCK_ROWS)
#define SLOT_COUNT (IS_DENSE ? SPANNED_ROWS : TILE_ROWS * TAP_BLOCK_ROWS)
#define SLOT_INDEX(row, tap)                                                                     \
    (IS_DENSE ? (row) * STRIDE_Y + (tap) * DILATION_Y : (row) * TAP_BLOCK_ROWS + (tap))
#define SLOT_ROW(slot)                                                                           \
    (IS_DENSE ? (slot) : (slot) / TAP_BLOCK_ROWS * STRIDE_Y + (slot) % TAP_BLOCK_ROWS * DILATION_Y)

/* The output coordinates of a tile's top left. */
typedef struct {
    int image, z, y, x;
} TileOrigin;

INLINE int count_thread_tiles(const LayerGeometry *layer)
{
    return layer->batch_size * layer->output_size.z * CEIL_DIV(layer->output_size.y, TILE_ROWS)
           * layer->output_size.x;
}

/* Returns the origin of tile `index`, where the output is divided into tiles of the given size. */
INLINE TileOrigin get_tile_origin(uint index, const LayerGeometry *layer, uint tile_height, uint tile_width)
{
    const uint tiles_x = CEIL_DIV(layer->output_size.x, tile_width),
               tiles_y = CEIL_DIV(layer->output_size.y, tile_height);
    const uint plane = index / tiles_x / tiles_y, depth = IS_2D ? 1 : layer->output_size.z;
    return (TileOrigin){plane / depth, plane % depth, index / tiles_x % tiles_y * tile_height,
                        index % tiles_x * tile_width};
}

#define get_thread_tile_origin(index, layer) get_tile_origin(index, layer, TILE_ROWS, 1)

/* Loads the samples of `channel` that a thread tile needs for the tap block starting at tap (k, j, i).
 * The compiler removes the loads of unused slots. */
INLINE void load_column(WORD_TYPE *column, global const SAMPLE_TYPE *input, const LayerGeometry *layer,
                        TileOrigin origin, int channel, int k, int j, int i, bool is_valid_channel,
                        Quantization quantization)
{
    const int z = origin.z * STRIDE_Z + k * DILATION_Z - layer->pad.z;
    const int y = origin.y * STRIDE_Y + j * DILATION_Y - layer->pad.y;
    const int x = origin.x * STRIDE_X + i * DILATION_X - layer->pad.x;
    const int valid_height = (is_valid_channel & is_column_in_bounds(layer, z, x)) ? layer->input_size.y : 0;
    global const STORAGE_TYPE *column_start =
        (global const STORAGE_TYPE *)input + get_input_offset(layer, origin.image, channel, z, y, x);
    UNROLL for (int slot = 0; slot < SLOT_COUNT; slot++)
        column[slot] = IS_IN_RANGE(y + SLOT_ROW(slot), valid_height)
            ? column_start[(long)SLOT_ROW(slot) * layer->input_pitch.y] : PAD_VALUE;
}

#define GET_TILE_OFFSET(layer, origin, filter)                                                   \
    get_output_offset(layer, (origin).image, filter, (origin).z, (origin).y, (origin).x)
