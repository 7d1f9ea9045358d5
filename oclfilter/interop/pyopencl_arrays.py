"""Filters pyopencl arrays asynchronously on their own queue, without leaving the device."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pyopencl as cl
from pyopencl.array import Array as DeviceArray
from pyopencl.array import empty

from ..errors import UsageError
from ..execution.identity import prepend_input_copy
from ..execution.lowering import lower_graph
from ..execution.pipeline import Pipeline
from ..execution.tiling import get_output_shape
from ..ir.arrays import check_axes, create_out_mismatch_error
from ..ir.dtypes import SAMPLE_TYPE_BY_DTYPE, AlphaMode
from ..ir.graph import INPUT
from ..ir.kernel import BufferLayout
from ..runtime.device import Device
from ..runtime.discovery import list_opencl_devices
from ..runtime.opencl.device import OpenCLDevice
from ..runtime.opencl.stream import EnqueueFunction
from ..utils.integers import MAX_AXIS_LENGTH
from .numpy_arrays import get_out_ndim

_wrap_unlisted_device = cache(OpenCLDevice)  # such as a sub-device


def filter_device_array(
    pipeline: Pipeline, image: DeviceArray, out: Any = None, alpha: AlphaMode | None = None
) -> Any:
    check_axes(image.shape)
    if image.dtype not in SAMPLE_TYPE_BY_DTYPE:
        raise UsageError(
            f"image: a pyopencl array must be uint8, int16, uint16 or float32, got {image.dtype}; "
            "convert it with astype"
        )
    channel_count = image.shape[2] if image.ndim == 3 else 1
    graph = pipeline.get_graph(image.dtype, channel_count, alpha)
    if not (queue := image.queue):
        raise UsageError("image: the pyopencl array has no queue; assign one with with_queue")
    if graph.output.alpha and channel_count not in (2, 4):
        raise UsageError(f"image: a pyopencl array with alpha must have 2 or 4 channels, got {channel_count}")
    shape = get_output_shape(graph, (*image.shape[:2], channel_count))[: get_out_ndim(graph, image.ndim)]
    dtype = graph.output.sample_type.dtype
    if out is not None:
        if not isinstance(out, DeviceArray) or out.context != queue.context:
            raise UsageError("out: expected a pyopencl array in the image's context")
        if out.shape != shape or out.dtype != dtype:
            raise create_out_mismatch_error(out, shape, dtype)
    device = find_queue_device(queue, pipeline.device)

    with device.lock_device():
        output = empty(queue, shape, dtype, allocator=image.allocator) if out is None else out
        if INPUT in graph.edges[-1] and may_overlap(image.base_data, output.base_data):
            graph = prepend_input_copy(graph)
        plan = lower_graph(
            device, queue.context, graph, (_get_layout(image, "image"),), _get_layout(output, "out")
        )
        enqueue_on_arrays(device, queue, plan.enqueue, (image.base_data, output.base_data), [image], [output])
    return output


def enqueue_on_arrays(
    device: OpenCLDevice,
    queue: cl.CommandQueue,
    enqueue: EnqueueFunction,
    arguments: Sequence[Any],
    inputs: Sequence[DeviceArray],
    outputs: Sequence[DeviceArray],
) -> None:
    """Calls `enqueue(stream, *arguments)` after the arrays' events, and records its event in `outputs`."""
    stream = device.get_user_stream(queue)
    stream.add_dependencies([event for array in (*inputs, *outputs) for event in array.events])
    event = enqueue(stream, *arguments)
    for array in outputs:
        array.events[:] = [event]  # it depends on all earlier events; `add_event` would sometimes block
    queue.flush()


def may_overlap(first: Any, second: Any) -> bool:
    """Takes buffers or SVM allocations."""
    if isinstance(first, cl.SVMPointer) and isinstance(second, cl.SVMPointer):
        lower, upper = sorted([first, second], key=lambda memory: memory.svm_ptr)
        return upper.svm_ptr < lower.svm_ptr + (lower.size or 0)
    return bool(_get_parent_buffer(first) == _get_parent_buffer(second))


def are_disjoint(memories: list[Any]) -> bool:
    """A conservative test that is faster than `may_overlap` on each pair: False may mean "unknown"."""
    buffers = [memory for memory in memories if isinstance(memory, cl.MemoryObjectHolder)]
    return len({_get_parent_buffer(buffer).int_ptr for buffer in buffers}) == len(memories)


def _get_parent_buffer(memory: Any) -> Any:
    """Returns the parent of a sub-buffer, and any other memory unchanged."""
    return getattr(memory, "associated_memobject", None) or memory


def find_queue_device(queue: cl.CommandQueue, requested_device: Device | None) -> OpenCLDevice:
    for device in [requested_device] if requested_device else list_opencl_devices():
        if isinstance(device, OpenCLDevice) and device.cl_device == queue.device:
            return device
    if requested_device:
        actual_name = queue.device.name.strip()
        raise UsageError(
            f"device: the array is on {actual_name}, not on {requested_device.name}; omit the option"
        )
    return _wrap_unlisted_device(queue.device)


def _get_layout(array: DeviceArray, parameter_name: str) -> BufferLayout:
    """Rows may have any pitch, as in a slice of a larger array."""
    itemsize = array.dtype.itemsize
    height, width, channel_count = (*array.shape, 1)[:3]
    row_stride, pixel_stride, channel_stride = (*array.strides, itemsize)[:3]
    pitch = row_stride // itemsize if height > 1 else width * channel_count
    has_gaps = (width > 1 and pixel_stride != channel_count * itemsize) or (
        channel_count > 1 and channel_stride != itemsize
    )
    if (
        has_gaps
        or (row_stride | array.offset) % itemsize
        or not width * channel_count <= pitch <= MAX_AXIS_LENGTH
    ):
        raise UsageError(
            f"{parameter_name}: the rows of a pyopencl array must be contiguous and in ascending order, "
            f"got strides {array.strides}; make a C-ordered copy"
        )
    return BufferLayout(height, width, pitch, array.offset // itemsize)
