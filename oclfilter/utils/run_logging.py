"""Controls which kernel runs -v logs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context

_is_enabled = ContextVar("is_run_logging_enabled", default=True)


def is_run_logging_enabled(logger: logging.Logger) -> bool:
    return logger.isEnabledFor(logging.INFO) and _is_enabled.get()


@contextmanager
def suppress_run_logging() -> Iterator[None]:
    """For repeated runs, such as those on the thousands of planes of a stack."""
    token = _is_enabled.set(False)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def log_first_strip_only[T](read: Callable[[slice], T]) -> Callable[[slice], T]:
    """Wraps `read` so that only the strip at row 0 is logged, and only if the caller's logging is enabled."""
    caller_context, read_silently = copy_context(), suppress_run_logging()(read)
    return lambda rows: read_silently(rows) if rows.start else caller_context.run(read, rows)
