"""Builders for minimal image files, which let a test corrupt any field."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import tifffile

from support.oracle import make_random_image
from support.sample_files import make_png, make_png_chunk

GRAY_IMAGE = make_random_image((4, 5))


def write_input(content):
    """Writes `content` to a file without a suffix, and returns its name."""
    Path("input").write_bytes(content)
    return "input"


def write_png_with_chunks(*chunks):
    """Writes GRAY_IMAGE as a PNG with the (type, data) `chunks` before IDAT, and returns its name."""
    rows = b"".join(b"\0" + row.tobytes() for row in GRAY_IMAGE)
    return write_input(make_png(5, 4, 8, 0, rows, b"".join(make_png_chunk(*chunk) for chunk in chunks)))


def make_xmp_chunk(packet):
    return b"zTXt", b"Raw profile type xmp\0\0" + zlib.compress(b"\nxmp\n0\n" + packet.hex().encode())


def make_exif(*entries):
    """Returns an EXIF block with (code, type, count, 4-byte value) `entries` and two NaNs at offset 200."""
    block = b"II*\0\x08\0\0\0" + struct.pack("<H", len(entries))
    block += b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return block.ljust(200, b"\0") + struct.pack("<2f", np.nan, np.nan)


def encode_tiff(pixels=GRAY_IMAGE, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **{"metadata": None} | options)
    return bytearray(file.getvalue())


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
