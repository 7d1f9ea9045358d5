"""A built OpenCL program and its kernels."""

import logging
import re
import threading
from collections.abc import Sequence

import pyopencl as cl

from ...errors import summarize_error
from ...ir.launch import Launch
from ...utils.warning_capture import suppress_warnings
from .program_cache import load_or_build_program
from .signals import defer_signals

log = logging.getLogger(__name__)

_ERROR_LINE_PATTERN = re.compile(r"\berror\s*:|^invalid build option", re.IGNORECASE)


class Program:
    """A failed build is recorded in `build_error`, because a retry would be slow and repeat the log."""

    def __init__(self, context: cl.Context, source: str, options: Sequence[str]) -> None:
        self.build_error: str | None = None
        try:
            with suppress_warnings(), defer_signals():  # NVIDIA's build log is never empty
                self._program = load_or_build_program(context, source, options)
        except cl.Error as error:
            self.build_error = _report_build_failure(error)
        self._kernels: dict[str, cl.Kernel] = {}
        self.kernel_lock = threading.Lock()  # a cl.Kernel stores its arguments until it is enqueued

    def get_kernel_names(self) -> list[str]:
        names: str = self._program.get_info(cl.program_info.KERNEL_NAMES)
        return names.split(";")

    def get_kernel(self, launch: Launch, buffer_count: int) -> cl.Kernel:
        """The caller must hold `kernel_lock`."""
        if not (kernel := self._kernels.get(launch.kernel_name)):
            kernel = self._kernels[launch.kernel_name] = cl.Kernel(self._program, launch.kernel_name)
            # Without declared dtypes, pyopencl takes 10 µs to convert each scalar.
            kernel.set_scalar_arg_dtypes([None] * buffer_count + [scalar.dtype for scalar in launch.scalars])
        return kernel


def _report_build_failure(error: cl.Error) -> str:
    """Logs the build log at level INFO, and returns its first error line."""
    # pyopencl's message is a status line, then "Build on DEVICE:" and the log, and then the options.
    _, *lines = filter(str.strip, str(error).splitlines())
    for line in lines:
        log.info("build log: %s", line)
    return next((line.strip() for line in lines if _ERROR_LINE_PATTERN.search(line)), summarize_error(error))
