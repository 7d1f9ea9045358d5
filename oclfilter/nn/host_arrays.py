"""Runs a layer operation on NumPy arrays: zero-copy on a CPU, and in chunks of the batch on a GPU."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import OTHER_DEVICE_HINT, DeviceError
from ..execution.cost_model import Workload
from ..execution.device_selection import rank_devices, run_with_fallback
from ..ir.dtypes import NDArray
from ..runtime.device import MAX_RETAINED_BUFFER_BYTES, REFERENCE, Device
from ..utils.integers import split_range
from .device_weights import DeviceTensor
from .geometry import MAX_TENSOR_ELEMENTS, Layer
from .operations import LayerOperation
from .variants.base import compute_balanced_size

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice
    from ..runtime.opencl.stream import Stream

_CACHE_LINE_BYTES = 64


def allocate_aligned(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray:
    """Returns an uninitialized, cache-line-aligned array. CPU stores that span two lines are much slower."""
    byte_count = dtype.itemsize * int(np.prod(shape))
    memory = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:byte_count].view(dtype).reshape(shape)


def run_on_host_arrays(
    operation: LayerOperation,
    layer: Layer,
    inputs: Sequence[NDArray],
    outputs: Sequence[NDArray],
    requested_device: Device | None,
) -> Device:
    """Fills `outputs` and returns the device that computed them.

    All arrays must be C-contiguous, and no output may overlap another array.
    """

    def run_on_device(device: Any) -> None:
        if device is REFERENCE:
            with np.errstate(all="ignore"):  # infinities and NaNs propagate silently, as in the kernels
                operation.compute_reference(layer, *inputs, *outputs)
        else:
            _run_batch_chunks(device, operation, layer, inputs, outputs)

    def estimate_workload() -> Workload:
        byte_count = sum(array.nbytes for array in (*inputs, *outputs))
        return Workload(byte_count, operation.count_multiplies(layer))

    return run_with_fallback(run_on_device, requested_device, rank_devices(estimate_workload))


def _run_batch_chunks(
    device: "OpenCLDevice",
    operation: LayerOperation,
    layer: Layer,
    inputs: Sequence[NDArray],
    outputs: Sequence[NDArray],
) -> None:
    """Splits the batch into chunks that fit the device's buffers, and accumulates the summed outputs."""

    def enqueue_chunk(chunk_layer: Layer, stream: "Stream", *buffers: object) -> Any:
        with device.lock_device():
            return operation.enqueue_kernels(device, stream, chunk_layer, *map(DeviceTensor, buffers))

    batched_output, *summed_outputs = outputs
    image_bytes = max(array[0].nbytes for array in (*inputs, batched_output))
    if image_bytes > device.max_buffer_bytes:
        raise DeviceError(
            f"one image requires {image_bytes:,} bytes, but the maximum buffer size of {device.name} is "
            f"{device.max_buffer_bytes:,} bytes",
            OTHER_DEVICE_HINT,
        )
    max_bytes = (
        MAX_TENSOR_ELEMENTS * batched_output.itemsize if device.type == "cpu" else MAX_RETAINED_BUFFER_BYTES
    )
    chunk_size = compute_balanced_size(
        layer.batch_size, min(max_bytes, device.max_buffer_bytes) // image_bytes
    )
    for chunk in split_range(layer.batch_size, chunk_size):
        is_first_chunk = chunk.start == 0
        chunk_sums = summed_outputs if is_first_chunk else [np.empty_like(array) for array in summed_outputs]
        device.run_untiled(
            partial(enqueue_chunk, layer._replace(batch_size=chunk.stop - chunk.start)),
            [array[chunk] for array in inputs],
            [batched_output[chunk], *chunk_sums],
        )
        if not is_first_chunk:
            for summed_output, chunk_sum in zip(summed_outputs, chunk_sums, strict=True):
                summed_output += chunk_sum
