"""Expands input files, directories and --files-from lists into jobs, and assigns their output paths."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from ..errors import FileError, UsageError, summarize_error
from ..formats.registry import (
    FORMAT_BY_SUFFIX,
    STDIO_PATH,
    get_input_name,
    get_output_format,
    get_suffix,
    is_image_path,
)
from .model import BatchPlan, Job

# (input path, path relative to the output directory, whether the file was an explicit argument)
_InputFile = tuple[str, str, bool]


def plan_jobs(
    input_paths: Sequence[str],
    output_path: str,
    *,
    files_from: str | None,
    recursive: bool,
    format_suffix: str | None,
    default_suffix: str | None = None,
) -> BatchPlan:
    """Returns one job per input file.

    The output format is `format_suffix` (--format) if set, otherwise the suffix of an explicit output file,
    otherwise `default_suffix` if set, otherwise the input's format.
    """
    listed_paths = None if files_from is None else read_path_list(files_from)
    if "" in (*input_paths, output_path):
        raise UsageError("a path is empty; specify an input and an output")
    if format_suffix is not None:
        format_suffix = str(format_suffix).lower().lstrip(".")
        get_output_format(format_suffix, "--format")  # validates the suffix
    sole_input = input_paths[0] if len(input_paths) == 1 and listed_paths is None else None
    if sole_input not in (None, STDIO_PATH) and not os.path.lexists(input_paths[0]):
        raise FileError(f"{sole_input}: no such file or directory; check the path")
    is_single_file = sole_input == STDIO_PATH or not (sole_input is None or os.path.isdir(sole_input))
    is_directory_path = output_path != STDIO_PATH and (
        os.path.isdir(output_path) or output_path.endswith(("/", os.sep))
    )
    if is_single_file and not is_directory_path:
        if output_path != STDIO_PATH:
            format_suffix = format_suffix or get_suffix(output_path)
            get_output_format(format_suffix, output_path)
        job = Job(0, input_paths[0], output_path, format_suffix or default_suffix, output_path == STDIO_PATH)
        return BatchPlan([job], is_single_file=True, has_output_directory=False)
    if sole_input == STDIO_PATH:
        raise UsageError(
            f"{output_path}: stdin has no file name to use in an output directory; specify an output file"
        )
    if STDIO_PATH in (*input_paths, output_path):
        raise UsageError("stdin and stdout support only a single image file; for a file named -, use ./-")
    if not os.path.isdir(output_path) and (
        os.path.lexists(output_path) or (is_image_path(output_path) and not is_directory_path)
    ):
        raise UsageError(
            f"{output_path}: not a directory; an input directory or multiple inputs need an output directory"
        )

    jobs: list[Job] = []
    non_image_count, output_prefix = 0, os.path.join(output_path, "")
    listing_errors: list[FileError] = []
    input_files = (
        _walk_inputs(input_paths, output_path, recursive, listing_errors)
        if listed_paths is None
        else _iter_listed_inputs(listed_paths, input_paths)
    )
    output_suffix = format_suffix or default_suffix
    for input_path, relative_path, is_explicit in input_files:
        if is_explicit or is_image_path(relative_path):
            jobs.append(_make_job(len(jobs), input_path, output_prefix + relative_path, output_suffix))
        else:
            non_image_count += 1
    if input_paths and listed_paths is None and not (jobs or listing_errors):
        hint = "check the path" if recursive else "add -r to include subdirectories"
        raise FileError(f"{input_paths[0]}: directory contains no images; {hint}")
    if len(jobs) > 1:
        _check_path_conflicts(jobs)
    return BatchPlan(jobs, is_single_file, True, non_image_count, listing_errors)


def plan_raw_video(input_path: str, output_path: str) -> BatchPlan:
    if is_image_path(output_path):
        raise UsageError(f"{output_path}: --raw writes headerless frames; use - or a name such as out.raw")
    is_stream = output_path == STDIO_PATH or Path(output_path).is_fifo() or Path(output_path).is_char_device()
    job = Job(0, input_path, output_path, None, is_stream)
    return BatchPlan([job], is_single_file=True, has_output_directory=False)


def read_path_list(list_path: str) -> list[str]:
    """Reads a --files-from list: one path per line, or NUL-separated paths as from `find -print0`."""
    try:
        content = sys.stdin.buffer.read() if list_path == STDIO_PATH else Path(list_path).read_bytes()
        encoding = json.detect_encoding(content)
        # A NUL-separated list that starts with a one-character path, such as ".", is misdetected as UTF-16.
        if encoding.endswith(("-le", "-be")) and b"\n" not in content:
            encoding = "utf-8"
        text = content.decode(encoding, "surrogateescape")
    except (OSError, UnicodeError) as error:
        raise FileError(
            f"{get_input_name(list_path)}: cannot read the --files-from list ({summarize_error(error)}); "
            "specify a text file with one path per line"
        ) from error
    return list(filter(None, text.split("\0") if "\0" in text else text.replace("\r\n", "\n").split("\n")))


def _iter_listed_inputs(listed_paths: Sequence[str], input_paths: Sequence[str]) -> Iterator[_InputFile]:
    """Yields the files in `input_paths`, then `listed_paths` without duplicates.

    A directory in `input_paths` is not scanned. It is a base directory: listed files under it keep their
    relative path in the output directory.
    """
    base_directories = [
        os.path.join(os.path.realpath(path), "") for path in input_paths if os.path.isdir(path)
    ]
    yield from ((path, os.path.basename(path), True) for path in input_paths if not os.path.isdir(path))

    @cache
    def get_relative_directory(directory: str) -> str:
        real_path = os.path.join(os.path.realpath(directory), "")
        return next(
            (real_path.removeprefix(base) for base in base_directories if real_path.startswith(base)), ""
        )

    for path in {path.removeprefix("./"): path for path in listed_paths}.values():
        directory, name = os.path.split(path)
        yield path, get_relative_directory(directory) + name, False


def _walk_inputs(
    input_paths: Sequence[str], output_directory: str, recursive: bool, listing_errors: list[FileError]
) -> Iterator[_InputFile]:
    """Yields the files in and under `input_paths`, without descending into `output_directory`."""

    def record_error(error: OSError) -> None:
        listing_errors.append(
            FileError(
                f"{error.filename}: cannot list the directory ({summarize_error(error)}); "
                "check its permissions"
            )
        )

    real_output_directory = os.path.realpath(output_directory)
    for input_path in input_paths:
        if not os.path.isdir(input_path):
            yield input_path, os.path.basename(input_path), True
            continue
        base_length = len(os.path.join(input_path, ""))
        for directory, subdirectories, names in os.walk(input_path, onerror=record_error):
            subdirectories[:] = [
                name
                for name in sorted(subdirectories)
                if recursive and os.path.realpath(os.path.join(directory, name)) != real_output_directory
            ]
            prefix = os.path.join(directory, "")
            yield from ((prefix + name, prefix[base_length:] + name, False) for name in sorted(names))


def _make_job(job_id: int, input_path: str, output_path: str, output_suffix: str | None) -> Job:
    """Replaces the suffix of `output_path` with `output_suffix`, unless both denote the same format."""
    current_suffix = get_suffix(output_path)
    if output_suffix and not (
        current_suffix in FORMAT_BY_SUFFIX
        and FORMAT_BY_SUFFIX[current_suffix].name == FORMAT_BY_SUFFIX[output_suffix].name
    ):
        return Job(job_id, input_path, f"{os.path.splitext(output_path)[0]}.{output_suffix}", output_suffix)
    return Job(job_id, input_path, output_path, current_suffix)


def _check_path_conflicts(jobs: list[Job]) -> None:
    """Raises `UsageError` if two jobs have the same output, or one job's output is another job's input."""

    @cache
    def scan_directory(directory: str) -> tuple[str, set[str]]:
        """Returns the real path and the symlink names. One scandir is much faster than an lstat per file."""
        real_path = os.path.join(os.path.realpath(directory), "")
        try:
            with os.scandir(real_path) as entries:
                return real_path, {entry.name for entry in entries if entry.is_symlink()}
        except OSError:
            return real_path, set()

    def canonicalize_path(path: str) -> str:
        directory, name = os.path.split(path)
        real_directory, symlink_names = scan_directory(directory)
        real_path = os.path.realpath(path) if name in symlink_names else real_directory + name
        # The default file systems of macOS and Windows are case-insensitive.
        return real_path.lower() if sys.platform in ("darwin", "win32") else real_path

    job_by_output: dict[str, Job] = {}
    for job in jobs:
        if (other := job_by_output.setdefault(canonicalize_path(job.output_path), job)) is not job:
            raise UsageError(
                f"{other.input_path} and {job.input_path} would both be written to {job.output_path}; "
                "rename one"
            )
    for job in jobs:
        if (other := job_by_output.get(canonicalize_path(job.input_path), job)) is not job:
            raise UsageError(
                f"the output for {other.input_path} would overwrite the input {job.input_path}; "
                "use another output directory"
            )
