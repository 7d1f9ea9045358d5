"""Runs jobs on this machine: in threads, or in worker processes if the GIL would limit threads."""

import sys
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

from ..formats.registry import get_suffix
from ..utils.integers import ceil_div
from ..utils.system import can_start_python, get_memory_bytes, is_cli_process
from .model import BatchConfig, Job, ProgressCallback, ResultGenerator, get_file_signature

if TYPE_CHECKING:
    from .worker import Worker

_MEMORY_BYTES_PER_WORKER = 512 << 20  # enough for a 33-megapixel image
# Worker processes amortize their start-up from this many jobs, or from this many input bytes divided by the
# worker count, because GIL contention grows with the number of threads.
_PROCESS_POOL_JOB_THRESHOLD = 200
_PROCESS_POOL_BYTES_THRESHOLD = 160 << 20
# Above this filter cost, filtering is slower than the codecs. One process then suffices, and can use a GPU.
_MAX_CODEC_BOUND_COST = 300
# Input bytes times filter cost. A smaller workload cannot amortize the initialization of a GPU.
_GPU_WORKLOAD_THRESHOLD = _MAX_CODEC_BOUND_COST * (64 << 20)


def run_locally(
    jobs: list[Job], config: BatchConfig, worker_count: int, byte_progress: ProgressCallback
) -> ResultGenerator:
    """Yields results in completion order. Jobs that worker processes cannot run are retried in threads."""
    if _should_use_processes(jobs, config, worker_count):
        from .process_pool import run_in_processes

        process_count = min(worker_count, len(jobs))
        process_config = allocate_resources(config, worker_count, len(jobs), process_count)
        retry_jobs = []
        for result in run_in_processes(jobs, process_config, process_count):
            if result.status == "retry_in_parent":
                retry_jobs.append(result.job)
            else:
                yield result
        jobs = retry_jobs
    if jobs:
        worker = _create_filter_worker(jobs, allocate_resources(config, worker_count, len(jobs)))
        yield from run_in_threads(worker, jobs, worker_count, byte_progress)


def run_in_threads(
    worker: "Worker", jobs: list[Job], thread_count: int, byte_progress: ProgressCallback
) -> ResultGenerator:
    """Yields results in completion order. With one job or one thread, jobs run in the calling thread."""
    if min(thread_count, len(jobs)) == 1:
        for job in jobs:
            yield worker.run_job(job, byte_progress)
        return
    from ..utils.thread_pool import ThreadPool
    from .dispatch import LOCAL_CHUNK_SECONDS, dispatch_jobs

    submit_chunk = partial(ThreadPool(thread_count).submit, partial(worker.run_chunk, LOCAL_CHUNK_SECONDS))
    try:
        yield from dispatch_jobs(jobs, submit_chunk, thread_count)
    finally:
        worker.cancel_jobs()  # the threads are not joined: after Ctrl-C, a codec may not return for seconds


def allocate_resources(
    config: BatchConfig, worker_count: int, job_count: int, process_count: int = 1
) -> BatchConfig:
    """Sets the memory limit per process, and threads per job if there are too few jobs to use all cores."""
    total_memory = min(worker_count * _MEMORY_BYTES_PER_WORKER, get_memory_bytes() // 2)
    thread_count = min(worker_count, ceil_div(2 * worker_count, job_count))
    return config._replace(
        threads_per_job=thread_count if thread_count > 1 else 0, memory_limit=total_memory // process_count
    )


def _should_use_processes(jobs: list[Job], config: BatchConfig, worker_count: int) -> bool:
    is_large_batch = len(jobs) >= _PROCESS_POOL_JOB_THRESHOLD or (
        len(jobs) > 2 and _has_input_bytes(jobs, _PROCESS_POOL_BYTES_THRESHOLD // worker_count)
    )
    # On Windows, a thread that is blocked reading stdin, as in a worker process, blocks the import of NumPy.
    can_spawn = can_start_python() and sys.platform != "win32"
    return worker_count > 1 and is_large_batch and can_spawn and _is_codec_bound(config)


def _estimate_filter_cost(config: BatchConfig) -> int:
    return max(1, sum(step.estimate_cost() for step in config.steps))


def _is_codec_bound(config: BatchConfig) -> bool:
    """Returns whether the filter is cheap compared with the codecs, and may run on the CPU."""
    is_cheap = _estimate_filter_cost(config) <= _MAX_CODEC_BOUND_COST
    return is_cheap and config.device in ("auto", "cpu", "reference")


def _has_input_bytes(jobs: list[Job], min_bytes: int) -> bool:
    """Returns whether the inputs total at least `min_bytes`. An unknown size (stdin) counts as enough."""
    sizes = ((get_file_signature(job.input_path) or (min_bytes,))[0] for job in jobs)
    return any(total >= min_bytes for total in accumulate(sizes))


def _create_filter_worker(jobs: list[Job], config: BatchConfig) -> "Worker":
    if is_cli_process() and get_suffix(jobs[0].input_path) == "png":
        from ..formats.codecs.png.chunks import prefetch_png

        prefetch_png(jobs[0].input_path)  # decompresses in another thread during the imports below
    from ..runtime.discovery import restrict_icd_to_pocl
    from .worker import FilterWorker

    if _is_codec_bound(config) and not _has_input_bytes(
        jobs[:_PROCESS_POOL_JOB_THRESHOLD], _GPU_WORKLOAD_THRESHOLD // _estimate_filter_cost(config)
    ):
        restrict_icd_to_pocl()
    return FilterWorker(config)
