"""The entry points for filtering files, directories and pipes: `process`, and `filter_files` for the CLI."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import UsageError, suggest_match
from ..filters.parsing import parse_filter
from ..formats.options import FILE_OPTION_NAMES, parse_file_options
from ..ir.options import OPTION_NAMES, SCALING_OPTION_NAMES
from ..utils.system import resolve_device_request
from .executors import run_locally
from .model import BatchConfig, BatchPlan, Job, ResultGenerator
from .planning import plan_jobs, plan_raw_video
from .report import BatchRun, start_batch
from .request import BATCH_OPTION_NAMES, BatchRequest, StrPath, parse_batch_request


def process(
    source: StrPath | Iterable[StrPath], target: StrPath, filter: object, **options: Any
) -> list[Path]:
    """Filters files or directories as the command line does, and returns the paths of the written files.

    `options` are the command-line options, with underscores instead of dashes. `overwrite` may also be a
    callback that receives the path of each existing output and returns whether to overwrite it. `progress`
    is called as `progress(completed, total, unit)`. If a file in a batch fails, its error is logged, the
    other files are processed, and `BatchError` is raised at the end.
    """
    return [Path(job.output_path) for job in filter_files(source, target, filter, **options)]


def filter_files(
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    filter: object,
    /,
    *,
    format: str | None = None,
    raw: str | None = None,
    device: object = None,
    **options: Any,
) -> list[Job]:
    """Validates all arguments, runs the batch, and returns the written jobs in plan order."""
    file_options = parse_file_options({name: options.pop(name, None) for name in FILE_OPTION_NAMES})
    batch_options = {name: options.pop(name) for name in BATCH_OPTION_NAMES if name in options}
    _check_misspelled_options(options.keys())
    steps, filter_options = parse_filter(filter, options)
    request = parse_batch_request(inputs, output, **batch_options)
    plan = _plan_request(request, format, raw)
    config = BatchConfig(
        steps, filter_options, resolve_device_request(device), file_options, plan.has_output_directory
    )
    with start_batch(request, plan) as run:
        if run.pending_jobs:
            run.collect_results(_select_executor(request, run, config, raw))
        return run.finalize()


def _check_misspelled_options(names: Iterable[str]) -> None:
    """Rejects names that resemble a file or batch option. `parse_filter` rejects the other unknown names."""
    known_names = (*FILE_OPTION_NAMES, *BATCH_OPTION_NAMES, "format", "device")
    for name in {*names} - {*OPTION_NAMES, *SCALING_OPTION_NAMES}:
        if hint := suggest_match(name, known_names, "", cutoff=0.8):
            raise UsageError(f"unknown option {name!r}; {hint}")


def _plan_request(request: BatchRequest, format_suffix: str | None, raw: str | None) -> BatchPlan:
    if raw is None:
        return plan_jobs(
            request.input_paths,
            request.output_path,
            files_from=request.files_from,
            recursive=request.recursive,
            format_suffix=format_suffix,
        )
    if len(request.input_paths) != 1 or request.files_from or format_suffix or request.scheduler_address:
        raise UsageError("--raw takes one input and one output, and no --files-from, --format or --scheduler")
    return plan_raw_video(request.input_paths[0], request.output_path)


def _select_executor(
    request: BatchRequest, run: BatchRun, config: BatchConfig, raw: str | None
) -> ResultGenerator:
    """Returns a generator that runs the pending jobs as it is iterated."""
    if raw is not None:
        from .raw_video import filter_raw_video

        return filter_raw_video(run.pending_jobs[0], config, raw)
    if request.scheduler_address is not None:
        from .dask_executor import run_on_cluster

        directory = request.output_path if config.create_directories else os.path.dirname(request.output_path)
        return run_on_cluster(run.pending_jobs, config, request.scheduler_address, directory)
    return run_locally(run.pending_jobs, config, request.worker_count, run.byte_progress)
