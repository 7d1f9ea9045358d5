"""Filters a stream of headerless video frames (--raw) between files or pipes."""

import re
import reprlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import count
from typing import BinaryIO

import numpy as np

from ..errors import FileError, UsageError
from ..execution.pipeline import Pipeline
from ..formats.context import CodecContext
from ..formats.io import translate_read_errors, translate_write_errors
from ..formats.registry import PIXEL_FORMATS, STDIO_PATH, get_input_name
from ..interop.numpy_arrays import filter_numpy_array
from ..ir.dtypes import U8, U16, AlphaMode, NDArray
from ..utils.atomic_write import open_atomic_output
from ..utils.run_logging import suppress_run_logging
from .model import BatchConfig, Job, JobResult, ResultGenerator
from .worker import translate_filter_errors

_PIPE_BUFFER_BYTES = 1 << 20  # Linux's default for /proc/sys/fs/pipe-max-size


def filter_raw_video(job: Job, config: BatchConfig, raw_format: object) -> ResultGenerator:
    """Yields the job's result at the end of the stream. `raw_format` is WxH:FORMAT.

    Each output frame is flushed before the next input frame is read, so a producer can wait for it.
    """
    width, height, dtype, channel_count = _parse_raw_format(raw_format)
    pipeline, input_name = (
        Pipeline(config.steps, config.options, config.device),
        get_input_name(job.input_path),
    )
    alpha: AlphaMode | None = "straight" if channel_count == 4 else None
    with ExitStack() as exit_stack:
        with translate_read_errors(input_name):
            CodecContext(config.file_options).check_size(width, height)
            input_frame = np.empty((height, width, channel_count), dtype)
            input_file = exit_stack.enter_context(_open_stream(job.input_path, "rb"))
        exit_stack.enter_context(translate_write_errors(job.output_path))
        output_file = exit_stack.enter_context(
            _open_stream(job.output_path, "wb")
            if job.is_output_stream
            else open_atomic_output(job.output_path, job.can_overwrite)
        )
        output_frame = None
        for index in _read_frames_into(input_frame, input_file, input_name):
            with translate_filter_errors(input_name):
                output_frame = filter_numpy_array(pipeline, input_frame, output_frame, alpha)
            pixels = (
                output_frame if config.options.depth != "same" else _restore_depth(output_frame, input_frame)
            )
            pixels = _restore_channels(np.atleast_3d(pixels), channel_count)
            output_file.write(pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).data)
            output_file.flush()
            if index == 0:  # -v reports the kernel for the first frame only
                exit_stack.enter_context(suppress_run_logging())
    yield JobResult(job, "written", warnings=["input contains no frames"] if output_frame is None else [])


def _restore_depth(output_frame: NDArray, input_frame: NDArray) -> NDArray:
    """Expands the u8 output of a filter such as `threshold`. A raw stream has no header to announce it."""
    is_narrowed = output_frame.itemsize < input_frame.itemsize
    return output_frame * np.uint16(U16.max_value // U8.max_value) if is_narrowed else output_frame


def _restore_channels(pixels: NDArray, channel_count: int) -> NDArray:
    """Expands a gray output, with or without alpha, to the input's RGB or RGBA."""
    return pixels if pixels.shape[2] == channel_count else pixels.take([0, 0, 0, -1][:channel_count], axis=2)


def _parse_raw_format(raw_format: object) -> tuple[int, int, str, int]:
    """Returns (width, height, dtype, channel count)."""
    match = re.fullmatch(r"([1-9]\d{0,9})x([1-9]\d{0,9}):(.*)", str(raw_format).strip().lower())
    if not match:
        raise UsageError(f"raw: expected WxH:FORMAT, such as 1920x1080:rgb24, got {reprlib.repr(raw_format)}")
    if match[3] not in PIXEL_FORMATS:
        hint = "convert with ffmpeg to one of " + ", ".join(PIXEL_FORMATS)
        raise UsageError(f"raw: unsupported pixel format {reprlib.repr(match[3])}; {hint}")
    return int(match[1]), int(match[2]), *PIXEL_FORMATS[match[3]]


def _open_stream(path: str, mode: str) -> BinaryIO:
    standard_stream = sys.stdin if mode == "rb" else sys.stdout
    path_or_descriptor = standard_stream.fileno() if path == STDIO_PATH else path
    file: BinaryIO = open(path_or_descriptor, mode, closefd=path != STDIO_PATH)  # type: ignore[assignment]  # noqa: SIM115
    if sys.platform == "linux":
        import fcntl

        # With the default pipe buffer, context switches between the reader and the writer dominate the time.
        with suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, _PIPE_BUFFER_BYTES)
    return file


def _read_frames_into(frame: NDArray, file: BinaryIO, input_name: str) -> Iterator[int]:
    """Reads each frame of `file` into the buffer `frame`, and yields its index."""
    for index in count():
        with translate_read_errors(input_name):
            byte_count = file.readinto(frame)  # type: ignore[attr-defined]
        if not byte_count:
            return
        if byte_count < frame.nbytes:
            raise FileError(
                f"{input_name}: frame {index} is truncated: expected {frame.nbytes} bytes, got {byte_count}; "
                "check the size and format in --raw"
            )
        yield index
