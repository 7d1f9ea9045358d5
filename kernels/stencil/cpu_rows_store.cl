/* Computes and stores one output row of a CPU kernel, calling `compute_output_vector` for each vector. */

/* Each work-item has one partition of `scratch`, which starts with a one-vector tail buffer. */
#define SCRATCH_PARTITION(partition, page_count) (scratch + (partition) * (page_count) * 4096)
#define TAIL_BUFFER_BYTES 128

INLINE void copy_bytes(global void *destination, global const void *source, int byte_count)
{
    NO_UNROLL for (int n = 0; n < byte_count; n++)
        ((global uchar *)destination)[n] = ((global const uchar *)source)[n];
}

/* Writes `sample_count` outputs, whose window centers start at `center_row`, and prefetches the next rows.
 * A row shorter than one vector goes through `tail_buffer`, so that no access exceeds the image. */
INLINE void store_output_row(global DATA_TYPE_OUT *output_row, int sample_count, RowState state,
                             global const void *constants, global const DATA_TYPE_IN *center_row,
                             global void *tail_buffer, global const DATA_TYPE_IN *next_input_row,
                             global const DATA_TYPE_OUT *next_output_row, bool is_nontemporal)
{
    global DATA_TYPE_OUT *destination =
        sample_count < VECTOR_WIDTH ? (global DATA_TYPE_OUT *)tail_buffer : output_row;
#if NEEDS_CENTER
    if (sample_count < VECTOR_WIDTH) {
        copy_bytes(tail_buffer, center_row, sample_count * sizeof(DATA_TYPE_IN));
        center_row = (global const DATA_TYPE_IN *)tail_buffer;
    }
#endif
    /* Loop peeling aligns the stores, unless that would split a pixel that has alpha. */
    const int peel_count = -(uintptr_t)destination % 64 / sizeof(DATA_TYPE_OUT) % VECTOR_WIDTH;
    const bool is_aligned = sample_count > 2 * VECTOR_WIDTH && peel_count % (ALPHA ? CHANNELS : 1) == 0;
    FOR_EACH_VECTOR(x, is_aligned ? peel_count : 0, MAX(sample_count, VECTOR_WIDTH)) {
        PREFETCH(next_input_row + x);
        if (!FLOAT_OUTPUT) /* float outputs already saturate the memory bandwidth */
            PREFETCH(next_output_row + x);
        Center center;
#if NEEDS_CENTER
        center.color = LOAD(DATA_TYPE_IN, center_row + x);
#endif
#if ALPHA
        center.alpha = BROADCAST_ALPHA(center.color), center.is_alpha = ALPHA_LANE_MASK(uchar);
#endif
        const VEC(DATA_TYPE_OUT) values = compute_output_vector(state, x, center, constants);
        if (is_nontemporal && is_aligned && IS_INNER_VECTOR)
            store_nontemporal(values, destination + x);
        else
            STORE(DATA_TYPE_OUT, values, destination + x);
    }
    if (sample_count < VECTOR_WIDTH)
        copy_bytes(output_row, tail_buffer, sample_count * sizeof(DATA_TYPE_OUT));
}
