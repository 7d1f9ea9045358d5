"""Reads and writes the image file directories (IFDs) of TIFF and EXIF, keeping tag values as raw bytes.

Pillow replaces non-ASCII text with question marks and guesses field types; tifffile cannot write nested IFDs.
"""

import os
import struct
from collections.abc import Container
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16  # field types
EXIF, GPS, INTEROP = 34665, 34853, 40965  # tags that point to child IFDs

_STRUCT_FORMAT_BY_TYPE = {
    BYTE: "B",
    ASCII: "B",
    SHORT: "H",
    LONG: "I",
    RATIONAL: "2I",
    6: "b",  # SBYTE
    UNDEFINED: "B",
    8: "h",  # SSHORT
    9: "i",  # SLONG
    10: "2i",  # SRATIONAL
    11: "f",  # FLOAT
    DOUBLE: "d",
    13: "I",  # IFD
    LONG8: "Q",
    17: "q",  # SLONG8 (BigTIFF)
    18: "Q",  # IFD8 (BigTIFF)
    129: "B",  # UTF-8 (EXIF 3.0)
}
_CHILD_CODES_BY_PARENT = {0: (EXIF, GPS), EXIF: (INTEROP,)}  # 0 is the top-level IFD


class Tag(NamedTuple):
    type: int
    data: bytes


@dataclass(frozen=True)
class Ifd:
    """The tags and child IFDs of one image file directory, by tag code. Methods return modified copies."""

    byte_order: str = "<"  # of every value, in `struct` notation
    tags: dict[int, Tag] = field(default_factory=dict)
    children: dict[int, "Ifd"] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.tags or self.children)

    def get_bytes(self, code: int) -> bytes:
        return self.tags[code].data if code in self.tags else b""

    def get_numbers(self, code: int) -> tuple[float, ...]:
        """Returns the tag's values, or () if it is absent. A rational is a numerator and a denominator."""
        if code not in self.tags:
            return ()
        struct_format = self.byte_order + _STRUCT_FORMAT_BY_TYPE[self.tags[code].type][-1]
        return tuple(number for (number,) in struct.iter_unpack(struct_format, self.tags[code].data))

    def replace_tag(self, code: int, field_type: int, data: bytes) -> "Ifd":
        """Returns a copy in which tag `code` is added or replaced."""
        return Ifd(self.byte_order, self.tags | {code: Tag(field_type, data)}, self.children)

    def replace_numbers(self, code: int, field_type: int, *numbers: float) -> "Ifd":
        struct_format = f"{self.byte_order}{len(numbers)}{_STRUCT_FORMAT_BY_TYPE[field_type][-1]}"
        return self.replace_tag(code, field_type, struct.pack(struct_format, *numbers))

    def select_tags(self, codes: Container[int]) -> "Ifd":
        return self.exclude_tags({code for code in self.codes if code not in codes})

    def exclude_tags(self, codes: Container[int]) -> "Ifd":
        tags = {code: tag for code, tag in self.tags.items() if code not in codes}
        children = {code: child for code, child in self.children.items() if code not in codes}
        return Ifd(self.byte_order, tags, children)

    def __or__(self, other: "Ifd") -> "Ifd":
        """Merges two IFDs. `other` must have the same byte order or be empty."""
        return Ifd(self.byte_order, self.tags | other.tags, self.children | other.children)

    @property
    def codes(self) -> list[int]:
        return sorted({*self.tags, *self.children})


def pack_tiff_header(byte_order: str, is_bigtiff: bool = False) -> bytes:
    """Returns a TIFF header whose pointer to the first IFD is null."""
    byte_order_mark = b"II" if byte_order == "<" else b"MM"
    if is_bigtiff:
        return byte_order_mark + struct.pack(byte_order + "3HQ", 43, 8, 0, 0)
    return byte_order_mark + struct.pack(byte_order + "HI", 42, 0)


class IfdFile:
    """A TIFF file or an EXIF block: a header that points to a linked list of IFDs.

    An IFD is an entry count, the entries, and a pointer to the next IFD. An entry is a tag code, a field
    type, a value count, and either the inline value or its file offset.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._file_size = file.seek(0, os.SEEK_END)
        signature = self._read_bytes(0, 4)
        self.byte_order = {b"II": "<", b"MM": ">"}[signature[:2]]
        is_bigtiff = b"+" in signature  # version 43
        self._count_struct = struct.Struct(self.byte_order + ("Q" if is_bigtiff else "H"))
        self._pointer_struct = struct.Struct(self.byte_order + ("Q" if is_bigtiff else "I"))
        self._entry_struct = struct.Struct(self.byte_order + ("HHQ8s" if is_bigtiff else "HHI4s"))
        self.first_pointer_offset = self._pointer_struct.size
        self.is_malformed = False  # set when `read_ifd` skips an unreadable tag

    def read_pointer(self, pointer_offset: int) -> int:
        """Returns the IFD offset that is stored at `pointer_offset`."""
        data = self._read_bytes(pointer_offset, self._pointer_struct.size)
        ifd_offset: int = self._pointer_struct.unpack(data)[0]
        return ifd_offset

    def get_next_pointer_offset(self, ifd_offset: int) -> int:
        """Returns the file offset of the next-IFD pointer of the IFD at `ifd_offset`."""
        entry_count: int = self._count_struct.unpack(self._read_bytes(ifd_offset, self._count_struct.size))[0]
        return ifd_offset + self._count_struct.size + entry_count * self._entry_struct.size

    def read_ifd(self, offset: int, skipped_codes: Container[int] = (), parent_code: int = 0) -> Ifd:
        entries_offset = offset + self._count_struct.size
        entries = self._read_bytes(entries_offset, self.get_next_pointer_offset(offset) - entries_offset)
        ifd = Ifd(self.byte_order)
        remaining_bytes = self._file_size  # bounds the memory that overlapping values can take
        for code, field_type, count, value in self._entry_struct.iter_unpack(entries):
            if code in skipped_codes or code in ifd.tags or not (field_type and count):
                continue
            try:
                struct_format = _STRUCT_FORMAT_BY_TYPE[field_type]
                length = count * struct.calcsize("=" + struct_format)
                if length > len(value):
                    value = self._read_bytes(self._pointer_struct.unpack(value)[0], length, remaining_bytes)
                    remaining_bytes -= length
                if code not in _CHILD_CODES_BY_PARENT.get(parent_code, ()):
                    ifd.tags[code] = Tag(field_type, value[:length])
                elif code not in ifd.children:
                    (child_offset,) = struct.unpack(self.byte_order + struct_format, value[:length])
                    ifd.children[code] = self.read_ifd(child_offset, skipped_codes, code)
            except (KeyError, EOFError, TypeError, ValueError, struct.error):
                self.is_malformed = True
        return ifd

    def append_ifd(self, ifd: Ifd, pointer_offset: int) -> int:
        """Writes `ifd` at the end of the file and stores its offset at `pointer_offset`.

        Returns the file offset of the new IFD's next-IFD pointer.
        """
        padding = bytes(self._file_size % 2)
        ifd_offset = self._file_size + len(padding)
        self._file.seek(self._file_size)
        self._file_size += self._file.write(padding + self._serialize_ifd(ifd, ifd_offset))
        self._file.seek(pointer_offset)
        self._file.write(self._pointer_struct.pack(ifd_offset))
        return self.get_next_pointer_offset(ifd_offset)

    def _serialize_ifd(self, ifd: Ifd, offset: int) -> bytes:
        """Returns the entries, a null next-IFD pointer, and the out-of-line values and child IFDs."""
        codes = ifd.codes
        entries_length = len(codes) * self._entry_struct.size
        values_offset = offset + self._count_struct.size + entries_length + self._pointer_struct.size
        entries, values = bytearray(), bytearray()
        for code in codes:
            value = self._pointer_struct.pack(values_offset + len(values))
            if code in ifd.children:
                field_type, count = LONG8 if self._pointer_struct.size == 8 else LONG, 1
                values += self._serialize_ifd(ifd.children[code], values_offset + len(values))
            else:
                field_type, data = ifd.tags[code]
                count = len(data) // struct.calcsize("=" + _STRUCT_FORMAT_BY_TYPE[field_type])
                if len(data) <= len(value):
                    value = data
                else:
                    values += data + bytes(len(data) % 2)
            entries += self._entry_struct.pack(code, field_type, count, value)
        return self._count_struct.pack(len(codes)) + entries + self._pointer_struct.pack(0) + values

    def _read_bytes(self, offset: int, length: int, max_length: float = float("inf")) -> bytes:
        if offset < 0 or offset + length > self._file_size or length > max_length:
            raise EOFError(f"tag data at offset {offset} with length {length} is outside the file")
        self._file.seek(offset)
        return self._file.read(length)
