"""Conversion between the subframes that animated formats store and the full frames that filters need."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from ..ir.arrays import is_opaque
from ..ir.dtypes import NDArray
from .context import CodecContext
from .frame import Frame, Timing

# What a subframe's region is reset to before the next one is drawn: APNG's dispose_op, GIF's disposal method.
Disposal = Literal["none", "background", "previous"]


class Subframe(NamedTuple):
    """A rectangle of pixels to draw on the animation's canvas."""

    pixels: NDArray  # with straight alpha
    left: int
    top: int
    should_blend: bool  # alpha-composite over the canvas instead of replacing its pixels
    disposal: Disposal


def composite_frames(
    subframes: Iterable[Subframe], width: int, height: int, keep_alpha: bool
) -> list[NDArray]:
    """Renders full frames as a browser does. Drops alpha if all frames are opaque, unless `keep_alpha`."""
    frames: list[NDArray] = []
    for pixels, left, top, should_blend, disposal in subframes:
        if not frames:
            canvas = np.zeros((height, width, pixels.shape[2]), pixels.dtype)
        region = np.s_[top : top + len(pixels), left : left + pixels.shape[1]]
        frame = canvas.copy()
        frame[region] = _blend_over(pixels, canvas[region]) if should_blend and frames else pixels
        frames.append(frame)
        if disposal != "previous":
            canvas[region] = frame[region] if disposal == "none" else 0
    if keep_alpha or not all(is_opaque(frame, np.iinfo(frame.dtype).max) for frame in frames):
        return frames
    return [frame[..., :-1] for frame in frames]


def _blend_over(foreground: NDArray, background: NDArray) -> NDArray:
    """Applies the Porter-Duff "over" operator to pixels with straight alpha."""
    max_value = np.iinfo(foreground.dtype).max
    output, alpha = background.copy(), foreground[..., -1]
    pixel_dtype = f"u{foreground.shape[2] * foreground.itemsize}"  # copying one word per pixel is fastest
    np.copyto(output.view(pixel_dtype), foreground.view(pixel_dtype), where=foreground[..., -1:] > 0)
    if not (is_translucent := (alpha > 0) & (alpha < max_value)).any():
        return output
    front, back = foreground[is_translucent].astype(np.float64), background[is_translucent].astype(np.float64)
    front_weight, back_weight = front[:, -1:], back[:, -1:] * (1 - front[:, -1:] / max_value)
    output_alpha = front_weight + back_weight
    output_color = (front[:, :-1] * front_weight + back[:, :-1] * back_weight) / output_alpha
    output[is_translucent] = np.floor(np.hstack([output_color, output_alpha]) + 0.5)
    return output


def iter_changed_regions(frames: list[NDArray], alignment: int = 1) -> Iterator[tuple[NDArray, int, int]]:
    """Yields (pixels, left, top) for the first frame, then for each later frame's changed bounding box."""
    yield frames[0], 0, 0
    for previous, current in pairwise(frames):
        rows, columns = find_bounding_box(current != previous, alignment)
        yield current[rows, columns], columns.start, rows.start


def find_bounding_box(mask: NDArray, alignment: int = 1) -> tuple[slice, slice]:
    """Returns the (rows, columns) that contain all true elements of `mask`, or 1x1 if there are none.

    The top and left edges are rounded down to a multiple of `alignment`.
    """
    # Any channel axis is reduced last, because NumPy is slow at reducing a short axis.
    axis_masks: list[Any] = [mask, mask.any(axis=0)]
    rows, columns = (
        np.flatnonzero(axis_mask.reshape(len(axis_mask), -1).any(axis=1)).tolist() or [0]
        for axis_mask in axis_masks
    )
    top, left = (start // alignment * alignment for start in (rows[0], columns[0]))
    return slice(top, rows[-1] + 1), slice(left, columns[-1] + 1)


def get_timings(frames: list[Frame]) -> list[Timing]:
    return [frame.timing or Timing(Fraction(0), play_count=1) for frame in frames]


def quantize_durations(frames: list[Frame], tick_ms: int, max_ticks: int, context: CodecContext) -> list[int]:
    """Returns each frame's duration in ticks. Rounding the end times prevents cumulative drift."""
    exact_durations = [timing.duration_ms / tick_ms for timing in get_timings(frames)]
    end_times = [round(end) for end in accumulate(exact_durations, initial=Fraction(0))]
    durations = [min(end - start, max_ticks) for start, end in pairwise(end_times)]
    if durations != exact_durations:
        context.add_warning(f"frame durations are rounded to multiples of {tick_ms} ms")
    return durations
