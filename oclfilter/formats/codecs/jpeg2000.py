"""JPEG 2000 codec. Uses imagecodecs, because Pillow reduces color images to 8 bits and drops metadata."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import imagecodecs
import numpy as np

from ...ir.arrays import to_image_array
from ...utils.warning_capture import capture_log
from ..bit_depth import expand_bit_depth
from ..context import CodecContext, UnsupportedImageError
from ..frame import Frame, SourceEncoding, infer_color_model
from ..metadata import exif
from ..metadata.extract import extract_metadata
from ..metadata_adaptation import build_combined_exif
from ..registry import Format

_CODESTREAM_SIGNATURE = b"\xff\x4f\xff\x51"  # the SOC and SIZ markers
# Xsiz, Ysiz, XOsiz, YOsiz and the first component's Ssiz (a sign bit, then the bit depth minus 1).
_SIZ_FIELDS = struct.Struct(">8x4I18xB")
_EXIF_UUID = b"JpgTiffExif->JP2"
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_METHOD_ENUMERATED, _METHOD_ICC = 1, 2  # the METH field of the colr box
_ENUMERATED_CMYK = (12).to_bytes(4)


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    content = file.read()
    boxes = [(b"jp2c", content)] if content.startswith(_CODESTREAM_SIGNATURE) else list(_iter_boxes(content))
    boxes += _iter_boxes(dict(boxes).get(b"jp2h", b""))
    first_box_by_type = dict(reversed(boxes))
    right, bottom, left, top, ssiz = _SIZ_FIELDS.unpack_from(first_box_by_type[b"jp2c"])
    context.check_size(right - left, bottom - top)
    with capture_log("imagecodecs"):
        samples = imagecodecs.jpeg2k_decode(content, planar=False)
    if ssiz < 15 and b"pclr" not in first_box_by_type:  # unsigned, under 16 bits and without a palette
        samples = expand_bit_depth(samples, (2 << ssiz) - 1)
    pixels = to_image_array(samples)
    channel_count = pixels.shape[2]

    color_box = first_box_by_type.get(b"colr", b"\0")
    method, color_space = color_box[0], color_box[3:]
    profile = color_space if method >= _METHOD_ICC else b""
    is_cmyk = profile[16:20] == b"CMYK" or (method, color_space) == (_METHOD_ENUMERATED, _ENUMERATED_CMYK)
    if channel_count > 4:
        raise UnsupportedImageError(
            f"JPEG 2000 input must have at most 4 channels, got {channel_count}; export it as TIFF"
        )
    color_model, alpha = ("CMYK", None) if is_cmyk and channel_count == 4 else infer_color_model(pixels)
    data_by_uuid = {data[:16]: data[16:] for box_type, data in boxes if box_type == b"uuid"}
    metadata = extract_metadata(
        context, profile=profile, exif=data_by_uuid.get(_EXIF_UUID), xmp=data_by_uuid.get(_XMP_UUID)
    )
    return context.select_frames([Frame(pixels, color_model, alpha, metadata, SourceEncoding("JPEG2000"))])


def _iter_boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields (type, data) for each JP2 box."""
    offset = 0
    while offset + 8 <= len(content):
        length, box_type = struct.unpack_from(">I4s", content, offset)
        header_size, remaining = 8, len(content) - offset
        if length == 1:  # a 64-bit length follows the type
            header_size, length = 16, int.from_bytes(content[offset + 8 : offset + 16])
        elif length == 0:  # the box extends to the end
            length = remaining
        if not header_size <= length <= remaining:
            raise EOFError(f"JP2 box length must be {header_size} to {remaining} bytes, got {length}")
        yield box_type, content[offset + header_size : offset + length]
        offset += length


def _pack_box(box_type: bytes, data: bytes) -> bytes:
    return (len(data) + 8).to_bytes(4) + box_type + data


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    (frame,) = frames
    metadata = frame.metadata
    color_space = imagecodecs.JPEG2K.CLRSPC["GRAY" if frame.color_model == "gray" else "SRGB"]
    pixels = np.ascontiguousarray(frame.pixels)
    content = imagecodecs.jpeg2k_encode(pixels, 0, codecformat="jp2", colorspace=color_space, planar=False)
    data_by_uuid = {_EXIF_UUID: exif.serialize_exif(build_combined_exif(metadata)), _XMP_UUID: metadata.xmp}
    for box_type, data in _iter_boxes(bytes(content)):
        if box_type == b"jp2h" and metadata.profile:
            header_boxes = dict(_iter_boxes(data)) | {b"colr": bytes([_METHOD_ICC, 0, 0]) + metadata.profile}
            data = b"".join(_pack_box(*box) for box in header_boxes.items())
        elif box_type == b"jp2c":
            file.writelines(
                _pack_box(b"uuid", uuid + payload) for uuid, payload in data_by_uuid.items() if payload
            )
        file.write(_pack_box(box_type, data))
