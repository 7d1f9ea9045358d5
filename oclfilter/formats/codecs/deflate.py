"""Parallel zlib compression in independent segments. The output does not depend on the thread count."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from isal import isal_zlib
from zlib_ng import zlib_ng

from ...utils.thread_pool import map_ordered

_ZLIB_HEADER = b"\x78\x5e"
_FINAL_BLOCK = b"\x03\x00"  # an empty block with fixed Huffman codes and BFINAL set
_SEGMENT_BYTES = 1 << 19
_DEFAULT_LEVEL = 2

_FAST_SETTINGS = isal_zlib, 2, 15  # library, compression level, window bits
# ISA-L matches greedily. On a photograph its output is 1.1 times the size of zlib's default, in a tenth of
# the time. On smoother data the size penalty grows and a better match search gets cheaper, so a segment whose
# compressed size / input size is below one of these thresholds is compressed again with the paired settings.
_RETRY_SETTINGS = ((0.08, (zlib_ng, 4, 15)), (0.19, (zlib_ng, 3, 15)), (0.25, (isal_zlib, 2, 9)))


def compress_parallel(buffers: Iterable[memoryview], level: int | None, thread_count: int) -> Iterator[bytes]:
    """Yields consecutive parts of one zlib stream that contains all of `buffers`."""
    checksum = isal_zlib.adler32(b"")

    def iter_segments() -> Iterator[memoryview]:
        nonlocal checksum
        for buffer in buffers:
            for start in range(0, len(buffer), _SEGMENT_BYTES):
                segment = buffer[start : start + _SEGMENT_BYTES]
                checksum = isal_zlib.adler32(segment, checksum)
                yield segment

    compress_segment = partial(_compress_segment, _DEFAULT_LEVEL if level is None else level)
    parts = map_ordered(compress_segment, iter_segments(), thread_count)
    pending_part = _ZLIB_HEADER + next(parts)
    for part in parts:
        yield pending_part
        pending_part = part
    yield pending_part + _FINAL_BLOCK + checksum.to_bytes(4)


def _compress_segment(level: int, data: memoryview) -> bytes:
    if level not in (1, _DEFAULT_LEVEL):
        return _compress_raw(data, zlib_ng, level, 15)
    fast_output = _compress_raw(data, *_FAST_SETTINGS)
    if level == _DEFAULT_LEVEL:
        for ratio_threshold, settings in _RETRY_SETTINGS:
            if len(fast_output) < ratio_threshold * len(data):
                return min(fast_output, _compress_raw(data, *settings), key=len)
    return fast_output


def _compress_raw(data: memoryview, library: Any, level: int, window_bits: int) -> bytes:
    """Returns raw DEFLATE blocks that can be concatenated: byte-aligned, and without BFINAL."""
    compressor = library.compressobj(level, library.DEFLATED, -window_bits)
    return b"".join((compressor.compress(data), compressor.flush(library.Z_SYNC_FLUSH)))
