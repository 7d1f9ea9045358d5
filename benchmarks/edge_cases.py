"""Benchmark cases for array shapes, views and options that no kernel was tuned for."""

import math

import numpy as np

import oclfilter
from oclfilter.ir.options import BORDERS, DEPTHS, ROUNDINGS

from .filter_cases import FilterCase
from .inputs import make_tiled_photo

DEFAULT_IMAGE_SIZE = 2503, 1601
_DENSE_MATRIX = np.random.default_rng(0).integers(1, 32, (5, 5))
FILTER_CASES = [
    FilterCase("dense", _DENSE_MATRIX / _DENSE_MATRIX.sum()),
    FilterCase("blur", 0.6),
    FilterCase("blur", 3),
    FilterCase("box", 15),
    FilterCase("median", 3),
    FilterCase("erode", 3),
    FilterCase("dilate", 15),
    FilterCase("sobel"),
]
# A peer that lacks an option runs with its default, which costs no more.
OPTION_CASES = [
    *({"border": name} for name in BORDERS),
    *({"rounding": name} for name in ROUNDINGS[1:]),
    *({"depth": name} for name in DEPTHS[2:]),
]


def _make_reshaped_photo(width, height, channel_count):
    """Fills the shape with a photograph's samples in row-major order, offset by one for each channel."""
    pixel_count = height * width
    samples = np.resize(make_tiled_photo(*DEFAULT_IMAGE_SIZE, 1), pixel_count + channel_count)
    planes = [samples[index : index + pixel_count].reshape(height, width) for index in range(channel_count)]
    return np.dstack(planes) if channel_count > 1 else planes[0]


def iter_shapes(size):
    """Yields (name, image). All but the last have about as many samples as a gray image of `size`."""
    sample_count = math.prod(size or DEFAULT_IMAGE_SIZE)
    for channel_count, height in ((1, 1), (1, 23), (3, 23)):
        width = sample_count // height // channel_count
        yield f"height {height}, {channel_count}-channel", _make_reshaped_photo(width, height, channel_count)
    for channel_count, width in ((1, 1), (1, 5), (3, 5), (1, 23), (1, 100), (3, 23)):
        height = sample_count // width // channel_count
        yield f"width {width}, {channel_count}-channel", _make_reshaped_photo(width, height, channel_count)
    for channel_count in (2, 7, 64):
        width = height = math.isqrt(sample_count // channel_count) | 1
        yield f"{channel_count} channels", _make_reshaped_photo(width, height, channel_count)
    yield "320x240 RGB", make_tiled_photo(320, 240, 3)


def iter_views(size):
    """Yields (name, image) for non-contiguous views and for other dtypes."""
    image = make_tiled_photo(*size or DEFAULT_IMAGE_SIZE, 3)
    yield "cropped", image[50:-50, 50:-50]
    yield "flipped vertically", image[::-1]
    yield "flipped horizontally", image[:, ::-1]
    yield "BGR", image[..., ::-1]
    yield "one channel", image[..., 1]
    yield "stride 2", image[::2, ::2]
    yield "transposed", image.swapaxes(0, 1)
    yield "transposed gray", image[..., 1].copy().T
    yield "planar", image.transpose(2, 0, 1).copy().transpose(1, 2, 0)
    yield "int16", image[..., 1].astype(np.int16)
    yield "float64", image[..., 1] / 255


def iter_options(size):
    """Yields (name, image, options)."""
    image = make_tiled_photo(*size or DEFAULT_IMAGE_SIZE, 3)
    for options in OPTION_CASES:
        yield " ".join(*options.items()), image, options


def check_against_reference(spec, options, image, output):
    """Compares rows 64 to 79 with the reference device's result for the first 160 rows of `image`."""
    expected = oclfilter.apply(image[:160], spec, device="reference", **options)[64:80]
    error = np.abs(output[64:80] - expected.astype(float)).max()
    tolerance = 1e-2 if expected.dtype.kind == "f" else 1
    if not error <= tolerance:
        raise SystemExit(
            f"{options or spec}: output differs from the reference by {error}, tolerance is {tolerance}"
        )
