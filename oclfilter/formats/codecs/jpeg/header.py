"""Parses and serializes the marker segments that precede the first scan of a JPEG file."""

import re
import struct
from typing import NamedTuple

from ...context import UnsupportedImageError

# Markers: define quantization table, start of scan, JFIF, Adobe, and comment.
DQT, SOS, APP0, APP14, COM = 0xDB, 0xDA, 0xE0, 0xEE, 0xFE
SOF_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}  # start of frame
SEQUENTIAL_SOF_MARKERS, PROGRESSIVE_SOF_MARKERS = (0xC0, 0xC1), (0xC2, 0xC6, 0xCA, 0xCE)
NO_SUBSAMPLING = "4:4:4"

_MARKER_PATTERN = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # only the markers that have a length field
# A key has one byte per component, with the horizontal and vertical sampling factors in its two nibbles.
_SUBSAMPLING_BY_FACTORS = {b"\x21\x11\x11": "4:2:2", b"\x22\x11\x11": "4:2:0"}

Segment = tuple[int, bytes]  # marker and data


class EncodingParameters(NamedTuple):
    quantization_tables: dict[int, bytes]  # by table ID, each in zigzag order
    table_ids: bytes  # one per component
    subsampling: str
    adobe_transform: int | None  # the color transform of the APP14 segment
    is_progressive: bool


def split_header(content: bytes) -> tuple[list[Segment], memoryview]:
    """Returns the header segments and the data from the first SOS marker on. Skips bytes between segments."""
    header: list[Segment] = []
    offset = 2
    while match := _MARKER_PATTERN.search(content, offset):
        length_offset = match.end()
        marker = content[length_offset - 1]
        if marker == SOS:
            return header, memoryview(content)[length_offset - 2 :]
        offset = length_offset + int.from_bytes(content[length_offset : length_offset + 2])
        header.append((marker, content[length_offset + 2 : offset]))
    raise EOFError("missing JPEG scan (SOS marker)")


def serialize_header(header: list[Segment]) -> bytes:
    return b"\xff\xd8" + b"".join(
        [struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in header]
    )


def parse_header(header: list[Segment]) -> tuple[tuple[int, int], EncodingParameters]:
    """Returns the (width, height) and the encoding parameters."""
    sof_marker, sof = next(((marker, data) for marker, data in header if marker in SOF_MARKERS), (0, b""))
    precision, height, width, component_count = struct.unpack_from(">B2HB", sof)
    if precision != 8:
        raise UnsupportedImageError(
            f"JPEG sample precision must be 8 bits, got {precision}; export it as TIFF or PNG"
        )
    if component_count not in (1, 3, 4) or len(sof) < 6 + 3 * component_count:
        raise ValueError(f"invalid JPEG frame header: {component_count} components in {len(sof)} bytes")
    tables, adobe_transform = {}, None
    for marker, data in header:
        if marker == APP14 and data.startswith(b"Adobe") and len(data) > 11:
            adobe_transform = data[11]
        while marker == DQT and data:
            is_16_bit, table_id = divmod(data[0], 16)
            end = 129 if is_16_bit else 65
            table = data[1:end]
            if is_16_bit:  # values over 255 are not baseline JPEG, and libjpeg would warn on stderr
                table = bytes(min(value, 255) for value in struct.unpack(">64H", table))
            tables[table_id], data = table.replace(b"\0", b"\1"), data[end:]
    sampling_factors, table_ids = sof[7::3], sof[8::3]
    if not tables.keys() >= {*table_ids}:  # the missing tables are defined between scans
        tables = {}
    subsampling = _SUBSAMPLING_BY_FACTORS.get(sampling_factors, NO_SUBSAMPLING)
    return (width, height), EncodingParameters(
        tables,
        table_ids[:component_count],
        subsampling,
        adobe_transform,
        sof_marker in PROGRESSIVE_SOF_MARKERS,
    )
