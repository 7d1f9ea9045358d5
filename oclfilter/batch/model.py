"""The data types of a batch. Jobs, configurations and results are pickled to and from remote workers."""

import os
from collections.abc import Callable, Generator, Sequence
from typing import Literal, NamedTuple

from ..errors import Error, FileError
from ..formats.options import FileOptions
from ..ir.graph import Steps
from ..ir.options import Options

FileSignature = tuple[int, int]  # (st_size, st_mtime_ns)
ProgressUnit = Literal["files", "bytes"]
ProgressCallback = Callable[[int, int, ProgressUnit], None]  # (completed, total, unit)


class Job(NamedTuple):
    """One input file and its output.

    Paths are `str`: for a million files, `Path` takes several times the time and memory.
    """

    id: int  # index in `BatchPlan.jobs`
    input_path: str
    output_path: str
    output_suffix: str | None  # selects the output format; None selects the input's format
    is_output_stream: bool = False  # the output is stdout, a FIFO or a character device
    can_overwrite: bool = False
    output_signature: FileSignature | None = None  # of the output that existed when the batch started
    is_retry: bool = False  # a worker died during an earlier attempt, possibly after writing the output


class BatchPlan(NamedTuple):
    jobs: list[Job]
    is_single_file: bool  # the input is one file, so its error is raised directly, not in a `BatchError`
    has_output_directory: bool  # the output is a directory, created on demand with its subdirectories
    non_image_count: int = 0  # files skipped because they have no image suffix
    listing_errors: Sequence[FileError] = ()  # one per input directory that could not be listed


class BatchConfig(NamedTuple):
    """The configuration that all jobs of a batch share."""

    steps: Steps
    options: Options
    device: object  # the device request, which each worker resolves in its own process
    file_options: FileOptions
    create_directories: bool
    threads_per_job: int = 0  # additional threads for a job's codecs
    memory_limit: int = 0  # bytes, for all concurrent jobs of one process; Dask enforces its own limit


class JobResult(NamedTuple):
    job: Job
    # "retry_in_parent": the worker process failed to start, or lacks the memory or the device for the job.
    status: Literal["written", "skipped", "failed", "retry_in_parent"]
    error: Error | None = None
    warnings: Sequence[str] = ()
    elapsed_seconds: float = 0
    log_records: Sequence[tuple[int, str]] = ()  # (level, message) pairs logged in a remote worker


ResultGenerator = Generator[JobResult, None, None]


def ignore_progress(completed: int, total: int, unit: ProgressUnit) -> None:
    pass


def has_output_changed(job: Job) -> bool:
    """Returns whether the job's output was created or replaced after the batch started."""
    return get_file_signature(job.output_path) != job.output_signature


def get_file_signature(path: str) -> FileSignature | None:
    """Returns None if `path` does not exist, and (0, 0) for a dangling symlink."""
    try:
        stat = os.stat(path)
    except OSError:
        return (0, 0) if os.path.islink(path) else None
    return stat.st_size, stat.st_mtime_ns
