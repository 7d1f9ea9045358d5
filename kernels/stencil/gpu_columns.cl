/* The GPU loop nest for large windows: each work-item filters one column, so that loads are coalesced.
 * A separable filter writes the output of its vertical pass transposed, and its horizontal pass filters the
 * columns of that intermediate image.
 *
 *   dense:      input -> vertical pass -> conversion -> output
 *   separable:  input -> vertical pass -> scratch (transposed) -> horizontal pass -> conversion -> output
 *
 * A work-group stages BLOCK_ROWS values of each column in local memory, so that stores are coalesced too.
 * gpu_columns_load.cl reads the columns, and the operation's `filter_column` computes the values.
 *
 *   PACKED_CHANNELS  the channels that stay contiguous in the transpose: CHANNELS, or 1 if there are many
 *   HAS_STATE        1 if `filter_column` keeps state between calls; a strip may then exceed BLOCK_ROWS
 *
 * The intermediate image has one plane per term, and one extra input column for the constant border.
 */

/* With 16 or more channels, the stores of one pixel are already coalesced. */
#define TRANSPOSE_BLOCK (SEPARABLE && CHANNELS < 16)

INLINE void store_output(global DATA_TYPE_OUT *address, local const Block *block, int block_row, int lane,
                         int channel, Center center)
{
#if IS_RANK
    *address = convert_rank_output(block->values[0][block_row][lane], center);
#else
    Sums sums, alpha_sums;
    UNROLL for (int term = 0; term < TERM_COUNT; term++) {
        sums.term[term] = block->values[term][block_row][lane];
        alpha_sums.term[term] = block->values[term][block_row][lane + ALPHA_OFFSET(channel)];
    }
    *address = convert_sample(sums, alpha_sums, center);
#endif
}

/* A work-group filters LOCAL_SIZE columns of samples, and computes `strip_rows` outputs in each.
 * In the horizontal pass, x and y are coordinates in the transposed image. */
INLINE void filter_strip(IMAGE_PARAMETERS, int strip_rows, local Block *block, bool is_horizontal)
{
    const bool is_last_pass = is_horizontal || !SEPARABLE;
    const int pixel_count = is_horizontal ? output_height : SEPARABLE ? input_width + 1 : output_width;
    const int row_count = is_horizontal ? output_width : output_height;
    const uint groups_per_strip = ((uint)pixel_count * CHANNELS + LOCAL_SIZE - 1) / LOCAL_SIZE;
    const int lane = get_local_id(0), group_x = get_group_id(0) % groups_per_strip * LOCAL_SIZE;
    const int start_y = get_group_id(0) / groups_per_strip * strip_rows;
    const int end_y = min(start_y + strip_rows, row_count);
    const int x = min(group_x + lane, pixel_count * CHANNELS - 1);

    const long intermediate_pitch = (long)output_height * CHANNELS;
    const long plane_size = intermediate_pitch * (input_width + 1);
    global INTERMEDIATE_TYPE *intermediate = (global INTERMEDIATE_TYPE *)scratch;
    input += input_offset;
    output += output_offset;
    const Column column = {is_horizontal, input, intermediate + x, plane_size,
                           is_horizontal ? intermediate_pitch : input_pitch, x, input_height, input_width,
                           is_horizontal ? ANCHOR_X : anchor_y, border_mode, border_value};

    Value state;
    int y = start_y;
    do {
        filter_column(block, lane, &column, y, y == start_y, &state, (global const DATA_TYPE *)constants);
        barrier(CLK_LOCAL_MEM_FENCE);
        /* Consecutive work-items store to consecutive addresses. */
        UNROLL_BY(4) for (int n = 0; n < BLOCK_ROWS; n++) {
            const int block_row = TRANSPOSE_BLOCK ? lane / PACKED_CHANNELS % BLOCK_ROWS : n;
            const int pack_index =
                lane / PACKED_CHANNELS / BLOCK_ROWS + n * (LOCAL_SIZE / PACKED_CHANNELS / BLOCK_ROWS);
            const int block_x =
                TRANSPOSE_BLOCK ? pack_index * PACKED_CHANNELS + lane % PACKED_CHANNELS : lane;
            const int channel =
                PACKED_CHANNELS == CHANNELS ? lane % PACKED_CHANNELS : (uint)(group_x + block_x) % CHANNELS;
            const int pixel = (uint)(group_x + block_x) / CHANNELS;
            if (y + block_row >= end_y || pixel >= pixel_count)
                continue;
            const int store_y = SEPARABLE ? pixel : y + block_row;
            const int store_x = (SEPARABLE ? y + block_row : pixel) * CHANNELS + channel;
            if (is_last_pass)
                store_output(output + (long)store_y * output_pitch + store_x, block, block_row, block_x,
                             channel, load_center(input, input_pitch, anchor_y, store_y, store_x, channel));
            else
                UNROLL for (int term = 0; term < TERM_COUNT; term++)
                    intermediate[term * plane_size + store_y * intermediate_pitch + store_x] =
                        block->values[term][block_row][block_x];
        }
        if (HAS_STATE)
            barrier(CLK_LOCAL_MEM_FENCE);
    } while (HAS_STATE && (y += BLOCK_ROWS) < end_y);
}

#define DEFINE_PASS_KERNEL(name, is_horizontal)                                                  \
    kernel __attribute__((reqd_work_group_size(LOCAL_SIZE, 1, 1)))                               \
    void name(IMAGE_PARAMETERS, int strip_rows)                                                  \
    {                                                                                            \
        local Block block;                                                                       \
        filter_strip(IMAGE_ARGUMENTS, strip_rows, &block, is_horizontal);                        \
    }

DEFINE_PASS_KERNEL(vertical_pass, false)
#if SEPARABLE
DEFINE_PASS_KERNEL(horizontal_pass, true)
#endif
