"""Reads and writes JPEG files through three bindings of libjpeg-turbo.

simplejpeg decodes. imagecodecs encodes, because simplejpeg's encoder uses an inexact DCT. Pillow handles only
the rare variants that those two do not, because it suppresses corrupt-data warnings and copies the pixels.
"""

import io
import re
import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
import simplejpeg
from imagecodecs import jpeg8_encode

from ....ir.dtypes import NDArray
from ...context import CodecContext
from ...frame import ColorModel, Frame, SourceEncoding
from ...options import DEFAULT_QUALITY
from ...registry import Format
from .header import (
    APP0,
    APP14,
    COM,
    DQT,
    NO_SUBSAMPLING,
    SEQUENTIAL_SOF_MARKERS,
    SOF_MARKERS,
    EncodingParameters,
    Segment,
    parse_header,
    serialize_header,
    split_header,
)
from .metadata import get_jfif_dpi, iter_metadata_segments, read_metadata

_COLOR_MODEL_BY_COMPONENT_COUNT: dict[int, ColorModel] = {1: "gray", 3: "RGB", 4: "CMYK"}
_SIMPLEJPEG_COLOR_SPACES = {"gray": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_PADDING_WARNING_PATTERN = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MIN_FULL_CHROMA_QUALITY = 90  # below this quality, chroma detail does not justify its size
_ADOBE_TRANSFORM_RGB, _ADOBE_TRANSFORM_YCCK = 0, 2
# Maps the row-major index of a quantization table entry to its zigzag index.
_ZIGZAG_INDICES = np.argsort(
    np.argsort([16 * (y + x) + (y if (y + x) % 2 else x) for y in range(8) for x in range(8)])
)


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    """Reads the primary image. Images that are appended to it (MPO, gain maps) are ignored."""
    content = file.read()
    header, scan_data = split_header(content)
    size, parameters = parse_header(header)
    context.check_size(*size)
    color_model = _COLOR_MODEL_BY_COMPONENT_COUNT[len(parameters.table_ids)]
    pixels = _decode_pixels(content, _normalize_jpeg(header, scan_data), color_model, context)
    metadata = read_metadata(header, context)
    source_encoding = SourceEncoding("JPEG", True, parameters)
    return context.select_frames([Frame(pixels, color_model, None, metadata, source_encoding)])


def _decode_pixels(
    original_jpeg: bytes, normalized_jpeg: bytes, color_model: ColorModel, context: CodecContext
) -> NDArray:
    color_space = _SIMPLEJPEG_COLOR_SPACES[color_model]
    try:
        pixels: NDArray = simplejpeg.decode_jpeg(normalized_jpeg, color_space, strict=True)
    except ValueError as error:
        # Fall back to Pillow for zero padding before EOI, and for subsampling that simplejpeg lacks.
        padding_match = _PADDING_WARNING_PATTERN.search(str(error))
        has_zero_padding = padding_match and bytes(int(padding_match[1])) + b"\xff\xd9" in original_jpeg
        if not has_zero_padding and "subsampling" not in str(error).lower():
            raise
        from ..pillow import open_image

        image = open_image(io.BytesIO(normalized_jpeg), context, ("JPEG",))
        image.decodermaxblock = len(normalized_jpeg)  # the arithmetic decoder cannot suspend for more input
        return np.atleast_3d(np.asarray(image))
    return np.invert(pixels, out=pixels) if color_model == "CMYK" else pixels  # JPEG stores CMYK inverted


def _normalize_jpeg(header: list[Segment], scan_data: memoryview) -> bytes:
    """Returns the file without its metadata and the harmless header errors that cameras write.

    libjpeg reports only its first warning, so a harmless one would hide corruption in the scan data.
    """
    segments = [(marker, data) for marker, data in header if not APP0 <= marker <= COM or marker == APP14]
    if any(data.startswith(b"JFIF\0") for _, data in header):
        segments.insert(0, _make_jfif_segment(None))
    if not any(marker in SEQUENTIAL_SOF_MARKERS for marker, _ in header):
        return serialize_header(segments) + scan_data
    # A sequential scan always has the spectral range 0 to 63, regardless of the values in its SOS segment.
    sos_end = 2 + int.from_bytes(scan_data[2:4])
    return b"".join((serialize_header(segments), scan_data[: sos_end - 3], b"\0\x3f\0", scan_data[sos_end:]))


def _make_jfif_segment(dpi: tuple[float, float] | None) -> Segment:
    return APP0, b"JFIF\0\1\1" + struct.pack(">?2H2x", bool(dpi), *map(round, dpi or (1, 1)))


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    (frame,) = frames
    parameters, quality = frame.source_encoding.details, context.options.quality
    if not isinstance(parameters, EncodingParameters):
        is_subsampled = frame.color_model == "RGB" and (quality or DEFAULT_QUALITY) < _MIN_FULL_CHROMA_QUALITY
        parameters = EncodingParameters({}, b"", "4:2:0" if is_subsampled else NO_SUBSAMPLING, None, False)
    elif frame.metadata_update.has_fewer_channels:  # only the luma table applies to a gray output
        luma_id = parameters.table_ids[:1]
        parameters = parameters._replace(table_ids=luma_id, subsampling=NO_SUBSAMPLING, adobe_transform=None)
    # None means that the input has custom quantization tables, which are reused.
    quality = quality or (_infer_quality(parameters) if parameters.quantization_tables else DEFAULT_QUALITY)
    is_gray_or_ycbcr = frame.color_model != "CMYK" and parameters.adobe_transform != _ADOBE_TRANSFORM_RGB
    if quality and is_gray_or_ycbcr and not parameters.is_progressive:
        is_gray = frame.color_model == "gray"
        pixels = np.ascontiguousarray(frame.pixels[..., 0] if is_gray else frame.pixels)
        subsampling = None if is_gray else parameters.subsampling.replace(":", "")
        header, scan_data = split_header(bytes(jpeg8_encode(pixels, quality, subsampling=subsampling)))
    else:
        header, scan_data = split_header(_encode_with_pillow(frame, parameters, quality))
        header = list(_patch_pillow_header(header, parameters, restore_table_ids=not quality))
    # A JFIF segment implies grayscale or YCbCr, so other color spaces store the resolution in EXIF.
    has_jfif = header[0][0] == APP0
    dpi = get_jfif_dpi(frame.metadata) if has_jfif else None
    metadata_segments = iter_metadata_segments(frame.metadata, bool(dpi), context)
    if has_jfif:
        header = [_make_jfif_segment(dpi), *metadata_segments, *header[1:]]
    else:
        header = [*metadata_segments, *header]
    file.writelines((serialize_header(header), scan_data))


def _infer_quality(parameters: EncodingParameters) -> int | None:
    """Returns the quality at which libjpeg generates exactly the same quantization tables, or None."""
    if parameters.table_ids not in (b"\0", b"\0\1\1"):
        return None
    return _search_quality(_get_component_tables(parameters))


@lru_cache(maxsize=256)
def _search_quality(tables: tuple[bytes, ...]) -> int | None:
    def generate_standard_tables(quality: int) -> tuple[bytes, ...]:
        header, _ = split_header(bytes(jpeg8_encode(np.zeros((1, 1, 3), np.uint8), quality)))
        _, parameters = parse_header(header)
        return _get_component_tables(parameters)[: len(tables)]

    # The sum of the luma table decreases as the quality increases.
    quality = 1 + bisect_left(
        range(1, 100), -sum(tables[0]), key=lambda candidate: -sum(generate_standard_tables(candidate)[0])
    )
    return quality if generate_standard_tables(quality) == tables else None


def _get_component_tables(parameters: EncodingParameters) -> tuple[bytes, ...]:
    return tuple([parameters.quantization_tables[table_id] for table_id in parameters.table_ids])


def _encode_with_pillow(frame: Frame, parameters: EncodingParameters, quality: int | None) -> bytes:
    from ..pillow import convert_to_image

    if frame.color_model == "CMYK" and parameters.adobe_transform == _ADOBE_TRANSFORM_YCCK:
        # The input's tables are for luma and chroma, so CMY is converted to YCC. It is inverted here to
        # cancel Pillow's inversion of CMYK.
        ycc_matrix = (0.299, 0.587, 0.114, 0, -0.168736, -0.331264, 0.5, 128, 0.5, -0.418688, -0.081312, 128)
        ycc = np.asarray(convert_to_image(Frame(frame.pixels[..., :3], "RGB")).convert("RGB", ycc_matrix))
        frame = Frame(np.dstack([~ycc, frame.pixels[..., 3]]), "CMYK")
    is_stored_as_rgb = frame.color_model == "RGB" and parameters.adobe_transform == _ADOBE_TRANSFORM_RGB
    save_options: dict[str, Any] = {
        "subsampling": parameters.subsampling,
        "progressive": parameters.is_progressive,
        "keep_rgb": is_stored_as_rgb and parameters.subsampling == NO_SUBSAMPLING,
    }
    if quality:
        save_options["quality"] = quality
    else:
        save_options["qtables"] = [
            np.frombuffer(table, np.uint8)[_ZIGZAG_INDICES].tolist()
            for table in _get_component_tables(parameters)
        ]
    convert_to_image(frame).save(output := io.BytesIO(), "JPEG", **save_options)
    return output.getvalue()


def _patch_pillow_header(
    header: list[Segment], parameters: EncodingParameters, restore_table_ids: bool
) -> Iterator[Segment]:
    """Restores the input's YCCK transform and, if `restore_table_ids`, its shared quantization tables.

    Pillow cannot declare YCCK, and writes a separate table for each component.
    """
    table_ids = parameters.table_ids
    for marker, data in header:
        if marker == APP14 and parameters.adobe_transform == _ADOBE_TRANSFORM_YCCK:
            data = data[:-1] + bytes([_ADOBE_TRANSFORM_YCCK])
        elif restore_table_ids and marker == DQT:
            component_index = data[0] & 15
            if table_ids.index(table_ids[component_index]) != component_index:  # a duplicate table
                continue
            data = bytes([data[0] - component_index + table_ids[component_index]]) + data[1:]
        elif restore_table_ids and marker in SOF_MARKERS:
            sof = bytearray(data)
            sof[8::3] = table_ids
            data = bytes(sof)
        yield marker, data
