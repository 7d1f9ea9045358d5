"""The public API of `oclfilter.nn`: array types, `out`, thread safety and argument validation."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal
from pyopencl.array import Array, to_device, zeros

from oclfilter import DeviceError, UsageError, nn
from oclfilter.runtime.discovery import find_device
from oclfilter.runtime.opencl.stream import Stream
from support.devices import GPU_DEVICE_NAMES
from support.layer_oracles import compute_conv

# The values are small integers, so their float32 sums are exact in any order.
X, WEIGHTS, BIAS, GRAD = (
    np.float32(np.random.default_rng(0).integers(-9, 9, shape))
    for shape in ((2, 4, 9, 20), (6, 4, 3, 3), 6, (2, 6, 7, 18))
)
X_INT8, WEIGHTS_INT8 = np.int8(X), np.int8(WEIGHTS)
EXPECTED_OUTPUT = compute_conv(X, WEIGHTS) + BIAS[:, None, None]


@pytest.fixture(params=["cpu", *GPU_DEVICE_NAMES])
def cl_device(request):
    return find_device(request.param).cl_device


@pytest.fixture(
    params=[0, cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE], ids=["in order", "out of order"]
)
def queue(cl_device, request):
    """A command queue in a context that the caller owns."""
    return cl.CommandQueue(cl.Context([cl_device]), properties=request.param)


def upload_with_offset(queue, array):
    """Returns a device copy of `array` at an offset of one element in its buffer."""
    return to_device(queue, np.append(array.ravel()[:1], array))[1:].reshape(array.shape)


def test_pyopencl_inputs_produce_pyopencl_outputs(queue):
    x, weights, bias, grad, x_int8, weights_int8 = (
        upload_with_offset(queue, array) for array in (X, WEIGHTS, BIAS, GRAD, X_INT8, WEIGHTS_INT8)
    )
    output = nn.conv(x, weights, bias)
    assert (type(output), output.queue) == (Array, queue)
    assert_array_equal(output.get(), EXPECTED_OUTPUT)

    def run_im2col_and_col2im(x, **options):
        return nn.col2im(nn.im2col(x, 2, **options), X.shape, 2, **options)

    expected_gradients = nn.conv_backward(X, WEIGHTS, GRAD, device="reference")
    for actual, expected in zip(nn.conv_backward(x, weights, grad), expected_gradients, strict=True):
        assert_array_equal(actual.get(), expected)
    for function, device_arrays, host_arrays in (
        (partial(nn.conv_transpose, strides=(2, 4)), [grad, weights], [GRAD, WEIGHTS]),
        (run_im2col_and_col2im, [x], [X]),
        (partial(nn.conv_int8, scale=3, shift=3), [x_int8, weights_int8], [X_INT8, WEIGHTS_INT8]),
    ):
        assert_array_equal(function(*device_arrays).get(), function(*host_arrays, device="reference"))


def test_pyopencl_weights_can_be_updated_in_place(queue):
    x, weights, out = to_device(queue, X), to_device(queue, WEIGHTS), upload_with_offset(queue, 0 * GRAD)
    conv = nn.Conv(weights)
    assert conv(x, out) is out
    _, weight_gradient, _ = conv.backward(x, to_device(queue, GRAD))
    queue.finish()
    updated_weights = WEIGHTS - weight_gradient.get()
    weights.set(updated_weights)
    assert_array_equal(conv(x, out).get(), compute_conv(X, updated_weights))


def test_invalid_pyopencl_arrays_raise_usage_error(queue):
    x, other_context_queue = to_device(queue, X), cl.CommandQueue(cl.Context([queue.device]))
    for call, message in (
        (lambda: nn.conv(x[:, :, ::2], WEIGHTS), "not contiguous"),
        (lambda: nn.conv(x, to_device(other_context_queue, WEIGHTS)), "different context"),
        (lambda: nn.conv(x.with_queue(None), WEIGHTS), "no queue"),
        (lambda: nn.conv(x, WEIGHTS[:4], pads=1, out=x), "shares memory"),
        (lambda: nn.conv(x, WEIGHTS, out=GRAD), "out must be pyopencl arrays, got ndarray"),
        (lambda: nn.conv(X, WEIGHTS, zeros(queue, 6, "f4")), "download it with get"),
        (lambda: nn.conv(x, WEIGHTS, device="reference"), "the array is on"),
    ):
        with pytest.raises(UsageError, match=message):
            call()


def test_numpy_weights_are_copied_and_uploaded_once(kernel_device, monkeypatch):
    create_constant_buffer, uploads = Stream.create_constant_buffer, []

    def record_upload(stream, array):
        uploads.append(array)
        return create_constant_buffer(stream, array)

    monkeypatch.setattr(Stream, "create_constant_buffer", record_upload)
    weights = WEIGHTS.copy()
    conv = nn.Conv(weights, BIAS, device=kernel_device)
    weights[...] = 0
    for _ in range(3):
        assert_array_equal(conv(X), EXPECTED_OUTPUT)
    assert len(uploads) == 2  # the weights and the bias


def test_non_contiguous_arrays_and_aliased_out_are_supported(device):
    conv = nn.Conv(np.asfortranarray(WEIGHTS), BIAS.tolist(), device=device)
    out = np.empty(EXPECTED_OUTPUT.shape[::-1], "f4").T
    assert conv(X[..., ::-1].copy()[..., ::-1], out) is out
    assert_array_equal(out, EXPECTED_OUTPUT)
    x = X.copy()
    actual = nn.conv(x, WEIGHTS[:4], pads="same", out=x, device=device)
    assert_array_equal(actual, compute_conv(X, WEIGHTS[:4], pads=1))


def test_same_padding_puts_the_extra_pad_at_the_end():
    actual = nn.conv([[[1, 2, 3]]], [[[1, 10]]], pads="same", dilations=3, device="reference")
    assert actual.tolist() == [[[30, 1, 2]]]


def test_conv_is_thread_safe(device):
    conv = nn.Conv(WEIGHTS, device=device)
    with ThreadPoolExecutor(4) as pool:
        for factor, actual in enumerate(pool.map(lambda factor: conv(X * factor), range(24))):
            assert_array_equal(actual, factor * compute_conv(X, WEIGHTS))


def test_conv_can_be_pickled_after_use():
    conv = nn.Conv(WEIGHTS, BIAS, device="cpu")
    conv.backward(X, conv(X))
    assert_array_equal(pickle.loads(pickle.dumps(conv))(X), EXPECTED_OUTPUT)
    assert conv.output_shape(X.shape) == EXPECTED_OUTPUT.shape


X_SHAPE_TEXT, WEIGHTS_SHAPE_TEXT = SHAPE_TEXTS = "(2, 4, 9, 20)", "(6, 4, 3, 3)"


@pytest.mark.parametrize(
    ("call", "expected_fragments"),
    [
        (lambda: nn.conv(X[:, :3], WEIGHTS), ["(2, 3, 9, 20)", WEIGHTS_SHAPE_TEXT, "3 channels"]),
        (lambda: nn.conv(X, WEIGHTS, layout="nhwc"), [*SHAPE_TEXTS, "20 channels in layout nhwc"]),
        (lambda: nn.conv(X, WEIGHTS, groups=2), [*SHAPE_TEXTS, "in 2 groups require 8"]),
        (lambda: nn.conv(X, WEIGHTS, groups=4), [*SHAPE_TEXTS, "4 does not divide 6"]),
        (
            lambda: nn.conv(X[0], WEIGHTS),
            ["(4, 9, 20)", WEIGHTS_SHAPE_TEXT, "(batch, channels, height, width)"],
        ),
        (lambda: nn.conv(X[:0], WEIGHTS), ["(0, 4, 9, 20)", "nonzero sizes"]),
        (lambda: nn.conv(X, WEIGHTS, dilations=5), [*SHAPE_TEXTS, "(11, 11)"]),
        (lambda: nn.conv(np.float64(X), WEIGHTS), [*SHAPE_TEXTS, "x is float64"]),
        (lambda: nn.conv(X, WEIGHTS_INT8), [*SHAPE_TEXTS, "weights is int8"]),
        (lambda: nn.conv(X, WEIGHTS, BIAS[:4]), ["(4,)", WEIGHTS_SHAPE_TEXT]),
        (lambda: nn.conv(X, WEIGHTS, np.float64(BIAS)), ["(6,)", WEIGHTS_SHAPE_TEXT, "float64"]),
        (lambda: nn.conv(X, WEIGHTS[0, 0]), ["1 to 3 kernel axes", "(3, 3)"]),
        (lambda: nn.conv("x.npy", WEIGHTS), ["x: expected a NumPy"]),
        (lambda: nn.conv(X, [[1], [1, 2]]), ["weights: expected a NumPy"]),
        (lambda: nn.conv(X, WEIGHTS, strides=0), ["strides", "from 1"]),
        (lambda: nn.conv(X, WEIGHTS, strides=1.5), ["strides", "an integer"]),
        (lambda: nn.conv(X, WEIGHTS, strides=2, pads="same"), ["'same' requires strides of 1, got (2, 2)"]),
        (lambda: nn.conv(X, WEIGHTS, pads=(1, 1, 1)), ["2 (one per axis), or 4"]),
        (lambda: nn.conv(X, WEIGHTS, pads=-1), ["pads", "from 0"]),
        (lambda: nn.conv(X, WEIGHTS, pads=65535), ["limit of 2^31"]),
        (lambda: nn.conv(X, WEIGHTS, layout="chw"), ["nchw or nhwc"]),
        (lambda: nn.conv(X, WEIGHTS, out=X), [X_SHAPE_TEXT, "(2, 6, 7, 18)"]),
        (lambda: nn.conv_backward(X, WEIGHTS, X), [*SHAPE_TEXTS, "(2, 6, 7, 18)"]),
        (lambda: nn.conv_backward(X, WEIGHTS, GRAD, out=X), ["three arrays"]),
        (lambda: nn.conv_transpose(X, WEIGHTS), [*SHAPE_TEXTS, "require 6"]),
        (lambda: nn.conv_transpose(GRAD, WEIGHTS, BIAS), ["(6,)", "expected (4,)"]),
        (lambda: nn.conv_transpose(GRAD, WEIGHTS, output_padding=1), ["less than the stride"]),
        (lambda: nn.conv_transpose(GRAD, WEIGHTS, pads=5), ["the output is empty"]),
        (lambda: nn.conv_int8(X, WEIGHTS_INT8, scale=1, shift=0), [*SHAPE_TEXTS, "x is float32"]),
        (lambda: nn.conv_int8(X_INT8, [[[[300]]]], scale=1, shift=0), ["weights is int64"]),
        (
            lambda: nn.conv_int8(X_INT8, WEIGHTS_INT8, BIAS, scale=1, shift=0),
            ["bias: expected integers", WEIGHTS_SHAPE_TEXT],
        ),
        (lambda: nn.conv_int8(X_INT8, WEIGHTS_INT8, scale=0.5, shift=0), ["scale: expected an integer"]),
        (lambda: nn.conv_int8(X_INT8, WEIGHTS_INT8, scale=1, shift=63), ["shift", "0 to 62"]),
        (
            lambda: nn.conv_int8(X_INT8, WEIGHTS_INT8, scale=1, shift=0, input_zero=128),
            ["input zero", "-128 to 127"],
        ),
        (lambda: nn.Conv(WEIGHTS_INT8), ["require scale and shift"]),
        (lambda: nn.im2col(X, (3, 3, 3)), [X_SHAPE_TEXT, "(3, 3, 3)"]),
        (lambda: nn.col2im(X[0], X.shape, 3), ["(4, 9, 20)", "(2, 36, 126)"]),
    ],
)
def test_invalid_arguments_raise_one_line_usage_error(call, expected_fragments):
    with pytest.raises(UsageError) as exception_info:
        call()
    message = str(exception_info.value)
    assert [fragment for fragment in expected_fragments if fragment not in message] == []
    assert "\n" not in message


def test_unknown_device_raises_instead_of_falling_back():
    with pytest.raises(DeviceError, match="no device matches"):
        nn.conv(X, WEIGHTS, device="nonexistent device")


@pytest.mark.expects_fallback
def test_layers_fall_back_to_numpy_without_pyopencl(spawn_cli):
    code = "import sys; sys.modules['pyopencl'] = None; from oclfilter import nn; "
    code += "print(nn.conv([[[1, 2]]], [[[3]]]))"
    exit_status, stdout, (warning,) = spawn_cli(code=code)
    assert (exit_status, stdout, "plain NumPy" in warning) == (0, "[[[3. 6.]]]\n", True)


def test_image_filters_do_not_import_layer_modules(spawn_cli):
    code = "import sys; from oclfilter.cli.main import run_command; run_command(); print(*sys.modules)"
    modules = spawn_cli("blur", "in.png", "out.png", code=code)[1].split()
    assert "oclfilter.runtime.opencl.device" in modules
    assert [
        name for name in modules if name.startswith("oclfilter") and (".nn" in name or ".layers" in name)
    ] == []
