"""Strip-wise access to images that may not fit in memory: `LazyRows` sources, transforms and iteration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from ..ir.dtypes import NDArray
from ..ir.lazy_rows import ImageData, LazyRows
from ..utils.integers import round_up, split_range
from ..utils.thread_pool import map_ordered
from .context import CodecContext

_STRIP_BYTES = 4 << 20


def map_rows(samples: ImageData, transform: Callable[[NDArray], NDArray]) -> ImageData:
    """Applies `transform`, lazily for `LazyRows`. Each output row must depend only on its input row."""
    if isinstance(samples, LazyRows):
        output_pixel = transform(samples.dummy_pixel)
        shape = *samples.shape[:2], output_pixel.shape[2]
        return replace(
            samples, shape=shape, dtype=output_pixel.dtype, read=lambda rows: transform(samples.read(rows))
        )
    return transform(samples)


def flip_vertically(samples: ImageData) -> ImageData:
    """Reverses the row order. A sequential `LazyRows` is read into memory."""
    if isinstance(samples, LazyRows) and not samples.is_sequential:
        height = len(samples)
        return replace(samples, read=lambda rows: samples[height - rows.stop : height - rows.start][::-1])
    return samples[:][::-1]


def open_raw_rows(file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> LazyRows:
    """Returns lazy access to uncompressed, contiguous rows that start at `offset` in `file`.

    This avoids mmap, which would count toward resident memory and raise SIGBUS if the file were truncated.
    """

    def read_rows(rows: slice) -> NDArray:
        pixels = np.empty((rows.stop - rows.start, *shape[1:]), dtype)
        file.seek(offset + rows.start * pixels[0].nbytes)
        if file.readinto(pixels) != pixels.nbytes:  # type: ignore[attr-defined]
            raise EOFError("pixel data is truncated")
        return pixels

    return LazyRows(shape, dtype, read_rows)


def wrap_sequential_decoder(
    start_decoder: Callable[[], Iterator[NDArray]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> LazyRows:
    """Adapts a decoder that yields strips from top to bottom. Seeking backward restarts the decoder."""
    cache: list[tuple[int, NDArray]] = []  # (first row, pixels) of the last read and the last decoded strip
    decoder, decoder_row = start_decoder(), 0

    def read_rows(rows: slice) -> NDArray:
        nonlocal cache, decoder, decoder_row
        pixels, next_row = np.empty((rows.stop - rows.start, *shape[1:]), dtype), rows.start
        while next_row < rows.stop:
            for first_row, strip in cache:
                if first_row <= next_row < first_row + len(strip):
                    overlap = strip[next_row - first_row : rows.stop - first_row]
                    pixels[next_row - rows.start :][: len(overlap)] = overlap
                    next_row += len(overlap)
                    break
            else:
                if next_row < decoder_row:
                    decoder, decoder_row = start_decoder(), 0
                cache = [(decoder_row, next(decoder))]
                decoder_row += len(cache[0][1])
        cache = [(rows.start, pixels), *cache[-1:]]
        return pixels

    return LazyRows(shape, dtype, read_rows, is_sequential=True)


def iter_strips(samples: ImageData, context: CodecContext, row_multiple: int = 1) -> Iterator[NDArray]:
    """Yields strips from top to bottom, prefetching one lazy strip on another thread.

    The height of every strip except the last is a multiple of `row_multiple`.
    """
    if not isinstance(samples, LazyRows) and samples.nbytes <= _STRIP_BYTES:
        yield samples
        context.report_progress(samples.nbytes)
        return
    is_lazy = isinstance(samples, LazyRows)
    rows_per_read = max(_STRIP_BYTES * len(samples) // samples.nbytes, getattr(samples, "min_strip_rows", 1))

    def read_strip(rows: slice) -> NDArray:
        if row_multiple <= rows_per_read or not is_lazy:
            return samples[rows]
        # Assemble a row of tiles from smaller reads, so that upstream stages need not each buffer one.
        strip = np.empty((rows.stop - rows.start, *samples.shape[1:]), samples.dtype)
        for chunk in split_range(len(strip), rows_per_read):
            strip[chunk] = samples[rows.start + chunk.start : rows.start + chunk.stop]
        return strip

    row_ranges = split_range(len(samples), round_up(rows_per_read, row_multiple))
    thread_count = 1 if is_lazy and context.thread_count else 0
    for strip in map_ordered(read_strip, row_ranges, thread_count, prefetch_count=1):
        yield strip
        context.report_progress(strip.nbytes)
