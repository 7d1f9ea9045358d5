"""Decodes PNG image data with libpng, because Pillow truncates 16-bit color to 8 bits."""

import struct
from collections.abc import Iterator
from itertools import chain

import numpy as np
from imagecodecs import png_decode
from isal.isal_zlib import adler32

from ....ir.dtypes import NDArray
from ....ir.lazy_rows import ImageData
from ....utils.integers import split_range
from ....utils.thread_pool import map_ordered
from ....utils.warning_capture import capture_log
from ...context import UnsupportedImageError
from ...strips import wrap_sequential_decoder
from .chunks import PREFETCH_STRIP_COUNT, SIGNATURE, BytesLike, CompressedFrame, pack_chunk

_MAX_DIMENSION = 1_000_000
_INDEXED_COLOR_TYPE = 3
_STORED_BLOCK_HEADER = struct.Struct("<?2H")  # DEFLATE's BFINAL, LEN and NLEN
_MAX_STORED_BLOCK_BYTES = 0xFFFF


def decode_frame(frame: CompressedFrame, thread_count: int) -> ImageData:
    """Returns the pixels of `frame`. If it has more than one strip, rows are decoded lazily.

    libpng inflates at less than half the speed of ISA-L, and on the thread that unfilters. So where possible,
    ISA-L inflates each strip, and libpng only unfilters it, with the previous row prepended.
    """
    if not frame.bytes_per_pixel:
        return _decode_with_libpng(frame)
    (width, height), strip_heights = frame.size, frame.compute_strip_heights()
    bit_depth = frame.chunk_by_type[b"IHDR"][8]
    dtype = np.dtype(f"u{bit_depth // 8}")
    threads_per_stage = min(1, thread_count)  # both stages are sequential

    def iter_decoded_strips() -> Iterator[NDArray]:
        strip_iterator, previous_row = frame.iter_inflated_strips(), b""
        inflated_strips = map_ordered(lambda _: next(strip_iterator), strip_heights, threads_per_stage)

        def unfilter_strip(row_count: int) -> NDArray:
            nonlocal previous_row
            zlib_parts = _pack_stored_stream(previous_row, next(inflated_strips))
            size = width, bool(previous_row) + row_count
            pixels = _decode_with_libpng(CompressedFrame(frame.chunk_by_type, size, zlib_parts, []))
            previous_row = b"\0" + pixels[-1].astype(dtype.newbyteorder(">")).tobytes()  # filter type None
            return pixels[-row_count:]

        return map_ordered(unfilter_strip, strip_heights, threads_per_stage, PREFETCH_STRIP_COUNT)

    if len(strip_heights) == 1:
        return next(iter_decoded_strips())
    shape = height, width, frame.bytes_per_pixel // dtype.itemsize
    return wrap_sequential_decoder(iter_decoded_strips, shape, dtype)


def _pack_stored_stream(previous_row: bytes, strip: bytes) -> list[BytesLike]:
    """Returns the parts of a zlib stream of stored (uncompressed) blocks. zlib would copy `strip` twice."""
    parts: list[BytesLike] = [b"\x78\x01"]
    for view in (memoryview(previous_row), memoryview(strip)):
        for byte_range in split_range(len(view), _MAX_STORED_BLOCK_BYTES):
            block = view[byte_range]
            parts += _STORED_BLOCK_HEADER.pack(False, len(block), len(block) ^ 0xFFFF), block
    checksum = adler32(strip, adler32(previous_row))
    return [*parts, _STORED_BLOCK_HEADER.pack(True, 0, 0xFFFF) + checksum.to_bytes(4)]


def _decode_with_libpng(frame: CompressedFrame) -> NDArray:
    """Passes libpng only the chunks that define the pixels, so that malformed metadata cannot fail it."""
    (width, height), chunk_by_type = frame.size, frame.chunk_by_type
    if max(width, height) > _MAX_DIMENSION:
        raise UnsupportedImageError(
            f"libpng's limit for width and height is {_MAX_DIMENSION:,} pixels, got {width}x{height}; "
            "export it as TIFF"
        )
    if chunk_by_type[b"IHDR"][9] == _INDEXED_COLOR_TYPE and b"PLTE" not in chunk_by_type:
        raise ValueError("missing PLTE chunk (palette)")
    chunks = [pack_chunk(b"IHDR", struct.pack(">II", width, height), chunk_by_type[b"IHDR"][8:])]
    for chunk_type in (b"PLTE", b"tRNS"):
        if chunk_type in chunk_by_type:
            chunks.append(pack_chunk(chunk_type, chunk_by_type[chunk_type]))
    chunks += (pack_chunk(b"IDAT", data) for data in frame.zlib_parts)
    with capture_log("imagecodecs") as log_records:
        pixels = png_decode(b"".join(chain([SIGNATURE], *chunks, pack_chunk(b"IEND"))))
    if any("data check" in record.getMessage() for record in log_records):
        raise ValueError("Adler-32 checksum mismatch in the image data")
    return np.atleast_3d(pixels)
