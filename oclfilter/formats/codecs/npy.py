"""NumPy .npy codec: any sample type and channel count, no metadata. A leading fourth axis indexes pages."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.lazy_rows import ImageData, LazyRows
from ...utils.array_copy import make_contiguous
from ...utils.warning_capture import suppress_warnings
from ..bit_depth import convert_to_common_dtype
from ..context import CodecContext, UnsupportedImageError
from ..frame import ColorModel, Frame, SourceEncoding
from ..registry import Format
from ..strips import iter_strips, open_raw_rows

_HEADER_READER_BY_VERSION = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    shape, is_fortran_order, dtype = _read_header(file)
    if len(shape) not in (2, 3, 4) or dtype.kind not in "biuf" or 0 in shape:
        raise UnsupportedImageError(
            f"unsupported array of dtype {dtype} and shape {shape}; "
            "save a numeric array of shape (height, width[, channels]) or (pages, height, width, channels)"
        )
    stack_shape = shape if len(shape) == 4 else (1, *shape, 1)[:4]
    page_count, height, width, channel_count = stack_shape
    bytes_per_pixel = channel_count * dtype.itemsize
    if not (is_streamed := context.should_stream(page_count * height * width, bytes_per_pixel)):
        context.check_size(width, height, page_count, bytes_per_pixel)
    data_offset, page_bytes = _get_data_offset(file, shape, dtype), height * width * bytes_per_pixel

    def open_page(index: int) -> LazyRows:
        if is_fortran_order:
            return _wrap_memory_map(np.memmap(file, dtype, "r", data_offset, stack_shape, "F")[index])
        return open_raw_rows(file, data_offset + index * page_bytes, stack_shape[1:], dtype)

    indices = context.select_frames(range(page_count))
    pages = [open_page(index) if is_streamed else open_page(index)[:] for index in indices]
    # NPY does not label its channels, so none is treated as alpha.
    color_model: ColorModel = "RGB" if channel_count in (3, 4) else "gray"
    encoding = SourceEncoding("NPY", details=len(shape))
    return [
        Frame(samples, color_model, source_encoding=encoding)
        for samples in convert_to_common_dtype(pages, context)
    ]


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    """Writes `frames` as one array, preserving the length-1 axes of an NPY input."""
    page_shape, encoding = frames[0].samples.shape, frames[0].source_encoding
    input_ndim = encoding.details if encoding.format_name == "NPY" else None
    if len(frames) > 1 or (input_ndim == 4 and context.options.frame is None):
        shape = (len(frames), *page_shape)
    else:
        shape = page_shape[:2] if page_shape[2] == 1 and input_ndim != 3 else page_shape
    write_parts(shape, [frame.samples for frame in frames], file, context)


def write_parts(
    shape: tuple[int, ...], parts: Sequence[ImageData], file: BinaryIO, context: CodecContext
) -> None:
    """Writes the concatenation of `parts` as a C-order array of `shape`."""
    np.lib.format.write_array_header_1_0(
        file, {"descr": parts[0].dtype.str, "fortran_order": False, "shape": shape}
    )
    for part in parts:
        file.writelines(make_contiguous(strip).data for strip in iter_strips(part, context))


def open_tensor(
    file: BinaryIO, expand_shape: Callable[[tuple[int, ...]], tuple[int, ...]]
) -> LazyRows | None:
    """Opens a real-valued array in its stored dtype, or returns None if `file` is not NPY.

    `expand_shape` takes the stored shape and may insert axes of length 1.
    """
    if file.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
        return None
    file.seek(0)
    shape, is_fortran_order, dtype = _read_header(file)
    if dtype.kind not in "biuf" or not shape or 0 in shape:
        raise UnsupportedImageError(
            f"unsupported array of dtype {dtype} and shape {shape}; save a non-empty tensor of real numbers"
        )
    data_offset, shape = _get_data_offset(file, shape, dtype), expand_shape(shape)
    if is_fortran_order:
        return _wrap_memory_map(np.memmap(file, dtype, "r", data_offset, shape, "F"))
    return open_raw_rows(file, data_offset, shape, dtype)


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Returns (shape, is_fortran_order, dtype)."""
    try:
        major_version, _ = np.lib.format.read_magic(file)
        with suppress_warnings():  # NumPy warns about headers written by Python 2
            return _HEADER_READER_BY_VERSION[min(major_version, 2)](file)
    except OSError:
        raise
    except Exception as error:  # the header is a Python literal, and parser errors quote all of it
        raise ValueError("invalid NPY header") from error


def _get_data_offset(file: BinaryIO, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    """Returns the current file offset, after checking that the array data follows it in full."""
    offset = file.tell()
    if min(shape) < 0 or offset + math.prod(shape) * dtype.itemsize > file.seek(0, os.SEEK_END):
        raise EOFError("pixel data is truncated")
    return offset


def _wrap_memory_map(array: NDArray) -> LazyRows:
    """Copies rows on demand. A Fortran-order row spans the entire file, so caching is left to the OS."""
    return LazyRows(array.shape, array.dtype, lambda rows: np.array(array[rows], order="C"))
