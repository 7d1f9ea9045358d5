"""Reading and writing image files: format detection, codec dispatch and translation of errors to FileError.

Each codec module is imported on first use and defines these functions:

    read_frames(file, context) -> list[Frame]
    write_frames(frames, file, format, context) -> None
"""

import errno
import os
import re
import shutil
import stat
import struct
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

from ..errors import Error, FileError, create_exists_error, create_write_error, summarize_error
from ..ir.lazy_rows import LazyRows
from ..utils.atomic_write import (
    NotARegularFileError,
    evict_written_pages,
    open_atomic_output,
    open_atomic_stdout,
)
from .context import CAMERA_RAW_MESSAGE, CodecContext, UnsupportedImageError
from .convert import convert_for_format
from .frame import Frame
from .orientation import apply_orientation
from .registry import CAMERA_RAW_SUFFIXES, STDIO_PATH, Format, get_input_name, get_output_name, get_suffix

_UNCACHED_THRESHOLD_BYTES = 256 << 20  # larger outputs are evicted from the page cache as they are written
# A decoder raises these when it uses a missing or invalid field. Their messages mean nothing to a user.
_UNINFORMATIVE_ERRORS = (LookupError, TypeError, AttributeError, ArithmeticError, UnicodeError, struct.error)
_SIGNATURE_BYTES = 48
_SIGNATURE_BY_CODEC = {
    "png.codec": rb"\x89PNG",
    "jpeg.codec": rb"\xff\xd8\xff",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF....WEBP",
    "gif.codec": rb"GIF8[79]a",
    "bmp": rb"BM",
    "pnm": rb"P[1-7Ff][\s#]",
    "npy": rb"\x93NUMPY",
    "avif": rb"....ftyp.*avi[fs]",
    "jpeg2000": rb"....jP  |\xff\x4f\xff\x51",
    "ico": rb"\0\0\x01\0[^\0]",
}
_HEIC_SIGNATURE = rb"....ftyp(hei|hev|mif|msf)"


@contextmanager
def open_input(path: str) -> Iterator[BinaryIO]:
    """Opens `path`, or stdin for "-", as a seekable file."""
    with ExitStack() as stack:
        with translate_read_errors(get_input_name(path)):
            file = stack.enter_context(_spool_stdin() if path == STDIO_PATH else _open_regular_file(path))
        yield file


def read_frames(file: BinaryIO, path: str, context: CodecContext) -> list[Frame]:
    """Decodes the selected frames or pages, with the EXIF orientation applied and thumbnails removed.

    `file` must stay open while any frame with `LazyRows` samples is in use.
    """
    name = get_input_name(path)

    def wrap_lazy_samples(frame: Frame) -> Frame:
        if isinstance(frame.samples, LazyRows):
            return replace(frame, samples=wrap_read_errors(frame.samples, name))
        return frame

    with translate_read_errors(name):
        file.seek(0)
        codec = _import_codec(_detect_codec(file.read(_SIGNATURE_BYTES), get_suffix(path)))
        file.seek(0)
        return [wrap_lazy_samples(apply_orientation(frame)) for frame in codec.read_frames(file, context)]


def wrap_read_errors(rows: LazyRows, name: str) -> LazyRows:
    """Applies `translate_read_errors` to every deferred read of `rows`."""
    return replace(rows, read=translate_read_errors(name)(rows.read))


def _open_regular_file(path: str) -> BinaryIO:
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a FIFO could block indefinitely
        raise UnsupportedImageError("not a regular file; save it to a file first, or pipe it to -")
    return open(path, "rb")


@contextmanager
def _spool_stdin() -> Iterator[BinaryIO]:
    """Copies stdin to a temporary file, because decoders seek and the input may not fit in memory."""
    with tempfile.TemporaryFile() as file:
        # The name defaults to the file descriptor, and tifffile requires a string.
        file.raw.name = ""  # type: ignore[attr-defined]
        shutil.copyfileobj(sys.stdin.buffer, file)
        file.seek(0)
        yield file


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Converts any exception into a one-line FileError that starts with `name`."""
    try:
        yield
    except (UnsupportedImageError, Error) as error:
        raise FileError(f"{name}: {error}") from error
    except MemoryError as error:
        raise FileError(f"{name}: not enough memory to read the file; split the image") from error
    except Exception as error:  # decoders raise arbitrary exception types on corrupt input
        cause = summarize_error(error)
        if isinstance(error, OSError) and (error.filename or error.errno not in (None, errno.EINVAL)):
            raise FileError(f"{name}: cannot read the file ({cause}); check the path") from error
        detail = "" if isinstance(error, _UNINFORMATIVE_ERRORS) else f" ({cause})"
        raise FileError(f"{name}: corrupt or truncated file{detail}; copy or export it again") from error


@cache
def _import_codec(module_path: str) -> ModuleType:
    return import_module(f".codecs.{module_path}", __package__)


def _detect_codec(header: bytes, suffix: str) -> str:
    """Returns the module path of the codec whose signature matches `header`, defaulting to Pillow."""
    if not header:
        raise UnsupportedImageError("the file is empty; copy or export it again")
    codec = next(
        (name for name, signature in _SIGNATURE_BY_CODEC.items() if re.match(signature, header, re.DOTALL)),
        "pillow",
    )
    # Most RAW formats are TIFF containers, which would decode to the embedded thumbnail.
    if suffix in CAMERA_RAW_SUFFIXES and codec in ("tiff", "pillow"):
        raise UnsupportedImageError(CAMERA_RAW_MESSAGE)
    if codec == "pillow" and re.match(_HEIC_SIGNATURE, header, re.DOTALL):
        raise UnsupportedImageError("HEIC cannot be read; export it as JPEG or TIFF")
    return codec


def write_frames(
    frames: list[Frame], path: str, format: Format, overwrite: bool, context: CodecContext
) -> None:
    """Converts `frames` to what `format` supports and writes them atomically."""
    with translate_write_errors(path):
        frames = convert_for_format(frames, format, context)
        byte_count = sum([frame.samples.nbytes for frame in frames])
        with _open_output(path, overwrite, byte_count, context) as file:
            _import_codec(format.module).write_frames(frames, file, format, context)


def write_array(
    shape: tuple[int, ...], parts: list[LazyRows], path: str, overwrite: bool, context: CodecContext
) -> None:
    """Writes the concatenation of `parts` atomically as a .npy array of any `shape`."""
    byte_count = sum(part.nbytes for part in parts)
    with translate_write_errors(path), _open_output(path, overwrite, byte_count, context) as file:
        _import_codec("npy").write_parts(shape, parts, file, context)


@contextmanager
def _open_output(path: str, overwrite: bool, byte_count: int, context: CodecContext) -> Iterator[BinaryIO]:
    output = open_atomic_stdout() if path == STDIO_PATH else open_atomic_output(path, overwrite)
    should_evict = byte_count > _UNCACHED_THRESHOLD_BYTES and path != STDIO_PATH
    with output as file, evict_written_pages(file) if should_evict else nullcontext():
        yield file
        context.report_progress(0)  # last cancellation point before the output is committed


@contextmanager
def translate_write_errors(path: str) -> Iterator[None]:
    """Converts encoder and I/O exceptions into a one-line FileError that starts with the output name."""
    name = get_output_name(path)
    try:
        yield
    except (Error, BrokenPipeError):  # from lazily read or filtered rows, or from a closed stdout pipe
        raise
    except UnsupportedImageError as error:
        raise FileError(f"{name}: {error}") from error
    except NotARegularFileError as error:
        raise FileError(f"{name}: not a regular file; give another name, or - for stdout") from error
    except FileExistsError as error:
        raise create_exists_error(name) from error
    except MemoryError as error:
        raise FileError(f"{name}: not enough memory to write the file; split the image") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise create_write_error(name, error) from error
        cause = summarize_error(error)
        raise FileError(f"{name}: cannot encode the image ({cause}); try another format") from error
