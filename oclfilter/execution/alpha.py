"""Runs a graph on images with alpha: a fast path for opaque pixels, and any number of color channels."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ..ir.arrays import is_opaque
from ..ir.dtypes import NDArray
from ..ir.plan import Plan
from ..ir.typed_graph import TypedGraph, TypedNode
from ..runtime.device import Device
from ..utils.integers import split_range
from ..utils.run_logging import suppress_run_logging
from .executor import execute_graph
from .interpreter import interpret_graph
from .tiling import Tile, read_padded_tile

_TILE_ROWS, _MIN_TILE_GAP = 64, 32  # smaller tiles would cost more in launches than they save


def execute_graph_with_alpha(
    graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, device: Device | None
) -> None:
    if graph.couples_channels:  # such a node has no fast path: without alpha, it would see one more color
        if len(graph.nodes) == 1:
            execute_graph(graph, inputs, output, device)
        else:
            interpret_graph(partial(_execute_node, device), graph, inputs, output)
    elif _are_opaque(graph, inputs):
        _execute_opaque(graph, inputs, output, device)
    elif any(node.plan.is_slow_with_alpha for node in graph.nodes):
        interpret_graph(partial(_execute_node, device), graph, inputs, output)
    else:
        _execute_weighted(graph, inputs, output, device)


def _execute_node(device: Device | None, node: TypedNode, inputs: Sequence[NDArray], output: NDArray) -> None:
    if not node.plan.is_slow_with_alpha:
        execute_graph_with_alpha(node.graph, inputs, output, device)
        return
    _execute_opaque(node.graph, inputs, output, device)
    if _are_opaque(node.graph, inputs):
        return
    with suppress_run_logging():
        for tile in _find_translucent_tiles(node.plan, inputs[0], output.shape):
            tile_output = np.empty_like(output[tile.region])
            tile_inputs = [read_padded_tile(node.plan, image, tile) for image in inputs]
            _execute_weighted(node.cropped.graph, tile_inputs, tile_output, device)
            output[tile.region] = tile_output


def _are_opaque(graph: TypedGraph, inputs: Sequence[NDArray]) -> bool:
    return all(map(is_opaque, inputs, [spec.sample_type.max_value for spec in graph.inputs]))


def _execute_opaque(
    graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, device: Device | None
) -> None:
    execute_graph(graph.without_alpha, inputs, output, device)
    # A constant channel stays constant, unless the border introduces other values.
    max_alpha = graph.output.sample_type.max_value
    if graph.border in ("constant", "undefined") or output[0, 0, -1] != max_alpha:
        output[..., -1] = max_alpha


def _execute_weighted(
    graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, device: Device | None
) -> None:
    """Kernels weight 2 or 4 channels. With any other count, each color is paired with alpha."""
    if output.shape[2] in (2, 4):
        execute_graph(graph, inputs, output, device)
        return
    pair_graph = graph.with_input_format(channel_count=2)
    pair = np.empty((*output.shape[:2], 2), output.dtype)
    for channel in range(output.shape[2] - 1):
        execute_graph(pair_graph, [image.take([channel, -1], axis=2) for image in inputs], pair, device)
        output[..., [channel, -1]] = pair


def _find_translucent_tiles(plan: Plan, image: NDArray, output_shape: tuple[int, ...]) -> Iterator[Tile]:
    """Yields tiles that cover every output whose window contains a translucent pixel."""
    for rows in split_range(output_shape[0], _TILE_ROWS):
        alphas = read_padded_tile(plan, image, Tile(rows, slice(0, output_shape[1])))[..., -1]
        is_translucent = (alphas != plan.input_type.max_value).any(axis=0)
        columns = np.flatnonzero(np.convolve(is_translucent, np.ones(plan.window_shape[1], bool), "valid"))
        for cluster in filter(len, np.split(columns, np.flatnonzero(np.diff(columns) > _MIN_TILE_GAP) + 1)):
            yield Tile(rows, slice(int(cluster[0]), int(cluster[-1]) + 1))
