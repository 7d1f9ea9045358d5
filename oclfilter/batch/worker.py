"""Runs one job: reads, filters and writes a file. Threads, worker processes and Dask tasks all use it."""

import gc
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from time import perf_counter

from ..errors import DeviceError, Error, FileError, MatrixError, UsageError
from ..execution.pipeline import Pipeline
from ..execution.png_filter import run_png_row_filter
from ..formats import io
from ..formats.context import CodecContext
from ..formats.frame import Frame
from ..formats.registry import FORMATS, Format, get_input_name, get_output_format, get_output_name
from ..interop.frames import filter_frame
from ..ir.dtypes import NDArray
from ..ir.lazy_rows import LazyRows
from ..runtime.device import Device
from ..runtime.discovery import list_opencl_devices
from ..utils.run_logging import suppress_run_logging
from .model import BatchConfig, Job, JobResult, ProgressCallback, has_output_changed, ignore_progress
from .outputs import create_output_directory

log = logging.getLogger(__name__)

_LARGE_JOB_BYTES = 8 << 20
_STREAMING_SUFFIXES = {
    suffix for format in FORMATS if format.supports_streaming for suffix in format.suffixes
}


class JobCancelled(BaseException):
    """Aborts a running job. It is not an `Exception`, which codecs would report as a corrupt file."""


class Worker(ABC):
    """Runs jobs within a memory budget. One instance can run jobs from several threads at once."""

    def __init__(
        self, config: BatchConfig, requested_device: Device | None, can_retry_in_parent: bool = False
    ) -> None:
        """`requested_device` is None for "auto".

        With `can_retry_in_parent`, a job that exceeds `config.memory_limit` or raises `DeviceError` gets the
        status "retry_in_parent".
        """
        self._config, self._can_retry_in_parent = config, can_retry_in_parent
        self._png_row_filter = partial(run_png_row_filter, requested_device)
        self._memory_budget = MemoryBudget(config.memory_limit)
        self._create_directory = lru_cache(maxsize=1)(create_output_directory)
        self._is_cancelled = False
        self._is_opencl_started = requested_device is not None

    @abstractmethod
    def process_file(self, job: Job, context: CodecContext, begin_output: Callable[[int], None]) -> None:
        """Reads the input, calls `begin_output` with the size of the output samples in bytes, and writes."""

    def cancel_jobs(self) -> None:
        """Makes running jobs abort at their next strip of rows, without creating their outputs."""
        self._is_cancelled = True

    def run_chunk(self, time_limit_seconds: float, jobs: Sequence[Job]) -> list[JobResult]:
        """Runs a prefix of `jobs`: the first job, and all that start within `time_limit_seconds`."""
        deadline, results = perf_counter() + time_limit_seconds, []
        for job in jobs:
            results.append(self.run_job(job))
            if perf_counter() > deadline or self._is_cancelled:
                break
        return results

    def run_job(self, job: Job, byte_progress: ProgressCallback = ignore_progress) -> JobResult:
        if job.is_retry and has_output_changed(job):  # a rerun would filter an in-place output twice
            warning = "the output changed while a worker was lost; it is kept and not written again"
            return JobResult(job, "written", warnings=[warning])
        config, start_time = self._config, perf_counter()
        peak_bytes = written_bytes = total_bytes = 0

        def reserve_memory(byte_count: int) -> None:
            nonlocal peak_bytes
            if self._can_retry_in_parent and byte_count > config.memory_limit:
                raise JobCancelled
            peak_bytes = max(peak_bytes, byte_count)
            grow_reservation(byte_count)
            self._check_cancelled()
            if byte_count > _LARGE_JOB_BYTES:
                self._start_opencl_in_background()

        def report_progress(byte_count: int) -> None:
            nonlocal written_bytes
            self._check_cancelled()
            if byte_count:
                written_bytes += byte_count
                byte_progress(written_bytes, total_bytes, "bytes")

        def begin_output(byte_count: int) -> None:
            nonlocal total_bytes
            total_bytes = byte_count
            if config.create_directories:
                self._create_directory(os.path.dirname(job.output_path))

        context = CodecContext(
            options=config.file_options,
            png_row_filter=self._png_row_filter,
            thread_count=config.threads_per_job,
            can_stream=job.output_suffix is None or job.output_suffix in _STREAMING_SUFFIXES,
            reserve_memory=reserve_memory,
            report_progress=report_progress,
        )
        with self._memory_budget.open_reservation() as grow_reservation:
            try:
                self.process_file(job, context, begin_output)
                return JobResult(job, "written", None, list(context.warnings), perf_counter() - start_time)
            except JobCancelled:
                return JobResult(job, "retry_in_parent")
            except MatrixError:
                raise  # every job would fail with this error
            except Error as error:
                if self._can_retry_in_parent and isinstance(error, DeviceError):
                    return JobResult(job, "retry_in_parent")
                job_error = type(error)(*error.args)  # drops the traceback, which references the pixels
            if peak_bytes > _LARGE_JOB_BYTES:
                gc.collect()
        return JobResult(job, "failed", job_error, elapsed_seconds=perf_counter() - start_time)

    def _check_cancelled(self) -> None:
        if self._is_cancelled:
            raise JobCancelled

    def _start_opencl_in_background(self) -> None:
        """Overlaps the initialization of OpenCL with the decoding of the first large file."""
        if not self._is_opencl_started:
            self._is_opencl_started = True
            with suppress(RuntimeError):  # threads cannot start during interpreter shutdown
                threading.Thread(target=list_opencl_devices).start()


class FilterWorker(Worker):
    def __init__(self, config: BatchConfig, can_retry_in_parent: bool = False) -> None:
        self._pipeline = Pipeline(config.steps, config.options, config.device)
        super().__init__(config, self._pipeline.device, can_retry_in_parent)

    def process_file(self, job: Job, context: CodecContext, begin_output: Callable[[int], None]) -> None:
        input_name, output_name = get_input_name(job.input_path), get_output_name(job.output_path)
        timer = StageTimer()
        with io.open_input(job.input_path) as file:
            frames = io.read_frames(file, job.input_path, context)
            if job.output_suffix is None:
                output_format = _get_input_format(frames[0], input_name)
            else:
                output_format = get_output_format(job.output_suffix, output_name)
            timer.log_read(input_name, frames)
            # Replaces the frames in place, so that a stack is not in memory twice.
            with translate_filter_errors(input_name), ExitStack() as exit_stack:
                for index in range(len(frames)):
                    if index > 0:
                        self._check_cancelled()
                    if index == 1:  # -v reports the kernel for the first frame only
                        exit_stack.enter_context(suppress_run_logging())
                    frames[index] = filter_frame(self._pipeline, frames[index], context)
            timer.log_filter(input_name, frames)
            begin_output(sum([frame.samples.nbytes for frame in frames]))
            io.write_frames(frames, job.output_path, output_format, job.can_overwrite, context)
        timer.log_write(output_name, output_format)


@contextmanager
def translate_filter_errors(input_name: str) -> Iterator[None]:
    """Prefixes errors with `input_name`, and converts `MemoryError` to `FileError`."""
    try:
        yield
    except FileError:  # raised by a lazy read, and already has the prefix
        raise
    except Error as error:
        raise type(error)(f"{input_name}: {error}") from error
    except MemoryError as error:
        raise FileError(f"{input_name}: not enough memory to filter the image; split the image") from error


def _get_input_format(frame: Frame, input_name: str) -> Format:
    """Returns the format that `frame` was read from, or raises `UsageError` if that format is read-only."""
    format_name = frame.source_encoding.format_name
    for format in FORMATS:
        if format.name == format_name:
            return format
    raise UsageError(
        f"{input_name}: format {format_name} cannot be written; choose an output format, such as --format png"
    )


class MemoryBudget:
    """Limits the total bytes that the concurrent jobs of one process reserve.

    Only one request waits for memory at a time, and later ones queue behind it, so that small jobs cannot
    starve a large one. A request above `limit_bytes` is granted when nothing else is reserved.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._reserved_bytes = 0
        self._queue_lock = threading.Lock()
        self._memory_released = threading.Condition()

    @contextmanager
    def open_reservation(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that grows one job's reservation to a total size, blocking until that fits."""
        job_bytes = 0

        def grow_reservation(byte_count: int) -> None:
            nonlocal job_bytes
            if byte_count <= job_bytes:
                return
            self._release_bytes(job_bytes)  # two jobs that wait while holding memory could deadlock
            job_bytes = 0
            with self._queue_lock, self._memory_released:
                self._memory_released.wait_for(
                    lambda: not self._reserved_bytes or self._reserved_bytes + byte_count <= self._limit_bytes
                )
                self._reserved_bytes += byte_count
                job_bytes = byte_count

        try:
            yield grow_reservation
        finally:
            self._release_bytes(job_bytes)

    def _release_bytes(self, byte_count: int) -> None:
        with self._memory_released:
            self._reserved_bytes -= byte_count
            self._memory_released.notify()


class StageTimer:
    """Logs the duration of a job's read, filter and write stages for -v. Each `log_*` call ends a stage.

    Streamed frames are read and filtered strip by strip during the write stage, so their reads are timed.
    """

    def __init__(self) -> None:
        self._start_time = perf_counter()
        self._lazy_ms_by_stage: dict[str, float] = {}

    def log_read(self, input_name: str, frames: list[Frame]) -> None:
        if log.isEnabledFor(logging.INFO):
            description = frames[0].pixel_description
            if len(frames) > 1:
                description = f"{len(frames)} frames of {description}"
            action = "opened" if self._time_lazy_reads(frames, "read") else "read"
            log.info("%s: %s %s in %.1f ms", input_name, action, description, self._restart_timer())

    def log_filter(self, input_name: str, frames: list[Frame]) -> None:
        if log.isEnabledFor(logging.INFO):
            elapsed_ms = self._restart_timer()
            if not self._time_lazy_reads(frames, "read_and_filter") and len(frames) > 1:
                log.info("%s: filtered all frames in %.1f ms", input_name, elapsed_ms)

    def log_write(self, output_name: str, format: Format) -> None:
        details = ""
        if "read_and_filter" in self._lazy_ms_by_stage:
            read_ms = self._lazy_ms_by_stage["read"]
            filter_ms = self._lazy_ms_by_stage["read_and_filter"] - read_ms
            details = (
                f", while its strips took {read_ms:.1f} ms to read and {filter_ms:.1f} ms to build and filter"
            )
        log.info("%s: wrote %s in %.1f ms%s", output_name, format.name, self._restart_timer(), details)

    def _restart_timer(self) -> float:
        """Returns the milliseconds since the previous start."""
        previous_start_time, self._start_time = self._start_time, perf_counter()
        return 1e3 * (self._start_time - previous_start_time)

    def _time_lazy_reads(self, frames: list[Frame], stage: str) -> bool:
        """Wraps lazy `frames` in place to add their read times to `stage`. Returns whether any is lazy."""

        def wrap_rows(lazy_rows: LazyRows) -> LazyRows:
            def read_rows(rows: slice) -> NDArray:
                start_time = perf_counter()
                pixels = lazy_rows.read(rows)
                self._lazy_ms_by_stage[stage] += 1e3 * (perf_counter() - start_time)
                return pixels

            return replace(lazy_rows, read=read_rows)

        for index, frame in enumerate(frames):
            if isinstance(frame.samples, LazyRows):
                self._lazy_ms_by_stage[stage] = 0
                frames[index] = replace(frame, samples=wrap_rows(frame.samples))
        return stage in self._lazy_ms_by_stage
