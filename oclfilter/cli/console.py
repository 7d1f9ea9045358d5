"""Output to stderr: one-line messages, log records, the progress bar and the overwrite prompt."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

_PROGRESS_DELAY_SECONDS = 0.5


class ProgressBar:
    """A tqdm bar that appears only if stderr is a terminal, and only after `_PROGRESS_DELAY_SECONDS`."""

    def __init__(self) -> None:
        self._tqdm: Any = None
        self._show_time: float | None = None

    @contextmanager
    def enable_display(self) -> Iterator[None]:
        is_terminal = sys.stderr and sys.stderr.isatty()
        self._show_time = time.monotonic() + _PROGRESS_DELAY_SECONDS if is_terminal else None
        try:
            yield
        finally:
            bar, self._tqdm, self._show_time = self._tqdm, None, None
            if bar is not None:
                bar.close()

    def update_progress(self, completed: int, total: int, unit: str) -> None:
        if self._tqdm is not None:
            self._tqdm.update(completed - self._tqdm.n)
        elif self._show_time and time.monotonic() > self._show_time and completed < total:
            import threading

            from tqdm import tqdm

            # The default is a multiprocessing lock, which leaks if the process is killed.
            tqdm.set_lock(threading.RLock())
            unit_options = {"unit": "B", "unit_scale": True} if unit == "bytes" else {"unit": " files"}
            self._tqdm = tqdm(
                total=total, initial=completed, leave=False, dynamic_ncols=True, miniters=1, **unit_options
            )

    def suspend_display(self) -> AbstractContextManager[Any]:
        """Returns a context manager that clears the bar, so that a line can be printed, and redraws it."""
        return nullcontext() if self._tqdm is None else self._tqdm.external_write_mode(sys.stderr)


PROGRESS_BAR = ProgressBar()


def escape_control_characters(text: str) -> str:
    """Prevents escape sequences in file names and descriptions from reaching the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def print_message(message: str) -> None:
    with PROGRESS_BAR.suspend_display():
        click.echo(f"oclfilter: {escape_control_characters(message)}", err=True)


class _ConsoleLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Third-party records are dropped: they duplicate the errors that oclfilter reports for corrupt files.
        if record.name.startswith("oclfilter"):
            print_message(record.getMessage())


def configure_logging(verbose: bool) -> None:
    logging.basicConfig(handlers=[_ConsoleLogHandler()], force=True)
    logging.getLogger("oclfilter").setLevel(logging.INFO if verbose else logging.WARNING)


def create_overwrite_prompt() -> Callable[[Path], bool]:
    """Returns an `overwrite` callback that prompts for each path until the answer is "all" or "none"."""
    answer = ""

    def confirm_overwrite(path: Path) -> bool:
        nonlocal answer
        if answer not in ("all", "none"):
            question = f"oclfilter: {escape_control_characters(str(path))} exists. Replace it? [y/N/all/none]"
            choices = click.Choice(["y", "yes", "n", "no", "a", "all", "none"], case_sensitive=False)
            answer = click.prompt(
                question, "n", type=choices, show_default=False, show_choices=False, err=True
            )
            answer = "all" if answer == "a" else answer
        return answer in ("y", "yes", "all")

    return confirm_overwrite
