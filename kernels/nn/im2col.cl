/* im2col and col2im for any number of spatial axes. "Tensor" is the layer's input, and "matrix" holds its
 * windows as columns. ITEMS_PER_ROW work-items write one row along the last spatial axis: of the matrix for
 * one tap (im2col), or of the tensor (col2im). col2im gathers, so it needs no atomics and is deterministic.
 *
 *   AXIS_COUNT                       the number of spatial axes
 *   TAP_COUNTS, STRIDES, DILATIONS   comma-separated lists with one entry per axis
 *   TENSOR_PITCH_X, MATRIX_PITCH_X   the pitches along the last spatial axis
 *   TAP_LOOP_UNROLL                  the unroll factor of col2im's loop over the taps of the last axis
 */

typedef struct {
    int batch_size, channel_count;
    int tensor_image_pitch, tensor_channel_pitch, matrix_image_pitch, matrix_channel_pitch, matrix_tap_pitch;
    int input_size[AXIS_COUNT], output_size[AXIS_COUNT], pad[AXIS_COUNT];
} Im2colGeometry;

#define LAST_AXIS (AXIS_COUNT - 1)
#define DECLARE_AXIS_CONSTANTS                                                                   \
    const int tap_counts[] = {TAP_COUNTS}, strides[] = {STRIDES}, dilations[] = {DILATIONS}
#define IM2COL_PARAMETERS                                                                        \
    global const float *restrict input, global float *restrict output,                           \
    long input_offset, long output_offset, Im2colGeometry layer

/* Removes and returns the fastest-varying coordinate of `flat_index`, for an axis of length `size`. */
INLINE int pop_coordinate(uint *flat_index, uint size)
{
    const uint coordinate = *flat_index % size;
    *flat_index /= size;
    return coordinate;
}

kernel void im2col(IM2COL_PARAMETERS)
{
    DECLARE_AXIS_CONSTANTS;
    uint flat_index = get_global_id(0) / ITEMS_PER_ROW, row = 0, flat_tap = 0, row_offset = 0;
    int output_position[AXIS_COUNT], first_x, row_count = 1, tap_count = 1, pitch = TENSOR_PITCH_X;
    bool is_in_bounds = true;
    UNROLL for (int axis = LAST_AXIS - 1; axis >= 0; row_count *= layer.output_size[axis--])
        row += row_count * (output_position[axis] = pop_coordinate(&flat_index, layer.output_size[axis]));
    UNROLL for (int axis = LAST_AXIS; axis >= 0;
                tap_count *= tap_counts[axis], pitch *= layer.input_size[axis--]) {
        const int tap = pop_coordinate(&flat_index, tap_counts[axis]),
                  tap_offset = tap * dilations[axis] - layer.pad[axis];
        flat_tap += tap_count * tap;
        if (axis == LAST_AXIS)
            first_x = tap_offset;
        else {
            const uint input_position = output_position[axis] * strides[axis] + tap_offset;
            is_in_bounds &= input_position < layer.input_size[axis];
            row_offset += input_position * pitch;
        }
    }
    const int channel = pop_coordinate(&flat_index, layer.channel_count),
              width = layer.output_size[LAST_AXIS];
    if (flat_index >= layer.batch_size) /* only the image index remains */
        return;
    input += input_offset + flat_index * layer.tensor_image_pitch + channel * layer.tensor_channel_pitch;
    output += output_offset + flat_index * layer.matrix_image_pitch + channel * layer.matrix_channel_pitch
              + flat_tap * layer.matrix_tap_pitch + row * width * MATRIX_PITCH_X;
    const uint input_width = is_in_bounds ? layer.input_size[LAST_AXIS] : 0;
    input += is_in_bounds ? row_offset : 0;
    for (int x = get_global_id(0) % ITEMS_PER_ROW; x < width; x += ITEMS_PER_ROW) {
        const int input_x = x * strides[LAST_AXIS] + first_x;
        output[x * MATRIX_PITCH_X] = (uint)input_x < input_width ? input[input_x * TENSOR_PITCH_X] : 0;
    }
}

kernel void col2im(IM2COL_PARAMETERS)
{
    DECLARE_AXIS_CONSTANTS;
    uint flat_index = get_global_id(0) / ITEMS_PER_ROW, row = 0;
    int position[AXIS_COUNT], row_count = 1, outer_tap_count = 1;
    UNROLL for (int axis = LAST_AXIS - 1; axis >= 0;
                outer_tap_count *= tap_counts[axis], row_count *= layer.input_size[axis--])
        row += row_count * (position[axis] = pop_coordinate(&flat_index, layer.input_size[axis]));
    const int channel = pop_coordinate(&flat_index, layer.channel_count), width = layer.input_size[LAST_AXIS];
    const int first_x = get_global_id(0) % ITEMS_PER_ROW;
    if (flat_index >= layer.batch_size) /* only the image index remains */
        return;
    input += input_offset + flat_index * layer.matrix_image_pitch + channel * layer.matrix_channel_pitch;
    output += output_offset + flat_index * layer.tensor_image_pitch + channel * layer.tensor_channel_pitch
              + row * width * TENSOR_PITCH_X;
    for (int x = first_x; x < width; x += ITEMS_PER_ROW)
        output[x * TENSOR_PITCH_X] = 0;
    for (int outer_tap = 0; outer_tap < outer_tap_count; outer_tap++) {
        uint flat_tap = outer_tap, first_column = 0, pitch = layer.output_size[LAST_AXIS];
        bool has_window = true;
        UNROLL for (int axis = LAST_AXIS - 1; axis >= 0; pitch *= layer.output_size[axis--]) {
            const int tap = pop_coordinate(&flat_tap, tap_counts[axis]);
            const uint window_start = position[axis] + layer.pad[axis] - tap * dilations[axis];
            has_window &= window_start % strides[axis] == 0
                          && window_start < (uint)layer.output_size[axis] * strides[axis];
            first_column += window_start / strides[axis] * pitch;
        }
        if (!has_window)
            continue;
        global const float *columns = input + first_column * MATRIX_PITCH_X
                                      + outer_tap * tap_counts[LAST_AXIS] * layer.matrix_tap_pitch;
        const uint window_limit = layer.output_size[LAST_AXIS] * strides[LAST_AXIS];
        for (int x = first_x; x < width; x += ITEMS_PER_ROW) {
            float sum = 0;
            UNROLL_BY(TAP_LOOP_UNROLL) for (int tap = 0; tap < tap_counts[LAST_AXIS]; tap++) {
                const int window_x = x + layer.pad[LAST_AXIS] - tap * dilations[LAST_AXIS];
                if ((uint)window_x % strides[LAST_AXIS] == 0 && (uint)window_x < window_limit)
                    sum += columns[tap * layer.matrix_tap_pitch
                                   + window_x / strides[LAST_AXIS] * MATRIX_PITCH_X];
            }
            output[x * TENSOR_PITCH_X] += sum;
        }
    }
}
