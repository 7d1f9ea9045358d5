"""A thread pool and an ordered parallel map, for codecs and kernels that release the GIL."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import Any


class ThreadPool:
    """A pool whose threads start on demand and exit when the task queue is empty.

    ThreadPoolExecutor rejects tasks after the main thread has exited, which happens in a script that calls
    `oclfilter.process` on a thread and does not join it.
    """

    def __init__(self, max_threads: int) -> None:
        self._available_thread_count = max_threads
        self._tasks: deque[tuple[Future[Any], Callable[[Any], Any], object]] = deque()
        self._lock = threading.Lock()

    def submit[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            self._tasks.append((future, function, item))
            if should_start_thread := self._available_thread_count > 0:
                self._available_thread_count -= 1
        if should_start_thread:
            threading.Thread(target=self._run_tasks, name="oclfilter").start()
        return future

    def _run_tasks(self) -> None:
        while True:
            with self._lock:
                if not self._tasks:
                    self._available_thread_count += 1
                    return
                future, function, item = self._tasks.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(item))
                except BaseException as error:
                    future.set_exception(error)


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int, prefetch_count: int = 0
) -> Iterator[Result]:
    """Like `map`, but runs on `thread_count` worker threads, or on the calling thread if that is 0.

    The workers run up to `prefetch_count` items ahead of the consumer. The default is two per thread.
    """
    iterator = iter(items)
    first_items = list(islice(iterator, 2 if thread_count else 0))
    if len(first_items) < 2:
        yield from map(function, chain(first_items, iterator))
        return
    pool = ThreadPool(thread_count)
    futures = deque(pool.submit(function, first_items.pop(0)) for _ in range(2))
    try:
        for item in iterator:
            if len(futures) > (prefetch_count or 2 * thread_count):
                yield futures.popleft().result()
            futures.append(pool.submit(function, item))
        while futures:
            yield futures.popleft().result()
    finally:
        for future in futures:
            future.cancel()
