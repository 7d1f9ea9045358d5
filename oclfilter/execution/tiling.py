"""All halo, border and tile arithmetic, for kernels, transfers, streaming and Dask."""

import math
from typing import NamedTuple

import numpy as np

from ..errors import UsageError
from ..ir.dtypes import NDArray
from ..ir.lazy_rows import ImageData
from ..ir.plan import Plan
from ..ir.typed_graph import TypedGraph
from ..utils.integers import MAX_AXIS_LENGTH, ceil_div, split_range

Region = tuple[slice, ...]  # rows, and optionally columns

_MAX_BYTES_PER_SAMPLE = 16  # a kernel may store two doubles for each sample
_MAX_ROW_PADDING = 64  # samples that a kernel may add to each row
_MIN_WINDOWS_PER_STRIP = 4  # in height; the halo rows of each strip are transferred and summed again


class Tile(NamedTuple):
    """A region of the output. If `columns` is None, it is a strip of the full width."""

    rows: slice
    columns: slice | None = None

    @property
    def region(self) -> Region:
        return (self.rows, self.columns) if self.columns else (self.rows,)


def get_output_shape(stage: Plan | TypedGraph, input_shape: tuple[int, ...]) -> tuple[int, int, int]:
    (height, width, channel_count), (window_height, window_width) = input_shape, stage.window_shape
    if max(height, (width + window_width) * channel_count) > MAX_AXIS_LENGTH:
        raise UsageError(
            f"image shape {input_shape} exceeds the limit of 2^29 rows, or samples in a row; split the image"
        )
    if stage.border != "crop":
        return height, width, stage.output.channel_count
    if height < window_height or width < window_width:
        raise UsageError(
            f"border crop with a {window_width}x{window_height} window leaves nothing "
            f"of a {width}x{height} image; choose another border"
        )
    return height - window_height + 1, width - window_width + 1, stage.output.channel_count


def get_border_regions(plan: Plan, shape: tuple[int, ...]) -> list[Region]:
    """Returns the non-empty top, bottom, left and right regions whose windows extend outside the image."""
    rows, columns = plan.halo.get_interior(shape)
    regions = (
        np.s_[: rows.start, :],
        np.s_[rows.stop :, :],
        np.s_[:, : columns.start],
        np.s_[:, columns.stop :],
    )
    return [(y, x) for y, x in regions if range(shape[0])[y] and range(shape[1])[x]]


def read_padded_tile(plan: Plan, image: NDArray, tile: Tile) -> NDArray:
    """Returns the input under the windows of `tile`, padded by the border mode.

    The result is a view if no padding is needed. A strip is padded only vertically.
    """
    padded_axes = []
    for axis, outputs in enumerate(tile.region):
        start = outputs.start - plan.anchor[axis]
        stop = outputs.stop - plan.anchor[axis] + plan.window_shape[axis] - 1
        if start >= 0 and stop <= image.shape[axis]:
            image = image[:, start:stop] if axis else image[start:stop]
        else:
            padded_axes.append((axis, np.arange(start, stop)))
    for axis, indices in padded_axes:
        source_indices = _map_border_indices(indices, image.shape[axis], plan.border)
        image = image[:, source_indices] if axis else image[source_indices]
        if plan.border == "constant":
            image.swapaxes(0, axis)[indices != source_indices] = plan.border_pixel
    return image


def read_kernel_tile(plan: Plan, image: NDArray, tile: Tile) -> tuple[NDArray, int]:
    """Returns the input that one node's kernel needs for `tile`, and the kernel's `anchor_y` in it."""
    top_padding = plan.anchor[0] - tile.rows.start
    rows = image[max(0, -top_padding) : tile.rows.stop - plan.anchor[0] + plan.window_shape[0] - 1]
    # If `rows` include those that the border repeats, the kernel pads them itself, which saves a copy.
    has_border_rows = plan.border != "wrap" and len(rows) >= plan.window_shape[0]
    if not tile.columns and (has_border_rows or len(rows) == len(image)):
        return rows, max(0, top_padding)
    return read_padded_tile(plan, image, tile), 0


def read_graph_tile(graph: TypedGraph, image: ImageData, tile: Tile) -> tuple[NDArray, Region]:
    """Returns a sub-image to run all of `graph` on, and the region of its output that is `tile`.

    The border that each node adds to the sub-image is the image's own, or too far away to affect `tile`.
    """
    region = []
    for axis, outputs in enumerate(tile.region):
        size = image.shape[axis]
        inputs = _get_input_range(graph, outputs, axis, size)
        region.append(slice(outputs.start - inputs.start, outputs.stop - inputs.start))
        is_wrapped = inputs.start < 0 or inputs.stop > size
        ranges = [slice(inputs.start % size, size), slice(0, inputs.stop % size)] if is_wrapped else [inputs]
        parts = [image[:][:, indices] if axis else image[indices] for indices in ranges]
        image = pixels = np.concatenate(parts, axis) if is_wrapped else parts[0]
    return pixels, tuple(region)


def _get_input_range(graph: TypedGraph, outputs: slice, axis: int, size: int) -> slice:
    """Only under `wrap` can the range extend outside [0, size), to continue at the opposite edge."""
    if graph.border == "crop":
        return slice(outputs.start, outputs.stop + graph.window_shape[axis] - 1)
    start, stop = outputs.start - graph.halo.before[axis], outputs.stop + graph.halo.after[axis]
    if graph.border != "wrap":
        return slice(max(0, start), min(stop, size))
    return slice(start, stop) if stop - start < size else slice(0, size)


def split_into_tiles(
    stage: Plan | TypedGraph,
    output_shape: tuple[int, ...],
    strip_count: int,
    default_bytes: int,
    max_bytes: int,
) -> list[Tile]:
    """Returns about `strip_count` strips, or as many tiles as keep each buffer within `default_bytes`.

    A large window gets up to `max_bytes`, so that a tile is not mostly halo. A graph whose tiles would still
    be mostly halo gets none, because running its nodes separately is faster.
    """
    height, width, channel_count = *output_shape[:2], stage.inputs[0].channel_count
    halo_rows, halo_columns = (size - 1 for size in stage.window_shape)
    input_height, input_width = (
        (height + halo_rows, width + halo_columns) if stage.border == "crop" else (height, width)
    )
    row_samples = input_width * channel_count + _MAX_ROW_PADDING
    image_samples = input_height * row_samples
    preferred_samples = min(
        image_samples, (_MIN_WINDOWS_PER_STRIP * max(stage.window_shape)) ** 2 * channel_count
    )
    max_samples = min(
        max_bytes // _MAX_BYTES_PER_SAMPLE, max(default_bytes // _MAX_BYTES_PER_SAMPLE, preferred_samples)
    )
    min_rows = min(height, _MIN_WINDOWS_PER_STRIP * stage.window_shape[0])
    max_rows = max_samples // row_samples - halo_rows
    if max_rows >= min_rows:
        row_count = min(max_rows, max(min_rows, ceil_div(height, strip_count)))
        return [Tile(rows) for rows in split_range(height, row_count)]
    if image_samples <= max_samples:
        return [Tile(slice(0, height))]
    row_count = min(height, max(1, math.isqrt(max_samples // channel_count) - halo_rows))
    tile_row_samples = max_samples // (row_count + halo_rows) - _MAX_ROW_PADDING
    column_count = max(1, tile_row_samples // channel_count - halo_columns)
    if isinstance(stage, TypedGraph) and (row_count < min(height, halo_rows) or column_count < halo_columns):
        return []
    return [
        Tile(rows, columns)
        for rows in split_range(height, row_count)
        for columns in split_range(width, column_count)
    ]


def _map_border_indices(indices: NDArray, size: int, border: str) -> NDArray:
    """Maps `indices` into [0, size). The reference of `map_border_index` in include/borders.cl."""
    if border == "wrap":
        return indices % size
    if border in ("reflect", "reflect101"):
        repeats_edge = border == "reflect" or size == 1
        period = 2 * size if repeats_edge else 2 * size - 2
        phases = indices % period
        return np.where(phases < size, phases, period - phases - repeats_edge)
    return indices.clip(0, size - 1)
