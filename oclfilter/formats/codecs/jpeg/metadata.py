"""Reads and writes JPEG metadata segments. Unknown segments can contain thumbnails and are dropped."""

import struct
from collections.abc import Iterator

from ...context import CodecContext
from ...metadata import exif
from ...metadata.extract import extract_metadata
from ...metadata.model import CENTIMETER, INCH, Metadata, decode_comment, encode_comment, make_resolution
from ...metadata.photoshop import extract_iptc, pack_iptc_resource
from .header import APP0, COM, Segment

_APP1, _APP2, _APP13 = 0xE1, 0xE2, 0xED
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_XMP_EXTENSION_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
_PROFILE_PREFIX, _PHOTOSHOP_PREFIX = b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_MAX_SEGMENT_BYTES = 0xFFFF - 2
_MAX_XMP_BYTES = _MAX_SEGMENT_BYTES - len(_XMP_PREFIX)
_CHUNK_BYTES = 65000  # the payload per segment of a block that spans several; leaves space for any prefix
_UNIT_BY_JFIF_CODE = {1: INCH, 2: CENTIMETER}


def read_metadata(header: list[Segment], context: CodecContext) -> Metadata:
    app_segments = [data for marker, data in header if APP0 <= marker < COM]

    def get_payloads(prefix: bytes) -> list[bytes]:
        return [data.removeprefix(prefix) for data in app_segments if data.startswith(prefix)]

    jfif = (*get_payloads(b"JFIF\0"), b"")[0]
    unit_code, x_density, y_density = struct.unpack_from(">2xB2H", jfif + bytes(7))
    unit = _UNIT_BY_JFIF_CODE.get(unit_code)
    # An ICC profile chunk is a sequence number, the chunk count and the data.
    profile_chunks = sorted(get_payloads(_PROFILE_PREFIX))
    if profile_chunks and len(profile_chunks) != (expected_count := int.from_bytes(profile_chunks[0][1:2])):
        context.add_warning(
            "ICC profile is incomplete and is dropped: "
            f"expected {expected_count} APP2 segments, got {len(profile_chunks)}"
        )
        profile_chunks = []
    return extract_metadata(
        context,
        profile=b"".join([chunk[2:] for chunk in profile_chunks]),
        exif=b"".join(get_payloads(exif.PREFIX)),
        xmp=(*get_payloads(_XMP_PREFIX), b"")[0],
        # An ExtendedXMP chunk is a 32-byte GUID, the total length, the chunk's offset and the data.
        xmp_extension=b"".join([chunk[40:] for chunk in sorted(get_payloads(_XMP_EXTENSION_PREFIX))]),
        iptc=extract_iptc(b"".join(get_payloads(_PHOTOSHOP_PREFIX))),
        resolution=make_resolution(x_density, y_density, unit) if unit else None,
        text=[entry for marker, data in header if marker == COM for entry in decode_comment(data)],
    )


def iter_metadata_segments(
    metadata: Metadata, has_jfif_dpi: bool, context: CodecContext
) -> Iterator[Segment]:
    """Yields the segments that store `metadata`. The resolution goes into EXIF unless `has_jfif_dpi`."""
    ifd = metadata.exif
    if metadata.resolution and not has_jfif_dpi:
        ifd = exif.replace_resolution(ifd, metadata.resolution)
    if len(exif_block := exif.serialize_exif(ifd)) > _MAX_SEGMENT_BYTES - len(exif.PREFIX):
        context.add_warning(f"EXIF is dropped: {len(exif_block)} bytes exceed JPEG's 64 KB segment limit")
    elif exif_block:
        yield _APP1, exif.PREFIX + exif_block
    if metadata.xmp:
        yield from _iter_xmp_segments(metadata.xmp, context)
    if len(profile_chunks := _split_into_chunks(metadata.profile)) > 255:
        context.add_warning(
            f"ICC profile is dropped: {len(metadata.profile)} bytes exceed JPEG's 16 MB limit"
        )
    else:
        for sequence_number, chunk in enumerate(profile_chunks, 1):
            yield _APP2, _PROFILE_PREFIX + bytes([sequence_number, len(profile_chunks)]) + chunk
    if metadata.iptc:
        for chunk in _split_into_chunks(pack_iptc_resource(metadata.iptc)):
            yield _APP13, _PHOTOSHOP_PREFIX + chunk
    for entry in metadata.text:
        for chunk in _split_into_chunks(encode_comment((entry,))):
            yield COM, chunk


def get_jfif_dpi(metadata: Metadata) -> tuple[float, float] | None:
    """Returns the DPI if JFIF can store it: both values are within 0.03 of a 16-bit integer."""
    dpi = metadata.resolution and metadata.resolution.dpi
    if dpi and all(density < 0xFFFF and abs(density - round(density)) < 0.03 for density in dpi):
        return dpi
    return None


def _iter_xmp_segments(xmp: bytes, context: CodecContext) -> Iterator[Segment]:
    from ...metadata.xmp import split_packet

    packet, extension, guid = split_packet(xmp, _MAX_XMP_BYTES)
    if len(packet) > _MAX_XMP_BYTES:
        context.add_warning(
            f"XMP is dropped: the main packet of {len(packet)} bytes cannot be split "
            "to fit JPEG's 64 KB segment limit"
        )
        return
    yield _APP1, _XMP_PREFIX + packet
    chunk_prefix = _XMP_EXTENSION_PREFIX + guid + len(extension).to_bytes(4)
    for index, chunk in enumerate(_split_into_chunks(extension)):
        yield _APP1, chunk_prefix + (index * _CHUNK_BYTES).to_bytes(4) + chunk


def _split_into_chunks(data: bytes) -> list[bytes]:
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]
