/* Accumulates and stores the sums of a thread tile for FILTER_BLOCK filters.
 * The weight layout is that of cpu_forward.cl, and TAP_BLOCK_WORDS is a multiple of 4.
 */

/* The uint4s that hold the weights of one filter block for one slice. */
#define SLICE_VEC4_COUNT (TAPS_X * TAP_BLOCKS_Y * TAP_BLOCK_WORDS / 4)

typedef SUM_TYPE TileSums[FILTER_BLOCK][TILE_ROWS];

/* A macro, because `weight_vectors` may point to global or local memory. */
#define ACCUMULATE_TAP_BLOCK_VEC4(sums, LOAD_WORD, weight_vectors, first_j, i)                   \
    uint block_weights[TAP_BLOCK_WORDS];                                                         \
    UNROLL for (int n = 0; n < TAP_BLOCK_WORDS; n += 4)                                          \
        unpack_vec4(block_weights + n, (weight_vectors)[n / 4]);                                 \
    ACCUMULATE_TAP_BLOCK(sums, LOAD_WORD, block_weights, first_j, i)

/* `first_filter` is an index over all groups. Only the first `filter_count` filters of the block exist. */
INLINE void store_sums(global SAMPLE_TYPE *tile_output, TileSums sums, global const Bias *biases,
                       const LayerGeometry *layer, TileOrigin origin, uint first_filter, int filter_count,
                       Quantization quantization, bool is_full_tile)
{
    UNROLL for (int n = 0; n < FILTER_BLOCK; n++) {
        const Extent phase_size = get_phase_size(layer, first_filter + n);
        if (is_full_tile || (n < filter_count && origin.x < phase_size.x)) {
            const Bias bias = biases[(first_filter + n) / PHASE_COUNT];
            const int filter_offset = get_filter_offset(layer, first_filter + n);
            UNROLL for (int row = 0; row < TILE_ROWS; row++)
                if (is_full_tile || origin.y + row < phase_size.y)
                    tile_output[filter_offset + row * layer->output_pitch.y] =
                        convert_output(sums[n][row], bias, quantization);
        }
    }
}

INLINE void store_thread_tile(global SAMPLE_TYPE *output, TileSums sums, global const Bias *biases,
                              const LayerGeometry *layer, TileOrigin origin, uint group, uint filter_block,
                              Quantization quantization)
{
    const uint first_filter = group * FILTER_COUNT + filter_block * FILTER_BLOCK;
    const int filter_count = FILTER_COUNT - (int)filter_block * FILTER_BLOCK;
    const Extent min_phase_size = get_phase_size(layer, PHASE_COUNT - 1);
    const bool is_full_tile = filter_count >= FILTER_BLOCK && origin.y + TILE_ROWS <= min_phase_size.y
                              && origin.x < min_phase_size.x;
    output += GET_TILE_OFFSET(layer, origin, 0);
#if CHANNELS_LAST && PHASE_COUNT == 1 && FILTER_BLOCK % 4 == 0 && FILTER_COUNT % 4 == 0
    /* Adjacent work-items write a whole pixel apart, so each store should be as wide as possible. */
    typedef PASTE(SAMPLE_TYPE, 4) SampleVec4;
#define CONVERT_LANE(lane) convert_output(sums[n + lane][row], biases[first_filter + n + lane], quantization)
    if (is_full_tile && (size_t)output % sizeof(SampleVec4) == 0)
        UNROLL for (int row = 0; row < TILE_ROWS; row++)
            UNROLL for (int n = 0; n < FILTER_BLOCK; n += 4)
                *(global SampleVec4 *)(output + first_filter + n + row * layer->output_pitch.y) =
                    (SampleVec4)(CONVERT_LANE(0), CONVERT_LANE(1), CONVERT_LANE(2), CONVERT_LANE(3));
#else
    /* Specialized for full tiles, because bounds checks cost several times as much as the stores. */
    if (is_full_tile)
        store_sums(output, sums, biases, layer, origin, first_filter, filter_count, quantization, true);
#endif
    else
        store_sums(output, sums, biases, layer, origin, first_filter, filter_count, quantization, false);
}
