"""Validates the paths and the batch options of a command or of a call to `process`."""

import os
import reprlib
import sys
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import UsageError
from ..formats.options import parse_integer
from ..formats.registry import STDIO_PATH, is_image_path
from ..utils.system import get_cpu_count
from .model import ProgressCallback, ignore_progress
from .outputs import OverwritePolicy

StrPath = str | os.PathLike[str]

# The keyword parameters of `parse_batch_request`.
BATCH_OPTION_NAMES = (
    "overwrite",
    "skip_existing",
    "recursive",
    "files_from",
    "jobs",
    "scheduler",
    "report",
    "progress",
)

_MAX_WORKER_COUNT = 1024


class BatchRequest(NamedTuple):
    input_paths: list[str]
    output_path: str
    overwrite: OverwritePolicy
    skip_existing: bool
    recursive: bool
    files_from: str | None
    worker_count: int
    scheduler_address: str | None
    report_path: str | None
    progress: ProgressCallback


def parse_batch_request(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    overwrite: OverwritePolicy = False,
    skip_existing: bool = False,
    recursive: bool = False,
    files_from: StrPath | None = None,
    jobs: int | str | None = None,
    scheduler: str | None = None,
    report: StrPath | None = None,
    progress: ProgressCallback = ignore_progress,
) -> BatchRequest:
    worker_count = get_cpu_count() if jobs is None else parse_integer("jobs", jobs, 1, _MAX_WORKER_COUNT)
    input_paths, output_path = _parse_paths(inputs, output)
    list_path = None if files_from is None else _parse_path(files_from)
    report_path = None if report is None else _parse_path(report)
    _check_standard_stream("stdin", input_paths, list_path, scheduler)
    _check_standard_stream("stdout", [output_path], report_path, scheduler)
    if not (callable(overwrite) or overwrite in (None, False, True)):  # the string "no" would be truthy
        raise UsageError(f"overwrite: expected True, False or a function, got {reprlib.repr(overwrite)}")
    if skip_existing and overwrite and not callable(overwrite):
        raise UsageError("--skip-existing and --overwrite are mutually exclusive; specify only one")
    return BatchRequest(
        input_paths=input_paths,
        output_path=output_path,
        overwrite=overwrite,
        skip_existing=skip_existing,
        recursive=recursive,
        files_from=list_path,
        worker_count=worker_count,
        scheduler_address=scheduler,
        report_path=report_path,
        progress=progress,
    )


def _parse_paths(inputs: StrPath | Iterable[StrPath], output: StrPath) -> tuple[list[str], str]:
    """Returns the input paths and the output path.

    If `inputs` is an iterable, of any length, a new `output` without an image suffix is a directory, which
    the returned path marks with a trailing separator.
    """
    output_path = _parse_path(output)
    if not isinstance(inputs, Iterable) or isinstance(inputs, str | bytes):
        return [_parse_path(inputs)], output_path
    if not (output_path in ("", STDIO_PATH) or is_image_path(output_path) or os.path.lexists(output_path)):
        output_path = os.path.join(output_path, "")
    return [_parse_path(path) for path in inputs], output_path


def _parse_path(path: object) -> str:
    """Converts `path` to `str`. The string "-" means stdin or stdout, but `Path("-")` is a file."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise UsageError(f"expected a path, got {type(path).__name__}")
    text = os.fsdecode(path)
    if "\0" in text:
        raise UsageError(f"{text}: a path cannot contain a NUL byte")
    return os.path.join(os.curdir, text) if text == STDIO_PATH and isinstance(path, os.PathLike) else text


def _check_standard_stream(
    stream_name: str, image_paths: list[str], text_path: str | None, scheduler: str | None
) -> None:
    """Validates the uses of "-". `text_path` is --files-from or --report, which may be a terminal."""
    use_count = [*image_paths, text_path].count(STDIO_PATH)
    stream = getattr(sys, stream_name)
    hint = "pipe a file to it" if stream_name == "stdin" else "redirect it to a file"
    if use_count > 1:
        raise UsageError(f"{stream_name} is specified more than once; use files for all but one")
    if use_count and not stream:
        raise UsageError(f"{stream_name} is closed; {hint}")
    if STDIO_PATH in image_paths:
        if scheduler is not None:
            raise UsageError(f"a cluster cannot access {stream_name}; use a file, or omit --scheduler")
        if stream.isatty():
            raise UsageError(f"{stream_name} is a terminal, and image data is binary; {hint}")
