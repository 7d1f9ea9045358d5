"""Runs a graph one node at a time, with intermediate images in host memory."""

from collections.abc import Callable, Sequence

import numpy as np

from ..ir.dtypes import NDArray
from ..ir.typed_graph import TypedGraph, TypedNode
from ..utils.integers import split_range
from .identity import create_conversion_node
from .tiling import Tile, get_border_regions, get_output_shape, read_padded_tile

_REFERENCE_STRIP_SAMPLES = 1 << 18  # a strip's sums stay in cache, and memory use stays bounded

NodeRunner = Callable[[TypedNode, Sequence[NDArray], NDArray], None]  # (node, inputs, output)


def interpret_graph(
    run_node: NodeRunner, graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray
) -> None:
    """`run_node` need not fill the border regions of `undefined`. Doing that here saves a kernel build."""
    values = dict(enumerate(inputs))
    for index, (node, value_ids) in enumerate(zip(graph.nodes, graph.edges, strict=True)):
        node_inputs = [
            values[value][crop.get_interior(values[value].shape)]
            for value, crop in zip(value_ids, graph.input_crops[index], strict=True)
        ]
        if index == len(graph.nodes) - 1:
            node_output = output
        else:
            node_output = np.empty(
                get_output_shape(node.plan, node_inputs[0].shape), node.plan.output_type.dtype
            )
        run_node(node, node_inputs, node_output)
        if node.plan.border == "undefined":
            _copy_border_pixels(node, node_inputs[0], node_output)
        values = {value: array for value, array in values.items() if graph.last_uses.get(value, 0) > index}
        values[len(inputs) + index] = node_output


def run_reference_node(node: TypedNode, inputs: Sequence[NDArray], output: NDArray) -> None:
    """The NodeRunner of the `reference` device."""
    plan, columns = node.plan, slice(0, output.shape[1])
    row_count = max(
        2 * plan.window_shape[0], _REFERENCE_STRIP_SAMPLES // (output.shape[1] * plan.channel_count)
    )
    with np.errstate(all="ignore"):  # NaN and infinity are valid samples
        for rows in split_range(len(output), row_count):
            padded_inputs = (read_padded_tile(plan, image, Tile(rows, columns)) for image in inputs)
            output[rows] = node.operation.compute_reference(plan, *padded_inputs)


def _copy_border_pixels(node: TypedNode, image: NDArray, output: NDArray) -> None:
    for region in get_border_regions(node.plan, image.shape):
        if node.plan.preserves_scale:
            output[region] = image[region]
        else:
            run_reference_node(create_conversion_node(node.plan), [image[region]], output[region])
