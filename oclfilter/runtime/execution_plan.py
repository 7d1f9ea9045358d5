"""A sequence of kernel launches, bound to buffers by index, that can be enqueued repeatedly."""

from typing import TYPE_CHECKING, Any, NamedTuple

from ..ir.launch import Launch

if TYPE_CHECKING:
    from .opencl.program import Program
    from .opencl.stream import Stream


class Dispatch(NamedTuple):
    """Each launch takes the buffers of `buffer_indices`, then `constants` and the scratch buffer."""

    program: "Program"
    launches: list[Launch]
    buffer_indices: tuple[int, ...]
    constants: Any


class ExecutionPlan(NamedTuple):
    """Buffer indices number the caller's buffers first and then the temporary ones."""

    dispatches: list[Dispatch]
    temporary_sizes: list[int]  # in bytes
    scratch_bytes: int

    def enqueue(self, stream: "Stream", *buffers: Any) -> Any:
        """Returns the event of the last launch, without waiting for it."""
        for index, size in enumerate(self.temporary_sizes):
            buffers += (stream.get_buffer(f"temporary {index}", size),)
        scratch = stream.get_buffer("scratch", self.scratch_bytes or 1)
        for program, launches, buffer_indices, constants in self.dispatches:
            arguments = *map(buffers.__getitem__, buffer_indices), constants, scratch
            for launch in launches:
                event = stream.launch_kernel(program, launch, arguments)
        return event
