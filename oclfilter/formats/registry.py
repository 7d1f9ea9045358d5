"""The output formats, with their file suffixes and capabilities."""

import os
from dataclasses import dataclass, replace
from typing import Literal

from ..errors import UsageError, suggest_match

STDIO_PATH = "-"  # stdin as an input path, stdout as an output path

_ALL_SAMPLE_TYPES = ("u8", "u16", "s16", "f32")
_ALL_COLOR_MODELS = ("gray", "RGB", "CMYK", "Lab")
_COMMON_METADATA_KINDS = ("ICC profile", "EXIF", "XMP", "resolution", "text")


@dataclass(frozen=True)
class Format:
    name: str  # Pillow's name for the format, where it has one
    module: str  # the codec's module path, relative to `formats.codecs`
    suffixes: tuple[str, ...]
    sample_types: tuple[str, ...] = ("u8",)
    color_models: tuple[str, ...] = ("gray", "RGB")
    alpha_support: Literal["none", "binary", "straight", "straight_or_premultiplied"] = "straight"
    supports_extra_channels: bool = False
    frame_support: Literal["single", "animation", "pages"] = "single"
    supports_mixed_frames: bool = False  # frames may differ in size and pixel format
    metadata_kinds: tuple[str, ...] = ()
    is_numeric_data: bool = False  # sample values are not converted to sRGB when the ICC profile is dropped
    max_dimension: int = (1 << 31) - 1  # limit for width and height
    supports_streaming: bool = False  # the encoder writes one strip at a time
    # Features that few readers support, so they are written only if the input has the same format.
    same_format_features: tuple[Literal["alpha", "frames"], ...] = ()


FORMATS = (
    Format(
        "PNG",
        "png.codec",
        ("png", "apng"),
        sample_types=("u8", "u16"),
        frame_support="animation",
        metadata_kinds=(*_COMMON_METADATA_KINDS, "IPTC", "color chunks"),
        supports_streaming=True,
    ),
    Format(
        "JPEG",
        "jpeg.codec",
        ("jpg", "jpeg", "jpe", "jfif", "mpo"),
        color_models=("gray", "RGB", "CMYK"),
        alpha_support="none",
        metadata_kinds=(*_COMMON_METADATA_KINDS, "IPTC"),
        max_dimension=65500,
    ),
    Format(
        "TIFF",
        "tiff",
        ("tif", "tiff", "btf", "tf8"),
        sample_types=_ALL_SAMPLE_TYPES,
        color_models=_ALL_COLOR_MODELS,
        alpha_support="straight_or_premultiplied",
        supports_extra_channels=True,
        frame_support="pages",
        supports_mixed_frames=True,
        metadata_kinds=(*_COMMON_METADATA_KINDS, "IPTC", "TIFF tags", "stack description"),
        supports_streaming=True,
    ),
    Format(
        "WEBP",
        "webp",
        ("webp",),
        color_models=("RGB",),
        frame_support="animation",
        metadata_kinds=_COMMON_METADATA_KINDS,
        max_dimension=16383,
    ),
    Format(
        "GIF",
        "gif.codec",
        ("gif",),
        alpha_support="binary",
        frame_support="animation",
        metadata_kinds=("XMP", "text"),
        max_dimension=65535,
    ),
    Format("BMP", "bmp", ("bmp",), metadata_kinds=("resolution",), same_format_features=("alpha",)),
    Format(
        "PNM",
        "pnm",
        ("pnm", "ppm", "pgm", "pbm"),
        sample_types=("u8", "u16"),
        alpha_support="none",
        frame_support="pages",
        supports_mixed_frames=True,
        metadata_kinds=("text",),
        is_numeric_data=True,
        same_format_features=("frames",),
    ),
    Format(
        "PAM",
        "pnm",
        ("pam",),
        sample_types=("u8", "u16"),
        color_models=("gray", "RGB", "CMYK"),
        supports_extra_channels=True,
        frame_support="pages",
        supports_mixed_frames=True,
        metadata_kinds=("text",),
        is_numeric_data=True,
        same_format_features=("frames",),
    ),
    Format("PFM", "pnm", ("pfm",), sample_types=("f32",), alpha_support="none", is_numeric_data=True),
    Format(
        "NPY",
        "npy",
        ("npy",),
        sample_types=_ALL_SAMPLE_TYPES,
        color_models=_ALL_COLOR_MODELS,
        alpha_support="straight_or_premultiplied",
        supports_extra_channels=True,
        frame_support="pages",
        is_numeric_data=True,
        supports_streaming=True,
    ),
    Format(
        "AVIF",
        "avif",
        ("avif",),
        color_models=("RGB",),
        frame_support="animation",
        metadata_kinds=_COMMON_METADATA_KINDS,
        max_dimension=16384,
    ),
    Format(
        "JPEG2000", "jpeg2000", ("jp2",), sample_types=("u8", "u16"), metadata_kinds=_COMMON_METADATA_KINDS
    ),
    Format(
        "ICO",
        "ico",
        ("ico",),
        color_models=("RGB",),
        frame_support="pages",
        supports_mixed_frames=True,
        max_dimension=256,
        same_format_features=("frames",),
    ),
    Format("TGA", "pillow", ("tga",), max_dimension=65535),
    Format("QOI", "pillow", ("qoi",), color_models=("RGB",)),
)
# Each entry lists only its own suffix, because .pbm and .pgm request specific PNM subformats.
FORMAT_BY_SUFFIX = {
    suffix: replace(format, suffixes=(suffix,)) for format in FORMATS for suffix in format.suffixes
}

# ffmpeg's raw video pixel formats, each with its dtype and channel count.
PIXEL_FORMATS = {
    "gray": ("u1", 1),
    "rgb24": ("u1", 3),
    "rgba": ("u1", 4),
    "gray16le": ("<u2", 1),
    "rgb48le": ("<u2", 3),
}
CAMERA_RAW_SUFFIXES = ["3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "iiq", "kdc", "mef", "mos"]
CAMERA_RAW_SUFFIXES += ["mrw", "nef", "nrw", "orf", "pef", "raf", "rw2", "rwl", "sr2", "srf", "srw", "x3f"]
# Image formats without an encoder. A directory scan treats these files as inputs instead of skipping them.
_UNWRITABLE_SUFFIXES = ["cur", "dcx", "dds", "dib", "exr", "fits", "hdr", "heic", "heif", "hif", "icns"]
_UNWRITABLE_SUFFIXES += ["j2k", "jpf", "jpx", "jxl", "lsm", "pcx", "psb", "psd", "ras", "sgi", "stk"]
_UNWRITABLE_SUFFIXES += ["xbm", "xpm"]
_IMAGE_SUFFIXES = {*FORMAT_BY_SUFFIX, *CAMERA_RAW_SUFFIXES, *_UNWRITABLE_SUFFIXES}


def get_input_name(path: str) -> str:
    """Returns the name of an input as shown in messages."""
    return "stdin" if path == STDIO_PATH else path


def get_output_name(path: str) -> str:
    """Returns the name of an output as shown in messages."""
    return "stdout" if path == STDIO_PATH else path


def get_suffix(path: str) -> str:
    """Returns the lowercase suffix without the dot, or "" if there is none.

    Batch planning calls this twice per file, and `os.path.splitext` is five times slower.
    """
    stem, _, suffix = path.rpartition(".")
    has_no_suffix = not stem or stem[-1] in ("/", os.sep) or "/" in suffix or os.sep in suffix
    return "" if has_no_suffix else suffix.lower()


def is_image_path(path: str) -> bool:
    # macOS writes AppleDouble files ("._NAME") for extended attributes on memory cards and network shares.
    is_apple_double = "._" in path and os.path.basename(path).startswith("._")
    return not is_apple_double and get_suffix(path) in _IMAGE_SUFFIXES


def get_output_format(suffix: str, location: object) -> Format:
    """Returns the format for `suffix`. `location` is the path or option name that prefixes an error."""
    if suffix not in FORMAT_BY_SUFFIX:
        if suffix in _IMAGE_SUFFIXES:
            raise UsageError(
                f"{location}: .{suffix} files cannot be written; choose another format, such as --format png"
            )
        default_hint = "use a format such as png, jpg, tif, webp, gif or npy, as the suffix or with --format"
        cause = (
            f"cannot write the format {suffix!r}"
            if suffix
            else "cannot infer the output format without a suffix"
        )
        raise UsageError(f"{location}: {cause}; {suggest_match(suffix, FORMAT_BY_SUFFIX, default_hint)}")
    return FORMAT_BY_SUFFIX[suffix]
