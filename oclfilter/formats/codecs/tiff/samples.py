"""Converts between a page's stored samples and the intensities that filters operate on."""

from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC

from ....ir.dtypes import AlphaMode, NDArray
from ...bit_depth import expand_bit_depth

# The mean difference between adjacent ColorMap entries. It is much larger in an indexed image's palette.
_SMOOTH_COLORMAP_STEP_THRESHOLD = 20 * 257


def has_smooth_colormap(page: Any) -> bool:
    """Distinguishes a display LUT from the palette of an indexed image. ImageJ stores both in ColorMap."""
    last_index = np.flatnonzero(page.colormap.any(axis=0)).max(initial=1)  # a short palette is zero-padded
    mean_step = np.abs(np.diff(page.colormap[:, : last_index + 1].astype(int))).mean()
    return bool(mean_step < _SMOOTH_COLORMAP_STEP_THRESHOLD)


def normalize_samples(pixels: NDArray, page: Any, photometric: int, alpha_mode: AlphaMode | None) -> NDArray:
    """Expands palettes, and maps black to 0 and white to the dtype's maximum. Alpha, if any, must be last."""
    bit_depth = page.bitspersample
    if isinstance(bit_depth, tuple):  # such as RGB565, which tifffile has already scaled
        return pixels
    if photometric == PHOTOMETRIC.PALETTE:
        return _expand_palette(pixels, page)
    # Grayscale samples of 9 to 15 bits are sensor measurements, so their values are preserved.
    is_measurement = bit_depth > 8 and photometric == PHOTOMETRIC.MINISBLACK and not alpha_mode
    if pixels.dtype.kind in "ub" and bit_depth < 16 and not is_measurement:
        pixels = expand_bit_depth(pixels.view(np.uint8) if bit_depth == 1 else pixels, 2**bit_depth - 1)
    return convert_photometric(pixels, photometric, alpha_mode)


def convert_photometric(pixels: NDArray, photometric: int, alpha_mode: AlphaMode | None) -> NDArray:
    """Converts MINISWHITE to or from MINISBLACK, and CIELAB to or from ICCLAB. It is its own inverse.

    Signed and float samples have no defined white value, and are returned unchanged.
    """
    if pixels.dtype not in (np.uint8, np.uint16):
        return pixels
    if photometric == PHOTOMETRIC.MINISWHITE:
        max_value = pixels[..., -1] if alpha_mode == "premultiplied" else np.iinfo(pixels.dtype).max
        return np.dstack([max_value - np.minimum(pixels[..., 0], max_value), pixels[..., 1:]])
    if photometric == PHOTOMETRIC.CIELAB:  # a* and b* are stored signed, so toggle their sign bits
        pixels = pixels.copy()
        pixels[..., 1:3] ^= 1 << 8 * pixels.itemsize - 1
    return pixels


def _expand_palette(pixels: NDArray, page: Any) -> NDArray:
    """Returns RGB followed by any extra channels, as uint8 if that is lossless and otherwise as uint16."""
    palette = page.colormap.T.astype(np.uint16)
    # Some writers store 8-bit colors unscaled, or multiplied by 256 instead of 257.
    if palette.max() <= 255 or not (palette & 255).any():
        palette = (palette if palette.max() <= 255 else palette >> 8) * np.uint16(257)
    extra_channels = expand_bit_depth(pixels[..., 1:].astype(np.uint16), 2**page.bitspersample - 1)
    if extra_channels.itemsize == 1 and not (palette % 257).any():
        palette = (palette >> 8).astype(np.uint8)
    elif extra_channels.itemsize == 1:
        extra_channels = extra_channels * np.uint16(257)
    return np.dstack([palette[pixels[..., 0].astype(np.intp)], extra_channels])
