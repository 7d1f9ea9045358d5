"""Compares layers of seeded random geometry, on every device, with the float64 oracles."""

import numpy as np
import pytest

from oclfilter import nn
from oclfilter.nn import compilation
from support.layer_oracles import (
    LayerCase,
    assert_sums_close,
    compute_conv,
    compute_conv_int8,
    compute_gradients,
    extract_windows,
    make_random_case,
    make_random_tensor,
)


@pytest.fixture
def rng(seed, request, monkeypatch):
    """A generator per test and seed. Odd seeds also select a random variant and schedule, as tuning could."""
    schedule_rng = np.random.default_rng(seed)

    def select_random_variant(device, variants):
        variant = variants[schedule_rng.integers(len(variants))]
        reduced_space = {
            name: [value for value in values if value <= 16 or value == min(values)]
            for name, values in variant.schedule_space.items()
        }
        for _ in range(20):
            schedule = {name: int(schedule_rng.choice(values)) for name, values in reduced_space.items()}
            if (candidate := variant.with_schedule(schedule)).is_valid:
                return candidate
        return variant

    if seed % 2:
        monkeypatch.setattr(compilation, "select_tuned_variant", select_random_variant)
    return np.random.default_rng([seed, len(request.node.originalname)])


@pytest.mark.slow
def test_conv_matches_oracle(any_device, rng):
    case = make_random_case(rng)
    x, weights, bias = (
        make_random_tensor(rng, shape)
        for shape in (case.input_shape, case.weights_shape, case.weights_shape[0])
    )
    actual = nn.conv(case.apply_layout(x), weights, bias, **case.options, device=any_device)
    bias = bias.reshape(-1, *[1] * (x.ndim - 2))
    expected = compute_conv(x, weights, **case.options) + bias
    absolute_sums = compute_conv(abs(x), abs(weights), **case.options) + abs(bias)
    assert_sums_close(actual, case.apply_layout(expected), case.apply_layout(absolute_sums))


@pytest.mark.slow
def test_conv_backward_and_conv_transpose_match_oracle(any_device, rng):
    case = make_random_case(rng, axis_counts=(1, 2, 2, 2, 2, 2, 3))
    options, apply_layout = case.options, case.apply_layout
    x, weights = make_random_tensor(rng, case.input_shape), make_random_tensor(rng, case.weights_shape)
    output = compute_conv(x, weights, **options)
    grad = make_random_tensor(rng, output.shape)
    input_gradient, weight_gradient, bias_gradient = nn.conv_backward(
        apply_layout(x), weights, apply_layout(grad), **options, device=any_device
    )
    expected_input_gradient, expected_weight_gradient = compute_gradients(x, weights, grad, **options)
    input_absolute_sums, weight_absolute_sums = compute_gradients(abs(x), abs(weights), abs(grad), **options)
    position_axes = (0, *range(2, x.ndim))
    assert_sums_close(
        input_gradient, apply_layout(expected_input_gradient), apply_layout(input_absolute_sums)
    )
    assert_sums_close(weight_gradient, expected_weight_gradient, weight_absolute_sums)
    assert_sums_close(bias_gradient, grad.sum(position_axes, np.float64), abs(grad).sum(position_axes))

    # The adjoint identity: <conv(x, w), g> = <x, dx> = <w, dw>.
    expected_product = pytest.approx(np.vdot(output, grad), abs=1e-6 * np.vdot(abs(x), input_absolute_sums))
    assert np.vdot(np.float64(apply_layout(x)), input_gradient) == expected_product
    assert np.vdot(np.float64(weights), weight_gradient) == expected_product

    # The remainder of the division by the strides is the `output_padding` that restores the input shape.
    axis_count = x.ndim - 2
    padded_sizes = np.add(x.shape[2:], options["pads"][:axis_count]) + options["pads"][axis_count:]
    window_spans = (np.array(weights.shape[2:]) - 1) * options["dilations"] + 1
    output_padding = (padded_sizes - window_spans) % options["strides"]
    bias = make_random_tensor(rng, x.shape[1])
    transposed_output = nn.conv_transpose(
        apply_layout(grad), weights, bias, output_padding=output_padding, **options, device=any_device
    )
    bias = bias.reshape(-1, *[1] * axis_count)
    assert_sums_close(
        transposed_output,
        apply_layout(expected_input_gradient + bias),
        apply_layout(input_absolute_sums + abs(bias)),
    )


@pytest.mark.slow
def test_conv_int8_matches_oracle(any_device, rng):
    case = make_random_case(rng)
    x = make_random_tensor(rng, case.input_shape, np.int8)
    weights = make_random_tensor(rng, case.weights_shape, np.int8)
    shift, filter_count = int(rng.choice([8, 16, 24, 36])), len(weights)
    typical_scale = 2**shift / (100 * np.sqrt(weights[0].size))
    quantization = {
        "scale": np.ceil(typical_scale * rng.uniform(-1, 2, filter_count)).astype(np.int32),
        "shift": shift,
        "input_zero": int(rng.integers(-128, 128)),
        "weight_zero": rng.integers(-128, 128, filter_count) if rng.integers(2) else 0,
        "output_zero": int(rng.integers(-20, 20)),
    }
    bias = rng.integers(-30, 30, filter_count, np.int32) << min(shift, 24)
    options = quantization | case.options
    actual = nn.conv_int8(case.apply_layout(x), weights, bias, **options, device=any_device)
    expected = compute_conv_int8(x, weights, bias, **options)
    np.testing.assert_array_equal(actual, case.apply_layout(expected), strict=True)


@pytest.mark.slow
def test_im2col_and_col2im_match_oracle(any_device, rng):
    case = make_random_case(rng)
    kernel_shape, options = case.weights_shape[2:], case.options | {"device": any_device}
    del options["groups"]
    batch_size, channel_count, *sizes = case.input_shape
    x = make_random_tensor(rng, (batch_size, min(channel_count, 3), *sizes))
    check_im2col_and_col2im(x, kernel_shape, case._replace(options=options), rng)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_im2col_and_col2im_support_five_spatial_axes(any_device, layout):
    rng = np.random.default_rng(0)
    options = {
        "strides": (1, 2, 1, 3, 2),
        "dilations": (2, 1, 1, 1, 2),
        "pads": (1, 0, 2, 1, 0, 0, 1, 0, 1, 3),
    }
    case = LayerCase((), (), options | {"layout": layout, "device": any_device})
    check_im2col_and_col2im(make_random_tensor(rng, (2, 2, 3, 4, 2, 5, 6)), (2, 2, 3, 1, 2), case, rng)


def check_im2col_and_col2im(x, kernel_shape, case, rng):
    def compute_columns(nchw_tensor):
        windows = extract_windows(nchw_tensor, kernel_shape, **case.options)
        windows = windows.reshape(*x.shape[:2], -1, np.prod(kernel_shape))  # [image][channel][position][tap]
        position_count = windows.shape[2]
        if case.options["layout"] == "nhwc":
            return windows.transpose(0, 2, 3, 1).reshape(len(x), position_count, -1)
        return windows.swapaxes(2, 3).reshape(len(x), -1, position_count)

    actual_columns = nn.im2col(case.apply_layout(x), kernel_shape, **case.options)
    np.testing.assert_array_equal(actual_columns, compute_columns(x), strict=True)

    # The columns of 1-based indices map each column element to its input element; 0 marks padding.
    indices = compute_columns(np.arange(1, x.size + 1).reshape(x.shape))
    columns = np.float32(rng.integers(-99, 99, indices.shape))
    sums = np.bincount(indices.ravel(), columns.ravel(), x.size + 1)[1:]
    expected = case.apply_layout(sums.reshape(x.shape))
    for shape in (expected.shape, x.shape[2:]):
        np.testing.assert_array_equal(nn.col2im(columns, shape, kernel_shape, **case.options), expected)
