"""Validation of NumPy arrays, and their conversion to the four supported sample types."""

import os
import sys
from typing import Any

import numpy as np

from ..errors import UsageError
from ..utils.array_copy import copy_array, make_contiguous
from .dtypes import S16, SAMPLE_TYPE_BY_DTYPE, U16, Interval, NDArray

_OPACITY_STRIP_BYTES = 1 << 20  # most translucent images are detected in their first strip


def to_image_array(image: object) -> NDArray:
    """Returns `image` as (height, width, channels) of u8, s16, u16 or f32, with any strides."""
    if not isinstance(image, np.ndarray):
        hint = "; `process` filters files" if isinstance(image, str | os.PathLike) else ""
        raise UsageError(
            "image: expected a NumPy, pyopencl or Dask array, or a Pillow image, "
            f"got {type(image).__name__}{hint}"
        )
    check_axes(image.shape)
    pixels = np.asarray(image) if image.ndim == 3 else np.asarray(image)[..., np.newaxis]
    return pixels if pixels.dtype in SAMPLE_TYPE_BY_DTYPE else _convert_to_supported_dtype(pixels)


def _convert_to_supported_dtype(pixels: NDArray) -> NDArray:
    dtype = pixels.dtype.newbyteorder("=")
    if dtype in SAMPLE_TYPE_BY_DTYPE:
        return copy_array(pixels, dtype)
    if dtype.kind == "b":
        return pixels * np.uint8(255)
    if dtype.kind == "f":
        return to_float32_array(pixels)
    if dtype.kind not in "iu":
        raise UsageError(f"cannot filter {dtype} values; convert them to uint8, int16, uint16 or float32")
    values = Interval(int(pixels.min()), int(pixels.max()))
    # A signed dtype stays signed if its values fit, so that negative outputs survive.
    for sample_type in (S16, U16) if dtype.kind == "i" else (U16,):
        if sample_type.ctype.interval.contains(values):
            return copy_array(pixels, sample_type.dtype)
    raise UsageError(
        f"the {dtype} values range from {values.low} to {values.high}, which fits neither u16 nor s16; "
        "convert them to float32"
    )


def to_float32_array(values: NDArray) -> NDArray:
    """Returns a C-contiguous float32 array of the same shape."""
    if values.dtype.kind not in "biuf":
        raise UsageError(f"expected real numbers, got {values.dtype} values; convert them to float32")
    try:
        return make_contiguous(values, np.float32)
    except FloatingPointError:
        raise UsageError(f"the {values.dtype.name} values are too large for f32; scale them down") from None


def check_axes(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3) or 0 in shape:
        raise UsageError(
            f"image: expected a non-empty shape (height, width) or (height, width, channels), got {shape}"
        )


def check_out(out: object, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
    if not isinstance(out, np.ndarray):
        raise UsageError(f"out: expected a NumPy array, got {type(out).__name__}")
    if out.shape != shape or out.dtype.newbyteorder("=") != dtype:
        raise create_out_mismatch_error(out, shape, dtype)
    check_writable(out)


def create_out_mismatch_error(out: Any, shape: tuple[int, ...], dtype: object) -> UsageError:
    return UsageError(f"out: expected {dtype} of shape {shape}, got {out.dtype} of shape {out.shape}")


def check_writable(out: NDArray) -> None:
    if not out.flags.writeable:
        raise UsageError("out: the array is read-only; pass a writable one")


def is_instance_of_loaded(value: object, module_name: str, class_name: str) -> bool:
    """`isinstance` that never imports the module: if it is not loaded, no instance can exist."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_opaque(pixels: NDArray, max_alpha: float) -> bool:
    """Whether the last channel equals `max_alpha` everywhere."""
    pixel_bytes = pixels.itemsize * pixels.shape[2]
    if pixels.dtype.kind == "u" and pixel_bytes in (2, 4, 8) and pixels[0].flags.c_contiguous:
        # Alpha is the most significant part of a little-endian pixel, and NumPy is much faster unstrided.
        words = pixels.view(f"<u{pixel_bytes}")
        min_word = int(max_alpha) << 8 * (pixel_bytes - pixels.itemsize)
        row_count = max(1, _OPACITY_STRIP_BYTES // pixels[0].nbytes)
        return all(words[top : top + row_count].min() >= min_word for top in range(0, len(words), row_count))
    return bool((pixels[..., -1] == max_alpha).all())
