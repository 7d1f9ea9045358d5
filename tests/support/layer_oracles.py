"""Oracles that compute convolution layers from their definition, and generators of random test cases."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


class LayerCase(NamedTuple):
    """`input_shape` is nchw regardless of `options["layout"]`."""

    input_shape: tuple
    weights_shape: tuple
    options: dict

    def apply_layout(self, nchw_tensor):
        is_nhwc = self.options.get("layout") == "nhwc"
        return np.ascontiguousarray(np.moveaxis(nchw_tensor, 1, -1)) if is_nhwc else nchw_tensor


def make_random_case(rng, axis_counts=(1, 2, 2, 2, 3)):
    """Draws a layer whose spatial rank is one of `axis_counts`."""
    axis_count = rng.choice(axis_counts)
    group_count = rng.choice([1, 1, 1, 2, 3, 7])
    channels_per_group, filters_per_group = (rng.choice([1, 1, 2, 3, 5, 8, 19, 33]) for _ in range(2))
    is_volume = axis_count > 2
    large_kernel_sizes = [] if is_volume or channels_per_group > 8 else [5, 14]
    kernel_shape = rng.choice([1, 2, 3, 3, 4, *large_kernel_sizes], axis_count)
    strides = rng.choice([1, 1, 1, 2, 2, 3, 5], axis_count)
    dilations = rng.choice([1, 1, 1, 2, 3] if is_volume else [1, 1, 1, 2, 3, 9], axis_count)
    pads = rng.choice([0, 0, 1, 1, 2, 6], 2 * axis_count)
    min_sizes = np.maximum(1, (kernel_shape - 1) * dilations + 1 - pads[:axis_count] - pads[axis_count:])
    sizes = min_sizes + rng.integers(0, [4, 9, 24] if is_volume else [24, 70][-axis_count:])
    options = {"strides": strides, "dilations": dilations, "pads": pads, "groups": group_count}
    return LayerCase(
        (int(rng.integers(1, 4)), int(group_count * channels_per_group), *sizes.tolist()),
        (int(group_count * filters_per_group), int(channels_per_group), *kernel_shape.tolist()),
        {name: value.tolist() for name, value in options.items()}
        | {"layout": str(rng.choice(["nchw", "nhwc"]))},
    )


def make_random_tensor(rng, shape, dtype=np.float32):
    if dtype is np.int8:
        return rng.integers(-128, 128, shape, dtype)
    return rng.standard_normal(shape, dtype)


def extract_windows(x, kernel_shape, strides=1, pads=0, dilations=1, **_):
    """Returns the zero-padded windows of the nchw tensor `x` as [image][channel][*output][*tap]."""
    axis_count = x.ndim - 2
    strides, dilations = np.broadcast_to(strides, axis_count), np.broadcast_to(dilations, axis_count)
    padded = np.pad(x, [(0, 0), (0, 0), *np.resize(pads, (2, axis_count)).T])
    spans = (np.array(kernel_shape) - 1) * dilations + 1
    dense_windows = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, x.ndim)))
    return dense_windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]


def compute_conv(x, weights, groups=1, **options):
    """Returns the layer's output in float64. Input and output are nchw; the `layout` option is ignored."""
    axis_count = x.ndim - 2
    windows = extract_windows(np.float64(x), weights.shape[2:], **options)
    summed_axes = [1, *range(2 + axis_count, 2 + 2 * axis_count)], range(1, 2 + axis_count)
    group_outputs = [
        np.tensordot(group_windows, group_weights, summed_axes)
        for group_windows, group_weights in zip(
            np.split(windows, groups, 1), np.split(np.float64(weights), groups), strict=True
        )
    ]
    return np.moveaxis(np.concatenate(group_outputs, -1), -1, 1)


def compute_gradients(x, weights, grad, groups=1, **options):
    """Returns the gradients of `x` and `weights` in float64, for the output gradient `grad`."""
    axis_count, kernel_shape = x.ndim - 2, weights.shape[2:]
    windows = extract_windows(np.float64(x), kernel_shape, **options)
    position_axes = [0, *range(2, 2 + axis_count)]
    window_gradients, weight_gradients = [], []
    for group_windows, group_weights, group_grad in zip(
        np.split(windows, groups, 1),
        np.split(np.float64(weights), groups),
        np.split(np.float64(grad), groups, 1),
        strict=True,
    ):
        weight_gradients.append(np.tensordot(group_grad, group_windows, (position_axes, position_axes)))
        window_gradient = np.tensordot(group_grad, group_weights, (1, 0))
        window_gradients.append(np.moveaxis(window_gradient, 1 + axis_count, 1))
    # The windows of 1-based indices map each window element to its input element; 0 marks padding.
    indices = extract_windows(np.arange(1, x.size + 1).reshape(x.shape), kernel_shape, **options)
    input_gradient = np.bincount(indices.ravel(), np.concatenate(window_gradients, 1).ravel(), x.size + 1)[1:]
    return input_gradient.reshape(x.shape), np.concatenate(weight_gradients)


def compute_conv_int8(x, weights, bias, scale, shift, input_zero=0, weight_zero=0, output_zero=0, **options):
    """Scales with arbitrary-precision Python integers. `round` on a `Fraction` rounds half to even."""
    centered_weights = np.int64(weights) - np.reshape(weight_zero, (-1, *[1] * (x.ndim - 1)))
    sums = np.moveaxis(np.int64(compute_conv(np.int64(x) - input_zero, centered_weights, **options)), 1, -1)
    scaled_sums = sums.astype(object) * np.array(scale, object) + np.array(bias, object)
    rounded = np.frompyfunc(lambda value: round(Fraction(value, 1 << shift)), 1, 1)(scaled_sums)
    return np.moveaxis(np.int8((rounded + output_zero).clip(-128, 127)), -1, 1)


def assert_sums_close(actual, expected, absolute_sums):
    """Asserts that each error is below 1e-5 times `absolute_sums`, the sum of the terms' absolute values."""
    assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
    np.testing.assert_array_less(np.abs(actual - expected), 1e-5 * absolute_sums + 1e-30)
