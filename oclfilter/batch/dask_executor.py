"""Runs jobs on a Dask cluster whose workers share this machine's file system.

Each batch has an entry in the scheduler's metadata. It holds a flag that is set while the batch is active,
and one flag per task that has started.
"""

import logging
import math
import os
import threading
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..errors import Error, FileError, UsageError, summarize_error
from .dispatch import dispatch_jobs, run_with_log_capture
from .model import BatchConfig, Job, JobResult, ResultGenerator

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_SECONDS = 10
_CHUNK_SECONDS = 1.0  # after this time, a task starts no more jobs of its chunk
_CANCELLATION_POLL_SECONDS = 0.25
_MIN_RUNNING_CHUNKS = 8  # an adaptive cluster scales up by the number of queued tasks
_IS_ACTIVE_KEY = "is_active"


class _TaskContext(NamedTuple):
    metadata_key: str
    config: BatchConfig
    working_directory: str
    output_directory: str
    log_level: int


def run_on_cluster(
    jobs: list[Job], config: BatchConfig, scheduler_address: str, output_directory: str
) -> ResultGenerator:
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs Dask; run pip install 'oclfilter[dask]'") from None
    metadata_key = f"oclfilter-{os.urandom(8).hex()}"
    log_level = logging.getLogger("oclfilter").getEffectiveLevel()
    context = _TaskContext(metadata_key, config, os.getcwd(), output_directory, log_level)
    try:
        with distributed.Client(
            scheduler_address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False
        ) as client:
            if not (thread_count := sum(client.nthreads().values())):
                log.warning("%s has no workers yet; waiting for one", scheduler_address)
            client.set_metadata([metadata_key, _IS_ACTIVE_KEY], True)
            submit_chunk = partial(client.get_executor(pure=False).submit, _run_task, context)
            max_running_chunks = max(_MIN_RUNNING_CHUNKS, 2 * thread_count)
            try:
                yield from dispatch_jobs(jobs, submit_chunk, max_running_chunks, distributed.KilledWorker)
            finally:
                if client.status == "running":
                    client.set_metadata([metadata_key], {})
    except Error:
        raise
    except Exception as error:  # Dask's exceptions have no common base class
        hint = "check that the scheduler is running and that the workers have this version of oclfilter"
        raise Error(f"{scheduler_address}: the cluster failed ({summarize_error(error)}); {hint}") from error


def _run_task(context: _TaskContext, chunk: list[Job]) -> list[JobResult]:
    """Runs one chunk in a Dask worker."""
    import distributed

    from .worker import FilterWorker

    resolve_path = partial(os.path.join, context.working_directory)
    if not os.path.isdir(directory := resolve_path(context.output_directory)):
        raise FileError(
            f"{directory}: directory not found on a Dask worker; use a file system that all workers share"
        )
    client: Any = distributed.get_client()
    # Dask resubmits the tasks of a dead worker without marking them as retries.
    started_key = [context.metadata_key, str(chunk[0].id)]
    is_retry = chunk[0].is_retry or client.get_metadata(started_key, False)
    client.set_metadata(started_key, True)
    jobs = [
        job._replace(
            input_path=resolve_path(job.input_path),
            output_path=resolve_path(job.output_path),
            is_retry=is_retry,
        )
        for job in chunk
    ]
    worker, task_finished = FilterWorker(context.config), threading.Event()

    def poll_for_cancellation() -> None:
        """Cancels the jobs when the batch is no longer active, because Dask cannot cancel a running task."""
        while not task_finished.wait(_CANCELLATION_POLL_SECONDS):
            with suppress(Exception):  # if the scheduler is unreachable, Dask shuts this worker down
                if not client.get_metadata([context.metadata_key, _IS_ACTIVE_KEY], False):
                    worker.cancel_jobs()

    threading.Thread(target=poll_for_cancellation).start()
    # A retry has no time limit: jobs that it left over would be dispatched again without `is_retry`, although
    # the first attempt may have written their outputs.
    time_limit_seconds = math.inf if is_retry else _CHUNK_SECONDS
    try:
        return run_with_log_capture(context.log_level, lambda: worker.run_chunk(time_limit_seconds, jobs))
    finally:
        task_finished.set()
