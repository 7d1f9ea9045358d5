"""Filtering pyopencl arrays on their own device and queue, without transfers to the host."""

from functools import cache

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import Array, empty, to_device
from pyopencl.tools import ImmediateAllocator, MemoryPool

import oclfilter
from oclfilter.execution import lowering
from oclfilter.execution.compilation import clear_compiled_variants
from oclfilter.filters.registry import load_preset
from oclfilter.runtime.discovery import find_device
from support.oracle import BORDERS, assert_matches_oracle, compute_expected_with_alpha, make_random_image

BLUR = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])


def load_preset_matrix(name):
    (node,) = load_preset(name).nodes
    return node.operation.matrix.dense


@cache
def get_user_context(cl_device):
    """Returns a context that the caller owns. Tests share it, because programs are built per context."""
    return cl.Context([cl_device])


@pytest.fixture
def queue(kernel_device):
    return cl.CommandQueue(get_user_context(kernel_device.cl_device))


@pytest.fixture
def cpu_queue():
    return cl.CommandQueue(get_user_context(find_device("cpu").cl_device))


@pytest.mark.parametrize("border", BORDERS)
def test_output_is_a_pyopencl_array_on_the_input_queue(kernel_device, queue, border):
    for shape in ((37, 131, 3), (5, 5, 3)):
        image = make_random_image(shape)
        output = oclfilter.apply(to_device(queue, image), "blur", border=border, device=kernel_device)
        assert (type(output), output.queue) == (Array, queue)
        assert_matches_oracle(output.get(), image, BLUR, border=border)


@pytest.mark.parametrize(
    ("preset_name", "shape", "input_depth", "output_depth"),
    [
        ("blur", (40, 700, 3), "u8", "same"),
        ("smooth-more", (40, 700), "u8", "same"),
        ("sobel-x", (40, 700), "u8", "s16"),
        ("sharpen", (40, 300, 3), "u16", "same"),
        ("blur", (40, 300), "f32", "same"),
    ],
)
def test_out_slice_at_any_alignment_is_written_only_within_its_bounds(
    kernel_device, queue, preset_name, shape, input_depth, output_depth
):
    image, matrix = make_random_image(shape, input_depth), load_preset_matrix(preset_name)
    image_filter = oclfilter.Filter(preset_name, depth=output_depth, device=kernel_device)
    background = make_random_image(shape, input_depth if output_depth == "same" else output_depth, seed=1)
    width = shape[1]
    for offset in range(17):
        input_slice = np.s_[offset:-3, offset : width - 20]
        output_slice = np.s_[2 : 39 - offset, 17 - offset : width - 3 - 2 * offset]
        device_output = to_device(queue, background)
        image_filter(to_device(queue, image)[input_slice], out=device_output[output_slice])
        actual = device_output.get()
        assert_matches_oracle(actual[output_slice], image[input_slice], matrix, depth=output_depth)
        actual[output_slice] = background[output_slice]
        np.testing.assert_array_equal(actual, background)


@pytest.mark.parametrize("depth", ["u8", "u16", "f32"])
@pytest.mark.parametrize("sample_offset", [0, 1, 2, 4])
def test_array_may_start_at_any_sample_offset(kernel_device, queue, depth, sample_offset):
    image = make_random_image((9, 67, 4), depth)
    samples = to_device(queue, np.append(image.flat[:sample_offset], image))
    out = empty(queue, samples.shape, samples.dtype)[sample_offset:].reshape(image.shape)
    oclfilter.apply(samples[sample_offset:].reshape(image.shape), "blur", out=out, device=kernel_device)
    assert_matches_oracle(out.get(), image, BLUR)


def test_matrix_too_large_to_inline_supports_slices(kernel_device, queue):
    image, matrix = make_random_image((30, 60, 2)), np.random.default_rng(0).integers(-3, 9, (17, 17))
    output = to_device(queue, image)
    oclfilter.apply(to_device(queue, image)[3:, 5:], matrix, out=output[1:-2, 2:-3], device=kernel_device)
    assert_matches_oracle(output.get()[1:-2, 2:-3], image[3:, 5:], matrix)


def test_out_may_be_the_input(kernel_device, queue):
    image = make_random_image((50, 90, 3))
    device_image = to_device(queue, image)
    output = oclfilter.apply(device_image, "blur", out=device_image, border="undefined", device=kernel_device)
    assert output is device_image
    assert_matches_oracle(device_image.get(), image, BLUR, border="undefined")


def test_out_may_be_a_sub_buffer_of_the_input(kernel_device, queue):
    image = make_random_image((50, 90, 3))
    device_image = to_device(queue, image)
    alias = Array(queue, image.shape, image.dtype, data=device_image.data.get_sub_region(0, image.nbytes))
    output = oclfilter.apply(device_image, "blur", out=alias, device=kernel_device)
    assert_matches_oracle(output.get(), image, BLUR)


def test_out_may_alias_the_input_in_shared_virtual_memory(cpu_queue):
    image = make_random_image((50, 90, 3))
    memory = cl.csvm_empty(cpu_queue.context, image.shape, image.dtype)
    device_image, alias = (Array(cpu_queue, image.shape, image.dtype, data=cl.SVM(memory)) for _ in range(2))
    device_image.set(image)
    assert_matches_oracle(oclfilter.apply(device_image, "blur", out=alias).get(), image, BLUR)


def test_in_place_filter_does_not_allocate_from_the_memory_pool(kernel_device, queue):
    """The pool could reuse a temporary buffer while the kernel is still running."""
    pool = MemoryPool(ImmediateAllocator(queue))
    device_image = to_device(queue, make_random_image((50, 90, 3)), allocator=pool)
    oclfilter.apply(device_image, "blur", out=device_image, device=kernel_device).finish()
    assert (pool.active_blocks, pool.held_blocks) == (1, 0)


def test_undefined_border_region_is_converted_to_the_output_depth(kernel_device, queue):
    image, options = make_random_image((9, 40)), {"border": "undefined", "depth": "u16"}
    output = oclfilter.apply(to_device(queue, image), "blur", device=kernel_device, **options)
    assert_matches_oracle(output.get(), image, BLUR, **options)


@pytest.mark.parametrize("copy_bytes_per_launch", [0, 1 << 30], ids=["four region copies", "one full copy"])
@pytest.mark.parametrize("depth", ["same", "u16"])
def test_both_undefined_border_strategies_match_oracle(
    kernel_device, queue, monkeypatch, copy_bytes_per_launch, depth
):
    monkeypatch.setitem(lowering._COPY_BYTES_PER_LAUNCH, kernel_device.type, copy_bytes_per_launch)
    clear_compiled_variants()  # a cached execution plan may use the other strategy
    image, matrix = make_random_image((37, 61, 3)), [[1, 2, 3, 4], [5, 6, 7, 9], [1, 0, 0, 2]]
    options = {"border": "undefined", "depth": depth}
    output = oclfilter.apply(to_device(queue, image), matrix, device=kernel_device, **options)
    assert_matches_oracle(output.get(), image, matrix, **options)


def test_out_of_order_queue_is_supported(kernel_device):
    properties = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    queue = cl.CommandQueue(get_user_context(kernel_device.cl_device), properties=properties)
    blur = oclfilter.Filter("blur", device=kernel_device)
    images = [make_random_image((200, 300, 3), seed=index) for index in range(8)]
    device_images = [to_device(queue, image) for image in images]
    outputs = [blur(device_image, out=device_image) for device_image in device_images]
    for image, output in zip(images, outputs, strict=True):
        assert_matches_oracle(output.get(), image, BLUR)


def test_with_alpha_matches_oracle(kernel_device, queue):
    image = make_random_image((9, 45, 4))
    image[:6, :20, -1] = 0
    output = oclfilter.Filter("blur", device=kernel_device).with_alpha(to_device(queue, image))
    np.testing.assert_array_equal(output.get(), compute_expected_with_alpha(image, BLUR))


def test_kernel_waits_for_the_input_events_without_blocking_the_host(kernel_device, queue):
    image, start_event = make_random_image((20, 50, 3)), cl.UserEvent(queue.context)
    device_image = to_device(queue, np.zeros_like(image))
    blur = oclfilter.Filter("blur", device=kernel_device)
    blur(device_image).finish()  # builds the kernel
    upload_queue = cl.CommandQueue(queue.context)
    device_image.add_event(
        cl.enqueue_copy(upload_queue, device_image.data, image, is_blocking=False, wait_for=[start_event])
    )
    upload_queue.flush()
    try:
        output = blur(device_image)
        for _ in range(20):
            blur(device_image, out=output)
    finally:
        start_event.set_status(cl.command_execution_status.COMPLETE)
    assert_matches_oracle(output.get(), image, BLUR)


@pytest.mark.parametrize("preset_name", ["blur", "smooth-more"])
def test_sample_offsets_above_2_to_the_31_do_not_overflow(kernel_device, queue, preset_name):
    """The rows are 2^29 samples apart, so most pages of the buffers are never accessed."""
    row_count, pitch = 5, 1 << 29
    if kernel_device.max_buffer_bytes < row_count * pitch:
        pytest.skip(f"max_buffer_bytes is less than {row_count * pitch}")
    image, matrix = make_random_image((row_count, 3000, 3)), load_preset_matrix(preset_name)

    def allocate_pitched_array():
        buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, row_count * pitch)
        return Array(queue, image.shape, image.dtype, data=buffer, offset=1 << 28, strides=(pitch, 3, 1))

    device_image, output = allocate_pitched_array(), allocate_pitched_array()
    for y, row in enumerate(image):
        device_image[y].set(row)
    image_filter = oclfilter.Filter(preset_name, device=kernel_device)
    image_filter(device_image, out=output)
    assert_matches_oracle(np.array([output[y].get() for y in range(row_count)]), image, matrix)
    image_filter(device_image[4:], out=output[4:])
    assert_matches_oracle(output[4].get()[None], image[4:], matrix)


@pytest.mark.parametrize("border", ["constant", "undefined", "crop"])
def test_tall_single_column_image_matches_oracle(kernel_device, queue, border):
    image = make_random_image((3000, 1, 3))
    matrix = [[1], [2], [5], [3]] if border == "crop" else [[1, 2], [3, 4], [5, 7]]
    output = oclfilter.apply(to_device(queue, image)[5:], matrix, border=border, device=kernel_device)
    assert_matches_oracle(output.get(), image[5:], matrix, border=border)


def test_invalid_arguments_raise_usage_error(cpu_queue):
    host_image = make_random_image((6, 8, 3))
    image = to_device(cpu_queue, host_image)
    other_context_array = empty(cl.CommandQueue(cl.Context([cpu_queue.device])), image.shape, image.dtype)
    for array, options, expected_message in (
        (image[:, ::2], {}, "image: the rows .* must be contiguous"),
        (image[::-1], {}, "in ascending order"),
        (image[0, 0], {}, r"expected a non-empty shape \(height, width\)"),
        (image.with_queue(None), {}, "has no queue"),
        (to_device(cpu_queue, np.zeros((4, 4))), {}, "got float64; convert"),
        (image, {"out": host_image}, "out: expected a pyopencl array"),
        (image, {"out": other_context_array}, "in the image's context"),
        (image, {"out": image[1:]}, r"out: expected uint8 of shape \(6, 8, 3\)"),
        (image, {"device": "reference"}, "not on reference"),
        (host_image, {"out": image}, "out: expected a NumPy array"),
    ):
        with pytest.raises(oclfilter.UsageError, match=expected_message):
            oclfilter.apply(array, "blur", **options)
    with pytest.raises(oclfilter.UsageError, match="2 or 4 channels"):
        oclfilter.Filter("blur").with_alpha(image)
