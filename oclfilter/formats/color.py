"""Color model conversion to sRGB, alpha unpremultiplication and alpha flattening."""

from dataclasses import replace

import numpy as np

from ..ir.dtypes import NDArray
from .context import CodecContext
from .frame import COLOR_CHANNEL_COUNTS, Frame
from .metadata import icc
from .registry import Format


def convert_color_model(frame: Frame, format: Format, context: CodecContext) -> Frame:
    """Converts `frame` to sRGB if `format` cannot store its color model or its ICC profile."""
    if frame.color_model not in format.color_models:
        return convert_to_srgb(frame, context)
    if frame.color_model in ("CMYK", "Lab"):
        needs_flattening = frame.alpha and format.alpha_support == "none"  # over an RGB background
        return convert_to_srgb(frame, context) if needs_flattening else frame
    if format.is_numeric_data or "ICC profile" in format.metadata_kinds or not _has_non_srgb_profile(frame):
        return frame
    return convert_to_srgb(frame, context)


def convert_to_srgb(frame: Frame, context: CodecContext) -> Frame:
    """Converts the color channels and removes the ICC profile. Extra and alpha channels are unchanged."""
    color_model, profile = frame.color_model, frame.metadata.profile
    if color_model == "gray" and not _has_non_srgb_profile(frame):
        return _make_srgb_frame(frame, _expand_gray_to_rgb(frame.pixels))
    color_count, max_value = COLOR_CHANNEL_COUNTS[color_model], frame.sample_type.max_value
    colors, other_channels = frame.pixels[..., :color_count], frame.pixels[..., color_count:]
    rgb = icc.convert_to_srgb(colors, color_model, profile) if profile or color_model == "Lab" else None
    if rgb is not None:
        context.add_warning(
            f"{color_model} is converted to sRGB{' using the ICC profile' if profile else ''}"
        )
    elif color_model == "CMYK":
        context.add_warning("CMYK is converted to RGB without color management: no usable ICC profile")
        inverted = max_value - colors.astype(np.float64)
        rgb = _round_to_sample_type(inverted[..., :3] * inverted[..., 3:] / max_value, frame)
    else:
        context.add_warning("invalid ICC profile is dropped")
        rgb = _expand_gray_to_rgb(colors) if color_count == 1 else colors
    return _make_srgb_frame(frame, np.dstack([rgb, other_channels]))


def unpremultiply_alpha(frame: Frame) -> Frame:
    color_count = COLOR_CHANNEL_COUNTS[frame.color_model]
    colors, alpha = frame.pixels[..., :color_count], frame.pixels[..., -1:].astype(np.float64)
    scale = np.divide(frame.sample_type.max_value, alpha, np.ones_like(alpha), where=alpha > 0)
    samples = np.dstack([_round_to_sample_type(colors * scale, frame), frame.pixels[..., color_count:]])
    return replace(frame, samples=samples, alpha="straight")


def flatten_alpha(frame: Frame, background: tuple[int, ...], context: CodecContext) -> Frame:
    """Composites `frame` over an 8-bit sRGB `background` and removes the alpha channel.

    `frame` must be gray or RGB, u8 or u16, with straight alpha.
    """
    if frame.color_model == "gray" and len(set(background)) > 1:
        frame = convert_to_srgb(frame, context)
    if _has_non_srgb_profile(frame):
        background = icc.convert_from_srgb(background, frame.color_model, frame.metadata.profile)
    max_value = frame.sample_type.max_value
    colors, alpha = frame.pixels[..., :-1], frame.pixels[..., -1:]
    sum_dtype = f"u{2 * alpha.itemsize}"
    scaled_background = (np.array(background[: colors.shape[2]]) * (max_value // 255)).astype(sum_dtype)
    weighted_sum = colors.astype(sum_dtype) * alpha + scaled_background * (max_value - alpha)
    blended = (weighted_sum + max_value // 2) // max_value
    return replace(frame, samples=blended.astype(frame.pixels.dtype), alpha=None)


def _has_non_srgb_profile(frame: Frame) -> bool:
    return bool(frame.metadata.profile) and not icc.is_srgb(frame.metadata.profile)


def _expand_gray_to_rgb(pixels: NDArray) -> NDArray:
    return pixels.take([0, 0, *range(pixels.shape[2])], axis=2)


def _make_srgb_frame(frame: Frame, pixels: NDArray) -> Frame:
    """Replaces the samples and removes the ICC profile, since viewers treat untagged RGB as sRGB."""
    return replace(frame, samples=pixels, color_model="RGB", metadata=replace(frame.metadata, profile=b""))


def _round_to_sample_type(values: NDArray, frame: Frame) -> NDArray:
    """Rounds and saturates to an integer type. Float frames are written unconverted or rejected earlier."""
    rounded: NDArray = np.floor(values + 0.5).clip(*frame.sample_type.ctype.interval)
    return rounded.astype(frame.pixels.dtype)
