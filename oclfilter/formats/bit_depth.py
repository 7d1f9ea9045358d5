"""Conversion of stored samples to one of the supported sample types: u8, u16, s16 or f32."""

from collections.abc import Sequence

import numpy as np

from ..ir.arrays import to_image_array
from ..ir.dtypes import SAMPLE_TYPE_BY_DTYPE, NDArray
from ..ir.lazy_rows import ImageData
from .context import CodecContext
from .strips import iter_strips, map_rows


def expand_bit_depth(samples: NDArray, max_value: int) -> NDArray:
    """Rescales [0, `max_value`] to the full range of u8, or of u16 if `max_value` exceeds 255."""
    dtype, full_scale = (np.uint8, 255) if max_value <= 255 else (np.uint16, 65535)
    if max_value == full_scale:
        return samples.astype(dtype, copy=False)
    lookup_table = (2 * np.arange(max_value + 1) * full_scale + max_value) // (2 * max_value)
    expanded: NDArray = lookup_table.astype(dtype)[samples]
    return expanded


def convert_to_common_dtype(planes: Sequence[ImageData], context: CodecContext) -> list[ImageData]:
    """Converts `planes` to supported sample types, using the same type for all planes of one dtype.

    The type for 32- and 64-bit integers depends on their value range, so those planes are scanned first.
    """
    wide_dtypes = {
        plane.dtype for plane in planes if plane.dtype.itemsize > 2 and plane.dtype.name != "float32"
    }
    output_dtypes = {}
    for dtype in wide_dtypes:
        strips = (
            strip for plane in planes if plane.dtype == dtype for strip in iter_strips(plane, CodecContext())
        )
        value_ranges = [(0, 0)] if dtype.kind == "f" else [(strip.min(), strip.max()) for strip in strips]
        output_dtypes[dtype] = to_image_array(np.array(value_ranges, dtype)).dtype
        sample_type = SAMPLE_TYPE_BY_DTYPE[output_dtypes[dtype]]
        context.add_warning(f"{dtype.name} samples are filtered and written as {sample_type.name}")

    def convert_strip(samples: NDArray) -> NDArray:
        pixels = to_image_array(samples)
        return pixels.astype(output_dtypes.get(samples.dtype, pixels.dtype), copy=False)

    return [map_rows(plane, convert_strip) for plane in planes]
