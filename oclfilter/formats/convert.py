"""Conversion of frames to what the output format supports.

A lossy conversion adds a warning. A frame that has no suitable conversion raises UnsupportedImageError.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from ..ir.arrays import is_opaque
from ..ir.dtypes import U8, U16
from .color import convert_color_model, flatten_alpha, unpremultiply_alpha
from .context import CodecContext, UnsupportedImageError
from .frame import Frame, Timing, infer_color_model
from .metadata.icc import is_hdr
from .metadata_adaptation import adapt_metadata
from .registry import Format

_DARK_THRESHOLD = 1 << 13  # u16 images with a lower maximum, such as 12-bit camera data, are dark in u8
_DEFAULT_PAGE_TIMING = Timing(Fraction(100), play_count=0)


def convert_for_format(frames: list[Frame], format: Format, context: CodecContext) -> list[Frame]:
    """Converts the frame sequence, the samples and the metadata."""
    if frames[0].source_encoding.format_name != format.name:
        if "alpha" in format.same_format_features:
            format = replace(format, alpha_support="none")
        if "frames" in format.same_format_features:
            format = replace(format, frame_support="single")
    if format.alpha_support == "binary" and context.options.background:
        format = replace(format, alpha_support="none")
    if len(frames) > 1:
        frames = _convert_sequence(frames, format, context)
    frames = [frame.map_pixels(lambda strip: convert_samples(strip, format, context)) for frame in frames]
    if format.supports_mixed_frames:
        return [adapt_metadata(frame, format, context) for frame in frames]
    _check_uniform_frames(frames, format)
    return [adapt_metadata(frames[0], format, context), *frames[1:]]  # metadata is stored once per file


def _convert_sequence(frames: list[Frame], format: Format, context: CodecContext) -> list[Frame]:
    """Converts between pages and animation frames."""
    is_animation = bool(frames[0].timing)
    # Pages are not written as APNG, because few viewers indicate that a PNG has more than one frame.
    if format.frame_support == "single" or (format.name == "PNG" and not is_animation):
        if not _is_uniform(frames):
            alternatives = ".tif"
        else:
            alternatives = ".gif, .webp, .png or .tif" if is_animation else ".tif or .npy"
        raise UnsupportedImageError(
            f"{format.name} cannot store {len(frames)} {'frames' if is_animation else 'pages'}; "
            f"use {alternatives}, or select one with --frame N (0 to {len(frames) - 1})"
        )
    if format.frame_support == "pages" and is_animation:
        context.add_warning(f"{format.name} stores the frames as pages, without their timing")
    if format.frame_support == "animation" and not is_animation:
        context.add_warning(
            f"the pages are written as an animation, at {_DEFAULT_PAGE_TIMING.duration_ms} ms per frame"
        )
        return [replace(frame, timing=_DEFAULT_PAGE_TIMING) for frame in frames]
    return frames


def _is_uniform(frames: list[Frame]) -> bool:
    return len({(frame.size, frame.pixel_description) for frame in frames}) == 1


def _check_uniform_frames(frames: list[Frame], format: Format) -> None:
    if not _is_uniform(frames):
        raise UnsupportedImageError(
            f"{format.name} cannot store pages that differ in size or pixel format; "
            f"use .tif, or select one with --frame N (0 to {len(frames) - 1})"
        )


def convert_samples(frame: Frame, format: Format, context: CodecContext) -> Frame:
    """Converts the alpha mode, the color model and the sample type."""
    is_from_npy = frame.source_encoding.format_name == "NPY"
    if is_from_npy and frame.pixels.shape[2] in (2, 4) and not format.supports_extra_channels:
        # NPY does not label its channels, and this format can store the last one only as alpha.
        color_model, alpha = infer_color_model(frame.pixels)
        frame = replace(frame, color_model=color_model, alpha=alpha)
    if (
        frame.alpha
        and format.alpha_support == "none"
        and is_opaque(frame.pixels, frame.sample_type.max_value)
    ):
        frame = replace(frame, samples=frame.pixels[..., :-1], alpha=None)
    _check_convertible(frame, format)
    if frame.alpha == "premultiplied" and format.alpha_support != "straight_or_premultiplied":
        frame = unpremultiply_alpha(frame)
    frame = convert_color_model(frame, format, context)
    if frame.alpha and format.alpha_support == "none":
        background = context.options.background
        color_name = "#{:02x}{:02x}{:02x}".format(*background) if background else "white (see --background)"
        context.add_warning(f"{format.name} cannot store alpha, so the image is composited over {color_name}")
        frame = flatten_alpha(frame, background or (255, 255, 255), context)
    if frame.sample_type.name not in format.sample_types:
        hint = "; the output is dark, see --range" if frame.pixels.max() < _DARK_THRESHOLD else ""
        context.add_warning(f"16-bit samples are reduced to 8 bits for {format.name}{hint}")
        frame = replace(frame, samples=((frame.pixels + np.uint32(128)) // 257).astype(np.uint8))
    return frame


def _check_convertible(frame: Frame, format: Format) -> None:
    width, height = frame.size
    if max(width, height) > format.max_dimension:
        raise UnsupportedImageError(
            f"{format.name} supports a width and height of at most {format.max_dimension} pixels, "
            f"got {width}x{height}; use .png or .tif"
        )
    if is_hdr(frame.metadata.color_chunks) and not (format.name == "PNG" or format.supports_extra_channels):
        raise UnsupportedImageError(
            f"{format.name} would display this HDR image with incorrect colors; "
            "use .png, or .tif to preserve the sample values"
        )
    cause = f"{format.name} cannot store {frame.pixel_description}"
    # Color conversion and alpha flattening need a full-scale value, which float samples do not have.
    needs_full_scale = frame.color_model not in format.color_models or (
        frame.alpha and format.alpha_support == "none"
    )
    has_unsupported_channels = frame.extra_channel_count and not format.supports_extra_channels
    if has_unsupported_channels or (format.sample_types == ("f32",) and needs_full_scale):
        raise UnsupportedImageError(f"{cause}; use .tif or .npy")
    can_reduce_to_u8 = frame.sample_type is U16 and U8.name in format.sample_types
    if frame.sample_type.name not in format.sample_types and not can_reduce_to_u8:
        depth = format.sample_types[-1]
        range_hint = (
            "" if depth == "f32" else ", with --range LO:HI for the values that map to black and white"
        )
        raise UnsupportedImageError(f"{cause}; use .tif or .npy, or add --depth {depth}{range_hint}")
