"""Tiling of images that exceed a device's `max_buffer_bytes`, and buffer reuse between calls."""

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import to_device

import oclfilter
from support.oracle import BORDERS, assert_matches_oracle, make_random_image

MAX_BUFFER_BYTES = 40_000
ASYMMETRIC_MATRIX = np.arange(-3, 21).reshape(4, 6)


@pytest.fixture
def buffer_sizes(monkeypatch):
    """A list that receives the size in bytes of every `cl.Buffer` that is created during the test."""
    sizes, create_buffer = [], cl.Buffer

    def record_buffer(*arguments, **keywords):
        buffer = create_buffer(*arguments, **keywords)
        sizes.append(buffer.size)
        return buffer

    monkeypatch.setattr(cl, "Buffer", record_buffer)
    return sizes


@pytest.fixture
def limited_device(kernel_device, monkeypatch):
    """A device whose buffers are limited to MAX_BUFFER_BYTES."""
    monkeypatch.setattr(kernel_device, "max_buffer_bytes", MAX_BUFFER_BYTES)
    return kernel_device


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    "shape", [(701, 23, 3), (41, 503, 3), (4, 5001, 3)], ids=["tall", "wide", "four rows"]
)
def test_tiled_output_matches_oracle_within_the_buffer_limit(limited_device, buffer_sizes, shape, border):
    image = make_random_image(shape)
    options = {"border": border, "border_value": 9 if border == "constant" else 0}
    assert image.nbytes > MAX_BUFFER_BYTES
    actual = oclfilter.apply(image, ASYMMETRIC_MATRIX, device=limited_device, **options)
    assert_matches_oracle(actual, image, ASYMMETRIC_MATRIX, **options)
    assert max(buffer_sizes, default=0) <= MAX_BUFFER_BYTES


@pytest.mark.parametrize("shape", [(601, 19, 4), (25, 421, 4)], ids=["tall", "wide"])
def test_tiled_alpha_weighting_matches_reference(limited_device, shape):
    image, options = make_random_image(shape), {"border": "constant", "border_value": 200}
    image[image[..., 0] <= 200, -1] = 0
    actual = oclfilter.Filter("blur", device=limited_device, **options).with_alpha(image)
    expected = oclfilter.Filter("blur", device="reference", **options).with_alpha(image)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "matrix", [ASYMMETRIC_MATRIX, np.outer([1, 2, 1], np.arange(255))], ids=["dense", "separable"]
)
def test_device_array_is_split_into_strips_if_scratch_exceeds_the_limit(limited_device, buffer_sizes, matrix):
    image = make_random_image((1201, 9, 3))
    device_image = to_device(cl.CommandQueue(limited_device.context), image)
    output = oclfilter.apply(device_image, matrix, border="wrap", device=limited_device)
    assert_matches_oracle(output.get(), image, matrix, border="wrap")
    # A CPU kernel's scratch holds line buffers, whose size does not depend on the strip height.
    if limited_device.target.kernel_family != "cpu":
        assert max(buffer_sizes) <= MAX_BUFFER_BYTES


def test_tiles_run_after_the_main_thread_has_exited(spawn_cli):
    code = f"""
import threading, numpy, oclfilter

def filter_after_main_thread_exits():
    threading.main_thread().join()
    from oclfilter.runtime.discovery import find_device
    find_device("cpu").max_buffer_bytes = {MAX_BUFFER_BYTES}
    print(oclfilter.apply(numpy.full((701, 23, 3), 7, "u1"), "blur", device="cpu").min())

threading.Thread(target=filter_after_main_thread_exits).start()
"""
    assert spawn_cli(code=code) == (0, "7\n", [])


def test_repeated_calls_reuse_buffers(limited_device, buffer_sizes):
    image = make_random_image((701, 23, 3))
    image_filter = oclfilter.Filter(ASYMMETRIC_MATRIX, device=limited_device)
    for _ in range(20):  # each stream in the pool allocates its buffers on first use
        buffer_sizes.clear()
        image_filter(image)
        if not buffer_sizes:
            break
    assert not buffer_sizes
