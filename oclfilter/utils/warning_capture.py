"""Thread-safe suppression of third-party warnings, and capture of third-party log records."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache


class _WarningSuppressor:
    """A reference-counted `catch_warnings`, which threads must share because it restores global state."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._exit_stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._exit_stack.enter_context(warnings.catch_warnings(action="ignore"))
            self._reference_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._exit_stack.close()


_warning_suppressor = _WarningSuppressor()
_thread_captures = threading.local()  # maps a logger name to its captured records


def suppress_warnings() -> AbstractContextManager[None]:
    """Returns a context manager that ignores all warnings in the process while any thread is inside it."""
    return _warning_suppressor


@contextmanager
def capture_log(logger_name: str) -> Iterator[list[logging.LogRecord]]:
    """Yields a list that receives the logger's records from this thread, instead of its handlers.

    Decoders log both file corruption, which callers check for, and messages that are irrelevant to users.
    """
    _install_capture_hooks(logger_name)
    records: list[logging.LogRecord] = []
    vars(_thread_captures)[logger_name] = records
    try:
        yield records
    finally:
        del vars(_thread_captures)[logger_name]


@cache  # the hooks are never removed, because another thread may be logging
def _install_capture_hooks(logger_name: str) -> None:
    """Overrides the logger's methods. A logging.Filter would get no records from a disabled logger."""
    logger = logging.getLogger(logger_name)
    logger_class = type(logger)

    def is_enabled_for(level: int) -> bool:
        is_captured = level >= logging.WARNING and logger_name in vars(_thread_captures)
        return is_captured or logger_class.isEnabledFor(logger, level)

    def handle_record(record: logging.LogRecord) -> None:
        if logger_name in vars(_thread_captures):
            vars(_thread_captures)[logger_name].append(record)
        else:
            logger_class.handle(logger, record)

    vars(logger).update(isEnabledFor=is_enabled_for, handle=handle_record)
