"""Collects the results of a batch into log messages, the --report file and the return value."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

from ..errors import BatchError, Error, UsageError, create_exists_error, create_write_error
from ..formats.registry import STDIO_PATH, get_input_name, get_output_name, is_image_path
from .model import BatchPlan, Job, JobResult, ResultGenerator, ignore_progress
from .outputs import (
    create_output_directory,
    find_unreported_outputs,
    is_overwrite_allowed,
    remove_partial_outputs,
    resolve_existing_outputs,
)
from .request import BatchRequest

log = logging.getLogger(__name__)


class ReportWriter:
    """Writes the --report file as JSON Lines. Each line is one unbuffered write, for `tail -f`."""

    def __init__(self, path: str, request: BatchRequest) -> None:
        self._path = path
        other_paths = filter(None, [*request.input_paths, request.output_path, request.files_from])
        is_in_use = path != STDIO_PATH and os.path.realpath(path) in map(os.path.realpath, other_paths)
        if is_in_use or is_image_path(path):
            raise UsageError(f"{path}: --report needs a separate text file; use a name such as report.jsonl")
        would_overwrite = os.path.isfile(path) and path != STDIO_PATH and not request.skip_existing
        if would_overwrite and not is_overwrite_allowed(request.overwrite, path, exists=True):
            raise create_exists_error(path)
        mode: Literal["ab", "wb"] = "ab" if request.skip_existing else "wb"
        with self._translate_errors():
            destination = sys.stdout.fileno() if path == STDIO_PATH else path
            self._file = open(destination, mode, buffering=0, closefd=path != STDIO_PATH)  # noqa: SIM115

    def write_result(self, result: JobResult) -> None:
        record = {
            "input": result.job.input_path,
            "output": result.job.output_path,
            "status": result.status,
            "error": result.error and str(result.error),
            "notices": result.warnings,
            "seconds": round(result.elapsed_seconds, 4),
        }
        with self._translate_errors():
            self._file.write(json.dumps(record).encode() + b"\n")

    def close(self) -> None:
        self._file.close()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise create_write_error(get_output_name(self._path), error) from error


class BatchRun:
    """Tracks one batch from its plan to its final result. Create it with `start_batch`.

    The caller runs `pending_jobs`, passes the results to `collect_results`, and then calls `finalize`.
    """

    def __init__(self, request: BatchRequest, plan: BatchPlan, report: ReportWriter | None) -> None:
        self._request, self._plan, self._report = request, plan, report
        self._statuses: list[str | None] = [None] * len(plan.jobs)
        self._error_by_job_id: dict[int, Error] = {}
        self._logged_warnings: set[str] = set()
        self._has_lost_worker = False
        # Progress is counted in bytes, by the worker, for a single file, and otherwise in files.
        self.byte_progress = request.progress if plan.is_single_file else ignore_progress
        self.pending_jobs: list[Job] = []
        for error in plan.listing_errors:
            log.error("%s", error)
        for job_or_result in resolve_existing_outputs(
            plan.jobs, request.overwrite, request.skip_existing, plan.is_single_file
        ):
            if isinstance(job_or_result, Job):
                self.pending_jobs.append(job_or_result)
            else:
                self._add_result(job_or_result)

    def collect_results(self, results: ResultGenerator) -> None:
        """Consumes `results`. Closing the generator after an error or an interrupt stops its workers."""
        try:
            with closing(results):
                for completed_count, result in enumerate(results, 1):
                    self._add_result(result)
                    if not self._plan.is_single_file:
                        self._request.progress(completed_count, len(self.pending_jobs), "files")
        except (KeyboardInterrupt, SystemExit):
            if self._report:
                unfinished_jobs = (job for job in self.pending_jobs if not self._statuses[job.id])
                for job in find_unreported_outputs(unfinished_jobs):
                    self._add_result(JobResult(job, "written"))
            raise

    def finalize(self) -> list[Job]:
        """Returns the written jobs in plan order, or raises `BatchError` if any input failed."""
        request, plan = self._request, self._plan
        if request.skip_existing or request.scheduler_address is not None or self._has_lost_worker:
            remove_partial_outputs(plan.jobs)
        skip_counts = {
            "with no image suffix": plan.non_image_count,
            "whose output exists": self._statuses.count("skipped"),
        }
        for reason, count in skip_counts.items():
            if count:
                log.warning("skipped %d %s %s", count, "files" if count > 1 else "file", reason)
        written_jobs = [job for job in plan.jobs if self._statuses[job.id] == "written"]
        job_errors = (self._error_by_job_id[job_id] for job_id in sorted(self._error_by_job_id))
        if errors := [*plan.listing_errors, *job_errors]:
            raise BatchError(f"{len(errors)} failed, {len(written_jobs)} written", errors)
        return written_jobs

    def _add_result(self, result: JobResult) -> None:
        if self._report:
            self._report.write_result(result)
        self._statuses[result.job.id] = result.status
        self._has_lost_worker |= result.job.is_retry
        for level, message in result.log_records:
            if message not in self._logged_warnings:  # all workers log the same warnings
                log.log(level, "%s", message)
            if level > logging.INFO:
                self._logged_warnings.add(message)
        for warning in result.warnings:
            log.warning("%s: %s", get_input_name(result.job.input_path), warning)
        if result.error:
            if self._plan.is_single_file:
                raise result.error
            log.error("%s", result.error)
            self._error_by_job_id[result.job.id] = result.error


@contextmanager
def start_batch(request: BatchRequest, plan: BatchPlan) -> Iterator[BatchRun]:
    """Creates the output directory, opens the report, and resolves all existing outputs."""
    if plan.has_output_directory and plan.jobs and (request.scheduler_address or not plan.is_single_file):
        create_output_directory(request.output_path)  # one error here replaces one per job
    if request.report_path is None:
        yield BatchRun(request, plan, None)
    else:
        with closing(ReportWriter(request.report_path, request)) as report:
            yield BatchRun(request, plan, report)
