/* The GPU kernel for rank filters that no specialized kernel supports: one output sample per work-item. */

kernel void generic_rank(IMAGE_PARAMETERS)
{
    const int row_samples = output_width * CHANNELS, y = get_global_id(0) / row_samples;
    const int x = get_global_id(0) - (size_t)y * row_samples, channel = (uint)x % CHANNELS;
    if (y >= output_height)
        return;
    input += input_offset;
    Window window = {input + channel, y - anchor_y, x / CHANNELS - ANCHOR_X, channel,
                     input_height, input_width, input_pitch, border_mode, border_value};
#ifdef LINE_NETWORK
    UNROLL for (int n = 0; n < WINDOW_SIZE; n++)
        window.rows[n] = MAP_ROW(window, n), window.columns[n] = MAP_COLUMN(window, n);
#endif
    const Center center = load_center(input, input_pitch, anchor_y, y, x, channel);
    output[output_offset + (long)y * output_pitch + x] = compute_rank(window, center);
}
