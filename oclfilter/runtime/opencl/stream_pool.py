"""Runs transfers on several threads, so that host copies, PCIe transfers and kernels overlap."""

from collections.abc import Callable
from functools import cached_property
from queue import SimpleQueue
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyopencl as cl

from ...ir.dtypes import NDArray
from ...utils.integers import ceil_div, split_range
from ..device import TRANSFER_THREAD_COUNT, count_transfers
from .stream import Stream

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor


class StreamPool:
    """One stream for each thread. The streams and their buffers are reused across calls."""

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._streams: list[Stream] = []

    def run_tasks[Task](self, run_task: Callable[[Stream, Task], None], tasks: list[Task]) -> None:
        while len(self._streams) < min(len(tasks), TRANSFER_THREAD_COUNT):
            self._streams.append(Stream(cl.CommandQueue(self._context)))
        idle_streams: SimpleQueue[Stream] = SimpleQueue()
        for stream in self._streams[: len(tasks)]:
            idle_streams.put(stream)

        def run_on_idle_stream(task: Task) -> None:
            stream = idle_streams.get()
            try:
                run_task(stream, task)
            finally:
                idle_streams.put(stream)

        if len(tasks) == 1:
            run_on_idle_stream(tasks[0])
            return
        futures = []
        try:
            for task in tasks:
                try:
                    futures.append(self._executor.submit(run_on_idle_stream, task))
                except RuntimeError:  # executors shut down with the main thread, which the caller may outlive
                    run_on_idle_stream(task)
            for future in futures:
                future.result()
        finally:  # even after Ctrl-C, no thread may continue writing to the output
            for future in [future for future in futures if not future.cancel()]:
                future.exception()

    def transfer_array(
        self,
        queue: cl.CommandQueue,
        array: NDArray,
        buffer: cl.Buffer,
        direction: Literal["upload", "download"],
    ) -> None:
        """Copies a contiguous array to or from `buffer`, after the commands already in `queue`."""
        array_bytes = array.reshape(-1).view(np.uint8)

        def transfer_chunk(stream: Stream, chunk: slice) -> None:
            pinned = stream.get_pinned_array("input 0", array_bytes[chunk].shape, array_bytes.dtype)
            if direction == "upload":
                pinned[...] = array_bytes[chunk]
                cl.enqueue_copy(queue, buffer, pinned, dst_offset=chunk.start, is_blocking=False).wait()
            else:
                cl.enqueue_copy(queue, pinned, buffer, src_offset=chunk.start, is_blocking=False).wait()
                array_bytes[chunk] = pinned

        chunk_bytes = ceil_div(array_bytes.size, count_transfers(array_bytes.size))
        self.run_tasks(transfer_chunk, split_range(array_bytes.size, chunk_bytes))

    @cached_property
    def _executor(self) -> "ThreadPoolExecutor":
        """Unlike utils.thread_pool, it keeps its threads, so that a call need not start any."""
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(TRANSFER_THREAD_COUNT, "oclfilter")
