"""ICC profile conversion and construction, using Little CMS."""

import struct
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import NDArray
from ...utils.warning_capture import capture_log

type _Profile = bytes | Literal["lab4", "srgb"]  # ICC data, or the name of a built-in profile

_CMS_COLOR_SPACE_BY_MODEL = {"gray": "gray", "RGB": "rgb", "CMYK": "cmyk", "Lab": "lab"}
_SRGB_GAMMA = 0.45455
# CIE x and y of the white point and of the red, green and blue primaries, as in PNG's cHRM chunk.
_SRGB_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
# PNG's cICP chunk starts with the ITU-T H.273 codes for the color primaries and the transfer function.
_CHROMATICITIES_BY_PRIMARIES_CODE: dict[int, tuple[float, ...]] = {
    1: _SRGB_CHROMATICITIES,
    2: _SRGB_CHROMATICITIES,  # unspecified
    5: (0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),  # PAL
    6: (0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),  # NTSC
    9: (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),  # BT.2020
    12: (0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),  # Display P3
}
# Viewers display the unspecified (2) and SDR video transfer functions as sRGB (13).
_SRGB_TRANSFER_CODES = (1, 2, 6, 13, 14, 15)
_HDR_TRANSFER_CODES = (b"\x10", b"\x12")  # PQ and HLG
_GAMMA_BY_TRANSFER_CODE = {4: 2.2, 5: 2.8, 8: 1.0}


def convert_to_srgb(pixels: NDArray, color_model: str, profile: bytes) -> NDArray | None:
    """Returns `pixels` in sRGB with the same dtype, or None if `profile` is not valid for `color_model`."""
    samples = pixels[..., 0] if color_model == "gray" else pixels
    output = _transform_colors(
        samples, color_model, "lab4" if color_model == "Lab" else profile, "RGB", "srgb"
    )
    return None if output is None else output.reshape(*pixels.shape[:2], 3)


def convert_from_srgb(color: tuple[int, ...], color_model: str, profile: bytes) -> tuple[int, ...]:
    """Converts an 8-bit sRGB `color` to the gray or RGB space of `profile`. Returns `color` on failure."""
    output = _transform_colors(np.array([[color]], np.uint8), "RGB", "srgb", color_model, profile)
    return color if output is None else tuple(output.ravel().tolist())


def _transform_colors(
    samples: NDArray, input_model: str, input_profile: _Profile, output_model: str, output_profile: _Profile
) -> NDArray | None:
    import imagecodecs

    profiles: tuple[_Profile, _Profile] = input_profile, output_profile
    input_icc, output_icc = (
        imagecodecs.cms_profile(profile) if isinstance(profile, str) else profile for profile in profiles
    )
    try:
        with capture_log("imagecodecs"):
            return imagecodecs.cms_transform(
                np.ascontiguousarray(samples),
                input_icc,
                output_icc,
                colorspace=_CMS_COLOR_SPACE_BY_MODEL[input_model],
                outcolorspace=_CMS_COLOR_SPACE_BY_MODEL[output_model],
                intent=imagecodecs.CMS.INTENT.PERCEPTUAL,
            )
    except imagecodecs.CmsError:
        return None


@lru_cache(maxsize=8)
def is_srgb(profile: bytes) -> bool:
    """Returns whether converting a grid of 8-bit colors to sRGB changes no sample by more than 1."""
    is_gray = profile[16:20] == b"GRAY"
    grid = np.mgrid[(slice(0, 256, 15),) * (1 if is_gray else 3)].T.astype(np.uint8)
    grid = grid.reshape(18, -1, grid.shape[-1])
    srgb_grid = convert_to_srgb(grid, "gray" if is_gray else "RGB", profile)
    return srgb_grid is not None and bool(np.abs(srgb_grid - grid.astype(int)).max() <= 1)


def are_chunks_srgb(chunks: dict[bytes, bytes]) -> bool:
    """Returns whether viewers display a PNG with these color chunks like an untagged (sRGB) one."""
    if len(cicp := chunks.get(b"cICP", b"")) == 4:
        has_srgb_primaries = _CHROMATICITIES_BY_PRIMARIES_CODE.get(cicp[0]) == _SRGB_CHROMATICITIES
        return has_srgb_primaries and cicp[1] in _SRGB_TRANSFER_CODES
    gamma, chromaticities = _parse_gamma_and_chromaticities(chunks)
    return b"sRGB" in chunks or np.allclose(
        (gamma, *chromaticities), (_SRGB_GAMMA, *_SRGB_CHROMATICITIES), rtol=0, atol=0.01
    )


def build_profile_from_chunks(chunks: dict[bytes, bytes], is_gray: bool) -> bytes:
    """Returns an ICC profile that is equivalent to the PNG color chunks, or b"" if there is none."""
    import imagecodecs

    gamma, chromaticities = _parse_gamma_and_chromaticities(chunks)
    transfer_options: dict[str, Any] = {"gamma": 1 / gamma if gamma else 0}
    if len(cicp := chunks.get(b"cICP", b"")) == 4:
        chromaticities = _CHROMATICITIES_BY_PRIMARIES_CODE.get(cicp[0], ())
        if cicp[1] in _SRGB_TRANSFER_CODES:
            signal = np.linspace(0, 1, 1024, dtype=np.float32)
            linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
            transfer_options = {"transferfunction": linear}
        else:
            transfer_options = {"gamma": _GAMMA_BY_TRANSFER_CODE.get(cicp[1], 0)}
    has_valid_chromaticities = chromaticities and all(0 < coordinate < 1 for coordinate in chromaticities)
    if not (has_valid_chromaticities and 0.1 <= transfer_options.get("gamma", 1) <= 10):
        return b""
    try:
        return imagecodecs.cms_profile(
            "gray" if is_gray else "rgb",
            whitepoint=chromaticities[:2],
            primaries=None if is_gray else chromaticities[2:],
            **transfer_options,
        )
    except imagecodecs.CmsError:
        return b""


def is_hdr(chunks: dict[bytes, bytes]) -> bool:
    return chunks.get(b"cICP", b"")[1:2] in _HDR_TRANSFER_CODES


def _parse_gamma_and_chromaticities(chunks: dict[bytes, bytes]) -> tuple[float, tuple[float, ...]]:
    def parse_chunk(chunk_type: bytes, default: tuple[float, ...]) -> tuple[float, ...]:
        if len(chunks.get(chunk_type, b"")) != 4 * len(default):
            return default
        return tuple(value / 100_000 for value in struct.unpack(f">{len(default)}I", chunks[chunk_type]))

    return parse_chunk(b"gAMA", (_SRGB_GAMMA,))[0], parse_chunk(b"cHRM", _SRGB_CHROMATICITIES)
