"""AVIF codec. Uses Pillow, and imagecodecs to decode 10- and 12-bit images, which Pillow reduces to 8."""

import io
import re
from dataclasses import replace
from typing import Any, BinaryIO

from ...utils.integers import ceil_div
from ..animation import get_timings, quantize_durations
from ..bit_depth import expand_bit_depth
from ..compression_level import select_compression_level
from ..context import CodecContext
from ..frame import Frame, infer_color_model
from ..metadata import exif
from ..metadata.icc import are_chunks_srgb, build_profile_from_chunks
from ..metadata.model import Metadata
from ..metadata_adaptation import build_combined_exif
from ..options import DEFAULT_QUALITY
from ..registry import Format
from . import pillow

# ISOBMFF box fields that Pillow does not expose. The first box of each type belongs to the primary image.
_ISPE_SIZE = re.compile(rb"\0\0\0\x14ispe\0{4}(.{4})(.{4})", re.DOTALL)
_NCLX_PRIMARIES_AND_TRANSFER = re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL)
_AV1C_FLAGS = re.compile(rb"av1C\x81.(.)", re.DOTALL)
_TKHD_DURATION = re.compile(rb"tkhd(?:\0.{19}(.{4})|\x01.{27}(.{8}))", re.DOTALL)
_ELST_FLAGS_AND_DURATION = re.compile(rb"elst(?:\0\0\0(.).{4}(.{4})|\x01\0\0(.).{4}(.{8}))", re.DOTALL)
_HIGH_BITDEPTH_FLAG, _TWELVE_BIT_FLAG = 0x40, 0x20  # in av1C
_REPEAT_FLAG = 1  # in elst
_SPEED_BY_COMPRESSION_LEVEL = (10, 9, 8, 8, 7, 7, 6, 5, 4, 3)
_MAX_DURATION_MS = 0xFFFFFF


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    content = file.read()
    # libavif has its own size limit, but reports it as a corrupt file.
    if size := _find_integer_fields(_ISPE_SIZE, content):
        context.check_size(*size)
    frames = pillow.read_frames(io.BytesIO(content), context, ("AVIF",))
    metadata, play_count = _add_cicp_metadata(frames[0].metadata, content), _read_play_count(content)
    frames = [
        replace(
            frame, metadata=metadata, timing=frame.timing and frame.timing._replace(play_count=play_count)
        )
        for frame in frames
    ]
    flags = sum(_find_integer_fields(_AV1C_FLAGS, content))
    if not flags & _HIGH_BITDEPTH_FLAG:
        return frames

    from imagecodecs import avif_decode

    samples = avif_decode(content)  # decodes all frames, because its `index` argument overruns a buffer
    stack = samples.reshape(len(samples) if samples.ndim == 4 else 1, *frames[0].pixels.shape[:2], -1)
    max_value = 4095 if flags & _TWELVE_BIT_FLAG else 1023
    u16_frames = [expand_bit_depth(pixels, max_value) for pixels in context.select_frames(list(stack))]
    color_model, alpha = infer_color_model(u16_frames[0])
    return [
        replace(frame, samples=pixels, color_model=color_model, alpha=alpha)
        for frame, pixels in zip(frames, u16_frames, strict=True)
    ]


def _find_integer_fields(pattern: re.Pattern[bytes], content: bytes) -> list[int]:
    """Returns the groups of the first match as big-endian integers, or an empty list."""
    match = pattern.search(content)
    return [int.from_bytes(field) for field in match.groups() if field] if match else []


def _add_cicp_metadata(metadata: Metadata, content: bytes) -> Metadata:
    """Converts the CICP code points to an ICC profile. HDR has no such profile and becomes a cICP chunk."""
    code_points = _find_integer_fields(_NCLX_PRIMARIES_AND_TRANSFER, content)
    chunks = {b"cICP": bytes([*code_points, 0, 1])}
    if metadata.profile or not code_points or are_chunks_srgb(chunks):
        return metadata
    profile = build_profile_from_chunks(chunks, is_gray=False)
    return replace(metadata, profile=profile) if profile else replace(metadata, color_chunks=chunks)


def _read_play_count(content: bytes) -> int:
    """Returns the track duration divided by the edit list's segment duration, or 0 for an infinite loop."""
    edit_flags, segment_duration = _find_integer_fields(_ELST_FLAGS_AND_DURATION, content) or (
        _REPEAT_FLAG,
        0,
    )
    if not edit_flags & _REPEAT_FLAG:
        return 1
    (track_duration,) = _find_integer_fields(_TKHD_DURATION, content) or (0,)
    if not segment_duration or track_duration >= 0xFFFFFFFF:
        return 0
    play_count = ceil_div(track_duration, segment_duration)
    return play_count if play_count <= 0xFFFF else 0


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    first_image, *other_images = (pillow.convert_to_image(frame) for frame in frames)
    metadata = frames[0].metadata
    # If the EXIF has an Orientation tag, Pillow serializes it again and loses non-ASCII characters.
    exif_data = exif.serialize_exif(build_combined_exif(metadata).exclude_tags({exif.ORIENTATION}))
    save_options: dict[str, Any] = {
        "icc_profile": metadata.profile,
        "exif": exif_data,
        "xmp": metadata.xmp,
        "speed": _SPEED_BY_COMPRESSION_LEVEL[select_compression_level(frames[0].pixels, context.options)],
        "subsampling": "4:4:4",
        "quality": context.options.quality or DEFAULT_QUALITY,
    }
    if other_images:
        durations = [max(1, ticks) for ticks in quantize_durations(frames, 1, _MAX_DURATION_MS, context)]
        save_options |= {"save_all": True, "append_images": other_images, "duration": durations}
        if play_count := get_timings(frames)[0].play_count:
            context.add_warning(
                f"AVIF output loops indefinitely; the input's play count of {play_count} is dropped"
            )
    first_image.save(file, "AVIF", **save_options)
