/* Software prefetch for the CPU kernels. The cache line addresses of the next cache block are queued, and the
 * inner loop over the current block prefetches a few per iteration, so that memory latency overlaps with
 * computation. Portable and channels-last kernels do not prefetch.
 */

/* In cache lines. More would be evicted before their use. */
#define PREFETCH_QUEUE_CAPACITY (PORTABLE || CHANNELS_LAST ? 0 : 8192)

typedef struct {
    size_t *head, *tail, *limit;
} PrefetchQueue;

#define DECLARE_PREFETCH_QUEUE(name)                                                             \
    size_t name##_addresses[PREFETCH_QUEUE_CAPACITY + 1];                                        \
    PrefetchQueue name = {name##_addresses, name##_addresses, name##_addresses + PREFETCH_QUEUE_CAPACITY}

INLINE void clear_prefetch_queue(PrefetchQueue *queue)
{
    queue->head = queue->tail = queue->limit - PREFETCH_QUEUE_CAPACITY;
}

/* Queues `row_count` rows of `row_length` samples. They are never dereferenced, so may be out of bounds. */
INLINE void enqueue_rows(PrefetchQueue *queue, global const SAMPLE_TYPE *row_start, int row_count, long pitch,
                         long row_length)
{
    if (row_length >= pitch) {
        row_length += (row_count - 1) * pitch;
        row_count = 1;
    }
    size_t *tail = queue->tail;
    NO_UNROLL for (int row = 0; PREFETCH_QUEUE_CAPACITY && row < row_count; row++, row_start += pitch)
        NO_UNROLL for (size_t address = (size_t)row_start & -64, row_end = (size_t)(row_start + row_length);
                       address < row_end && tail < queue->limit; address += 64)
            *tail++ = address;
    queue->tail = tail;
}

/* Queues the input that pack_input will read for `block`. `first_channel` is an index over all groups. */
NOINLINE void enqueue_input_block(PrefetchQueue *queue, global const SAMPLE_TYPE *input,
                                  const LayerGeometry *layer, const CacheBlock *block, int first_channel,
                                  int channel_count)
{
    const int top = block->top * STRIDE_Y - layer->pad.y, left = block->left * STRIDE_X - layer->pad.x;
    const int row_count = MIN(top + INPUT_SPAN(block->row_count, Y), layer->input_size.y) - MAX(top, 0);
    const int row_length = MIN(left + INPUT_SPAN(block->column_count, X), layer->input_size.x) - MAX(left, 0);
    NO_UNROLL for (int n = 0;
                   PREFETCH_QUEUE_CAPACITY && n < block->plane_count * channel_count && row_count > 0; n++) {
        const int plane = block->first_plane + n / channel_count;
        const int z = plane % layer->output_size.z * STRIDE_Z + (TAPS_Z - 1) * DILATION_Z - layer->pad.z;
        const long offset = get_input_offset(layer, plane / layer->output_size.z,
                                             first_channel + n % channel_count, z, MAX(top, 0), MAX(left, 0));
        enqueue_rows(queue, input + offset, row_count, layer->input_pitch.y, row_length);
    }
}

/* Queues the outputs of `block` for `filter_count` filters. `first_filter` is an index over all groups. */
NOINLINE void enqueue_output_block(PrefetchQueue *queue, global const SAMPLE_TYPE *output,
                                   const LayerGeometry *layer, const CacheBlock *block, int first_filter,
                                   int filter_count)
{
    NO_UNROLL for (int n = 0; PREFETCH_QUEUE_CAPACITY && n < block->plane_count * filter_count; n++) {
        const int offset = get_block_offset(layer, block, n / filter_count)
                           + get_filter_offset(layer, first_filter + n % filter_count);
        enqueue_rows(queue, output + offset, block->row_count, layer->output_pitch.y,
                     block->column_count * OUTPUT_PITCH_X);
    }
}

/* Prefetches up to `line_count` cache lines from the head of `queue`. */
INLINE void issue_prefetches(PrefetchQueue *queue, int line_count)
{
#if PREFETCH_QUEUE_CAPACITY
    UNROLL for (int n = 0; n < line_count; n++)
        if (queue->head < queue->tail)
            __builtin_prefetch((const void *)*queue->head++, 0, 2);
#endif
}
