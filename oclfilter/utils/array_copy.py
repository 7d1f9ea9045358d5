"""Memory layout queries, and copies between layouts that are up to five times faster than NumPy's."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from .integers import MAX_AXIS_LENGTH, ceil_div, split_range
from .system import get_cpu_count
from .thread_pool import map_ordered

_TRANSPOSE_ROW_SAMPLES_THRESHOLD = 32
_MIN_TRANSPOSE_HEIGHT = 2048
_MAX_TRANSPOSE_HEIGHT = MAX_AXIS_LENGTH // (2 * _TRANSPOSE_ROW_SAMPLES_THRESHOLD)
_TILE_SAMPLES = 1 << 18  # a tile stays in the CPU cache while its channels are copied one at a time
_TRANSPOSED_TILE_WIDTH = 256  # in pixels, for copies in which either array is column-major
_MAX_PER_CHANNEL_COPY_CHANNELS = 8  # NumPy's inner loop setup, once per pixel, dominates up to this count
_MIN_BYTES_PER_THREAD = 2 << 20  # amortizes thread creation
_DEFAULT_MAX_THREADS = 4  # more threads would contend for the GIL


def should_transpose(height: int, row_samples: int) -> bool:
    """Returns True for a tall, narrow image: a row shorter than a SIMD vector costs as much as a long one."""
    return (
        row_samples < _TRANSPOSE_ROW_SAMPLES_THRESHOLD
        and _MIN_TRANSPOSE_HEIGHT <= height <= _MAX_TRANSPOSE_HEIGHT
    )


def get_row_pitch(pixels: np.ndarray) -> int | None:
    """Returns the row stride in samples, or None unless `pixels` is laid out like an aligned, rectangular
    slice of a C-contiguous array."""
    _, width, channels = pixels.shape
    if not pixels.flags.aligned:
        return None
    if pixels.flags.c_contiguous:
        return int(width * channels)
    pitch_pixels, remainder = divmod(pixels.strides[0], channels * pixels.itemsize)
    is_rectangular_slice = (
        pixels[0].flags.c_contiguous
        and not remainder
        and width <= pitch_pixels <= MAX_AXIS_LENGTH // channels
    )
    return pitch_pixels * channels if is_rectangular_slice else None


def get_flat_memory_view(pixels: np.ndarray) -> np.ndarray:
    """Returns a contiguous view from the first sample to the last. `pixels` must have a row pitch."""
    if pixels.flags.c_contiguous:
        return pixels
    sample_count = (len(pixels) - 1) * pixels.strides[0] // pixels.itemsize + pixels[0].size
    return as_strided(pixels, (sample_count,), (pixels.itemsize,), writeable=False)


def copy_array(source: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Returns a new C-contiguous array."""
    destination = np.empty(source.shape, source.dtype if dtype is None else dtype)
    copy_into(destination, source)
    return destination


def make_contiguous(source: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """Returns `source` if it is C-contiguous and has `dtype`, and a copy otherwise."""
    is_compatible = source.flags.c_contiguous and (dtype is None or source.dtype == dtype)
    return source if is_compatible else copy_array(source, dtype)


def copy_into(destination: np.ndarray, source: np.ndarray, max_threads: int = _DEFAULT_MAX_THREADS) -> None:
    """Copies an array of any shape, with a fast path for (height, width, channels).

    Raises FloatingPointError if the dtype conversion overflows.
    """
    if source.ndim != 3 or not source.size:
        _assign_samples(destination, source)
        return
    height, width, channels = source.shape
    has_contiguous_rows = (
        source[0].flags.c_contiguous and destination[0].flags.c_contiguous and width * channels > 1
    )
    if has_contiguous_rows and source.dtype == destination.dtype:
        destination[...] = source
        return
    is_transposed = any(abs(array.strides[0]) < abs(array.strides[1]) for array in (source, destination))
    channel_indices: Any = (
        [...] if has_contiguous_rows or channels > _MAX_PER_CHANNEL_COPY_CHANNELS else range(channels)
    )
    tile_pixels = max(1, _TILE_SAMPLES // channels)
    tile_width = min(
        width, max(_TRANSPOSED_TILE_WIDTH, tile_pixels // height) if is_transposed else tile_pixels
    )
    tiles = [
        (rows, columns)
        for rows in split_range(height, max(1, tile_pixels // tile_width))
        for columns in split_range(width, tile_width)
    ]

    def copy_tiles(partition: slice) -> None:
        for rows, columns in tiles[partition]:
            for channel in channel_indices:
                _assign_samples(destination[rows, columns, channel], source[rows, columns, channel])

    byte_count = max(source.nbytes, destination.nbytes)
    thread_count = max(1, min(get_cpu_count(), max_threads, byte_count // _MIN_BYTES_PER_THREAD))
    list(map_ordered(copy_tiles, split_range(len(tiles), ceil_div(len(tiles), thread_count)), thread_count))


@np.errstate(over="raise", under="ignore")
def _assign_samples(destination: np.ndarray, source: np.ndarray) -> None:
    destination[...] = source
