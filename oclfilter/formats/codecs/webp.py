"""WebP codec, using Pillow.

Pillow's animation encoder merges frames, so each frame is encoded as a still image and this module writes the
RIFF container.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from ...ir.dtypes import NDArray
from ...utils.thread_pool import map_ordered
from ..animation import get_timings, iter_changed_regions, quantize_durations
from ..compression_level import select_compression_level
from ..context import CodecContext
from ..frame import Frame, SourceEncoding
from ..metadata import exif
from ..metadata_adaptation import build_combined_exif
from ..options import DEFAULT_QUALITY
from ..registry import Format
from . import pillow

_RIFF_HEADER_SIZE = 12
_ANMF_HEADER_SIZE = 16
_ICC_FLAG, _ALPHA_FLAG, _EXIF_FLAG, _XMP_FLAG, _ANIMATION_FLAG = 0x20, 0x10, 0x08, 0x04, 0x02  # in VP8X
_NO_BLEND_FLAG = 0x02  # in ANMF
_MAX_DURATION_MS = 0xFFFFFF
_MAX_PLAY_COUNT = 0xFFFF
# libwebp's (method, lossless quality) for each compression level, as in `cwebp -z`.
_PRESETS = ((0, 0), (1, 20), (2, 25), (3, 30), (3, 50), (4, 50), (4, 75), (4, 90), (5, 90), (6, 100))
_MIN_LOSSY_METHOD = 2  # lower methods save little time


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    content = file.read()
    if content[12:16] == b"VP8X":  # libwebp allocates the canvas before Pillow reports its size
        width, height = (int.from_bytes(content[offset : offset + 3], "little") + 1 for offset in (24, 27))
        context.check_size(width, height)
    frames = pillow.read_frames(io.BytesIO(content), context, ("WEBP",))
    encoding = SourceEncoding("WEBP", is_lossy=any(fourcc == b"VP8 " for fourcc, _ in _iter_chunks(content)))
    return [replace(frame, source_encoding=encoding) for frame in frames]


def _iter_chunks(content: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yields (FourCC, data) for each RIFF chunk of a WebP file. An ANMF chunk yields its subchunks."""
    view, offset = memoryview(content), _RIFF_HEADER_SIZE
    while offset + 8 <= len(view):
        fourcc, length = struct.unpack_from("<4sI", view, offset)
        if fourcc == b"ANMF":
            offset += 8 + _ANMF_HEADER_SIZE
        else:
            yield fourcc, view[offset + 8 : offset + 8 + length]
            offset += 8 + length + length % 2  # data is padded to an even length


def _pack_chunk(fourcc: bytes, data: bytes | memoryview) -> bytes:
    return fourcc + len(data).to_bytes(4, "little") + data + bytes(len(data) % 2)


def _pack_uint24(*values: int) -> bytes:
    return b"".join(value.to_bytes(3, "little") for value in values)


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    first_frame, metadata, quality = frames[0], frames[0].metadata, context.options.quality
    inherits_lossy = first_frame.source_encoding.is_lossy and not first_frame.metadata_update.is_mask
    is_lossy, is_animation = inherits_lossy or bool(quality), len(frames) > 1
    method, lossless_quality = _PRESETS[select_compression_level(first_frame.pixels, context.options)]
    save_options: dict[str, Any] = (
        {"quality": quality or DEFAULT_QUALITY, "method": max(method, _MIN_LOSSY_METHOD)}
        if is_lossy
        else {"lossless": True, "exact": True, "quality": lossless_quality, "method": method}
    )

    def encode_image_chunks(pixels: NDArray) -> bytes:
        buffer = io.BytesIO()
        pillow.convert_to_image(Frame(pixels, "RGB", first_frame.alpha)).save(buffer, "WEBP", **save_options)
        return b"".join(
            _pack_chunk(fourcc, data) for fourcc, data in _iter_chunks(buffer.getvalue()) if fourcc != b"VP8X"
        )

    def encode_anmf_chunk(region_and_duration: tuple[tuple[NDArray, int, int], int]) -> bytes:
        (pixels, left, top), duration_ms = region_and_duration
        header = _pack_uint24(left // 2, top // 2, pixels.shape[1] - 1, len(pixels) - 1, duration_ms)
        return _pack_chunk(b"ANMF", header + bytes([_NO_BLEND_FLAG]) + encode_image_chunks(pixels))

    if is_animation:
        play_count = min(get_timings(frames)[0].play_count, _MAX_PLAY_COUNT)
        chunks = [_pack_chunk(b"ANIM", struct.pack("<4xH", play_count))]
        images = [frame.pixels for frame in frames]
        # Lossy frames are stored in full, because the edges of lossy subframes would be visible.
        regions = (
            ((image, 0, 0) for image in images) if is_lossy else iter_changed_regions(images, alignment=2)
        )
        durations = quantize_durations(frames, 1, _MAX_DURATION_MS, context)
        for chunk in map_ordered(
            encode_anmf_chunk, zip(regions, durations, strict=True), context.thread_count
        ):
            context.report_progress(0)  # cancellation point
            chunks.append(chunk)
    else:
        chunks = [encode_image_chunks(first_frame.pixels)]

    exif_data = exif.serialize_exif(build_combined_exif(metadata))
    feature_by_flag = {
        _ICC_FLAG: metadata.profile,
        _ALPHA_FLAG: first_frame.alpha,
        _EXIF_FLAG: exif_data,
        _XMP_FLAG: metadata.xmp,
        _ANIMATION_FLAG: is_animation,
    }
    if flags := sum(flag for flag, feature in feature_by_flag.items() if feature):
        width, height = first_frame.size
        vp8x_chunk = _pack_chunk(b"VP8X", bytes([flags, 0, 0, 0]) + _pack_uint24(width - 1, height - 1))
        icc_chunk, exif_chunk, xmp_chunk = (
            _pack_chunk(fourcc, data) if data else b""
            for fourcc, data in ((b"ICCP", metadata.profile), (b"EXIF", exif_data), (b"XMP ", metadata.xmp))
        )
        chunks = [vp8x_chunk, icc_chunk, *chunks, exif_chunk, xmp_chunk]
    file.writelines([b"RIFF", (4 + sum(map(len, chunks))).to_bytes(4, "little"), b"WEBP", *chunks])
