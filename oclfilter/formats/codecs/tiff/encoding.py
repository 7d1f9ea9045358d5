"""Writes the pixel data of pages incrementally, and builds the tags that describe its layout in the file."""

import io
from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION

from ....ir.dtypes import NDArray
from ....ir.lazy_rows import ImageData
from ....utils.integers import ceil_div, round_up, split_range
from ....utils.thread_pool import map_ordered
from ...context import CodecContext
from ...metadata.ifd import LONG, LONG8, Ifd, IfdFile
from ...strips import iter_strips

_IMAGE_WIDTH, _IMAGE_LENGTH, _ROWS_PER_STRIP = 256, 257, 278
_STRIP_LOCATION_TAGS = (273, 279)  # StripOffsets, StripByteCounts
_TILE_LOCATION_TAGS = (324, 325)  # TileOffsets, TileByteCounts
_STRIP_BYTES = 1 << 18
_CHUNK_BYTES = 1 << 20  # uncompressed bytes per thread pool task
_JPEG_MCU_HEIGHT = 16  # the height of a JPEG strip must be a multiple of this

Segments = list[memoryview]  # encoded strips or tiles, ordered by channel plane


class PageEncoder:
    """Encodes and writes one page.

    `write_options` are keyword arguments of `tifffile.imwrite`, including byteorder, compression and tile.
    """

    def __init__(self, samples: ImageData, write_options: dict[str, Any]) -> None:
        self._samples, self._write_options = samples, write_options
        height, width, channels = samples.shape
        self._bytes_per_pixel = channels * samples.dtype.itemsize
        self._file_dtype = write_options["byteorder"] + samples.dtype.char
        self._tile_shape = write_options["tile"]
        self._is_compressed = write_options["compression"] != COMPRESSION.NONE
        self.is_raw_array = not (self._tile_shape or self._is_compressed)
        rows_per_strip = round_up(ceil_div(_STRIP_BYTES, width * self._bytes_per_pixel), _JPEG_MCU_HEIGHT)
        self._segment_height: int = self._tile_shape[0] if self._tile_shape else min(height, rows_per_strip)
        self._segment_width: int = self._tile_shape[1] if self._tile_shape else width
        self._location_tags = _TILE_LOCATION_TAGS if self._tile_shape else _STRIP_LOCATION_TAGS
        self._plane_count: int = channels if write_options.get("planarconfig") == "separate" else 1
        # For each channel plane, the (offset, byte count) of every segment written.
        self._locations: list[list[tuple[int, int]]] = [[] for _ in range(self._plane_count)]

    def write_raw_array(self, file: BinaryIO, context: CodecContext) -> None:
        """Writes the samples contiguously, for memory mapping. ImageJ also requires no gap between pages."""
        data_offset, top, height = file.tell(), 0, len(self._samples)
        row_bytes = self._samples.nbytes // (height * self._plane_count)
        for strip in iter_strips(self._samples, context):
            for plane_index, plane in enumerate(self._split_planes(strip)):
                file.seek(data_offset + (plane_index * height + top) * row_bytes)
                file.write(np.ascontiguousarray(plane, self._file_dtype).data)
            top += len(strip)
        for plane_index, locations in enumerate(self._locations):
            for rows in split_range(height, self._segment_height):
                offset = data_offset + (plane_index * height + rows.start) * row_bytes
                locations.append((offset, (rows.stop - rows.start) * row_bytes))

    def iter_chunks(self, context: CodecContext) -> Iterator[NDArray]:
        """Yields groups of consecutive segments in TIFF order: several strips, or tiles from one tile row."""
        width = self._samples.shape[1]
        segment_bytes = self._segment_height * self._segment_width * self._bytes_per_pixel
        segments_per_chunk = ceil_div(_CHUNK_BYTES, segment_bytes)
        if self._tile_shape:
            chunk_height, chunk_width = self._segment_height, segments_per_chunk * self._segment_width
        else:
            chunk_height, chunk_width = segments_per_chunk * self._segment_height, width
        for strip in iter_strips(self._samples, context, self._segment_height):
            yield from (
                strip[rows, columns]
                for rows in split_range(len(strip), chunk_height)
                for columns in split_range(width, chunk_width)
            )

    def encode_chunk(self, chunk: NDArray) -> Segments:
        if self._is_compressed:
            options = self._write_options | {"rowsperstrip": self._segment_height}
            ifd, content = _encode_standalone_tiff(chunk, options)
            offsets, lengths = (map(int, ifd.get_numbers(code)) for code in self._location_tags)
            return [content[offset:][:length] for offset, length in zip(offsets, lengths, strict=True)]
        tiles = []  # uncompressed tiles bypass tifffile, which would copy each one three times
        for plane in self._split_planes(chunk):
            for columns in split_range(chunk.shape[1], self._segment_width):
                tile = np.zeros((self._segment_height, self._segment_width, plane.shape[2]), self._file_dtype)
                tile[: len(chunk), : columns.stop - columns.start] = plane[:, columns]
                tiles.append(tile.data)
        return tiles

    def write_segments(self, segments: Segments, file: BinaryIO) -> None:
        for index, segment in enumerate(segments):
            plane_index = index * self._plane_count // len(segments)
            self._locations[plane_index].append((file.tell(), file.write(segment)))

    def build_storage_tags(self, is_bigtiff: bool, template_cache: dict[str, Ifd]) -> Ifd:
        """Returns the tags that describe the pixel data, which must already be written.

        `template_cache` holds the size-independent tags, which pages with the same encoding share.
        """
        height, width, channels = self._samples.shape
        if (key := f"{self._write_options} {self._file_dtype} {channels}") not in template_cache:
            dummy_pixel = np.zeros((1, 1, channels), self._samples.dtype)
            template_cache[key], _ = _encode_standalone_tiff(dummy_pixel, self._write_options)
        ifd = template_cache[key].replace_numbers(_IMAGE_WIDTH, LONG, width)
        ifd = ifd.replace_numbers(_IMAGE_LENGTH, LONG, height)
        for code, values in zip(self._location_tags, zip(*chain(*self._locations), strict=True), strict=True):
            ifd = ifd.replace_numbers(code, LONG8 if is_bigtiff else LONG, *values)
        return ifd if self._tile_shape else ifd.replace_numbers(_ROWS_PER_STRIP, LONG, self._segment_height)

    def _split_planes(self, pixels: NDArray) -> list[NDArray]:
        return np.split(pixels, self._plane_count, axis=2) if self._plane_count > 1 else [pixels]


def write_pixel_data(
    encoders: list[PageEncoder], is_bigtiff: bool, file: BinaryIO, context: CodecContext
) -> Iterator[Ifd]:
    """Writes the pixel data of every page, then returns an iterator over the storage tags of each."""

    def encode_task(task: tuple[PageEncoder, NDArray]) -> tuple[PageEncoder, Segments]:
        encoder, chunk = task
        return encoder, encoder.encode_chunk(chunk)

    for is_raw_array, group in groupby(encoders, lambda encoder: encoder.is_raw_array):
        if is_raw_array:
            for encoder in group:
                encoder.write_raw_array(file, context)
            continue
        tasks = ((encoder, chunk) for encoder in group for chunk in encoder.iter_chunks(context))
        for encoder, segments in map_ordered(encode_task, tasks, context.thread_count):
            encoder.write_segments(segments, file)
    template_cache: dict[str, Ifd] = {}
    return (encoder.build_storage_tags(is_bigtiff, template_cache) for encoder in encoders)


def _encode_standalone_tiff(pixels: NDArray, write_options: dict[str, Any]) -> tuple[Ifd, memoryview]:
    """Returns the IFD and the content of an in-memory TIFF of `pixels`.

    tifffile configures every codec, but cannot encode less than a complete page.
    """
    file = io.BytesIO()
    is_planar = write_options.get("planarconfig") == "separate"
    page = pixels[..., 0] if pixels.shape[2] == 1 else np.moveaxis(pixels, 2, 0) if is_planar else pixels
    tifffile.imwrite(file, page, metadata=None, software=False, ome=False, maxworkers=1, **write_options)
    ifd_file = IfdFile(file)
    ifd = ifd_file.read_ifd(ifd_file.read_pointer(ifd_file.first_pointer_offset))
    # `getvalue` does not copy. A `getbuffer` view raises BufferError if collected in a reference cycle.
    return ifd, memoryview(file.getvalue())
