"""Convolution layers and filter banks on NumPy or pyopencl arrays. Outputs have the input's array type.

Tensors are (batch, channels, *spatial), or (batch, *spatial, channels) with layout="nhwc". Weights are
(filters, channels / groups, *kernel) in either layout, and are not flipped. `strides`, `dilations` and `pads`
accept one integer, or one per spatial axis. `pads` also accepts all starts followed by all ends, or "same".
"""

from typing import Any

import numpy as np

from ..errors import UsageError
from ..runtime.discovery import find_device
from . import validation
from .conv_layer import Conv
from .device_weights import LayerParameters
from .dispatch import run_operation
from .im2col_operations import Col2im, Im2col
from .operations import TransposedConvolution
from .validation import AxisValues, LayerOptions, Pads, check_dtypes, to_tensor

__all__ = ["Conv", "col2im", "conv", "conv_backward", "conv_int8", "conv_transpose", "im2col"]


def conv(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    strides: AxisValues = 1,
    pads: Pads = 0,
    dilations: AxisValues = 1,
    groups: int = 1,
    layout: str = "nchw",
    device: object = None,
    out: Any = None,
) -> Any:
    """Computes ONNX's Conv operator in float32, for 1 to 3 spatial axes."""
    x, weights = _parse_operands(np.float32, x, weights)
    layer = Conv(
        weights,
        bias,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        layout=layout,
        device=device,
    )
    return layer(x, out)


def conv_backward(
    x: Any,
    weights: Any,
    grad: Any,
    *,
    strides: AxisValues = 1,
    pads: Pads = 0,
    dilations: AxisValues = 1,
    groups: int = 1,
    layout: str = "nchw",
    device: object = None,
    out: Any = None,
) -> tuple[Any, Any, Any]:
    """Returns the gradients of `x`, `weights` and the bias. `grad` is the gradient of `conv`'s output."""
    x, weights = _parse_operands(np.float32, x, weights)
    layer = Conv(
        weights, strides=strides, pads=pads, dilations=dilations, groups=groups, layout=layout, device=device
    )
    return layer.backward(x, grad, out)


def conv_int8(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    scale: Any,
    shift: int,
    input_zero: int = 0,
    weight_zero: Any = 0,
    output_zero: int = 0,
    strides: AxisValues = 1,
    pads: Pads = 0,
    dilations: AxisValues = 1,
    groups: int = 1,
    layout: str = "nchw",
    device: object = None,
    out: Any = None,
) -> Any:
    """Computes an exact quantized convolution with int8 input and output.

    The output is `clamp(round_half_even((sum * scale + bias) / 2^shift) + output_zero)`, where `sum`
    accumulates `(x - input_zero) * (weight - weight_zero)` over the taps inside `x`. `scale`, `weight_zero`
    and `bias` may have one value per filter.
    """
    x, weights = _parse_operands(np.int8, x, weights)
    layer = Conv(
        weights,
        bias,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=groups,
        layout=layout,
        device=device,
        scale=scale,
        shift=shift,
        input_zero=input_zero,
        weight_zero=weight_zero,
        output_zero=output_zero,
    )
    return layer(x, out)


def conv_transpose(
    x: Any,
    weights: Any,
    bias: Any = None,
    *,
    strides: AxisValues = 1,
    pads: Pads = 0,
    dilations: AxisValues = 1,
    groups: int = 1,
    output_padding: AxisValues = 0,
    layout: str = "nchw",
    device: object = None,
    out: Any = None,
) -> Any:
    """Computes ONNX's ConvTranspose in float32. `weights` is (channels, filters / groups, *kernel)."""
    x, weights = _parse_operands(np.float32, x, weights)
    validation.check_weights_shape(weights, "channels, filters / groups")
    options = LayerOptions.from_arguments(weights.shape[2:], strides, pads, dilations, groups, layout)
    layer = options.make_transposed_layer(x.shape, weights.shape, output_padding)
    bias = validation.parse_float_bias(bias, layer.channel_count, weights)
    operation = TransposedConvolution(LayerParameters(weights, bias))
    return run_operation(operation, layer, [x], () if out is None else [out], find_device(device))[0]


def im2col(
    x: Any,
    kernel: AxisValues,
    *,
    strides: AxisValues = 1,
    pads: Pads = 0,
    dilations: AxisValues = 1,
    layout: str = "nchw",
    device: object = None,
    out: Any = None,
) -> Any:
    """Returns each window of `x` as a column, for any number of spatial axes.

    The output is (batch, channels * taps, windows), or (batch, windows, taps * channels) with layout="nhwc".
    """
    x = to_tensor("x", x, np.float32)
    check_dtypes(np.float32, x=x)
    kernel_shape = validation.parse_kernel_shape(kernel, x.ndim)
    layer = LayerOptions.from_arguments(kernel_shape, strides, pads, dilations, 1, layout).make_layer(x.shape)
    return run_operation(Im2col(), layer, [x], () if out is None else [out], find_device(device))[0]


def col2im(
    columns: Any,
    shape: tuple[int, ...],
    kernel: AxisValues,
    *,
    strides: AxisValues = 1,
    pads: Pads = 0,
    dilations: AxisValues = 1,
    layout: str = "nchw",
    device: object = None,
    out: Any = None,
) -> Any:
    """Adds each column to its window in a zero-initialized tensor; the adjoint of `im2col`.

    `shape` is the output shape. If `kernel` has one size per axis, `shape` may list only the spatial sizes.
    """
    columns, shape = to_tensor("columns", columns, np.float32), validation.parse_shape(shape)
    check_dtypes(np.float32, columns=columns)
    kernel_shape = validation.parse_kernel_shape(kernel, len(shape))
    options = LayerOptions.from_arguments(kernel_shape, strides, pads, dilations, 1, layout)
    layer = options.make_layer(options.infer_image_shape(shape, columns.shape), input_name="an image")
    if columns.shape != layer.columns_shape:
        raise UsageError(
            f"columns: expected the shape {layer.columns_shape} for an image of shape "
            f"{layer.input_shape}, got {columns.shape}"
        )
    return run_operation(Col2im(), layer, [columns], () if out is None else [out], find_device(device))[0]


def _parse_operands(dtype: type[np.generic], x: Any, weights: Any) -> tuple[Any, Any]:
    """Returns `x` and `weights` as arrays, and checks that both have `dtype`."""
    x, weights = to_tensor("x", x, dtype), to_tensor("weights", weights, dtype)
    check_dtypes(dtype, x=x, weights=weights)
    return x, weights
