"""Test vectors from ocl-convolution 0.4.0, Apache SINGA and ONNX's backend node tests."""

from importlib import import_module

import numpy as np
import onnx
import pytest

from oclfilter import nn

X = np.array([range(5), range(5, 10), range(10, 15), range(-5, -10, -1), range(0, -5, -1)])
ONES = np.ones((1, 1, 3, 3))
CONSTANT_CHANNELS = np.broadcast_to([1, 2, 3, 4], (3, 3, 4))
RAMP_WINDOW_SUMS = np.array([[54, 63, 72], [99, 108, 117], [144, 153, 162]])
REQUANTIZED_SUMS = [[6, 9, 12], [-1, 0, 1], [-8, -9, -10]]  # the 3x3 window sums of X * 85 / 256 - 12
ALTERNATING_SIGNS = np.resize([1, -1], (1, 3, 3))


def make_ramp(height, width):
    return np.arange(height * width).reshape(height, width)


def to_nhwc(values, dtype):
    return np.atleast_3d(values)[np.newaxis].astype(dtype)


@pytest.mark.parametrize(
    ("x", "weights", "options", "expected"),
    [
        (make_ramp(5, 5), ONES, {}, RAMP_WINDOW_SUMS),
        (make_ramp(5, 5), ONES, {"bias": [-100]}, RAMP_WINDOW_SUMS - 100),
        (
            make_ramp(5, 5),
            ONES,
            {"pads": 1},
            [
                [12, 21, 27, 33, 24],
                [33, 54, 63, 72, 51],
                [63, 99, 108, 117, 81],
                [93, 144, 153, 162, 111],
                [72, 111, 117, 123, 84],
            ],
        ),
        (make_ramp(7, 5), ONES, {"strides": 2}, [[54, 72], [144, 162], [234, 252]]),
        (
            make_ramp(7, 5),
            ONES,
            {"strides": 2, "pads": 1},
            [[12, 27, 24], [63, 108, 81], [123, 198, 141], [112, 177, 124]],
        ),
        (make_ramp(5, 5) + 1, ONES, {"dilations": 2}, [[117]]),
        (make_ramp(5, 5) + 1, ONES, {"dilations": 2, "pads": 1}, [[52, 78, 52], [78, 117, 78], [52, 78, 52]]),
        (CONSTANT_CHANNELS, np.reshape([1, -1, 1, 1], (2, 2, 1, 1)) * ONES, {"groups": 2}, [[[-9, 63]]]),
    ],
)
def test_conv_matches_ocl_convolution(device, x, weights, options, expected):
    actual = nn.conv(to_nhwc(x, "f4"), np.float32(weights), **options, layout="nhwc", device=device)
    np.testing.assert_array_equal(actual, to_nhwc(expected, "f4"), strict=True)


def test_multichannel_conv_matches_ocl_convolution(device):
    x = to_nhwc(np.dstack([make_ramp(5, 5)] * 4), "f4")
    assert nn.conv(x, np.ones((1, 4, 3, 3), "f4"), pads=1, layout="nhwc", device=device)[0, 0, 0, 0] == 48


@pytest.mark.parametrize(
    ("x", "weights", "options", "expected"),
    [
        ([[-7, -6, -5], [5, 6, 7]], [[[[1]]]], {"scale": 128}, [[-4, -3, -2], [2, 3, 4]]),
        (X, ONES, {"scale": 256}, [[54, 63, 72], [33, 36, 39], [12, 9, 6]]),
        (X, ONES, {"scale": 85, "output_zero": -12}, REQUANTIZED_SUMS),
        (
            X - 7,
            0 * ONES,
            {"scale": 85, "output_zero": -12, "input_zero": -7, "weight_zero": -1},
            REQUANTIZED_SUMS,
        ),
        (
            X,
            np.ones((2, 1, 3, 3)),
            {"scale": 85, "bias": [-3072, -256]},
            np.dstack([REQUANTIZED_SUMS, [[17, 20, 23], [10, 11, 12], [3, 2, 1]]]),
        ),
        (
            CONSTANT_CHANNELS,
            [ALTERNATING_SIGNS, ONES[0]] * 2,
            {"scale": 4096, "shift": 12, "groups": 4},
            [[[1, 18, 3, 36]]],
        ),
    ],
)
def test_conv_int8_matches_ocl_convolution(any_device, x, weights, options, expected):
    actual = nn.conv_int8(
        to_nhwc(x, "i1"), np.int8(weights), **{"shift": 8} | options, layout="nhwc", device=any_device
    )
    np.testing.assert_array_equal(actual, to_nhwc(expected, "i1"), strict=True)


def test_forward_and_backward_match_singa(any_device):
    x = np.resize(np.arange(1, 10, dtype="f4"), (2, 1, 3, 3))
    conv = nn.Conv([[[[1, 1, 0], [0, 0, -1], [0, 1, 0]]]], [1], strides=2, pads=1, device=any_device)
    assert conv(x).ravel().tolist() == [3, 7, -3, 12] * 2
    grad = np.resize(np.float32([0.1, 0.2, 0.3, 0.4]), (2, 1, 2, 2))
    input_gradient, weight_gradient, bias_gradient = conv.backward(x, grad)
    assert input_gradient.ravel() == pytest.approx([0, -0.1, 0, 0.4, 0.4, 0.6, 0, -0.3, 0] * 2)
    assert weight_gradient.ravel() == pytest.approx([4, 7.2, 3, 7.2, 12.8, 5.2, 2, 3.2, 1])
    assert bias_gradient == pytest.approx([2])


def load_onnx_cases():
    """Importing an operator's module registers its cases. The public API would import every operator."""
    node_package = import_module("onnx.backend.test.case.node")
    for operator in ("conv", "convtranspose", "col2im"):
        import_module(f"{node_package.__name__}.{operator}")
    return node_package._NodeTestCases


def split_onnx_pads(attributes, total_pads):
    """Splits each axis's total padding into its start and end, following ONNX's `auto_pad` rule."""
    smaller, larger = np.floor_divide(total_pads, 2), np.subtract(total_pads, np.floor_divide(total_pads, 2))
    return [*smaller, *larger] if attributes.get("auto_pad") == b"SAME_UPPER" else [*larger, *smaller]


def test_all_onnx_cases_are_collected():
    operators = [case.model.graph.node[0].op_type for case in load_onnx_cases()]
    assert [*map(operators.count, ("Conv", "ConvTranspose", "Col2Im"))] == [6, 11, 5]


@pytest.mark.parametrize("case", load_onnx_cases(), ids=lambda case: case.name)
def test_output_matches_onnx_case(device, case):
    operator = case.model.graph.node[0]
    attributes = {
        attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in operator.attribute
    }
    (x, *other_inputs), (expected,) = case.data_sets[0]
    options = {
        name: attributes[name]
        for name in ("strides", "pads", "dilations", "output_padding")
        if name in attributes
    }
    strides, sizes = np.array(options.get("strides", 1)), np.array(x.shape[2:])
    kernel_shape = other_inputs[0].shape[2:]
    if operator.op_type == "Col2Im":
        actual = nn.col2im(x, *other_inputs, **options, device=device)
    elif operator.op_type == "Conv":
        if "auto_pad" in attributes:
            options["pads"] = split_onnx_pads(
                attributes, (sizes - 1) // strides * strides + kernel_shape - sizes
            )
        actual = nn.conv(x, *other_inputs, **options, device=device)
    else:
        if "auto_pad" in attributes or "output_shape" in attributes:
            excess = (sizes - 1) * strides + kernel_shape - attributes.get("output_shape", sizes * strides)
            options |= {
                "pads": split_onnx_pads(attributes, excess.clip(0)),
                "output_padding": (-excess).clip(0),
            }
        actual = nn.conv_transpose(
            x, *other_inputs, **options, groups=attributes.get("group", 1), device=device
        )
    np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
