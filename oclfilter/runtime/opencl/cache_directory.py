"""The kernel cache directory. PoCL reports no device, or aborts, unless it can write and execute there."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs

_MIN_FREE_BYTES = 16 << 20


@cache
def get_kernel_cache_directory() -> Path | None:
    """Returns the first usable of POCL_CACHE_DIR, the user's cache directory and a temporary directory that
    is removed at exit. Returns None if none is usable."""
    default_directory = platformdirs.user_cache_path("oclfilter") / "pocl"
    configured_directory = os.environ.get("POCL_CACHE_DIR")
    if configured_directory and _is_usable(Path(configured_directory)):
        return Path(configured_directory).absolute()
    # If the user has no home directory, the path is relative and starts with a literal "~".
    if default_directory.is_absolute() and _is_usable(default_directory):
        return default_directory
    try:
        # Cached code is executed, so a name in a shared directory must be unpredictable.
        temporary_directory = Path(tempfile.mkdtemp(prefix="oclfilter-"))
    except OSError:
        return None
    atexit.register(_remove_directory, temporary_directory, os.getpid())
    return temporary_directory if _is_usable(temporary_directory) else None


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child inherits the atexit handler
        shutil.rmtree(directory, ignore_errors=True)


def _is_usable(directory: Path) -> bool:
    """Creates `directory` if needed, and checks that it is writable, not mounted noexec and not full."""
    try:
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=directory).close()
        is_noexec = hasattr(os, "ST_NOEXEC") and os.statvfs(directory).f_flag & os.ST_NOEXEC
        return not is_noexec and shutil.disk_usage(directory).free >= _MIN_FREE_BYTES
    except OSError:
        return False
