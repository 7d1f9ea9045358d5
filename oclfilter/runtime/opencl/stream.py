"""An OpenCL command queue with reusable buffers, and transfers between host and device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ...ir.dtypes import NDArray
from ...ir.launch import Launch
from ...utils.array_copy import copy_into
from .program import Program

_FLAGS = cl.mem_flags

# Called with a stream, the input buffers and the output buffers. Returns the last launch's event.
EnqueueFunction = Callable[..., cl.Event]


def create_constant_buffer(context: cl.Context, values: NDArray) -> cl.Buffer:
    return cl.Buffer(context, _FLAGS.READ_ONLY | _FLAGS.COPY_HOST_PTR, hostbuf=values)


class Stream:
    """Not thread-safe."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        self.context = queue.context
        self.peak_buffer_bytes = 0
        self._buffers: dict[str, cl.Buffer] = {}
        self._pinned_arrays: dict[str, NDArray] = {}
        # Launches share the scratch buffer, so on a user's out-of-order queue each waits for the previous.
        self._is_out_of_order = bool(
            queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        )
        self._dependencies: list[cl.Event] = []

    def add_dependencies(self, events: Sequence[cl.Event]) -> None:
        """Makes the next launch, and so all later ones, wait for `events`."""
        self._dependencies += events

    def launch_kernel(self, program: Program, launch: Launch, buffers: Sequence[Any]) -> cl.Event:
        sizes = (launch.global_size,), (launch.local_size,)
        with program.kernel_lock:
            kernel = program.get_kernel(launch, len(buffers))
            event = kernel(self.queue, *sizes, *buffers, *launch.scalars, wait_for=self._dependencies)
        self._dependencies = [event] if self._is_out_of_order else []
        return event

    def wrap_host_arrays(self, arrays: Sequence[NDArray], is_writable: bool) -> list[cl.Buffer]:
        """Returns buffers that use the arrays' own memory, which a CPU device accesses without a copy."""
        flags = (_FLAGS.READ_WRITE if is_writable else _FLAGS.READ_ONLY) | _FLAGS.USE_HOST_PTR
        return [cl.Buffer(self.context, flags, hostbuf=array) for array in arrays]

    def upload_arrays(self, name: str, arrays: Sequence[NDArray]) -> list[cl.Buffer]:
        buffers = self.get_buffers(name, arrays)
        for buffer, array in zip(buffers, arrays, strict=True):
            cl.enqueue_copy(self.queue, buffer, array)
        return buffers

    def download_arrays(self, arrays: Sequence[NDArray], buffers: Sequence[cl.Buffer]) -> None:
        for array, buffer in zip(arrays, buffers, strict=True):
            cl.enqueue_copy(self.queue, array, buffer)

    def run_via_pinned_memory(
        self,
        enqueue: EnqueueFunction,
        inputs: Sequence[NDArray],
        output_shape: tuple[int, ...],
        output_dtype: np.dtype[Any],
    ) -> NDArray:
        """A GPU transfers pinned memory several times as fast as pageable memory.

        The returned array is valid until the next call.
        """
        output = self.get_pinned_array("output", output_shape, output_dtype)
        input_buffers, output_buffer = (
            self.get_buffers("input", inputs),
            self.get_buffer("output 0", output.nbytes),
        )
        uploads = []  # pyopencl waits for a copy when its event is deleted, so these are kept until the end
        for index, (array, buffer) in enumerate(zip(inputs, input_buffers, strict=True)):
            pinned = self.get_pinned_array(f"input {index}", array.shape, array.dtype)
            copy_into(pinned, array, max_threads=1)
            uploads.append(cl.enqueue_copy(self.queue, buffer, pinned, is_blocking=False))
        enqueue(self, *input_buffers, output_buffer)
        # In NVIDIA's driver, a blocking copy would stall the other streams.
        cl.enqueue_copy(self.queue, output, output_buffer, is_blocking=False).wait()
        return output

    def get_buffer(self, name: str, size: int) -> cl.Buffer:
        """Returns the buffer called `name`, reallocated if it has fewer than `size` bytes."""
        if name not in self._buffers or self._buffers[name].size < size:
            self.peak_buffer_bytes = max(self.peak_buffer_bytes, size)
            self._buffers.pop(name, None)
            self._buffers[name] = cl.Buffer(self.context, _FLAGS.READ_WRITE, size)
        return self._buffers[name]

    def create_constant_buffer(self, values: NDArray) -> cl.Buffer:
        """Any stream of this context can use the buffer."""
        return create_constant_buffer(self.context, values)

    def get_buffers(self, name: str, arrays: Sequence[NDArray]) -> list[cl.Buffer]:
        return [self.get_buffer(f"{name} {index}", array.nbytes) for index, array in enumerate(arrays)]

    def get_pinned_array(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray:
        size = math.prod(shape) * dtype.itemsize
        if name not in self._pinned_arrays or self._pinned_arrays[name].size < size:
            self._pinned_arrays.pop(name, None)
            buffer = cl.Buffer(self.context, _FLAGS.READ_WRITE | _FLAGS.ALLOC_HOST_PTR, size)
            map_buffer: Any = cl.enqueue_map_buffer  # its type annotations do not match its behavior
            access = cl.map_flags.READ | cl.map_flags.WRITE
            self._pinned_arrays[name], _ = map_buffer(self.queue, buffer, access, 0, size, np.uint8)
        return self._pinned_arrays[name][:size].view(dtype).reshape(shape)
