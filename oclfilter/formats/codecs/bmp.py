"""BMP codec.

Pillow ignores the ICC profile and most alpha layouts, so it decodes only indexed and uncommon variants.
"""

import io
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from ...ir.dtypes import NDArray
from ...utils.array_copy import make_contiguous
from ...utils.integers import round_up
from ..bit_depth import expand_bit_depth
from ..context import CodecContext
from ..frame import Frame, SourceEncoding, infer_color_model
from ..metadata.extract import extract_metadata
from ..metadata.model import CENTIMETER, make_resolution
from ..registry import Format
from . import pillow

_FILE_HEADER_SIZE = 14
# BITMAPFILEHEADER and BITMAPV5HEADER. The fields from the masks onward are valid only in longer DIB headers.
_HEADER_FIELDS = struct.Struct("<10xIIii2xHI4xii8x4I4s52xII")
_OS2_HEADER_SIZES = (12, 16, 64)
_V3_HEADER_SIZE = 56  # the shortest DIB header with an alpha mask
_V5_HEADER_SIZE = 124  # the only DIB header with an ICC profile
_BI_RGB, _BI_BITFIELDS = 0, 3
_PROFILE_EMBEDDED = b"DEBM"
_DEFAULT_MASKS = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)  # red, green, blue, alpha
_DEFAULT_DPI = (96, 96)
_MAX_DPI = 5e7  # pixels per meter must fit in 31 bits


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    content = file.read()
    (
        data_offset,
        header_size,
        width,
        height,
        bits_per_pixel,
        compression,
        pixels_per_meter_x,
        pixels_per_meter_y,
        *masks,
        color_space,
        profile_offset,
        profile_size,
    ) = _HEADER_FIELDS.unpack_from(content[: _HEADER_FIELDS.size].ljust(_HEADER_FIELDS.size, b"\0"))
    if header_size in _OS2_HEADER_SIZES:
        return pillow.read_frames(io.BytesIO(content), context, ("BMP",))
    is_rgb32 = (bits_per_pixel, compression) == (32, _BI_RGB)
    is_rgb24 = (bits_per_pixel, compression) == (24, _BI_RGB)
    has_alpha_mask = compression == _BI_BITFIELDS and header_size >= _V3_HEADER_SIZE and masks[3]
    if is_rgb32 or (has_alpha_mask and bits_per_pixel in (16, 32)):
        context.check_size(width, abs(height))
        rows = _get_row_bytes(content, data_offset, width, height, bits_per_pixel)
        pixels = _unpack_bitfields(
            rows.view(f"<u{bits_per_pixel // 8}"), _DEFAULT_MASKS if is_rgb32 else masks
        )
        # Without an alpha mask, the fourth byte is treated as alpha only if it is not constant.
        pixels = pixels[..., :3] if is_rgb32 and np.ptp(pixels[..., 3]) == 0 else pixels
    elif is_rgb24 and data_offset >= _FILE_HEADER_SIZE + header_size:  # Pillow would make three copies
        context.check_size(width, abs(height))
        rows = _get_row_bytes(content, data_offset, width, height, bits_per_pixel)
        pixels = rows.reshape(-1, width, 3)[..., ::-1]
    else:
        pixels = pillow.read_frames(io.BytesIO(content), context, ("BMP",))[0].pixels
    profile = b""
    if (header_size, color_space) == (_V5_HEADER_SIZE, _PROFILE_EMBEDDED):
        profile_start = _FILE_HEADER_SIZE + profile_offset
        profile = content[profile_start : profile_start + profile_size]
        if len(profile) < profile_size:
            raise EOFError(f"ICC profile is truncated: expected {profile_size} bytes, got {len(profile)}")
    resolution = make_resolution(pixels_per_meter_x / 100, pixels_per_meter_y / 100, CENTIMETER)
    metadata = extract_metadata(context, profile=profile, resolution=resolution)
    return context.select_frames([Frame(pixels, *infer_color_model(pixels), metadata, SourceEncoding("BMP"))])


def _get_row_bytes(content: bytes, offset: int, width: int, height: int, bits_per_pixel: int) -> NDArray:
    """Returns a top-down view. Stored rows are padded to 4 bytes, and are bottom-up if `height` > 0."""
    pitch, row_bytes = round_up(width * bits_per_pixel, 32) // 8, width * bits_per_pixel // 8
    if offset + pitch * (abs(height) - 1) + row_bytes > len(content):
        raise EOFError("pixel data is truncated")
    rows: NDArray = np.ndarray((abs(height), row_bytes), np.uint8, content, offset, (pitch, 1))
    return rows[:: -1 if height > 0 else 1]


def _unpack_bitfields(words: NDArray, masks: Sequence[int]) -> NDArray:
    """Extracts one channel per mask. The output is u16 if any mask is wider than 8 bits, otherwise u8."""
    if not all(0 < mask // (mask & -mask or 1) < 1 << 16 for mask in masks):
        raise ValueError(f"BMP channel masks must be 1 to 16 bits wide, got {', '.join(map(hex, masks))}")
    # mask & -mask is the lowest set bit.
    channels = [expand_bit_depth((words & mask) // (mask & -mask), mask // (mask & -mask)) for mask in masks]
    if any(channel.itemsize == 2 for channel in channels):
        channels = [channel * np.uint16(257) if channel.itemsize == 1 else channel for channel in channels]
    return np.dstack(channels)


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    (frame,) = frames
    dpi = frame.metadata.resolution and frame.metadata.resolution.dpi
    if not dpi or max(dpi) > _MAX_DPI:
        dpi = _DEFAULT_DPI
    if frame.alpha or (frame.color_model == "RGB" and dpi[0] == dpi[1]):
        from imagecodecs import bmp_encode  # eight times faster than Pillow

        file.write(bmp_encode(make_contiguous(frame.pixels), ppm=round(dpi[0] / 0.0254)))
    else:
        pillow.convert_to_image(frame).save(file, "BMP", dpi=dpi)
