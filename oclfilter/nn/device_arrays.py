"""Runs a layer operation on pyopencl arrays: asynchronously, on their queue, with no copy to the host."""

from collections.abc import Sequence
from functools import partial

from pyopencl.array import Array as DeviceArray
from pyopencl.array import empty

from ..errors import UsageError
from ..interop.pyopencl_arrays import are_disjoint, enqueue_on_arrays, find_queue_device, may_overlap
from ..runtime.device import Device
from .device_weights import DeviceTensor
from .geometry import Layer
from .operations import LayerOperation


def run_on_device_arrays(
    operation: LayerOperation,
    layer: Layer,
    inputs: Sequence[DeviceArray],
    outputs: Sequence[DeviceArray],
    requested_device: Device | None,
) -> Sequence[DeviceArray]:
    """Enqueues `operation` and returns `outputs`, which are allocated if the sequence is empty."""
    first_input = inputs[0]
    if not (queue := first_input.queue):
        raise UsageError(
            f"the pyopencl array of shape {first_input.shape} has no queue; set one with with_queue()"
        )
    read_arrays = [*inputs, *(operation.parameters.device_arrays if operation.parameters else ())]
    context = queue.context
    for array in (*read_arrays, *outputs):
        if array.context != context:
            raise UsageError(
                f"the pyopencl array of shape {array.shape} is in a different context than the input's "
                "queue; use one context for all arrays"
            )
        if not array.flags.c_contiguous or array.offset % array.dtype.itemsize:
            raise UsageError(
                f"the pyopencl array of shape {array.shape} is not contiguous; make a C-ordered copy"
            )
    if outputs and not are_disjoint([array.base_data for array in (*read_arrays, *outputs)]):
        for index, output in enumerate(outputs):
            if any(_may_share_memory(output, other) for other in (*read_arrays, *outputs[:index])):
                raise UsageError(
                    f"out: the array of shape {output.shape} shares memory with another argument; "
                    "pass a separate array"
                )
    device = find_queue_device(queue, requested_device)
    with device.lock_device():
        outputs = outputs or [
            empty(queue, shape, first_input.dtype, allocator=first_input.allocator)
            for shape in operation.get_output_shapes(layer)
        ]
        tensors = map(DeviceTensor.from_array, (*inputs, *outputs))
        enqueue = partial(operation.enqueue_kernels, device)
        enqueue_on_arrays(device, queue, enqueue, (layer, *tensors), read_arrays, outputs)
    return outputs


def _may_share_memory(first: DeviceArray, second: DeviceArray) -> bool:
    if first.base_data is second.base_data:
        return bool(
            first.offset < second.offset + second.nbytes and second.offset < first.offset + first.nbytes
        )
    return may_overlap(first.base_data, second.base_data)
