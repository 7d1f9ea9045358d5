"""Runs a graph on host arrays: without copies on a CPU, and in overlapped tiles on a GPU."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from ..ir.dtypes import NDArray
from ..ir.kernel import BufferLayout, LaunchGeometry
from ..ir.plan import Plan
from ..ir.typed_graph import TypedGraph, TypedNode
from ..runtime.device import (
    MAX_RETAINED_BUFFER_BYTES,
    REFERENCE,
    TRANSFER_THREAD_COUNT,
    Device,
    count_transfers,
)
from ..runtime.execution_plan import ExecutionPlan
from ..utils.array_copy import copy_array, copy_into, get_flat_memory_view, get_row_pitch, should_transpose
from ..utils.integers import split_range
from .compilation import compile_node
from .interpreter import interpret_graph, run_reference_node
from .lowering import lower_graph, lower_node, make_layout
from .tiling import Tile, get_output_shape, read_graph_tile, read_kernel_tile, split_into_tiles

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice
    from ..runtime.opencl.stream import Stream

_MIN_CHANNELS_PER_LAUNCH = 4
_MAX_WINDOW_SAMPLES = 1 << 24  # a kernel may store an entire window for each channel
_DEFAULT_TILE_BYTES = 256 << 20


def run_on_host_arrays(graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, device: Device) -> None:
    """All arrays are (height, width, channels). `output` must be contiguous and must overlap no input."""
    if device is REFERENCE:
        interpret_graph(run_reference_node, graph, inputs, output)
        return
    device, (height, width, channel_count) = cast("OpenCLDevice", device), inputs[0].shape
    if channel_count > _MIN_CHANNELS_PER_LAUNCH and any(
        channel_count > _get_max_channel_count(node) for node in graph.nodes
    ):
        _run_channel_groups(graph, inputs, output, device)
    elif should_transpose(height, width * channel_count) and graph.transposed:
        transposed = np.empty_like(output.swapaxes(0, 1), order="C")
        run_on_host_arrays(graph.transposed, [image.swapaxes(0, 1) for image in inputs], transposed, device)
        copy_into(output, transposed.swapaxes(0, 1))
    elif device.type == "cpu":
        inputs, memories, layouts = _get_host_buffers(inputs)
        # One node's `undefined` border is filled on the host, which saves the build of a copy kernel.
        fills_border_on_host = graph.border == "undefined" and len(graph.nodes) == 1
        if fills_border_on_host or not _fits_device(graph, memories, output, device):
            interpret_graph(partial(_run_node, device), graph, inputs, output)
            return
        with device.lock_device():
            plan = lower_graph(device, device.context, graph, layouts, make_layout(output.shape))
        device.run_untiled(plan.enqueue, memories, [output])
    elif len(graph.nodes) > 1 and (tiles := plan_transfer_tiles(graph, inputs[0], output, device)):
        _run_graph_tiles(device, graph, inputs, output, tiles)
    else:
        interpret_graph(partial(_run_node, device), graph, inputs, output)


def warm_up_node(device: "OpenCLDevice", node: TypedNode) -> str:
    """Builds the node's kernel and returns its name. One launch completes PoCL's compilation."""
    if node.plan.channel_count > (max_channel_count := _get_max_channel_count(node)):
        node = node.graph.with_input_format(channel_count=max_channel_count).nodes[0]
    plan = node.plan
    shape = plan.window_shape if plan.border == "crop" else (1, 1)
    inputs = [np.zeros((*shape, spec.channel_count), spec.sample_type.dtype) for spec in plan.inputs]
    _run_node(device, node, inputs, np.empty((1, 1, plan.output.channel_count), plan.output_type.dtype))
    return compile_node(device, device.context, node, True).name


def plan_transfer_tiles(
    stage: Plan | TypedGraph, image: NDArray, output: NDArray, device: "OpenCLDevice"
) -> list[Tile]:
    # Each thread has up to five buffers, most of them far smaller than its scratch buffer.
    buffer_budget = device.memory_bytes // (6 * TRANSFER_THREAD_COUNT)
    default_bytes, max_bytes = (
        min(buffer_budget, _DEFAULT_TILE_BYTES),
        min(device.max_buffer_bytes, 4 * buffer_budget),
    )
    strip_count = count_transfers(max(image.nbytes, output.nbytes))
    return split_into_tiles(stage, output.shape, strip_count, default_bytes, max_bytes)


def _get_max_channel_count(node: TypedNode) -> int:
    if node.operation.couples_channels:
        return node.plan.channel_count
    return max(_MIN_CHANNELS_PER_LAUNCH, _MAX_WINDOW_SAMPLES // math.prod(node.plan.window_shape))


def _run_channel_groups(
    graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, device: "OpenCLDevice"
) -> None:
    if graph.couples_channels:  # only its other nodes can be split
        interpret_graph(
            lambda node, images, out: run_on_host_arrays(node.graph, images, out, device),
            graph,
            inputs,
            output,
        )
        return
    for channels in split_range(output.shape[2], min(map(_get_max_channel_count, graph.nodes))):
        group = np.empty(output[..., channels].shape, output.dtype)
        group_graph = graph.with_input_format(channel_count=channels.stop - channels.start)
        run_on_host_arrays(group_graph, [image[..., channels] for image in inputs], group, device)
        output[..., channels] = group


def _get_host_buffers(
    images: Sequence[NDArray],
) -> tuple[list[NDArray], list[NDArray], tuple[BufferLayout, ...]]:
    """Returns the images, their memory and their layouts. One whose strides have no layout is copied."""
    pitched_images, memories, layouts = [], [], []
    for image in images:
        if not (pitch := get_row_pitch(image)):
            image = copy_array(image)
        pitched_images.append(image)
        memories.append(get_flat_memory_view(image))
        layouts.append(make_layout(image.shape, pitch))
    return pitched_images, memories, tuple(layouts)


def _fits_device(graph: TypedGraph, memories: list[NDArray], output: NDArray, device: "OpenCLDevice") -> bool:
    if len(graph.nodes) > 1:
        pixel_bytes = max(
            node.plan.output.channel_count * node.plan.output_type.dtype.itemsize for node in graph.nodes
        )
        halo_shape = graph.window_shape if graph.border == "crop" else (1, 1)
        pixel_count = (output.shape[0] + halo_shape[0] - 1) * (output.shape[1] + halo_shape[1] - 1)
        if pixel_count * pixel_bytes > min(device.max_buffer_bytes, MAX_RETAINED_BUFFER_BYTES):
            return False
    return max([array.nbytes for array in (*memories, output)]) <= device.max_buffer_bytes


def _run_node(device: "OpenCLDevice", node: TypedNode, inputs: Sequence[NDArray], output: NDArray) -> None:
    if device.type == "cpu":
        inputs, memories, layouts = _get_host_buffers(inputs)
        if _fits_device(node.graph, memories, output, device):
            geometry = LaunchGeometry(layouts, make_layout(output.shape), node.plan.anchor[0])
            with device.lock_device():
                plan = lower_node(device, node, geometry)
            device.run_untiled(plan.enqueue, memories, [output])
            return
    _run_node_tiles(device, node, inputs, output)


def _run_node_tiles(
    device: "OpenCLDevice", node: TypedNode, inputs: Sequence[NDArray], output: NDArray
) -> None:
    tiles = plan_transfer_tiles(node.plan, inputs[0], output, device)
    tile_node = node.cropped if tiles[0].columns else node

    def run_tile(stream: "Stream", tile: Tile) -> None:
        images, anchors = zip(*(read_kernel_tile(node.plan, image, tile) for image in inputs), strict=True)
        shape = output[tile.region].shape
        layouts = tuple(make_layout(image.shape) for image in images)
        plan = lower_node(device, tile_node, LaunchGeometry(layouts, make_layout(shape), anchors[0]))
        output[tile.region] = stream.run_via_pinned_memory(plan.enqueue, images, shape, output.dtype)

    with device.lock_device():
        compile_node(device, device.context, tile_node, True)  # once, before the threads need it
        device.stream_pool.run_tasks(run_tile, tiles)


def _run_graph_tiles(
    device: "OpenCLDevice", graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, tiles: list[Tile]
) -> None:
    def lower_for_images(images: Sequence[NDArray]) -> ExecutionPlan:
        layouts = tuple(make_layout(image.shape) for image in images)
        output_layout = make_layout(get_output_shape(graph, images[0].shape))
        return lower_graph(device, device.context, graph, layouts, output_layout)

    def run_tile(stream: "Stream", tile: Tile) -> None:
        images, regions = zip(*(read_graph_tile(graph, image, tile) for image in inputs), strict=True)
        shape = get_output_shape(graph, images[0].shape)
        tile_output = stream.run_via_pinned_memory(
            lower_for_images(images).enqueue, images, shape, output.dtype
        )
        output[tile.region] = tile_output[regions[0]]

    with device.lock_device():
        lower_for_images(inputs)  # builds the kernels once, before the threads need them
        device.stream_pool.run_tasks(run_tile, tiles)
