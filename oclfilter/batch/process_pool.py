"""A pool of worker processes, each of which runs this module as `__main__`.

The protocol is pickled messages on the child's stdin and stdout. The parent sends (config, log level) and
receives "ready". Then it sends job chunks, and receives a list of results or an `Error` for each chunk.

`multiprocessing` is not used because it re-imports the user's script in each worker, and because its workers
outlive a parent that is killed.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NoReturn

from ..errors import Error
from ..utils.atomic_write import remove_temporary_files
from ..utils.system import configure_cli_process
from ..utils.thread_pool import ThreadPool
from .dispatch import LOCAL_CHUNK_SECONDS, dispatch_jobs, run_with_log_capture
from .model import BatchConfig, Job, JobResult

_EXIT_TIMEOUT_SECONDS = 0.5


class _WorkerLostError(Exception):
    pass


class _WorkerProcess:
    """The parent's handle to one child process, which starts on first use and restarts after it dies."""

    def __init__(self, config: BatchConfig) -> None:
        self._config = config
        self._child: subprocess.Popen[bytes] | None = None
        self._is_closed = False  # also set if the child fails to start

    def run_chunk(self, chunk: list[Job]) -> list[JobResult]:
        if not (self._child or self._is_closed):
            self._start_child()
        if self._is_closed:
            return [JobResult(job, "retry_in_parent") for job in chunk]
        response = self._send_request(chunk)
        if isinstance(response, Exception):
            raise response
        assert isinstance(response, list)
        return response

    def close(self) -> None:
        """Closes the child's stdin. The child exits at EOF, so it also exits if the parent is killed."""
        self._is_closed = True
        if (child := self._child) and child.stdin:
            with suppress(OSError):
                child.stdin.close()

    def reap_child(self, timeout_seconds: float = 0) -> None:
        """Waits for the child to exit, and kills it after `timeout_seconds`."""
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(timeout_seconds)
                child.kill()

    def _start_child(self) -> None:
        python_path = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                env=os.environ | {"PYTHONPATH": python_path},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # only the parent receives the SIGINT from Ctrl-C
            )
            self._send_request((self._config, logging.getLogger("oclfilter").getEffectiveLevel()))
        except (OSError, _WorkerLostError):
            self._is_closed = True

    def _send_request(self, request: object) -> object:
        """Sends `request` and blocks until the response arrives."""
        child: Any = self._child
        try:
            child.stdin.write(pickle.dumps(request))
            child.stdin.flush()
            return pickle.load(child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.reap_child()
            raise _WorkerLostError from None


def run_in_processes(jobs: list[Job], config: BatchConfig, process_count: int) -> Iterator[JobResult]:
    processes = [_WorkerProcess(config) for _ in range(process_count)]
    idle_processes: SimpleQueue[_WorkerProcess] = SimpleQueue()
    for process in processes:
        idle_processes.put(process)

    def run_chunk(chunk: list[Job]) -> list[JobResult]:
        process = idle_processes.get()
        try:
            return process.run_chunk(chunk)
        finally:
            idle_processes.put(process)

    submit_chunk = partial(ThreadPool(process_count).submit, run_chunk)
    try:
        yield from dispatch_jobs(jobs, submit_chunk, process_count, _WorkerLostError)
    finally:
        for process in processes:
            process.close()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        for process in processes:
            process.reap_child(deadline - time.monotonic())


def _read_requests(requests: SimpleQueue[Any]) -> NoReturn:
    """Runs in a thread of the child, so that EOF on stdin ends the process even during a job."""
    with suppress(Exception):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    remove_temporary_files()
    os._exit(0)


def _serve_requests() -> NoReturn:
    """The child's main loop. If it fails before "ready", the parent runs the jobs and reports any error."""
    response_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints to stdout must not corrupt the responses
    requests: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    configure_cli_process()
    # This PoCL device runs kernels in the calling thread, which halves the cost of a call.
    # Its name in PoCL 3 is "basic".
    os.environ["POCL_DEVICES"] = "cpu-minimal basic"
    from ..runtime.discovery import restrict_icd_to_pocl
    from .worker import FilterWorker

    restrict_icd_to_pocl()
    config, log_level = requests.get()
    device = "reference" if config.device == "reference" else "cpu"
    worker = FilterWorker(config._replace(device=device), can_retry_in_parent=True)
    response: object = "ready"
    while True:
        response_pipe.write(pickle.dumps(response))
        response_pipe.flush()
        try:
            response = run_with_log_capture(
                log_level, lambda: worker.run_chunk(LOCAL_CHUNK_SECONDS, requests.get())
            )
        except Error as error:
            response = error


if __name__ == "__main__":
    try:
        _serve_requests()
    finally:
        os._exit(1)
