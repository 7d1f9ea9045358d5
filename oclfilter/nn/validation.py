"""Validates the caller's arrays and options and builds a `Layer`. A mismatch error names both operands."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import UsageError
from ..formats.options import parse_integer
from ..ir.arrays import is_instance_of_loaded
from ..ir.dtypes import CHAR, INT, NDArray
from .device_weights import to_host_array
from .geometry import MAX_TENSOR_ELEMENTS, Axis, Dimensions, Layer
from .quantization import Quantization

AxisValues = int | Sequence[int]  # one value for all spatial axes, or one per axis
Pads = AxisValues | Literal["same"]

_MAX_SPATIAL_AXES = 3
_MAX_AXIS_PARAMETER = 65535  # bounds strides, dilations and pads
_MAX_PADDED_SIZE = 1 << 30  # per axis, so that the kernels' coordinates fit in an int
_MAX_SHIFT = 62


def is_device_array(array: object) -> bool:
    return is_instance_of_loaded(array, "pyopencl.array", "Array")


def to_tensor(name: str, value: Any, dtype: type[np.generic]) -> Any:
    """Returns the argument `name` as an array. NumPy and pyopencl arrays are returned unchanged.

    Nested lists and tuples have no dtype, so they are converted to `dtype` if it can represent their values.
    """
    if isinstance(value, np.ndarray) or is_device_array(value):
        return value
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise UsageError(f"{name}: expected a NumPy or pyopencl array, got {reprlib.repr(value)}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    is_representable = converted.dtype.kind == "f" or (converted == array).all()
    return converted if is_representable and isinstance(value, list | tuple) else array


def describe_array(array: Any) -> str:
    return f"{array.dtype} of shape {array.shape}"


def check_dtypes(dtype: type[np.generic], **arrays: Any) -> None:
    for name, array in arrays.items():
        if array.dtype != dtype:
            details = ", ".join(f"{key} is {describe_array(value)}" for key, value in arrays.items())
            raise UsageError(f"{name}: expected {dtype.__name__}, but {details}; convert it with astype")


class LayerOptions(NamedTuple):
    """The part of a `Layer` that is independent of the input. Each axis has an `input_size` of 0."""

    axes: tuple[Axis, ...]
    group_count: int
    channels_last: bool

    @classmethod
    def from_arguments(
        cls,
        kernel_shape: Dimensions,
        strides: AxisValues,
        pads: Pads,
        dilations: AxisValues,
        groups: int,
        layout: str,
    ) -> "LayerOptions":
        if layout not in ("nchw", "nhwc"):
            raise UsageError(f"layout: expected nchw or nhwc, got {reprlib.repr(layout)}")
        axis_count = len(kernel_shape)
        strides = _parse_axis_values("strides", strides, axis_count, minimum=1)
        dilations = _parse_axis_values("dilations", dilations, axis_count, minimum=1)
        if isinstance(pads, str) and pads == "same":
            if max(strides) > 1:
                raise UsageError(f"pads: 'same' requires strides of 1, got {strides}; pass numeric pads")
            totals = [(size - 1) * dilation for size, dilation in zip(kernel_shape, dilations, strict=True)]
            pads = *(total // 2 for total in totals), *(total - total // 2 for total in totals)
        else:
            pads = _parse_axis_values("pads", pads, axis_count, minimum=0, allow_begin_and_end=True)
        axes = tuple(
            Axis(0, *fields)
            for fields in zip(
                kernel_shape, strides, dilations, pads[:axis_count], pads[-axis_count:], strict=True
            )
        )
        return cls(axes, parse_integer("groups", groups, 1, None), layout == "nhwc")

    def make_layer(
        self, input_shape: Dimensions, weights_shape: Dimensions | None = None, input_name: str = "x"
    ) -> Layer:
        """Returns the layer for `input_shape`. `weights_shape` is None for im2col and col2im."""
        input_description = f"{input_name} of shape {input_shape}"
        kernel_description = (
            f"weights of shape {weights_shape}"
            if weights_shape
            else f"a kernel of shape {tuple(axis.tap_count for axis in self.axes)}"
        )
        batch_size, channel_count, sizes = self._split_shape(input_name, input_shape, kernel_description)
        if weights_shape:
            expected_count = weights_shape[1] * self.group_count
            self._check_channels(input_description, channel_count, expected_count, weights_shape)
        axes = tuple(axis._replace(input_size=size) for axis, size in zip(self.axes, sizes, strict=True))
        if min(axis.output_size for axis in axes) < 1:
            raise UsageError(
                f"{input_description} is too small for {kernel_description} with a dilated window of "
                f"{tuple(axis.compute_span(1) for axis in axes)}; add pads"
            )
        filter_count = weights_shape[0] if weights_shape else 1
        layer = Layer(batch_size, channel_count, filter_count, self.group_count, axes, self.channels_last)
        _check_layer_limits(layer)
        return layer

    def make_transposed_layer(
        self, x_shape: Dimensions, weights_shape: Dimensions, output_padding: AxisValues
    ) -> Layer:
        """Returns the forward layer whose `output_shape` is `x_shape`, for a transposed convolution."""
        batch_size, filter_count, sizes = self._split_shape("x", x_shape, f"weights of shape {weights_shape}")
        self._check_channels(f"x of shape {x_shape}", filter_count, weights_shape[0], weights_shape)
        paddings = _parse_axis_values("output_padding", output_padding, len(sizes), minimum=0)
        axes = []
        for axis, size, padding in zip(self.axes, sizes, paddings, strict=True):
            if padding >= max(axis.stride, axis.dilation):
                raise UsageError(
                    f"output_padding: expected less than the stride ({axis.stride}) or the dilation "
                    f"({axis.dilation}), got {padding}"
                )
            axes.append(axis._replace(pad_end=axis.pad_end - padding).fit_input_size(size))
        if min(axis.input_size for axis in axes) < 1:
            raise UsageError(
                f"pads: the output is empty for x of shape {x_shape} and weights of shape {weights_shape}; "
                "use smaller pads"
            )
        channel_count = weights_shape[1] * self.group_count
        layer = Layer(
            batch_size, channel_count, filter_count, self.group_count, tuple(axes), self.channels_last
        )
        _check_layer_limits(layer)
        return layer

    def infer_image_shape(self, shape: Dimensions, columns_shape: Dimensions) -> Dimensions:
        """Adds the batch size and channel count of `columns_shape` to `shape` if it has only spatial axes."""
        if len(shape) != len(self.axes) or len(columns_shape) != 3:
            return shape
        batch_size, column_length = columns_shape[0], columns_shape[2 if self.channels_last else 1]
        channel_count = max(1, column_length // math.prod(axis.tap_count for axis in self.axes))
        if self.channels_last:
            return batch_size, *shape, channel_count
        return batch_size, channel_count, *shape

    def _split_shape(
        self, name: str, shape: Dimensions, kernel_description: str
    ) -> tuple[int, int, Dimensions]:
        """Returns the batch size, the channel count and the spatial sizes of the tensor `name`."""
        if len(shape) != len(self.axes) + 2 or 0 in shape:
            spatial_names = (
                ", ".join(("depth", "height", "width")[-len(self.axes) :])
                if len(self.axes) <= _MAX_SPATIAL_AXES
                else "..."
            )
            axis_names = f"{spatial_names}, channels" if self.channels_last else f"channels, {spatial_names}"
            raise UsageError(
                f"{name} of shape {shape} does not match {kernel_description}; "
                f"expected (batch, {axis_names}) with nonzero sizes"
            )
        return (shape[0], shape[-1], shape[1:-1]) if self.channels_last else (shape[0], shape[1], shape[2:])

    def _check_channels(
        self, input_description: str, channel_count: int, expected_count: int, weights_shape: Dimensions
    ) -> None:
        groups_suffix = f" in {self.group_count} groups" if self.group_count > 1 else ""
        weights_description = f"weights of shape {weights_shape}{groups_suffix}"
        if weights_shape[0] % self.group_count:
            raise UsageError(
                f"groups: cannot apply {weights_description} to {input_description}, because "
                f"{self.group_count} does not divide {weights_shape[0]}"
            )
        if channel_count != expected_count:
            layout = "nhwc" if self.channels_last else "nchw"
            noun = "channels" if channel_count > 1 else "channel"
            raise UsageError(
                f"{input_description} has {channel_count} {noun} in layout {layout}, but "
                f"{weights_description} require {expected_count}; check layout and groups"
            )


def _parse_axis_values(
    name: str, value: Any, axis_count: int, minimum: int, allow_begin_and_end: bool = False
) -> Dimensions:
    """Returns one integer per axis. With `allow_begin_and_end`, `value` may also list two per axis."""
    values = tuple(value) if _is_sequence(value) else (value,) * axis_count
    if len(values) != axis_count and not (allow_begin_and_end and len(values) == 2 * axis_count):
        alternative = f", or {2 * axis_count} (all starts, then all ends)" if allow_begin_and_end else ""
        raise UsageError(
            f"{name}: expected one integer, or {axis_count} (one per axis){alternative}, "
            f"got {reprlib.repr(value)}"
        )
    return tuple(parse_integer(name, item, minimum, _MAX_AXIS_PARAMETER) for item in values)


def parse_kernel_shape(kernel: Any, tensor_rank: int) -> Dimensions:
    """Returns one kernel size per axis. A scalar `kernel` applies to all `tensor_rank - 2` spatial axes."""
    axis_count = max(1, len(kernel) if _is_sequence(kernel) else tensor_rank - 2)
    return _parse_axis_values("kernel", kernel, axis_count, minimum=1)


def parse_shape(shape: Any) -> Dimensions:
    if not _is_sequence(shape):
        raise UsageError(f"shape: expected a tuple of sizes, got {reprlib.repr(shape)}")
    return tuple(parse_integer("shape", size, 1, None) for size in shape)


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def check_weights_shape(weights: Any, leading_axis_names: str = "filters, channels / groups") -> None:
    if not 1 <= weights.ndim - 2 <= _MAX_SPATIAL_AXES or 0 in weights.shape:
        raise UsageError(
            f"weights: expected shape ({leading_axis_names}, *kernel) with 1 to 3 kernel axes and nonzero "
            f"sizes, got {weights.shape}"
        )


def _check_vector_length(name: str, array: Any, length: int, weights: Any) -> None:
    if array.shape != (length,):
        raise UsageError(
            f"{name} of shape {array.shape} does not match weights of shape {weights.shape}; "
            f"expected ({length},)"
        )


def check_element_count(shape: Dimensions, description: str) -> None:
    if math.prod(shape) > MAX_TENSOR_ELEMENTS:
        raise UsageError(
            f"{description} of shape {shape} exceeds the limit of 2^31 - 1 elements; split the input"
        )


def _check_layer_limits(layer: Layer) -> None:
    padded_size = max(axis.pad_begin + axis.input_size + max(axis.pad_end, 0) for axis in layer.axes)
    if padded_size > _MAX_PADDED_SIZE:
        raise UsageError(
            f"shape {layer.input_shape} has a padded axis size of {padded_size}, which exceeds the limit "
            "of 2^30; split the input"
        )
    check_element_count(layer.weights_shape, "weight tensor")


def parse_float_bias(bias: Any, length: int, weights: Any) -> Any:
    """Returns `bias` as a float32 vector of `length` elements; zeros if it is None."""
    if bias is None:
        return np.zeros(length, np.float32)
    bias = to_tensor("bias", bias, np.float32)
    check_dtypes(np.float32, weights=weights, bias=bias)
    _check_vector_length("bias", bias, length, weights)
    return bias


def parse_filter_integers(name: str, value: Any, weights: NDArray, minimum: int, maximum: int) -> NDArray:
    """Returns one int64 per filter. `value` is a scalar for all filters, or has one element per filter."""
    if not (is_device_array(value) or _is_sequence(value)):
        return np.full(len(weights), parse_integer(name, value, minimum, maximum))
    array = to_host_array(to_tensor(name, value, np.int32))
    _check_vector_length(name, array, len(weights), weights)
    if array.dtype.kind not in "iu" or array.min() < minimum or array.max() > maximum:
        raise UsageError(
            f"{name}: expected integers from {minimum} to {maximum} for weights of shape {weights.shape}, "
            f"got {describe_array(array)} with values from {array.min()} to {array.max()}"
        )
    return array.astype(np.int64)


def parse_quantization(
    weights: NDArray, scale: Any, shift: Any, input_zero: Any, output_zero: Any
) -> Quantization:
    return Quantization(
        parse_filter_integers("scale", scale, weights, *INT.interval),
        parse_integer("input_zero", input_zero, *CHAR.interval),
        parse_integer("shift", shift, 0, _MAX_SHIFT),
        parse_integer("output_zero", output_zero, *CHAR.interval),
    )
