"""Protects OpenCL drivers from signals, and the application's signal handlers from drivers."""

import ctypes
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SIGACTION_BYTES = 256  # larger than `struct sigaction` on any platform


@contextmanager
def defer_signals() -> Iterator[None]:
    """Blocks SIGINT and SIGTERM on this thread for the duration of the block.

    Ctrl-C signals the entire process group, and PoCL aborts if its linker is killed. Driver threads started
    in the block, and their child processes, inherit the signal mask permanently.
    """
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


@contextmanager
def preserve_signal_handlers() -> Iterator[None]:
    """Restores the process's signal handlers after the block.

    PoCL's LLVM installs handlers at start-up that discard SIGUSR1 and uninstall handlers registered later.
    `signal.signal` can restore a handler only on the main thread, and only if Python installed it.
    """
    if sys.platform == "win32":
        yield
        return
    sigaction = ctypes.CDLL(None).sigaction
    signals = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2
    saved_actions = {number: ctypes.create_string_buffer(_SIGACTION_BYTES) for number in signals}
    for number, action in saved_actions.items():
        sigaction(number, None, action)
    try:
        yield
    finally:
        for number, action in saved_actions.items():
            sigaction(number, action, None)
