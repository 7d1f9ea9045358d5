"""Converts full frames to GIF subframes with palettes of at most 256 colors, including a transparent one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from ....ir.dtypes import NDArray
from ....utils.array_copy import copy_into
from ....utils.thread_pool import map_ordered
from ...animation import find_bounding_box
from ...context import CodecContext
from ...frame import COLOR_CHANNEL_COUNTS, Frame, SourceEncoding

_MAX_UNUSED_OCTREE_COLORS = 16


class IndexedSubframe(NamedTuple):
    indices: NDArray
    palette: bytes
    transparent_index: int | None
    left: int
    top: int
    should_clear: bool  # disposal to background, which is the only way to make a pixel transparent again


class _FrameDelta(NamedTuple):
    colors: NDArray  # one uint32 per pixel, with the bytes R, G, B, 0
    changed_mask: NDArray  # the opaque pixels that differ from the canvas
    left: int
    top: int
    should_clear: bool


def iter_indexed_subframes(frames: list[Frame], context: CodecContext) -> Iterator[IndexedSubframe]:
    """Yields one subframe per frame.

    Only changed pixels need palette entries, so an unfiltered GIF round-trips losslessly.
    """
    opaque_masks = [_compute_opaque_mask(frame, context) for frame in frames]
    has_transparency = not all(mask.all() for mask in opaque_masks)
    input_has_transparent_index = frames[0].source_encoding == SourceEncoding("GIF", details=True)

    def convert_delta(delta: _FrameDelta) -> IndexedSubframe:
        # Decoders treat an animation as opaque unless its frames declare a transparent index.
        use_transparency = has_transparency or _should_skip_unchanged(delta, input_has_transparent_index)
        return _index_colors(delta, use_transparency, context)

    return map_ordered(convert_delta, _iter_frame_deltas(frames, opaque_masks), context.thread_count)


def _iter_frame_deltas(frames: list[Frame], opaque_masks: list[NDArray]) -> Iterator[_FrameDelta]:
    canvas_mask, canvas = np.zeros_like(opaque_masks[0]), np.zeros(opaque_masks[0].shape, np.uint32)
    for index, frame in enumerate(frames):
        rgbx = np.zeros((*canvas.shape, 4), np.uint8)
        color_samples = frame.pixels[..., : COLOR_CHANNEL_COUNTS[frame.color_model]]
        copy_into(rgbx[..., :3], np.broadcast_to(color_samples, rgbx[..., :3].shape))
        colors = rgbx.view(np.uint32)[..., 0]
        opaque_mask, next_opaque_mask = opaque_masks[index], opaque_masks[(index + 1) % len(frames)]
        changed_mask = opaque_mask & (~canvas_mask | (colors != canvas))
        should_clear = bool((opaque_mask > next_opaque_mask).any())
        region = rows, columns = find_bounding_box(changed_mask | (should_clear or index == 0))
        yield _FrameDelta(colors[region], changed_mask[region], columns.start, rows.start, should_clear)
        canvas_mask, canvas = opaque_mask & (not should_clear), colors


def _compute_opaque_mask(frame: Frame, context: CodecContext) -> NDArray:
    if not frame.alpha:
        return np.ones(frame.pixels.shape[:2], bool)
    alpha = frame.pixels[..., -1]
    if ((alpha > 0) & (alpha < 255)).any():
        context.add_warning(
            "GIF has 1-bit transparency, so alpha is thresholded at 50% (or see --background)"
        )
    return alpha >= 128


def _should_skip_unchanged(delta: _FrameDelta, input_has_transparent_index: bool) -> bool:
    """Returns whether to encode the unchanged pixels as transparent, which costs one palette entry."""
    if delta.changed_mask.all():
        return False
    if not _fits_palette(_gather_pixels(delta.colors, np.ones_like(delta.changed_mask)), 256):
        return True
    return input_has_transparent_index and _fits_palette(
        _gather_pixels(delta.colors, delta.changed_mask), 255
    )


def _gather_pixels(colors: NDArray, mask: NDArray) -> Image.Image:
    """Returns the pixels in `mask` as a single-row image, or the first pixel if `mask` selects none."""
    selected_colors = colors[mask] if mask.any() else colors[0, :1]
    return Image.frombytes("RGB", (len(selected_colors), 1), selected_colors.data, "raw", "RGBX")


def _fits_palette(image: Image.Image, max_colors: int) -> bool:
    return image.getcolors(max_colors) is not None


def _index_colors(delta: _FrameDelta, use_transparency: bool, context: CodecContext) -> IndexedSubframe:
    draw_mask = delta.changed_mask if use_transparency else np.ones_like(delta.changed_mask)
    max_colors = 255 if use_transparency else 256
    quantized = _quantize_colors(_gather_pixels(delta.colors, draw_mask), max_colors, context)
    (drawn_indices,) = np.asarray(quantized)
    color_count = int(drawn_indices.max()) + 1
    indices = np.full(draw_mask.shape, color_count % 256, np.uint8)
    indices[draw_mask] = drawn_indices
    palette = bytes(quantized.getpalette() or ())[: 3 * color_count] + (bytes(3) if use_transparency else b"")
    transparent_index = color_count if use_transparency else None
    return IndexedSubframe(indices, palette, transparent_index, delta.left, delta.top, delta.should_clear)


def _quantize_colors(image: Image.Image, max_colors: int, context: CodecContext) -> Image.Image:
    """Quantizes with an octree or with median cut, which is lossless for up to `max_colors` colors.

    On a colorful image the octree has the same quality and is 50 times as fast. Its grid is coarse, so it
    causes banding when it cannot fill the palette.
    """
    if not _fits_palette(image, max_colors):
        context.add_warning("colors are quantized to GIF's limit of 256")
        octree_image = image.quantize(max_colors, Image.Quantize.FASTOCTREE)
        if len(octree_image.getcolors() or ()) >= max_colors - _MAX_UNUSED_OCTREE_COLORS:
            return octree_image
    return image.quantize(max_colors, Image.Quantize.MEDIANCUT)
