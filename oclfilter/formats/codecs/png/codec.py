"""Reads and writes PNG and APNG files. ISA-L and libpng decode; ISA-L and zlib-ng compress.

Pillow is slower, reduces 16-bit color to 8 bits, skips checksums, misapplies some transparent color keys, and
blends and disposes of APNG frames incorrectly.
"""

import struct
from collections.abc import Iterator
from fractions import Fraction
from itertools import count
from typing import BinaryIO, NamedTuple

import numpy as np

from ....ir.lazy_rows import ImageData
from ....utils.integers import limit_ratio
from ...animation import Disposal, Subframe, composite_frames, get_timings, iter_changed_regions
from ...context import CodecContext
from ...frame import Frame, SourceEncoding, Timing, infer_color_model
from ...registry import Format
from ...strips import iter_strips
from ..deflate import compress_parallel
from .chunks import (
    COLOR_TYPES,
    IHDR_STRUCT,
    SIGNATURE,
    BytesLike,
    Chunk,
    CompressedFrame,
    pack_chunk,
    parse_png,
)
from .metadata import iter_metadata_chunks, read_metadata
from .pixels import decode_frame
from .row_filter import filter_rows

_FRAME_CONTROL_STRUCT = struct.Struct(">4I2H2B")
_DISPOSALS: tuple[Disposal, ...] = ("none", "background", "previous")  # indexed by dispose_op


class _FrameControl(NamedTuple):
    """The fields of an fcTL chunk after its sequence number."""

    width: int
    height: int
    left: int
    top: int
    delay_numerator: int  # the delay is in seconds
    delay_denominator: int  # 0 means 100
    dispose_op: int
    blend_op: int


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    chunks, default_image = parse_png(file)
    context.check_size(*default_image.size, bytes_per_pixel=max(4, default_image.bytes_per_pixel))
    timings: list[Timing | None] = [None]
    if b"acTL" in default_image.chunk_by_type:
        images, timings = _decode_animation(chunks, default_image, context)
    else:
        samples = decode_frame(default_image, context.thread_count)
        images = [samples if context.can_stream else samples[:]]
    metadata = read_metadata([chunk for chunk in chunks if chunk.type != b"IDAT"], context)
    frames = [
        Frame(image, *infer_color_model(image), metadata, SourceEncoding("PNG"), timing)
        for image, timing in zip(images, timings, strict=True)
    ]
    return context.select_frames(frames)


def _decode_animation(
    chunks: list[Chunk], default_image: CompressedFrame, context: CodecContext
) -> tuple[list[ImageData], list[Timing | None]]:
    chunk_by_type, (width, height) = default_image.chunk_by_type, default_image.size
    frame_count, play_count = struct.unpack(">II", chunk_by_type[b"acTL"])
    controls: list[_FrameControl] = []
    zlib_streams: list[list[memoryview]] = []
    for chunk_type, data in chunks:
        if chunk_type == b"fcTL":
            controls.append(_FrameControl(*_FRAME_CONTROL_STRUCT.unpack(data[4:])))
            zlib_streams.append([])
        elif chunk_type == b"fdAT" or (chunk_type == b"IDAT" and zlib_streams):
            zlib_streams[-1].append(data[4:] if chunk_type == b"fdAT" else data)
        elif chunk_type == b"IDAT":
            context.add_warning(
                "APNG default image is not part of the animation and is replaced by the first frame"
            )
    if len(controls) != frame_count:
        raise EOFError(f"acTL declares {frame_count} frames, got {len(controls)}")
    context.check_size(width, height, frame_count)
    has_alpha = b"tRNS" in chunk_by_type or bool(chunk_by_type[b"IHDR"][9] & 4)

    def iter_subframes() -> Iterator[Subframe]:
        for control, zlib_parts in zip(controls, zlib_streams, strict=True):
            if not (0 < control.width <= width - control.left and 0 < control.height <= height - control.top):
                raise ValueError(
                    f"fcTL region {control.width}x{control.height} at ({control.left}, {control.top}) "
                    f"is empty or outside the {width}x{height} canvas"
                )
            frame = CompressedFrame(chunk_by_type, (control.width, control.height), zlib_parts, [])
            pixels = decode_frame(frame, context.thread_count)[:]
            if pixels.shape[2] % 2:  # compositing requires an alpha channel
                pixels = np.dstack([pixels, np.full_like(pixels[..., 0], np.iinfo(pixels.dtype).max)])
            disposal = _DISPOSALS[control.dispose_op]
            yield Subframe(pixels, control.left, control.top, bool(control.blend_op), disposal)

    timings: list[Timing | None] = [
        Timing(Fraction(1000 * control.delay_numerator, control.delay_denominator or 100), play_count)
        for control in controls
    ]
    return [*composite_frames(iter_subframes(), width, height, has_alpha)], timings


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    first_frame, sequence_numbers = frames[0], count()

    def write_chunk(chunk_type: bytes, *data_parts: BytesLike) -> None:
        prefix = [next(sequence_numbers).to_bytes(4)] if chunk_type in (b"fcTL", b"fdAT") else []
        file.write(b"".join(pack_chunk(chunk_type, *prefix, *data_parts)))

    def write_frame_control(samples: ImageData, left: int, top: int, timing: Timing) -> None:
        delay = limit_ratio(min(timing.duration_ms / 1000, Fraction(0xFFFF)), 0xFFFF)
        write_chunk(
            b"fcTL", _FRAME_CONTROL_STRUCT.pack(samples.shape[1], len(samples), left, top, *delay, 0, 0)
        )

    def write_image_data(chunk_type: bytes, samples: ImageData) -> None:
        buffers = (filter_rows(strip, context).reshape(-1).data for strip in iter_strips(samples, context))
        for part in compress_parallel(buffers, context.options.compression, context.thread_count):
            write_chunk(chunk_type, part)

    bit_depth, color_type = first_frame.sample_type.ctype.bits, COLOR_TYPES[first_frame.samples.shape[2] - 1]
    file.write(SIGNATURE)
    write_chunk(b"IHDR", IHDR_STRUCT.pack(*first_frame.size, bit_depth, color_type, 0))
    for chunk in iter_metadata_chunks(first_frame.metadata):
        write_chunk(*chunk)
    if len(frames) == 1:
        write_image_data(b"IDAT", first_frame.samples)
    else:
        timings = get_timings(frames)
        write_chunk(b"acTL", struct.pack(">II", len(frames), timings[0].play_count))
        for index, (pixels, left, top) in enumerate(iter_changed_regions([frame.pixels for frame in frames])):
            write_frame_control(pixels, left, top, timings[index])
            write_image_data(b"fdAT" if index else b"IDAT", pixels)
    write_chunk(b"IEND")
