"""The public exceptions. Each message is one line: the location, the cause and a hint."""

from collections.abc import Iterable, Sequence


class Error(Exception):
    """Base class of every exception that oclfilter raises."""


class UsageError(Error, ValueError):
    """An invalid argument: an unknown name, a value out of range or an unsupported array."""


class MatrixError(UsageError):
    """A matrix is malformed or exceeds a limit."""


class FileError(Error):
    """A file cannot be read or written, or an output already exists."""


class DeviceError(Error):
    """An OpenCL device is missing or has failed. `cause` is the message without the hint."""

    def __init__(self, cause: str, hint: str | None = None) -> None:
        super().__init__(f"{cause}; {hint}" if hint else cause)
        self.cause = cause


class BatchError(FileError):
    """Some files of a batch failed, and `failures` holds their errors. The other files were written."""

    def __init__(self, message: str, failures: Sequence[Error] = ()) -> None:
        super().__init__(message)
        self.failures = list(failures)


OTHER_DEVICE_HINT = "try another --device"


def create_exists_error(path: str) -> FileError:
    return FileError(f"{path}: already exists; add -f to replace it")


def create_write_error(path: str, error: OSError) -> FileError:
    hint = "check that its directory exists, is writable and has free space"
    return FileError(f"{path}: cannot write the file ({summarize_error(error)}); {hint}")


def suggest_match(word: str, candidates: Iterable[str], default_hint: str, cutoff: float = 0.6) -> str:
    """Returns a hint that names the candidate closest to `word`, or `default_hint` if none is close."""
    from difflib import get_close_matches

    matches = get_close_matches(word.lower(), list(candidates), n=1, cutoff=cutoff)
    return f"did you mean {matches[0]!r}?" if matches else default_hint


def summarize_error(error: BaseException) -> str:
    """Returns the first line of a library's exception, for embedding in a message."""
    text = getattr(error, "strerror", None) or str(error)
    return text.strip().partition("\n")[0].rstrip(".") or type(error).__name__
