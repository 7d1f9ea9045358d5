"""The protocol that threads, worker processes and Dask share: job chunks, retries and log forwarding."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from ..errors import FileError
from ..utils.integers import ceil_div
from ..utils.system import is_cli_process
from .model import Job, JobResult, has_output_changed

LOCAL_CHUNK_SECONDS = 0.2  # after this time, a thread or a worker process starts no more jobs of its chunk

_MAX_CHUNK_SIZE = 256
_POLL_INTERVAL_SECONDS = 0.2  # a signal that is delivered to another thread does not interrupt `wait`

# The future has the results for a prefix of the chunk, because a worker returns when its time limit passes.
SubmitChunk = Callable[[list[Job]], Future[list[JobResult]]]


def dispatch_jobs(
    jobs: Iterable[Job],
    submit_chunk: SubmitChunk,
    max_running_chunks: int,
    worker_lost_error: type[Exception] | tuple[()] = (),
) -> Iterator[JobResult]:
    """Submits `jobs` in chunks and yields their results in completion order.

    If a chunk raises `worker_lost_error`, each of its jobs is retried once, in a chunk of size 1.
    """
    pending_queue, retry_queue = deque(jobs), deque[Job]()
    chunk_by_future: dict[Future[list[JobResult]], list[Job]] = {}
    while pending_queue or retry_queue or chunk_by_future:
        while len(chunk_by_future) < max_running_chunks and (pending_queue or retry_queue):
            if retry_queue:
                chunk = [retry_queue.popleft()]
            else:
                # Guided self-scheduling: chunks shrink with the queue, so that the workers finish together.
                chunk_size = min(_MAX_CHUNK_SIZE, ceil_div(len(pending_queue), 2 * max_running_chunks))
                chunk = [pending_queue.popleft() for _ in range(chunk_size)]
            chunk_by_future[submit_chunk(chunk)] = chunk
        for future in wait(chunk_by_future, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
            chunk = chunk_by_future.pop(future)
            try:
                results = future.result()
            except worker_lost_error:
                if chunk[0].is_retry:
                    yield _make_lost_retry_result(chunk[0])
                else:
                    retry_queue += (job._replace(is_retry=True) for job in chunk)
                continue
            pending_queue.extendleft(reversed(chunk[len(results) :]))
            # Restores the submitted jobs: a Dask task returns copies with absolute paths.
            yield from (result._replace(job=job) for result, job in zip(results, chunk, strict=False))


def _make_lost_retry_result(job: Job) -> JobResult:
    """Returns the result of a job whose worker also died during the retry."""
    if has_output_changed(job):
        return JobResult(job, "written")
    cause = "the worker process died while filtering this file; it may be corrupt, or memory is insufficient"
    return JobResult(job, "failed", FileError(f"{job.input_path}: {cause}"))


class _LogCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: list[tuple[int, str]] = []
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        # In a Dask worker, other threads may be running other tasks.
        if record.thread == self._thread_id or is_cli_process():
            self.records.append((record.levelno, record.getMessage()))


def run_with_log_capture(log_level: int, run_chunk: Callable[[], list[JobResult]]) -> list[JobResult]:
    """Calls `run_chunk` in a remote worker, and attaches all of its log records to the first result."""
    logger, collector = logging.getLogger("oclfilter"), _LogCollector()
    logger.setLevel(log_level)
    logger.addHandler(collector)
    try:
        first_result, *other_results = run_chunk()
    finally:
        logger.removeHandler(collector)
    return [first_result._replace(log_records=collector.records), *other_results]
