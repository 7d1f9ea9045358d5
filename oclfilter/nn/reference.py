"""NumPy reference implementations of the layer operations. Each writes to its output arguments.

They accumulate in float64, which is also exact for every int8 sum that passes validation.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ..ir.dtypes import NDArray
from ..utils.integers import split_range
from .geometry import Axis, Layer
from .quantization import Quantization

_MAX_COLUMN_ELEMENTS = 1 << 21  # bounds the im2col matrix of one chunk


def compute_conv(
    layer: Layer,
    x: NDArray,
    weights: NDArray,
    bias: NDArray,
    output: NDArray,
    quantization: Quantization | None = None,
) -> None:
    weight_matrices = _to_weight_matrices(layer, weights)
    input_zero = quantization.input_zero if quantization else 0
    for chunk_layer, input_index, output_index in _iter_chunks(layer):
        input_chunk = _view_channels_first(layer, x)[input_index].astype(np.float64) - input_zero
        columns = _split_groups(chunk_layer, _gather_columns(chunk_layer, input_chunk))
        sums = (weight_matrices @ columns).reshape(chunk_layer.batch_size, layer.filter_count, -1)
        values = _requantize_sums(sums, bias, quantization) if quantization else sums + bias[:, None]
        output_chunk = _view_channels_first(layer, output)[output_index]
        output_chunk[...] = values.reshape(output_chunk.shape)


def compute_conv_transpose(
    layer: Layer, x: NDArray, weights: NDArray, bias: NDArray, output: NDArray
) -> None:
    """Maps `x`, of `layer.output_shape`, to `output`, of `layer.input_shape`."""
    weight_matrices = _to_weight_matrices(layer, weights).swapaxes(1, 2)
    sums = _view_channels_first(layer, np.zeros(output.shape))
    for chunk_layer, sums_index, x_index in _iter_chunks(layer):
        columns = weight_matrices @ _split_groups(chunk_layer, _view_channels_first(layer, x)[x_index])
        _scatter_add_columns(chunk_layer, columns, sums[sums_index])
    _view_channels_first(layer, output)[...] = sums + bias.reshape(-1, *[1] * len(layer.axes))


def compute_parameter_gradients(
    layer: Layer, x: NDArray, output_gradient: NDArray, weight_gradient: NDArray, bias_gradient: NDArray
) -> None:
    """Fills `weight_gradient` and `bias_gradient`."""
    x, output_gradient = _view_channels_first(layer, x), _view_channels_first(layer, output_gradient)
    sums = _to_weight_matrices(layer, np.zeros(weight_gradient.shape))
    for chunk_layer, input_index, output_index in _iter_chunks(layer):
        columns = _split_groups(chunk_layer, _gather_columns(chunk_layer, x[input_index].astype(np.float64)))
        sums += (_split_groups(chunk_layer, output_gradient[output_index]) @ columns.swapaxes(2, 3)).sum(0)
    weight_gradient[...] = sums.reshape(weight_gradient.shape)
    bias_gradient[...] = output_gradient.sum((0, *range(2, output_gradient.ndim)), np.float64)


def compute_im2col(layer: Layer, x: NDArray, columns: NDArray) -> None:
    columns_view = _view_columns_by_tap(layer, columns)
    columns_view[...] = _gather_columns(layer, _view_channels_first(layer, x)).reshape(columns_view.shape)


def compute_col2im(layer: Layer, columns: NDArray, output: NDArray) -> None:
    sums = np.zeros_like(_view_channels_first(layer, output), np.float64)
    _scatter_add_columns(layer, _view_columns_by_tap(layer, columns), sums)
    _view_channels_first(layer, output)[...] = sums


def _requantize_sums(sums: NDArray, bias: NDArray, quantization: Quantization) -> NDArray:
    divisor = 1 << quantization.shift
    scaled_sums = sums.astype(np.int64) * quantization.scales[:, None] + bias[:, None]
    quotient, remainder = np.divmod(scaled_sums, divisor)
    rounded: NDArray = quotient + (2 * remainder + quotient % 2 > divisor)  # half to even
    return (rounded + quantization.output_zero).clip(-128, 127)


def _view_channels_first(layer: Layer, tensor: NDArray) -> NDArray:
    return np.moveaxis(tensor, -1, 1) if layer.channels_last else tensor


def _view_columns_by_tap(layer: Layer, columns: NDArray) -> NDArray:
    """Returns a view of `columns` as [image][channel][tap][position]."""
    if layer.channels_last:
        return columns.reshape(*columns.shape[:2], -1, layer.channel_count).transpose(0, 3, 2, 1)
    return columns.reshape(layer.batch_size, layer.channel_count, -1, columns.shape[2])


def _to_weight_matrices(layer: Layer, weights: NDArray) -> NDArray:
    """Returns `weights` in float64 as [group][filter][channel and tap]."""
    return weights.reshape(layer.group_count, layer.filter_count // layer.group_count, -1).astype(np.float64)


def _split_groups(layer: Layer, tensor: NDArray) -> NDArray:
    """Reshapes columns or a channels-first output to [image][group][row][position]."""
    position_count = math.prod(axis.output_size for axis in layer.axes)
    return tensor.reshape(layer.batch_size, layer.group_count, -1, position_count)


def _iter_chunks(layer: Layer) -> Iterator[tuple[Layer, Any, Any]]:
    """Yields sublayers of bounded im2col size, with their channels-first input and output indices."""
    height, elements_per_image = layer.axes[0].output_size, math.prod(layer.columns_shape[1:])
    for batch_slice in split_range(layer.batch_size, max(1, _MAX_COLUMN_ELEMENTS // elements_per_image)):
        batch_layer = layer._replace(batch_size=batch_slice.stop - batch_slice.start)
        for output_rows in split_range(height, max(1, _MAX_COLUMN_ELEMENTS * height // elements_per_image)):
            input_rows, chunk_layer = batch_layer.slice_output(output_rows)
            yield chunk_layer, np.s_[batch_slice, :, input_rows], np.s_[batch_slice, :, output_rows]


def _iter_tap_indices(layer: Layer) -> Iterator[tuple[Any, Any]]:
    """Yields, for each tap, the index into the columns and the index into the input, excluding padding."""
    for tap, axis_slices in enumerate(product(*map(_iter_tap_slices, layer.axes))):
        output_slices, input_slices = zip(*axis_slices, strict=True)
        yield np.s_[:, :, tap, *output_slices], np.s_[:, :, *input_slices]


def _iter_tap_slices(axis: Axis) -> Iterator[tuple[slice, slice]]:
    """Yields, for each tap of `axis`, the outputs for which it is in bounds and the inputs that it reads."""
    for offset in range(-axis.pad_begin, axis.compute_span(1) - axis.pad_begin, axis.dilation):
        start = max(0, -(offset // axis.stride))
        stop = max(start, min(axis.output_size, -((offset - axis.input_size) // axis.stride)))
        yield (
            slice(start, stop),
            slice(offset + start * axis.stride, offset + stop * axis.stride, axis.stride),
        )


def _get_expanded_columns_shape(layer: Layer) -> tuple[int, ...]:
    """Returns (batch, channels, taps, *output sizes)."""
    tap_count = math.prod(layer.weights_shape[2:])
    return layer.batch_size, layer.channel_count, tap_count, *(axis.output_size for axis in layer.axes)


def _gather_columns(layer: Layer, x: NDArray) -> NDArray:
    """Returns the expanded im2col matrix of the channels-first tensor `x`."""
    columns = np.zeros(_get_expanded_columns_shape(layer), x.dtype)
    for column_index, input_index in _iter_tap_indices(layer):
        columns[column_index] = x[input_index]
    return columns


def _scatter_add_columns(layer: Layer, columns: NDArray, sums: NDArray) -> None:
    """Adds `columns` to the channels-first tensor `sums`; the adjoint of `_gather_columns`."""
    columns = columns.reshape(_get_expanded_columns_shape(layer))
    for column_index, input_index in _iter_tap_indices(layer):
        sums[input_index] += columns[column_index]
