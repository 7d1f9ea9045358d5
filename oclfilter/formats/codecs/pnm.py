"""Netpbm codec for PBM, PGM, PPM, PAM and PFM: a text header followed by the samples.

No library is used: Pillow reduces 16-bit color to 8 bits, and netpbmfile reads the next image's header as
pixel data.
"""

import re
import reprlib
from typing import BinaryIO, NamedTuple

import numpy as np

from ...ir.arrays import to_image_array
from ...ir.dtypes import NDArray
from ...utils.integers import ceil_div
from ..bit_depth import expand_bit_depth
from ..context import CodecContext
from ..frame import ColorModel, Frame, SourceEncoding
from ..metadata.extract import extract_metadata
from ..metadata.model import decode_comment, encode_comment
from ..registry import Format

_COMMENT = re.compile(rb"#[ \t]*+([^\r\n]*+)")
_NUMBER = rb"(?:\s|#[^\r\n]*+)++([-+.\deE]{1,20})"
_PNM_HEADER = re.compile(rb"\s*+P(?:([14])%b%b|([2356Ff])%b%b%b)(?:#[^\r\n]*+)?\s" % ((_NUMBER,) * 5))
_PAM_HEADER = re.compile(rb"\s*+P7\s(.*?)\nENDHDR\n", re.DOTALL)
_PAM_FIELD = re.compile(rb"^([A-Z]+)[ \t]+(\S+)", re.MULTILINE)
_MAGIC_NUMBER = re.compile(rb"\s*+P[1-7Ff][\s#]")
_TUPLE_TYPES: dict[ColorModel, str] = {"gray": "GRAYSCALE", "RGB": "RGB", "CMYK": "CMYK"}


class _Header(NamedTuple):
    # The character after the "P": 1 to 3 are ASCII PBM, PGM and PPM, 4 to 6 are their binary forms, 7 is PAM,
    # and f and F are gray and RGB PFM.
    subformat: str
    width: int
    height: int
    channel_count: int
    max_value: float  # for PFM, the scale factor, of which only the sign is used: negative is little-endian
    tuple_type: str
    raw_bytes: bytes


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    content, offset, pixel_count = file.read(), 0, 0
    frames: list[Frame] = []
    while not frames or _MAGIC_NUMBER.match(content, offset):
        header = _parse_header(content, offset)
        context.check_size(header.width, header.height)
        pixel_count += header.width * header.height
        context.check_pixel_count(pixel_count, f"at least {pixel_count} pixels in all pages")
        pixels, offset = _decode_pixels(content, offset + len(header.raw_bytes), header)
        color_model: ColorModel = next(
            (model for model, name in _TUPLE_TYPES.items() if header.tuple_type.startswith(name)), "gray"
        )
        has_alpha = header.tuple_type.endswith("_ALPHA")
        comment = b"\n".join(_COMMENT.findall(header.raw_bytes))
        metadata = extract_metadata(context, text=decode_comment(comment))
        encoding = SourceEncoding("PAM" if header.subformat == "7" else "PNM")
        frames.append(Frame(pixels, color_model, "straight" if has_alpha else None, metadata, encoding))
        if frames[-1].extra_channel_count < 0:
            raise ValueError(
                f"invalid PAM header: DEPTH {header.channel_count} is too small "
                f"for TUPLTYPE {reprlib.repr(header.tuple_type)}"
            )
    return context.select_frames(frames)


def _parse_header(content: bytes, offset: int) -> _Header:
    if match := _PAM_HEADER.match(content, offset):
        return _parse_pam_header(match)
    if not (match := _PNM_HEADER.match(content, offset)):
        raise ValueError(f"invalid PNM header at byte {offset}")
    subformat, width, height, *optional_max_value = (group.decode() for group in match.groups() if group)
    channel_count, tuple_type = (3, "RGB") if subformat in "36F" else (1, "")
    max_value = float(optional_max_value[0]) if optional_max_value else 1.0  # PBM has no such field
    # The header ends with one whitespace byte, but Windows programs that use CRLF line endings write two.
    has_crlf = b"\r\n" in match[0] and content.startswith(b"\r\n", match.end() - 1)
    raw_bytes = content[offset : match.end() + has_crlf]
    return _Header(subformat, int(width), int(height), channel_count, max_value, tuple_type, raw_bytes)


def _parse_pam_header(match: re.Match[bytes]) -> _Header:
    fields = dict(_PAM_FIELD.findall(match[1]))

    def parse_field(name: str) -> int:
        value = fields.get(name.encode(), b"")
        if not value.lstrip(b"0").isdigit():
            text = reprlib.repr(value.decode("latin-1"))
            raise ValueError(f"invalid PAM header: {name} must be a positive integer, got {text}")
        return int(value)

    width, height, channel_count, max_value = map(parse_field, ("WIDTH", "HEIGHT", "DEPTH", "MAXVAL"))
    tuple_type = fields.get(b"TUPLTYPE", b"RGB" if channel_count == 3 else b"").decode()
    return _Header("7", width, height, channel_count, max_value, tuple_type, match[0])


def _decode_pixels(content: bytes, offset: int, header: _Header) -> tuple[NDArray, int]:
    """Returns the pixels that start at `offset`, and the offset of their end."""
    shape = header.height, header.width, header.channel_count
    sample_count = header.height * header.width * header.channel_count

    def read_binary(dtype: str, count: int) -> NDArray:
        if offset + count * np.dtype(dtype).itemsize > len(content):
            raise EOFError("pixel data is truncated")
        return np.frombuffer(content, dtype, count, offset)

    if header.subformat in "Ff":
        floats = read_binary("<f4" if header.max_value < 0 else ">f4", sample_count)
        return to_image_array(floats.reshape(shape)[::-1]), offset + floats.nbytes
    if header.subformat == "4":
        packed = read_binary("u1", header.height * ceil_div(header.width, 8))
        bits = np.unpackbits(packed.reshape(header.height, -1), axis=1, count=header.width)
        return to_image_array(bits == 0), offset + packed.nbytes
    if header.subformat in "123":
        text = _COMMENT.sub(b"", content[offset:])
        tokens = re.findall(rb"\S", text) if header.subformat == "1" else text.split()
        if len(tokens) != sample_count:
            raise ValueError(f"expected {sample_count} samples, got {len(tokens)}")
        samples, end_offset = np.fromiter(map(int, tokens), np.uint16), len(content)
    else:
        samples = read_binary(">u2" if header.max_value > 255 else "u1", sample_count)
        end_offset = offset + samples.nbytes
    lower_bound = max(1, int(samples.max()))
    if not lower_bound <= header.max_value <= 65535:
        raise ValueError(f"MAXVAL must be {lower_bound} to 65535 for these samples, got {header.max_value}")
    pixels = expand_bit_depth(samples.reshape(shape), int(header.max_value))
    return ~pixels if header.subformat == "1" else pixels, end_offset  # in PBM, 1 is black


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    for frame in frames:
        pixels, is_gray, max_value = frame.pixels, frame.color_model == "gray", frame.sample_type.max_value
        height, width, channel_count = pixels.shape
        if format.name == "PFM":
            subformat, fields, pixels = "f" if is_gray else "F", f"{width} {height}\n1.0", pixels[::-1]
        elif format.name == "PAM":
            tuple_type = _TUPLE_TYPES[frame.color_model] + ("_ALPHA" if frame.alpha else "")
            subformat = "7"
            fields = f"WIDTH {width}\nHEIGHT {height}\nDEPTH {channel_count}\nMAXVAL {max_value}\n"
            fields += f"TUPLTYPE {tuple_type}\nENDHDR"
        elif format.suffixes == ("pbm",) and is_gray and ((pixels == 0) | (pixels == max_value)).all():
            subformat, fields, pixels = "4", f"{width} {height}", np.packbits(pixels == 0, axis=1)
        else:
            subformat, fields = "5" if is_gray else "6", f"{width} {height}\n{max_value}"
            if format.suffixes == ("pbm",) or (format.suffixes == ("pgm",) and not is_gray):
                requested, actual = format.suffixes[0].upper(), "PGM" if is_gray else "PPM"
                context.add_warning(
                    f"{requested} cannot store the output, so the file is written as {actual}"
                )
        comment = encode_comment(frame.metadata.text) if "text" in format.metadata_kinds else b""
        file.write(f"P{subformat}\n".encode() + b"".join(b"# %b\n" % line for line in comment.splitlines()))
        file.write(f"{fields}\n".encode())
        file.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).data)
