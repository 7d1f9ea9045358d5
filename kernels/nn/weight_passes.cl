/* Auxiliary kernels over a layer's weights. They need no build options and run on any device. */

/* Gathers device-resident weights into a variant's layout. `indices` are 1-based; index 0 writes a zero. */
kernel void pack_weights(global const float *weights, global float *packed_weights, global const int *indices,
                         long weights_offset, int count)
{
    const int index = get_global_id(0);
    if (index < count)
        packed_weights[index] = indices[index] ? weights[weights_offset + indices[index] - 1] : 0;
}

/* Reduces `split_count` partial gradients to `reduced_count`, in place and in a deterministic order.
 * Each has `element_count` elements, in rows of `row_length`: a filter's weights, then its bias.
 * If `reduced_count` is 1, the result goes to `weight_gradient` and `bias_gradient` instead. */
kernel void reduce_partial_gradients(global float *partials, global float *weight_gradient,
                                     global float *bias_gradient, long weight_offset, long bias_offset,
                                     int element_count, int row_length, int split_count, int reduced_count)
{
    const uint first_split = (uint)get_global_id(0) / element_count,
               index = (uint)get_global_id(0) % element_count;
    if (first_split >= reduced_count)
        return;
    float sum = 0;
#pragma unroll 8
    for (long split = first_split; split < split_count; split += reduced_count)
        sum += partials[split * element_count + index];
    if (reduced_count > 1)
        partials[(long)first_split * element_count + index] = sum;
    else if (index % row_length < row_length - 1)
        weight_gradient[weight_offset + index - index / row_length] = sum;
    else
        bias_gradient[bias_offset + index / row_length] = sum;
}
