"""Lowers a graph to launches between device buffers, so that intermediate images stay on the device."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..ir.kernel import BufferLayout, LaunchGeometry
from ..ir.typed_graph import TypedGraph, TypedNode
from ..runtime.execution_plan import Dispatch, ExecutionPlan
from ..utils.array_copy import should_transpose
from .compilation import CompiledImageKernel, cache_until_tuned, compile_node
from .identity import create_conversion_node
from .tiling import Region, get_border_regions, get_output_shape

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice

_COPY_BYTES_PER_LAUNCH = {"cpu": 1 << 18, "gpu": 1 << 24}  # what a device copies in the time of one launch
_EXTRA_BORDER_LAUNCHES = 3  # four border regions, instead of one full copy


def make_layout(shape: tuple[int, ...], pitch: int | None = None) -> BufferLayout:
    """By default, the rows are contiguous."""
    height, width, channel_count = shape
    return BufferLayout(height, width, pitch or width * channel_count)


@cache_until_tuned
def lower_graph(
    device: "OpenCLDevice",
    context: Any,
    graph: TypedGraph,
    inputs: tuple[BufferLayout, ...],
    output: BufferLayout,
) -> ExecutionPlan:
    """The plan's buffers are the inputs and then the output."""
    channel_count = graph.inputs[0].channel_count
    is_column = all((layout.width, layout.pitch) == (1, channel_count) for layout in (*inputs, output))
    if is_column and should_transpose(inputs[0].height, channel_count) and graph.transposed:
        graph, inputs, output = graph.transposed, tuple(map(_view_as_row, inputs)), _view_as_row(output)

    values = [(index, layout) for index, layout in enumerate(inputs)]  # each value's buffer index and layout
    first_temporary = len(inputs) + 1
    temporary_sizes: list[int] = []
    free_indices: list[int] = []
    dispatches: list[Dispatch] = []
    for node_index, (node, value_ids) in enumerate(zip(graph.nodes, graph.edges, strict=True)):
        layouts = tuple(
            _slice_layout(values[value][1], crop.get_interior(values[value][1]), spec.channel_count)
            for value, crop, spec in zip(
                value_ids, graph.input_crops[node_index], node.plan.inputs, strict=True
            )
        )
        shape = get_output_shape(node.plan, (*layouts[0][:2], node.plan.channel_count))
        byte_count = shape[0] * shape[1] * shape[2] * node.plan.output_type.dtype.itemsize
        if node_index == len(graph.nodes) - 1:
            values.append((len(inputs), output))
        else:
            if not free_indices:
                free_indices.append(len(temporary_sizes))
                temporary_sizes.append(0)
            index = free_indices.pop()
            temporary_sizes[index] = max(temporary_sizes[index], byte_count)
            values.append((first_temporary + index, make_layout(shape)))
        is_small = byte_count <= _COPY_BYTES_PER_LAUNCH[device.type] * _EXTRA_BORDER_LAUNCHES
        for part, geometry in _expand_undefined_border(node, layouts, values[-1][1], is_small):
            buffer_indices = *(values[value][0] for value in value_ids[: len(geometry.inputs)]), values[-1][0]
            dispatches += _create_dispatches(device, context, part, geometry, buffer_indices)
        dead_values = (value for value in set(value_ids) if graph.last_uses[value] == node_index)
        free_indices += (values[value][0] - first_temporary for value in dead_values if value >= len(inputs))
    return _create_execution_plan(dispatches, temporary_sizes)


@cache_until_tuned
def lower_node(device: "OpenCLDevice", node: TypedNode, geometry: LaunchGeometry) -> ExecutionPlan:
    """Lowers one node's kernel alone. The caller fills the border regions of `undefined`."""
    buffer_indices = tuple(range(len(geometry.inputs) + 1))
    return _create_execution_plan(
        _create_dispatches(device, device.context, node, geometry, buffer_indices), []
    )


def bind_kernel(kernel: CompiledImageKernel, geometry: LaunchGeometry) -> ExecutionPlan:
    buffer_indices = tuple(range(len(geometry.inputs) + 1))
    dispatch = Dispatch(kernel.program, kernel.get_launches(geometry), buffer_indices, kernel.constants)
    return _create_execution_plan([dispatch], [])


def _create_execution_plan(dispatches: list[Dispatch], temporary_sizes: list[int]) -> ExecutionPlan:
    scratch_bytes = max(launch.scratch_bytes for dispatch in dispatches for launch in dispatch.launches)
    return ExecutionPlan(dispatches, temporary_sizes, scratch_bytes)


def _create_dispatches(
    device: "OpenCLDevice",
    context: Any,
    node: TypedNode,
    geometry: LaunchGeometry,
    buffer_indices: tuple[int, ...],
) -> list[Dispatch]:
    """Halves the output into strips until the kernel's scratch buffer fits the device."""
    inputs, output, anchor_y = geometry
    is_pixel_aligned = all(
        layout.pitch % spec.channel_count == layout.offset % spec.channel_count == 0
        for layout, spec in zip((*inputs, output), (*node.plan.inputs, node.plan.output), strict=True)
    )
    kernel = compile_node(device, context, node, is_pixel_aligned)
    launches = kernel.get_launches(geometry)
    if launches[0].scratch_bytes <= device.max_buffer_bytes or output.height == 1:
        return [Dispatch(kernel.program, launches, buffer_indices, kernel.constants)]
    row_count = output.height // 2
    lower = output._replace(height=output.height - row_count, offset=output.offset + row_count * output.pitch)
    halves = (
        LaunchGeometry(inputs, output._replace(height=row_count), anchor_y),
        LaunchGeometry(inputs, lower, anchor_y - row_count),
    )
    return [
        dispatch
        for half in halves
        for dispatch in _create_dispatches(device, context, node, half, buffer_indices)
    ]


def _expand_undefined_border(
    node: TypedNode, inputs: tuple[BufferLayout, ...], output: BufferLayout, is_small: bool
) -> Iterator[tuple[TypedNode, LaunchGeometry]]:
    """Yields `node`, and the copies that fill its border regions. A small image takes one full copy."""
    plan, channel_count = node.plan, node.plan.channel_count
    regions = get_border_regions(plan, inputs[0]) if plan.border == "undefined" else []
    if (
        regions
        and is_small
        and plan.window_shape[0] <= output.height
        and plan.window_shape[1] <= output.width
    ):
        interior = _slice_layout(output, plan.halo.get_interior(output), channel_count)
        yield create_conversion_node(plan), LaunchGeometry(inputs[:1], output, 0)
        yield node.cropped, LaunchGeometry(inputs, interior, 0)
        return
    yield node, LaunchGeometry(inputs, output, plan.anchor[0])
    for region in regions:
        input_region, output_region = (
            _slice_layout(layout, region, channel_count) for layout in (inputs[0], output)
        )
        yield create_conversion_node(plan), LaunchGeometry((input_region,), output_region, 0)


def _slice_layout(layout: BufferLayout, region: Region, channel_count: int) -> BufferLayout:
    rows, columns = range(layout.height)[region[0]], range(layout.width)[region[1]]
    offset = layout.offset + rows.start * layout.pitch + columns.start * channel_count
    return BufferLayout(len(rows), len(columns), layout.pitch, offset)


def _view_as_row(column: BufferLayout) -> BufferLayout:
    """A contiguous image of one column is already its own transpose in memory."""
    return BufferLayout(1, column.height, column.height * column.pitch, column.offset)
