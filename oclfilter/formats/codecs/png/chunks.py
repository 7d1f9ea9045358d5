"""PNG chunk parsing and decompression of the image data.

This module must not import NumPy: `prefetch_png` runs while NumPy is still being imported.
"""

import os
import struct
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import BinaryIO, NamedTuple

from isal import igzip_lib, isal_zlib

from ....utils.integers import ceil_div, split_range

SIGNATURE = b"\x89PNG\r\n\x1a\n"
IHDR_STRUCT = struct.Struct(">2I2B2xB")  # width, height, bit depth, color type, interlace method
COLOR_TYPES = (0, 4, 2, 6)  # indexed by channel count - 1
PREFETCH_STRIP_COUNT = 16  # about the number of strips that are decoded during process startup

_STRIP_BYTES = 2 << 20
_MAX_TRAILING_BYTES = 2 << 20  # of decompressed data after the last row
_MAX_PREFETCH_DIMENSION = (1 << 16) - 1  # prefetching runs before the image size is validated

BytesLike = bytes | memoryview


class Chunk(NamedTuple):
    type: bytes
    data: memoryview


class CompressedFrame(NamedTuple):
    """The zlib stream of one frame, and the chunks that are needed to decode it."""

    chunk_by_type: dict[bytes, memoryview]  # the data of the file's first chunk of each type
    size: tuple[int, int]
    zlib_parts: Sequence[BytesLike]
    prefetched_iterators: list[Iterator[bytes]]  # at most one; the first `iter_inflated_strips` call takes it

    @property
    def bytes_per_pixel(self) -> int:
        """The pixel size, or 0 if the image has a palette, under 8 bits per sample, interlacing or tRNS."""
        _, _, bit_depth, color_type, is_interlaced = IHDR_STRUCT.unpack(self.chunk_by_type[b"IHDR"])
        has_color_key = b"tRNS" in self.chunk_by_type
        if bit_depth not in (8, 16) or color_type not in COLOR_TYPES or is_interlaced or has_color_key:
            return 0
        return int(bit_depth) // 8 * (COLOR_TYPES.index(color_type) + 1)

    @property
    def row_bytes(self) -> int:
        """The size of a filtered row, including its filter type byte."""
        return 1 + self.size[0] * self.bytes_per_pixel

    def compute_strip_heights(self) -> list[int]:
        rows_per_strip = ceil_div(_STRIP_BYTES, self.row_bytes)
        return [rows.stop - rows.start for rows in split_range(self.size[1], rows_per_strip)]

    def iter_inflated_strips(self) -> Iterator[bytes]:
        if self.prefetched_iterators:
            return self.prefetched_iterators.pop()
        strip_sizes = [height * self.row_bytes for height in self.compute_strip_heights()]
        return _inflate_strips(self.zlib_parts, strip_sizes)


# For each path: the prefetch thread, and a list to which the thread appends its result on success.
_prefetches: dict[str, tuple[threading.Thread, list[tuple[list[Chunk], CompressedFrame]]]] = {}


def parse_png(file: BinaryIO) -> tuple[list[Chunk], CompressedFrame]:
    """Returns the chunks and the default (IDAT) image. Uses the result of `prefetch_png` if there is one."""
    if prefetch := _prefetches.pop(file.name, None):
        thread, results = prefetch
        thread.join()
        if results:
            return results.pop()
    return _parse_content(file.read())


def prefetch_png(path: str) -> None:
    """Starts to parse and decompress `path` on a background thread, if it is a PNG file.

    The process must either read `path` next or exit. Errors are ignored here and raised by that read.
    """
    results: list[tuple[list[Chunk], CompressedFrame]] = []

    def read_ahead() -> None:
        with suppress(Exception), open(path, "rb") as file:
            if file.read(len(SIGNATURE)) != SIGNATURE:
                return
            file.seek(0)
            chunks, frame = _parse_content(file.read())
            if frame.bytes_per_pixel and max(frame.size) <= _MAX_PREFETCH_DIMENSION:
                strips = frame.iter_inflated_strips()
                buffered_strips = deque(islice(strips, PREFETCH_STRIP_COUNT))
                frame.prefetched_iterators.append(_chain_strips(buffered_strips, strips))
            results.append((chunks, frame))

    if os.path.isfile(path):
        thread = threading.Thread(target=read_ahead)
        _prefetches[path] = thread, results
        thread.start()


def pack_chunk(chunk_type: bytes, *data_parts: BytesLike) -> list[BytesLike]:
    """Returns the length and type, `data_parts` and the CRC, as a list to avoid copying the data."""
    header = sum(map(len, data_parts)).to_bytes(4) + chunk_type
    return [header, *data_parts, _compute_crc(chunk_type, *data_parts)]


def _chain_strips(buffered_strips: deque[bytes], remaining_strips: Iterator[bytes]) -> Iterator[bytes]:
    """Like `itertools.chain`, but releases each buffered strip as it is consumed."""
    while buffered_strips:
        yield buffered_strips.popleft()
    yield from remaining_strips


def _parse_content(content: bytes) -> tuple[list[Chunk], CompressedFrame]:
    chunks = list(_iter_chunks(content))
    chunk_by_type = dict(reversed(chunks))
    zlib_parts = [data for chunk_type, data in chunks if chunk_type == b"IDAT"]
    size = IHDR_STRUCT.unpack(chunk_by_type[b"IHDR"])[:2]
    return chunks, CompressedFrame(chunk_by_type, size, zlib_parts, [])


def _iter_chunks(content: bytes) -> Iterator[Chunk]:
    view, start = memoryview(content), len(SIGNATURE)
    if not content.startswith(SIGNATURE):
        raise ValueError("invalid PNG signature, possibly from a text-mode transfer")
    while (chunk_type := content[start + 4 : start + 8]) != b"IEND":
        end = start + 12 + int.from_bytes(view[start : start + 4])
        if end > len(content):
            raise EOFError("missing IEND chunk")
        if _compute_crc(view[start + 4 : end - 4]) != view[end - 4 : end]:
            raise ValueError(f"CRC mismatch at byte {end - 4}")
        yield Chunk(chunk_type, view[start + 8 : end - 4])
        start = end


def _compute_crc(*parts: BytesLike) -> bytes:
    crc = 0
    for part in parts:
        # crc32 releases the GIL for inputs over 5 KB. Below 128 KB, reacquiring it takes longer than the CRC.
        step = 5000 if len(part) < 1 << 17 else len(part)
        for start in range(0, len(part), step):
            crc = isal_zlib.crc32(part[start : start + step], crc)
    return crc.to_bytes(4)


def _inflate_strips(zlib_parts: Sequence[BytesLike], strip_sizes: list[int]) -> Iterator[bytes]:
    decompressor = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    remaining_parts = filter(len, zlib_parts)

    def read_bytes(size: int) -> bytes:
        outputs = []
        while size and not decompressor.eof:
            needs_input = decompressor.needs_input
            data = b"".join(islice(remaining_parts, 32)) if needs_input else b""
            outputs.append(decompressor.decompress(data, size))
            if needs_input and not (data or outputs[-1] or decompressor.eof):
                raise EOFError("zlib stream of the image data is truncated")
            size -= len(outputs[-1])
        return b"".join(outputs)

    for strip_count, size in enumerate(strip_sizes, 1):
        if len(strip := read_bytes(size)) < size:
            raise EOFError("image data has fewer rows than the header declares")
        # Reading to the end verifies the Adler-32 checksum. Some encoders append a few bytes to the rows.
        if strip_count == len(strip_sizes) and len(read_bytes(_MAX_TRAILING_BYTES)) == _MAX_TRAILING_BYTES:
            raise ValueError("image data has far more rows than the header declares")
        yield strip
