"""Reads and writes GIF files. This module handles the container; Pillow does each frame's LZW coding.

Pillow's own container code loses transparency that starts after the first frame, accepts a file that is
truncated between frames, and merges identical frames.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from ...animation import Disposal, Subframe, composite_frames, get_timings, quantize_durations
from ...context import CodecContext
from ...frame import Frame, SourceEncoding, Timing, infer_color_model
from ...metadata.extract import extract_metadata
from ...metadata.model import decode_comment, encode_comment
from ...registry import Format
from .palettes import IndexedSubframe, iter_indexed_subframes

_EXTENSION_INTRODUCER, _IMAGE_SEPARATOR, _TRAILER = b"!", b",", b";"
_GRAPHIC_CONTROL_LABEL, _COMMENT_LABEL, _APPLICATION_LABEL = 0xF9, 0xFE, 0xFF
# Identifiers of application extensions.
_LOOP_IDS, _PROFILE_ID, _XMP_ID = (b"NETSCAPE2.0", b"ANIMEXTS1.0"), b"ICCRGBG1012", b"XMP DataXMP"
# An XMP packet is not split into sub-blocks. This trailer leads any sub-block parser to the block terminator.
_XMP_MAGIC_TRAILER = bytes([1, *range(255, -1, -1), 0])
_PALETTE_FLAG, _INTERLACE_FLAG = 0x80, 0x40
_DISPOSE_NONE, _DISPOSE_BACKGROUND, _DISPOSE_PREVIOUS = 1, 2, 3
_DISPOSAL_BY_METHOD: dict[int, Disposal] = {
    _DISPOSE_BACKGROUND: "background",
    _DISPOSE_PREVIOUS: "previous",
    4: "previous",  # nonstandard
}
_TICK_MS = 10
_DEFAULT_PALETTE = bytes(value for value in range(256) for _ in "RGB")  # grayscale, as in Pillow


class GifFrame(NamedTuple):
    graphic_control: bytes  # flags, delay in ticks, transparent index
    left: int
    top: int
    width: int
    height: int
    flags: int
    palette: bytes
    lzw_data: bytes  # the minimum code size and the sub-blocks


@dataclass
class GifFile:
    width: int
    height: int
    frames: list[GifFrame] = field(default_factory=list)
    comments: list[bytes] = field(default_factory=list)
    loop_count: int | None = None  # repetitions after the first play; 0 means infinite
    profile: bytes = b""
    xmp: bytes = b""


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    gif = _parse_gif(file.read())
    width = max(gif.width, *(frame.left + frame.width for frame in gif.frames), 0)
    height = max(gif.height, *(frame.top + frame.height for frame in gif.frames), 0)
    context.check_size(width, height, len(gif.frames))
    images = composite_frames(map(_decode_subframe, gif.frames), width, height, keep_alpha=False)
    play_count = 1 if gif.loop_count is None else gif.loop_count and gif.loop_count + 1
    delays = [int.from_bytes(frame.graphic_control[1:3], "little") for frame in gif.frames]
    timings = [Timing(Fraction(_TICK_MS * delay), play_count) for delay in delays]
    text = [entry for comment in gif.comments for entry in decode_comment(comment)]
    metadata = extract_metadata(context, profile=gif.profile, xmp=gif.xmp, text=text)
    has_transparent_index = any(frame.graphic_control[0] & 1 for frame in gif.frames)
    source_encoding = SourceEncoding("GIF", details=has_transparent_index)
    frames = [
        Frame(pixels, *infer_color_model(pixels), metadata, source_encoding, timing)
        for pixels, timing in zip(images, timings, strict=True)
    ]
    return context.select_frames(frames)


def _parse_gif(content: bytes) -> GifFile:
    stream = io.BytesIO(content)

    def read_bytes(length: int) -> bytes:
        if len(data := stream.read(length)) < length:
            raise EOFError("missing GIF trailer")
        return data

    def read_palette(flags: int) -> bytes:
        return read_bytes(6 << (flags & 7)) if flags & _PALETTE_FLAG else b""

    def read_sub_blocks() -> list[bytes]:
        return list(iter(lambda: read_bytes(read_bytes(1)[0]), b""))

    width, height, flags = struct.unpack("<6xHHB2x", read_bytes(13))
    gif, global_palette = GifFile(width, height), read_palette(flags) or _DEFAULT_PALETTE
    graphic_control = bytes(4)
    while (introducer := read_bytes(1)) != _TRAILER:
        if introducer == _IMAGE_SEPARATOR:
            left, top, width, height, flags = struct.unpack("<4HB", read_bytes(9))
            palette = read_palette(flags) or global_palette
            start = stream.tell()
            read_bytes(1)  # the LZW minimum code size
            read_sub_blocks()
            lzw_data = content[start : stream.tell()]
            gif.frames.append(GifFrame(graphic_control, left, top, width, height, flags, palette, lzw_data))
            graphic_control = bytes(4)
        elif introducer == _EXTENSION_INTRODUCER:
            label = read_bytes(1)[0]
            start = stream.tell()
            first_block, *data_blocks = read_sub_blocks() or [b""]
            if label == _GRAPHIC_CONTROL_LABEL:
                graphic_control = first_block
            elif label == _COMMENT_LABEL:
                gif.comments.append(b"".join((first_block, *data_blocks)))
            elif first_block in _LOOP_IDS and data_blocks and data_blocks[0][0] == 1:
                gif.loop_count = int.from_bytes(data_blocks[0][1:3], "little")
            elif first_block == _PROFILE_ID:
                gif.profile = b"".join(data_blocks)
            elif first_block == _XMP_ID:
                gif.xmp = content[start + 1 + len(_XMP_ID) : stream.tell() - len(_XMP_MAGIC_TRAILER)]
        elif introducer != b"\0":
            raise ValueError(f"unknown GIF block 0x{introducer.hex()} at byte {stream.tell()}")
    return gif


def _decode_subframe(frame: GifFrame) -> Subframe:
    flags, _, transparent_index = struct.unpack("<BHB", frame.graphic_control[:4])
    descriptor = struct.pack("<4HB", 0, 0, frame.width, frame.height, frame.flags & _INTERLACE_FLAG)
    # A single-frame GIF without a palette, which Pillow decodes to gray values that equal the indices.
    standalone_gif = (
        b"GIF89a" + descriptor[4:8] + bytes(3) + _IMAGE_SEPARATOR + descriptor + frame.lzw_data + _TRAILER
    )
    indices = np.empty((frame.height, frame.width), np.uint8)
    if indices.size:  # an empty frame only adds a delay
        indices = np.asarray(GifImagePlugin.GifImageFile(io.BytesIO(standalone_gif)))
    rgba_palette = np.full((256, 4), 255, np.uint8)
    rgba_palette[:, :3] = np.frombuffer(frame.palette.ljust(768, b"\0"), np.uint8).reshape(256, 3)
    rgba_palette[transparent_index, 3] = 0 if flags & 1 else 255
    disposal = _DISPOSAL_BY_METHOD.get(flags >> 2 & 7, "none")
    return Subframe(rgba_palette.take(indices, axis=0), frame.left, frame.top, True, disposal)


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    metadata, timings = frames[0].metadata, get_timings(frames)
    file.write(b"GIF89a" + struct.pack("<HHB2x", *frames[0].size, 0x70))
    if len(frames) > 1 and timings[0].play_count != 1:
        loop_count = min(max(0, timings[0].play_count - 1), 0xFFFF)
        file.write(_pack_extension(_APPLICATION_LABEL, _LOOP_IDS[0], struct.pack("<BH", 1, loop_count)))
    for entry in metadata.text:
        comment = encode_comment((entry,))
        sub_blocks = (comment[start : start + 255] for start in range(0, len(comment), 255))
        file.write(_pack_extension(_COMMENT_LABEL, *sub_blocks))
    if metadata.xmp:
        file.write(_pack_extension(_APPLICATION_LABEL, _XMP_ID)[:-1] + metadata.xmp + _XMP_MAGIC_TRAILER)

    delays = quantize_durations(frames, _TICK_MS, 0xFFFF, context) if len(frames) > 1 else [0]
    # Browsers treat a delay of 1 tick as 10 ticks, so a longer duration must not round down to 1.
    delays = [
        max(delay, 2) if timing.duration_ms > _TICK_MS else delay
        for delay, timing in zip(delays, timings, strict=True)
    ]
    for subframe, delay in zip(iter_indexed_subframes(frames, context), delays, strict=True):
        disposal_method = _DISPOSE_BACKGROUND if subframe.should_clear else _DISPOSE_NONE
        flags = disposal_method << 2 | (subframe.transparent_index is not None)
        graphic_control = struct.pack("<BHB", flags, delay, subframe.transparent_index or 0)
        file.write(_pack_extension(_GRAPHIC_CONTROL_LABEL, graphic_control))
        file.writelines(_encode_subframe(subframe))
    file.write(_TRAILER)


def _pack_extension(label: int, *sub_blocks: bytes) -> bytes:
    data = b"".join(bytes([len(sub_block)]) + sub_block for sub_block in sub_blocks)
    return _EXTENSION_INTRODUCER + bytes([label]) + data + b"\0"


def _encode_subframe(subframe: IndexedSubframe) -> Iterator[bytes]:
    """Yields the image descriptor, the local palette and the LZW data."""
    height, width = subframe.indices.shape
    index_bits = max(1, (len(subframe.palette) // 3 - 1).bit_length())
    flags = _PALETTE_FLAG | index_bits - 1
    yield _IMAGE_SEPARATOR + struct.pack("<4HB", subframe.left, subframe.top, width, height, flags)
    yield subframe.palette.ljust(3 << index_bits, b"\0")
    standalone_gif = io.BytesIO()
    Image.fromarray(subframe.indices).save(standalone_gif, "GIF", optimize=False, interlace=False)
    yield _parse_gif(standalone_gif.getvalue()).frames[0].lzw_data
