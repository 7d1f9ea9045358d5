"""Atomic file output: readers never see a partial file, and an existing file is replaced only on request."""

import errno
import io
import os
import re
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

_PROC_FD_DIRECTORY = "/proc/self/fd"
_HAS_PROC_FD_DIRECTORY = os.path.isdir(_PROC_FD_DIRECTORY)
_ACL_ATTRIBUTE = "system.posix_acl_access"
_TEMPORARY_NAME_PATTERN = re.compile(r"\.oclfilter-[0-9a-f]{16}\.part")
_EVICTION_STEP_BYTES = 8 << 20

_temporary_paths: set[str] = set()  # files that this process may have created


class NotARegularFileError(OSError):
    """The output path is a directory, a pipe or a device."""


class _FileWithoutDescriptor(io.BufferedRandom):
    """Hides the file descriptor: Pillow and NumPy would write to it directly, and not report a full disk."""

    name = ""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def open_atomic_output(path: str | os.PathLike[str], overwrite: bool) -> Iterator[BinaryIO]:
    """Yields a temporary file that becomes `path` if the block succeeds.

    Raises FileExistsError if `path` exists at the end of the block and `overwrite` is False.
    """
    # Follow a symbolic link, as an ordinary write would.
    path = os.path.realpath(path) if overwrite and os.path.islink(path) else os.fspath(path)
    directory = os.path.dirname(path) or os.curdir
    temporary_path = f"{directory}{os.sep}.oclfilter-{os.urandom(8).hex()}.part"
    anonymous_file = _open_anonymous_file(directory)
    if may_use_temporary_path := overwrite or not anonymous_file:
        _temporary_paths.add(temporary_path)
    try:
        with (
            anonymous_file or io.FileIO(temporary_path, "x+") as raw_file,
            _FileWithoutDescriptor(raw_file) as file,
        ):
            if may_use_temporary_path:
                try_lock_file(raw_file)
            is_replacing = overwrite and _copy_permissions(raw_file.fileno(), path)
            yield file
            file.flush()
            # Another process may have created `path` during the write.
            if is_replacing := is_replacing or (overwrite and _copy_permissions(raw_file.fileno(), path)):
                os.fsync(raw_file.fileno())  # a power failure must not lose both the old and the new file
            if anonymous_file:
                _link_anonymous_file(raw_file.fileno(), temporary_path if is_replacing else path)
        if is_replacing:
            os.replace(temporary_path, path)
        elif not anonymous_file:
            _rename_without_replacing(temporary_path, path)
    finally:
        if may_use_temporary_path:
            with suppress(OSError):
                os.unlink(temporary_path)
            _temporary_paths.discard(temporary_path)


@contextmanager
def open_atomic_stdout() -> Iterator[BinaryIO]:
    """Yields a temporary file that is copied to stdout if the block succeeds.

    The file is on disk because encoders seek and the output may not fit in memory.
    """
    import shutil
    import tempfile

    with tempfile.TemporaryFile(buffering=0) as raw_file, _FileWithoutDescriptor(raw_file) as file:
        yield file
        file.seek(0)
        with open(sys.stdout.fileno(), "wb", closefd=False) as stdout:
            shutil.copyfileobj(file, stdout)


@contextmanager
def evict_written_pages(file: Any) -> Iterator[None]:
    """Writes back and evicts the pages of `file` as it grows, so that it does not fill the page cache.

    Allocating new cache pages can cost three times as much as the write itself. Eviction runs on a
    background thread, so a slow disk does not block the writer.
    """
    stop_event = threading.Event()

    def run_eviction_loop(descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "rb", buffering=0):
            end = 0
            while not stop_event.is_set():
                if os.fstat(descriptor).st_size <= end + _EVICTION_STEP_BYTES:
                    stop_event.wait(0.005)
                    continue
                # The ranges overlap: one call starts the writeback of dirty pages, a later call evicts them.
                start, end = max(0, end - 16 * _EVICTION_STEP_BYTES), end + _EVICTION_STEP_BYTES
                os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)

    if hasattr(os, "posix_fadvise"):
        threading.Thread(target=run_eviction_loop, args=(os.dup(file.raw.fileno()),)).start()
    try:
        yield
    finally:
        stop_event.set()


def remove_temporary_files() -> None:
    """Removes this process's incomplete outputs. Call it before exiting without joining writer threads."""
    for path in list(_temporary_paths):
        with suppress(OSError):
            os.unlink(path)


def remove_stale_temporary_files(directory: str) -> None:
    """Removes the incomplete outputs of killed processes. A running process holds a lock on its files."""
    with suppress(OSError):
        for name in filter(_TEMPORARY_NAME_PATTERN.fullmatch, os.listdir(directory)):
            with suppress(OSError), open(os.path.join(directory, name), "r+b") as file:
                if try_lock_file(file):
                    os.unlink(file.name)


def try_lock_file(file: BinaryIO | io.FileIO) -> bool:
    """Takes an exclusive lock until `file` is closed. Returns False if the file is already locked.

    Returns True without locking where the platform or the file system does not support flock.
    """
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def _open_anonymous_file(directory: str) -> io.FileIO | None:
    """Opens an O_TMPFILE file, which the kernel deletes even if the process is killed.

    Returns None where that is unsupported. Linux supports it on most file systems.
    """
    with suppress(OSError, AttributeError):
        if _HAS_PROC_FD_DIRECTORY:
            return io.FileIO(os.open(directory, os.O_TMPFILE | os.O_RDWR, 0o666), "r+")
    return None


def _link_anonymous_file(descriptor: int, path: str) -> None:
    # Python follows the symbolic link only if src_dir_fd is set. Its value is ignored for an absolute path.
    os.link(f"{_PROC_FD_DIRECTORY}/{descriptor}", path, src_dir_fd=descriptor, follow_symlinks=True)


def _copy_permissions(descriptor: int, path: str) -> bool:
    """Copies the owner, mode and ACL of `path` to `descriptor`. Returns False if `path` does not exist."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return False
    if not stat.S_ISREG(status.st_mode):
        raise NotARegularFileError(errno.EINVAL, "not a regular file")
    # Only root can change the owner, and some systems have no owners, modes or ACLs.
    with suppress(OSError, AttributeError):
        os.fchown(descriptor, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    with suppress(OSError, AttributeError):
        os.removexattr(descriptor, _ACL_ATTRIBUTE)  # the directory's default ACL, which `path` may not have
    with suppress(OSError, AttributeError):
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
    with suppress(OSError, AttributeError):
        os.setxattr(descriptor, _ACL_ATTRIBUTE, os.getxattr(path, _ACL_ATTRIBUTE))
    return True


def _rename_without_replacing(temporary_path: str, path: str) -> None:
    try:
        os.link(temporary_path, path)  # unlike rename, link fails if another process has created `path`
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(path) from None
        os.rename(temporary_path, path)  # the file system does not support hard links
