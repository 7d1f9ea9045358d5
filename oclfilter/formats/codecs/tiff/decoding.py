"""Decodes a row range of a page from the segments (strips or tiles) that contain it."""

import re
import struct
from functools import cached_property, partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION

from ....ir.dtypes import NDArray
from ....ir.lazy_rows import LazyRows
from ....utils.integers import ceil_div, split_range
from ....utils.thread_pool import map_ordered
from ....utils.warning_capture import capture_log
from ...context import UnsupportedImageError
from ...metadata.exif import ORIENTATION
from ...orientation import apply_flips
from ...strips import open_raw_rows
from ..jpeg.header import parse_header, split_header
from .pages import is_raw_array, requires_libtiff

_STANDARD_LUMA_TABLE_SUM = 3688  # the sum of libjpeg's luma quantization table at quality 50
_JPEG_CORRUPTION_PATTERN = re.compile("premature end|bad Huffman|instead of RST", re.IGNORECASE)
_MIN_TASK_BYTES = 1 << 19  # decoded bytes per thread pool task; one strip may not amortize a task


class PageDecoder:
    """Decodes the pages of one file."""

    def __init__(self, tiff: Any, file: BinaryIO, thread_count: int) -> None:
        self._tiff, self._file, self._thread_count = tiff, file, thread_count
        # Maps `page.is_mask` to the last page read and its decoded segments, by index. Consecutive row
        # ranges often share segments, and reads alternate between an image and its mask.
        self._segment_cache: dict[bool, tuple[Any, dict[int, NDArray | None]]] = {}

    def open_rows(self, page: Any, depth_index: int) -> LazyRows:
        if page.compression not in tifffile.TIFF.DECOMPRESSORS and page.compression != COMPRESSION.NONE:
            raise UnsupportedImageError(
                f"unsupported TIFF Compression {int(page.compression)}; export the file with LZW or ZIP"
            )
        if requires_libtiff(page):
            pixels = self._decode_with_libtiff(page)
            return LazyRows(pixels.shape, pixels.dtype, pixels.__getitem__)
        is_raw = is_raw_array(page) or depth_index >= page.imagedepth
        read_rows = self._read_raw_rows if is_raw else self._decode_rows
        shape = page.imagelength, page.imagewidth, page.samplesperpixel
        return LazyRows(shape, page.dtype, partial(read_rows, page, depth_index))

    def estimate_jpeg_quality(self, page: Any) -> int | None:
        """Returns the libjpeg quality closest to the page's luma quantization table, or None without one."""
        try:
            header, _ = split_header(_insert_jpeg_tables(page, self._read_segment(page, 0) or b""))
            _, parameters = parse_header(header)
            scale_percent = 100 * sum(parameters.quantization_tables[0]) / _STANDARD_LUMA_TABLE_SUM
        except (UnsupportedImageError, EOFError, ValueError, KeyError, struct.error):
            return None
        # The inverse of libjpeg's jpeg_quality_scaling.
        return max(1, round(100 - scale_percent / 2 if scale_percent <= 100 else 5000 / scale_percent))

    def _read_raw_rows(self, page: Any, depth_index: int, rows: slice) -> NDArray:
        """Reads uncompressed rows. In a single-IFD stack, `depth_index` continues past the page's data."""
        planar_channels, depth, *shape = page.shaped
        page_index, z = divmod(depth_index, depth)
        plane_bytes = page.nbytes // (planar_channels * depth)
        dtype = page.dtype.newbyteorder(self._tiff.byteorder)
        offsets = (
            page.dataoffsets[0] + ((page_index * planar_channels + channel) * depth + z) * plane_bytes
            for channel in range(planar_channels)
        )
        planes = [open_raw_rows(self._file, offset, tuple(shape), dtype)[rows] for offset in offsets]
        return (np.dstack(planes) if planar_channels > 1 else planes[0]).astype(page.dtype, copy=False)

    def _decode_rows(self, page: Any, depth_index: int, rows: slice) -> NDArray:
        planar_channels, depth, height, width, interleaved_channels = page.shaped
        segment_shape = page.tiledepth, page.tilelength or page.rowsperstrip, page.tilewidth or width
        segment_depth, segment_height, segment_width = segment_shape
        grid_depth, grid_height, grid_width = map(ceil_div, (depth, height, width), segment_shape)
        grid_z, z = divmod(depth_index, segment_depth)
        # Maps the index of each required segment to its (channel plane, top row, left column).
        origins = {
            ((plane * grid_depth + grid_z) * grid_height + grid_y) * grid_width + grid_x: (
                plane,
                grid_y * segment_height,
                grid_x * segment_width,
            )
            for plane in range(planar_channels)
            for grid_y in range(rows.start // segment_height, ceil_div(rows.stop, segment_height))
            for grid_x in range(grid_width)
        }
        pixels = np.empty((rows.stop - rows.start, width, planar_channels * interleaved_channels), page.dtype)
        cached_page, cache = self._segment_cache.pop(page.is_mask, (None, {}))
        cache = {index: cache[index] for index in origins if cached_page is page and index in cache}

        def copy_segment(index: int, samples: NDArray | None) -> None:
            plane, top, left = origins[index]
            start, stop = max(top, rows.start), min(top + segment_height, rows.stop)
            channels = slice(plane * interleaved_channels, (plane + 1) * interleaved_channels)
            pixels[start - rows.start : stop - rows.start, left : left + segment_width, channels] = (
                page.nodata if samples is None else samples[z, start - top : stop - top, : width - left]
            )

        def decode_segments(segments: list[tuple[int, bytes | None]]) -> None:
            for index, data in segments:
                copy_segment(index, samples := _decode_segment(page, data, index))
                if len(pixels) < height or segment_depth > 1:
                    cache[index] = samples

        for index, samples in cache.items():
            copy_segment(index, samples)
        uncached_indices = [index for index in origins if index not in cache]
        segment_bytes = segment_height * segment_width * interleaved_channels * page.dtype.itemsize
        tasks = (
            [(index, self._read_segment(page, index)) for index in uncached_indices[batch]]
            for batch in split_range(len(uncached_indices), ceil_div(_MIN_TASK_BYTES, segment_bytes))
        )
        list(map_ordered(decode_segments, tasks, self._thread_count))
        self._segment_cache[page.is_mask] = page, cache
        return pixels

    def _read_segment(self, page: Any, index: int) -> bytes | None:
        """Returns the encoded bytes, or None if a sparse file omits the segment."""
        offset, length = page.dataoffsets[index], page.databytecounts[index]
        self._file.seek(offset)
        return self._file.read(length) if offset and length else None

    @cached_property
    def _file_content(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    def _decode_with_libtiff(self, page: Any) -> NDArray:
        from imagecodecs import tiff_decode

        use_rgba_interface = page.compression != COMPRESSION.LERC
        with capture_log("imagecodecs"):
            pixels = tiff_decode(self._file_content, page.index, asrgb=use_rgba_interface)
        if use_rgba_interface:  # this interface applies the flips of the Orientation tag, so undo them
            return apply_flips(pixels[..., : page.samplesperpixel], page.tags.valueof(ORIENTATION, 1))
        return np.moveaxis(pixels, 0, -1) if page.shaped[0] > 1 else np.atleast_3d(pixels)


def _decode_segment(page: Any, data: bytes | None, index: int) -> NDArray | None:
    """Returns an array of shape (depth, height, width, channels), or None if `data` is None."""
    if data and page.compression == COMPRESSION.JPEG and not page.jpegheader:
        from simplejpeg import decode_jpeg

        try:  # tifffile's decoder discards libjpeg's warnings, so check with a fast decode at 1/8 scale
            decode_jpeg(_insert_jpeg_tables(page, data), "GRAY", min_height=1, min_width=1, strict=True)
        except ValueError as error:
            if _JPEG_CORRUPTION_PATTERN.search(str(error)):
                raise
    decoded_segment = page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    samples: NDArray | None = decoded_segment[0]
    return samples


def _insert_jpeg_tables(page: Any, segment: bytes) -> bytes:
    """Returns a standalone JPEG stream: JPEGTables without its EOI marker, then `segment` without its SOI."""
    return page.jpegtables[:-2] + segment[2:] if page.jpegtables else segment
