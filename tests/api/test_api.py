"""`apply` and `Filter` on NumPy arrays: filter specifications, strides, dtypes, threads and errors."""

import inspect
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oclfilter
from oclfilter.runtime.opencl.program import Program
from oclfilter.utils.array_copy import make_contiguous
from support.oracle import assert_matches_oracle, compute_expected, make_random_image

BLUR = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])
MAX_LAUNCH_STACK_DEPTH = 10


def test_all_filter_specification_types_are_accepted(tmp_path):
    matrix_path, matrix_json = tmp_path / "k.json", str(BLUR.tolist())
    matrix_path.write_text(matrix_json)
    image = make_random_image((9, 40, 3))
    factors = {"row": BLUR[0], "column": (1, 4, 6, 4, 1)}
    for spec in (
        "blur",
        BLUR,
        BLUR.tolist(),
        list(BLUR),
        factors,
        matrix_path,
        str(matrix_path),
        matrix_json,
    ):
        assert_matches_oracle(oclfilter.apply(image, spec), image, BLUR)


@pytest.mark.parametrize(
    "make_view",
    [
        pytest.param(lambda image: image[::-1, ::2], id="reversed rows"),
        pytest.param(lambda image: image[2:-3, 5:-1, ::-1], id="reversed channels"),
        pytest.param(lambda image: image[..., 1], id="channel index"),
        pytest.param(lambda image: image[..., :1], id="channel slice"),
        pytest.param(np.asfortranarray, id="fortran order"),
        pytest.param(lambda image: np.broadcast_to(image[:1], image.shape), id="broadcast"),
        pytest.param(
            lambda image: np.frombuffer(b"\0" + image.tobytes(), image.dtype, offset=1).reshape(image.shape),
            id="unaligned",
        ),
    ],
)
@pytest.mark.parametrize("depth", ["u8", "u16"])
def test_strided_input_is_filtered_and_not_modified(device, make_view, depth):
    image = make_view(make_random_image((20, 50, 3), depth))
    original = image.copy()
    assert_matches_oracle(oclfilter.apply(image, "blur", device=device), original, BLUR)
    np.testing.assert_array_equal(image, original)


@pytest.mark.parametrize("steps", ["blur", ["blur", "median"], "box:size=31"])
@pytest.mark.parametrize("border", ["replicate", "wrap", "undefined"])
def test_pixels_outside_a_slice_do_not_affect_the_output(any_device, steps, border):
    view = make_random_image((60, 90, 4))[7:-5, 9:-11]
    image_filter = oclfilter.Filter(steps, border=border, device=any_device)
    np.testing.assert_array_equal(image_filter(view), image_filter(view.copy()))
    np.testing.assert_array_equal(image_filter.with_alpha(view), image_filter.with_alpha(view.copy()))


@pytest.mark.parametrize("axis_order", [(1, 0, 2), (2, 0, 1), (0, 1, 2)])
@pytest.mark.parametrize("dtype", ["u1", ">u2", "f8"])
def test_large_strided_input_and_out_are_copied_completely(axis_order, dtype):
    shape = 1100, 1300, 3

    def make_strided_array():
        return np.zeros(np.take(shape, axis_order), dtype).transpose(np.argsort(axis_order))[::-1, :, ::-1]

    image, expected = make_strided_array(), make_random_image(shape)
    image[...] = expected
    np.testing.assert_array_equal(oclfilter.apply(image, "identity", out=make_strided_array()), expected)


def test_out_may_be_unaligned_strided_or_the_input(device):
    image = make_random_image((200, 150, 3))
    expected = compute_expected(image, BLUR)
    blur = oclfilter.Filter("blur", device=device)
    sentinel = 77
    padded_buffer = np.full(image.size + 200, sentinel, np.uint8)
    unaligned_out = padded_buffer[101:-99].reshape(image.shape)
    strided_out = np.empty((200, 300, 3), np.uint8)[:, ::2]
    for out in (unaligned_out, strided_out, image):
        assert blur(image, out=out) is out
        np.testing.assert_array_equal(out, expected)
    assert set(padded_buffer[:101]) == set(padded_buffer[-99:]) == {sentinel}


@pytest.mark.parametrize(
    ("input_values", "input_dtype", "expected_values", "expected_dtype"),
    [
        ([False, True], bool, [0, 255], np.uint8),
        ([-0.5, 1e6], np.float64, [-0.5, 1e6], np.float64),
        ([-0.5, 2], np.float16, [-0.5, 2], np.float32),
        ([-128, 127], np.int8, [-128, 127], np.int16),
        ([0, 255], np.int64, [0, 255], np.int16),
        ([0, 65535], np.int32, [0, 65535], np.uint16),
        ([0, 255], np.uint32, [0, 255], np.uint16),
        ([1, 65280], ">u2", [1, 65280], np.uint16),
    ],
)
def test_dtype_without_a_kernel_is_converted(input_values, input_dtype, expected_values, expected_dtype):
    actual = oclfilter.apply(np.array([input_values], input_dtype), "identity", device="reference")
    assert (actual.tolist(), actual.dtype) == ([expected_values], expected_dtype)


def test_filter_is_picklable_after_use():
    image = make_random_image((9, 40, 3))
    blur = oclfilter.Filter("blur", border="wrap", device="cpu")
    blur(image)
    assert_matches_oracle(pickle.loads(pickle.dumps(blur))(image), image, BLUR, border="wrap")


def test_filter_is_thread_safe(device):
    blur = oclfilter.Filter("blur", device=device)
    images = [make_random_image((10 + index, 90 - index, 3), seed=index) for index in range(8)] * 8
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(blur, images))
    for image, output in zip(images, outputs, strict=True):
        assert_matches_oracle(output, image, BLUR)


@pytest.mark.parametrize("device_name", ["auto", "cpu"])
def test_warm_call_launches_its_kernel_within_the_stack_depth_limit(monkeypatch, device_name):
    """Counts oclfilter's Python frames from `apply` to the caller of the `cl.Kernel`, inclusive."""
    image = make_random_image((9, 40, 3))
    oclfilter.apply(image, "blur", device=device_name)  # builds the kernel and fills the caches
    get_kernel, call_stacks = Program.get_kernel, []

    def get_recording_kernel(program, *arguments):
        kernel = get_kernel(program, *arguments)

        def record_launch(*kernel_arguments, **keywords):
            call_stacks.append(list_oclfilter_frames())
            return kernel(*kernel_arguments, **keywords)

        return record_launch

    monkeypatch.setattr(Program, "get_kernel", get_recording_kernel)
    assert_matches_oracle(oclfilter.apply(image, "blur", device=device_name), image, BLUR)
    (call_stack,) = call_stacks
    assert call_stack[0] == "apply"
    assert len(call_stack) <= MAX_LAUNCH_STACK_DEPTH, " -> ".join(call_stack)


def list_oclfilter_frames():
    """Returns the names of oclfilter's functions on the current call stack, outermost first."""
    return [
        frame.f_code.co_qualname
        for frame, *_ in reversed(inspect.stack(context=0))
        if frame.f_globals.get("__name__", "").startswith("oclfilter.")
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"filter": "blurr"}, "did you mean 'blur'"),
        ({"filter": None}, "expected a list"),
        ({"filter": "missing.json"}, "cannot read the matrix file"),
        ({"boarder": "wrap"}, "did you mean 'border'"),
        ({"border": "mirror"}, "expected one of replicate, constant"),
        ({"border": "constant", "border_value": 256}, "from 0 to 255"),
        ({"border": "constant", "border_value": 0.5}, "expected an integer .* got 0.5"),
        ({"border_value": 5}, "add --border constant"),
        ({"scale": float("nan")}, "finite"),
        ({"offset": "5 -DX"}, "expected a number"),
        ({"range": "1"}, "expected LO:HI"),
        ({"range": (1, 1)}, "two different values"),
        ({"range": (0, 1), "depth": "s16"}, "needs --depth u8 or u16"),
        ({"image": make_random_image((3, 3), "f32"), "depth": "u8"}, "--range 0:1"),
        ({"image": [[1]]}, "expected a NumPy, pyopencl or Dask array"),
        ({"image": np.zeros(5)}, r"got \(5,\)"),
        ({"image": np.zeros((0, 5))}, r"expected a non-empty shape .* got \(0, 5\)"),
        ({"image": np.zeros((2, 2), complex)}, "cannot filter complex128"),
        ({"image": np.array([[-1, 40000]])}, "neither u16 nor s16"),
        ({"image": np.array([[1e300]])}, "too large for f32"),
        ({"out": np.zeros((3, 3), np.int16)}, "expected uint8 of shape"),
        ({"out": np.broadcast_to(np.uint8(0), (3, 3))}, "read-only"),
        ({"device": 1.5}, "expected auto, gpu"),
    ],
)
def test_invalid_argument_raises_usage_error(arguments, expected_message):
    with pytest.raises(oclfilter.UsageError, match=expected_message):
        oclfilter.apply(**{"image": make_random_image((3, 3)), "filter": "blur"} | arguments)


def test_mutable_matrix_is_parsed_on_every_call():
    image, matrix = make_random_image((5, 9)), [[1, 2]]
    for weight in (2, 3):
        matrix[0][1] = weight
        assert_matches_oracle(oclfilter.apply(image, matrix, device="reference"), image, matrix)


def test_generator_is_rejected_as_a_matrix():
    with pytest.raises(oclfilter.MatrixError, match="expected a list"):
        oclfilter.apply(make_random_image((5, 9)), (row for row in [[1, 2]]))


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4, 5), (2, 0, 3), (300, 5, 3)])
def test_make_contiguous_accepts_any_shape_and_raises_on_overflow(shape):
    values = np.arange(math.prod(shape), dtype=float).reshape(shape).T
    actual = make_contiguous(values, np.float32)
    assert (actual.dtype, actual.flags.c_contiguous, actual.tolist()) == (np.float32, True, values.tolist())
    if values.size:
        with pytest.raises(FloatingPointError):
            make_contiguous(np.full(shape, 1e300), np.float32)
