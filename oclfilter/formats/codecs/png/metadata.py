"""Reads and writes the metadata chunks of a PNG file."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

from ...context import CodecContext
from ...metadata import exif
from ...metadata.extract import XMP_KEY, extract_metadata
from ...metadata.model import CENTIMETER, NO_UNIT, Metadata, Resolution, TextEntry, make_resolution

_COLOR_CHUNK_TYPES = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_MAX_INFLATED_BYTES = 64 << 20  # total for all chunks; guards against decompression bombs
_MAX_UNCOMPRESSED_TEXT_LENGTH = 1024
_PHYS_UNIT_METER = 1


def read_metadata(chunks: Iterable[tuple[bytes, memoryview]], context: CodecContext) -> Metadata:
    profile = exif_block = b""
    text, color_chunks, resolution = [], {}, None
    remaining_bytes = _MAX_INFLATED_BYTES

    def inflate_data(data: bytes) -> bytes:
        nonlocal remaining_bytes
        decompressor = zlib.decompressobj()
        output = decompressor.decompress(data, max(1, remaining_bytes))
        remaining_bytes -= len(output)
        if not decompressor.eof:
            raise ValueError
        return output

    def parse_text_chunk(chunk_type: bytes, data: bytes) -> TextEntry:
        keyword, _, value = data.partition(b"\0")
        key, language = keyword.decode("latin-1"), b"\0"
        if chunk_type == b"iTXt":
            language_tag, translated_keyword, body = value[2:].split(b"\0", 2)
            is_compressed = value[0]
            value = inflate_data(body) if is_compressed else body
            language = language_tag + b"\0" + translated_keyword
        elif chunk_type == b"zTXt":
            value = inflate_data(value[1:])
        encoding = "utf-8" if chunk_type == b"iTXt" or key == XMP_KEY else "latin-1"
        return TextEntry(key, value.decode(encoding, "surrogateescape"), language)

    for chunk_type, data in chunks:
        try:
            if chunk_type in _COLOR_CHUNK_TYPES:
                color_chunks[chunk_type] = bytes(data)
            elif chunk_type == b"eXIf":
                exif_block = bytes(data)
            elif chunk_type == b"iCCP":
                profile = inflate_data(bytes(data).partition(b"\0")[2][1:])
            elif chunk_type == b"pHYs":
                resolution = _parse_phys_chunk(data)
            elif chunk_type in (b"tEXt", b"zTXt", b"iTXt"):
                text.append(parse_text_chunk(chunk_type, bytes(data)))
        except (ValueError, struct.error, zlib.error):
            context.add_warning(f"{chunk_type.decode()} chunk is malformed or too large and is dropped")
    metadata = extract_metadata(context, profile=profile, exif=exif_block, resolution=resolution, text=text)
    return replace(metadata, color_chunks=color_chunks) if color_chunks else metadata


def iter_metadata_chunks(metadata: Metadata) -> Iterator[tuple[bytes, bytes]]:
    """Yields the type and data of each chunk that stores a part of `metadata`."""
    for chunk_type, data in metadata.color_chunks.items():
        if not (chunk_type == b"sRGB" and metadata.profile):  # sRGB and iCCP are mutually exclusive
            yield chunk_type, data
    if metadata.profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.profile)
    if metadata.resolution and (phys_data := _pack_phys_chunk(metadata.resolution)):
        yield b"pHYs", phys_data
    if metadata.exif:
        yield b"eXIf", exif.serialize_exif(metadata.exif)
    if metadata.xmp:
        yield b"iTXt", XMP_KEY.encode() + bytes(5) + metadata.xmp
    if metadata.iptc:
        raw_profile = f"\niptc\n{len(metadata.iptc):8}\n{metadata.iptc.hex()}\n"
        yield _make_text_chunk(TextEntry("Raw profile type iptc", raw_profile))
    yield from map(_make_text_chunk, metadata.text)


def _parse_phys_chunk(data: memoryview) -> Resolution | None:
    x, y, unit = struct.unpack(">IIB", data)
    if unit == _PHYS_UNIT_METER:
        return make_resolution(Fraction(x, 100), Fraction(y, 100), CENTIMETER)
    return make_resolution(Fraction(x), Fraction(y), NO_UNIT)


def _pack_phys_chunk(resolution: Resolution) -> bytes:
    """Returns pixels per meter, or the aspect ratio if there is no unit. Returns b"" if out of range."""
    if dpi := resolution.dpi:
        x, y = (round(density / 0.0254) for density in dpi)
    else:
        x, y = (resolution.x / resolution.y).limit_denominator(10_000).as_integer_ratio()
    return struct.pack(">IIB", x, y, bool(dpi)) if 0 < min(x, y) <= max(x, y) < 1 << 31 else b""


def _make_text_chunk(entry: TextEntry) -> tuple[bytes, bytes]:
    keyword, value = entry.key.encode("latin-1"), entry.value.replace("\0", "")
    should_compress = len(value) > _MAX_UNCOMPRESSED_TEXT_LENGTH
    if entry.language == b"\0" and max(value, default="") <= "\xff":
        latin1 = value.encode("latin-1")
        if should_compress:
            return b"zTXt", keyword + b"\0\0" + zlib.compress(latin1)
        return b"tEXt", keyword + b"\0" + latin1
    utf8 = value.encode(errors="replace")
    body = zlib.compress(utf8) if should_compress else utf8
    return b"iTXt", keyword + bytes([0, should_compress, 0]) + entry.language + b"\0" + body
