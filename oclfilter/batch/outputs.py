"""The output side of the file system: overwrite decisions, output directories and leftover files."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path

from ..errors import FileError, create_exists_error, summarize_error
from ..utils.atomic_write import remove_stale_temporary_files
from .model import Job, JobResult, get_file_signature, has_output_changed

_UNREPORTED_SEARCH_TIMEOUT_SECONDS = 0.2

OverwritePolicy = bool | Callable[[Path], bool]


def resolve_existing_outputs(
    jobs: list[Job], overwrite: OverwritePolicy, skip_existing: bool, is_single_file: bool
) -> Iterator[Job | JobResult]:
    """Yields, for each job, the job to run, or its result if its output exists and must be kept.

    If an `overwrite` callback returns False, a single file fails, but a file in a batch is skipped.
    """
    if skip_existing:
        overwrite = False
    should_skip = skip_existing or (callable(overwrite) and not is_single_file)
    may_have_entries = cache(_may_have_entries)  # avoids a stat per output in a new or empty directory
    for job in jobs:
        may_exist = not job.is_output_stream and may_have_entries(
            os.path.dirname(job.output_path) or os.curdir
        )
        signature = get_file_signature(job.output_path) if may_exist else None
        if is_overwrite_allowed(overwrite, job.output_path, exists=bool(signature)):
            yield job._replace(can_overwrite=True, output_signature=signature)
        elif not signature:
            yield job
        elif should_skip:
            yield JobResult(job, "skipped")
        else:
            yield JobResult(job, "failed", create_exists_error(job.output_path))


def is_overwrite_allowed(overwrite: OverwritePolicy, path: str, exists: bool) -> bool:
    """An `overwrite` callback is called only if the file `exists`; otherwise the result is False."""
    return bool((exists and overwrite(Path(path))) if callable(overwrite) else overwrite)


def _may_have_entries(directory: str) -> bool:
    try:
        with os.scandir(directory) as entries:
            return any(entries)
    except OSError:  # the directory is missing, or is writable but not readable
        return os.path.isdir(directory)


def find_unreported_outputs(jobs: Iterable[Job]) -> Iterator[Job]:
    """Yields the jobs of an interrupted batch whose output was written before a result was received.

    Jobs are dispatched in order, so these are near the start of `jobs`, and the search has a timeout.
    """
    deadline = time.monotonic() + _UNREPORTED_SEARCH_TIMEOUT_SECONDS
    return filter(has_output_changed, takewhile(lambda job: time.monotonic() < deadline, jobs))


def remove_partial_outputs(jobs: list[Job]) -> None:
    """Removes the temporary files that killed processes left in the output directories of `jobs`."""
    for directory in {os.path.dirname(job.output_path) for job in jobs}:
        remove_stale_temporary_files(directory or os.curdir)


def create_output_directory(directory: str) -> None:
    try:
        if not os.path.isdir(directory):
            os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"{directory}: cannot create the directory ({summarize_error(error)}); choose another output"
        ) from error
