"""Conversion between Pillow images and frames, and the fallback codec for formats that only need Pillow."""

import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from ...ir.arrays import to_image_array
from ...ir.dtypes import AlphaMode, NDArray
from ...utils.array_copy import make_contiguous
from ...utils.warning_capture import suppress_warnings
from ..context import CodecContext, UnsupportedImageError
from ..frame import ColorModel, Frame, SourceEncoding, Timing
from ..metadata import exif
from ..metadata.extract import extract_metadata
from ..metadata.model import INCH, Metadata, TextEntry, decode_comment, make_resolution
from ..metadata.photoshop import IPTC_RESOURCE
from ..registry import Format

_PIXEL_FORMAT_BY_MODE: dict[str, tuple[str, ColorModel, AlphaMode | None]] = {
    "L": ("u8", "gray", None),
    "LA": ("u8", "gray", "straight"),
    "La": ("u8", "gray", "premultiplied"),
    "RGB": ("u8", "RGB", None),
    "RGBA": ("u8", "RGB", "straight"),
    "RGBa": ("u8", "RGB", "premultiplied"),
    "CMYK": ("u8", "CMYK", None),
    "LAB": ("u8", "Lab", None),
    "I;16": ("u16", "gray", None),
    "I": ("s16", "gray", None),
    "F": ("f32", "gray", None),
}
_MODE_BY_PIXEL_FORMAT = {pixel_format: mode for mode, pixel_format in _PIXEL_FORMAT_BY_MODE.items()}
# Pillow stores a* and b* in two's complement; a Frame stores them with an offset of 128.
_LAB_SIGN_BITS = np.array([0, 128, 128], np.uint8)
# Vector formats, which run an external program, and formats that Pillow identifies but cannot decode.
_EXCLUDED_FORMATS = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG", "IPTC")
_NON_TEXT_INFO_KEYS = ("comment", "compression", "xmp", "exif", "icc_profile")
_DDS_CAPS2_OFFSET = 112  # dwCaps2 has the cube map and volume flags

_pixel_limit_lock = threading.Lock()


def read_frames(file: BinaryIO, context: CodecContext, formats: Sequence[str] = ()) -> list[Frame]:
    with suppress_warnings(), open_image(file, context, formats) as image:
        # Detect truncation even if the application has set ImageFile.LOAD_TRUNCATED_IMAGES. The weak proxy
        # avoids a reference cycle that would keep the pixels alive.
        if not hasattr(image, "load_read"):
            vars(image)["load_read"] = partial(_read_pixel_data, weakref.proxy(image))
        if _is_reduced_to_8_bits(image):
            raise UnsupportedImageError(
                f"{image.format} with more than 8 bits per sample cannot be read; export it as TIFF or PNG"
            )
        if image.format == "DDS" and _is_dds_cube_map_or_volume(file):
            raise UnsupportedImageError("a DDS cube map or volume cannot be read; export each face or slice")
        # Pillow reports the layers of a PSD file as frames.
        frame_count = 1 if image.format == "PSD" else getattr(image, "n_frames", 1)
        context.check_size(*image.size, frame_count)
        metadata, frames = read_metadata(image, context), []
        for index in context.select_frames(range(frame_count)):
            if index:
                image.seek(index)
                context.check_size(*image.size, frame_count)
            frame = convert_to_frame(image, metadata)  # loads the frame, which sets info["duration"]
            duration = image.info.get("duration") if frame_count > 1 else None
            timing = None if duration is None else Timing(Fraction(duration), image.info.get("loop", 0))
            frames.append(replace(frame, timing=timing))
        return frames


def _read_pixel_data(image: Any, byte_count: int) -> bytes:
    data: bytes = image.fp.read(byte_count)
    if not data:
        raise EOFError("pixel data is truncated")
    return data


def open_image(file: BinaryIO, context: CodecContext, formats: Sequence[str] = ()) -> ImageFile.ImageFile:
    """Opens `file` under the context's pixel limit. `formats` is the format detected so far, if any."""
    if not formats:
        Image.init()
    candidates = list(formats) or [name for name in Image.ID if name not in _EXCLUDED_FORMATS]
    # Some plugins decode in Image.open, so the limit must be set first. It is a global that the application
    # may depend on, and Pillow raises DecompressionBombError at twice its value.
    with _pixel_limit_lock, suppress_warnings():
        saved_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, context.options.pixel_limit // 2 + 1
        try:
            return Image.open(file, formats=candidates)
        except Image.DecompressionBombError:
            raise context.create_pixel_limit_error("as declared in the header") from None
        except UnidentifiedImageError:
            if formats:
                raise ValueError(f"invalid {formats[0]} header") from None
            raise UnsupportedImageError(
                "unrecognized image format; use a supported format such as PNG, JPEG or TIFF"
            ) from None
        finally:
            Image.MAX_IMAGE_PIXELS = saved_limit


def _is_reduced_to_8_bits(image: ImageFile.ImageFile) -> bool:
    """Returns whether Pillow would lose precision when decoding `image`."""
    codec, _, _, arguments = image.tile[0] if image.tile else ("", 0, 0, ())
    if image.format == "SGI":
        return codec == "SGI16" or (codec == "sgi_rle" and isinstance(arguments, tuple) and arguments[-1] > 1)
    is_half_float_dds = getattr(image, "pixel_format", "") in ("BC6H", "BC6HS")
    return is_half_float_dds or (image.format == "FITS" and image.mode != "L")


def _is_dds_cube_map_or_volume(file: BinaryIO) -> bool:
    saved_offset = file.tell()
    file.seek(_DDS_CAPS2_OFFSET)
    capabilities = int.from_bytes(file.read(4), "little")
    file.seek(saved_offset)
    return bool(capabilities)


def read_metadata(image: Image.Image, context: CodecContext) -> Metadata:
    """Extracts metadata from `image.info`, in which an application may have stored values of any type."""
    info: dict[Any, Any] = image.info

    def get_bytes(key: str) -> bytes:
        value = info.get(key)
        value = value.tobytes() if isinstance(value, Image.Exif) else value
        return value.encode() if isinstance(value, str) else value if isinstance(value, bytes) else b""

    page_tags = exif.parse_exif(image.getexif().tobytes())[0] if image.format == "TIFF" else None
    dpi_x, dpi_y = np.resize(np.array(info.get("dpi") or 0, float), 2)
    text_entries = [
        TextEntry(key, value)
        for key, value in info.items()
        if isinstance(value, str) and key not in _NON_TEXT_INFO_KEYS
    ]
    return extract_metadata(
        context,
        profile=get_bytes("icc_profile"),
        exif=page_tags.select_tags(exif.SHARED_TAGS) if page_tags else get_bytes("exif"),
        xmp=get_bytes("xmp"),
        iptc=info.get("photoshop", {}).get(IPTC_RESOURCE, b""),
        resolution=make_resolution(dpi_x, dpi_y, INCH),
        text=[*text_entries, *decode_comment(get_bytes("comment"))],
    )


def build_info(metadata: Metadata) -> dict[str | tuple[int, int], Any]:
    """Returns `metadata` under the `Image.info` keys of Pillow's decoders; its encoders accept most too."""
    info = {entry.key: entry.value for entry in metadata.text} | {
        "icc_profile": metadata.profile,
        "exif": metadata.exif and exif.PREFIX + exif.serialize_exif(metadata.exif),
        "xmp": metadata.xmp,
        "photoshop": metadata.iptc and {IPTC_RESOURCE: metadata.iptc},
        "dpi": metadata.resolution and metadata.resolution.dpi,
    }
    return {key: value for key, value in info.items() if value}


def convert_to_frame(image: Image.Image, metadata: Metadata) -> Frame:
    """Converts the current frame of `image`, expanding a palette to RGB and a color key to alpha."""
    encoding = SourceEncoding(image.format or "", is_lossy=image.format == "AVIF")
    color_key = image.info.get("transparency")
    if image.mode.startswith("I"):
        gray = to_image_array(np.asarray(image))
        if color_key is None:
            return Frame(gray, "gray", None, metadata, encoding)
        alpha = np.where(gray == color_key, 0, np.iinfo(gray.dtype).max).astype(gray.dtype)
        return Frame(np.dstack([gray, alpha]), "gray", "straight", metadata, encoding)
    if image.mode not in _PIXEL_FORMAT_BY_MODE or (color_key is not None and image.mode in ("L", "RGB")):
        opaque_mode = "L" if image.mode in ("1", "L") else "RGB"
        image = image.convert(f"{opaque_mode}A" if image.has_transparency_data else opaque_mode)
    pixels = to_image_array(np.asarray(image))
    _, color_model, alpha_mode = _PIXEL_FORMAT_BY_MODE[image.mode]
    samples = pixels ^ _LAB_SIGN_BITS if color_model == "Lab" else pixels
    return Frame(samples, color_model, alpha_mode, metadata, encoding)


def convert_to_image(frame: Frame) -> Image.Image:
    mode = _MODE_BY_PIXEL_FORMAT.get((frame.sample_type.name, frame.color_model, frame.alpha))
    if not mode:
        raise UnsupportedImageError(
            f"Pillow has no mode for {frame.pixel_description}; filter numpy.asarray(image), or the file"
        )
    pixels: NDArray = frame.pixels ^ _LAB_SIGN_BITS if mode == "LAB" else frame.pixels
    samples = make_contiguous(pixels, np.int32 if mode == "I" else None)
    return Image.frombuffer(mode, frame.size, samples, "raw", mode, 0, 1)


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    (frame,) = frames
    convert_to_image(frame).save(file, format.name)
