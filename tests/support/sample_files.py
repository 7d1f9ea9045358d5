"""Helpers that generate input files and read output files with third-party codecs."""

import io
import os
import struct
import time
import zlib
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageSequence

import oclfilter

SOBEL_X = [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]
BLUR = [[1, 2, 1], [2, 4, 2], [1, 2, 1]]
SRGB = imagecodecs.cms_profile("srgb")
ADOBE_RGB = imagecodecs.cms_profile(
    "rgb", whitepoint=(0.3127, 0.329), primaries=(0.64, 0.33, 0.21, 0.71, 0.15, 0.06), gamma=2.2
)
LINEAR_GRAY = imagecodecs.cms_profile("gray", gamma=1.0)

_WAIT_TIMEOUT_SECONDS = 120


def convert_file(input_path, output_path, matrix="identity", **options):
    oclfilter.process(input_path, output_path, matrix, **{"device": "reference", "overwrite": True} | options)
    return Path(output_path)


def decode_file(input_path, **options):
    """Returns the samples that oclfilter decodes from `input_path`."""
    return np.load(convert_file(input_path, "decoded.npy", **options))


def open_image(path):
    return Image.open(io.BytesIO(Path(path).read_bytes()))


def read_frames(path):
    """Returns the RGBA frames, with transparent pixels zeroed, and their durations in milliseconds."""
    frames, durations = [], []
    for frame in ImageSequence.Iterator(open_image(path)):
        frames.append(np.array(frame.convert("RGBA")))
        durations.append(frame.info.get("duration"))
    return zero_transparent_pixels(np.array(frames)), durations


def zero_transparent_pixels(pixels):
    return np.where(pixels[..., -1:] == 0, 0, pixels)


def encode_image(pixels, format, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def make_test_image(height=48, width=64, channels=3):
    """Returns a smooth image, which lossy formats encode with little error."""
    y, x = np.mgrid[:height, :width]
    planes = [
        128 + 100 * np.sin(x / (9 + channel) + y / (17 - 2 * channel) + channel)
        for channel in range(channels)
    ]
    return np.dstack(planes).astype("u1")


def make_cmyk_profile():
    """Returns a printer profile in which only K affects the color, unlike any generic CMYK formula."""
    lab_grid = [(255 - 255 * (index & 1), 128, 128) for index in range(16)]
    identity_matrix = struct.pack(">9i", *np.eye(3, dtype=int).ravel() << 16)
    identity_curve = bytes(range(256))
    lut8_tag = (
        b"mft1"
        + bytes([0, 0, 0, 0, 4, 3, 2, 0])
        + identity_matrix
        + identity_curve * 4
        + bytes(np.ravel(lab_grid).tolist())
        + identity_curve * 3
    )
    header = struct.pack(
        ">I4x4s4s4s4s12x4s", 144 + len(lut8_tag), b"\2\x10\0\0", b"prtr", b"CMYK", b"Lab ", b"acsp"
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(lut8_tag)) + lut8_tag


def make_png_chunk(chunk_type, data):
    return len(data).to_bytes(4) + chunk_type + data + zlib.crc32(chunk_type + data).to_bytes(4)


def make_png(width, height, bit_depth, color_type, rows, chunks_before=b"", chunks_after=b""):
    """Returns a PNG with the filtered `rows` in one IDAT, between `chunks_before` and `chunks_after`."""
    ihdr = make_png_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bit_depth, color_type))
    idat = make_png_chunk(b"IDAT", zlib.compress(rows))
    return b"\x89PNG\r\n\x1a\n" + ihdr + chunks_before + idat + chunks_after + make_png_chunk(b"IEND", b"")


def insert_jpeg_segments(jpeg, *segments):
    """Inserts the (marker, data) `segments` after the SOI marker."""
    packed = b"".join(struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments)
    return jpeg[:2] + packed + jpeg[2:]


def make_xmp(attributes="", body=""):
    namespaces = {
        "dc": "http://purl.org/dc/elements/1.1/",
        "tiff": "http://ns.adobe.com/tiff/1.0/",
        "exif": "http://ns.adobe.com/exif/1.0/",
        "xmp": "http://ns.adobe.com/xap/1.0/",
        "img": "http://ns.adobe.com/xap/1.0/g/img/",
        "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
        "custom": "urn:example",
    }
    declarations = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in namespaces.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" {declarations} {attributes}>{body}</rdf:Description>'
        "</rdf:RDF></x:xmpmeta>"
    ).encode()


def read_tiff_properties(path):
    """Returns the samples of a TIFF's first series, and the properties that an output must preserve."""
    with tifffile.TiffFile(path) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        properties = {
            "axes": series.axes,
            "kind": series.kind,
            "order": tiff.byteorder,
            "big": tiff.is_bigtiff,
        }
        names = "photometric compression predictor planarconfig tile extrasamples resolution resolutionunit"
        return series.asarray(), properties | {name: getattr(page, name) for name in names.split()}


def write_thumbnails(directory, count):
    """Creates `directory` with `count` small PNG files of seven different sizes."""
    rng = np.random.default_rng(0)
    contents = [
        encode_image(rng.integers(0, 256, (9 + index, 30 - index, 3), "u1"), "PNG") for index in range(7)
    ]
    Path(directory).mkdir()
    for index in range(count):
        Path(directory, f"{index:05}.png").write_bytes(contents[index % len(contents)])


def assert_blurred():
    """Asserts that out.png equals the reference device's blur of in.png."""
    oclfilter.process("in.png", "expected.png", "blur", device="reference")
    assert Path("out.png").read_bytes() == Path("expected.png").read_bytes()


def assert_all_blurred(input_directory, output_directory):
    """Asserts that `output_directory` contains the blur of every input file, and no other file."""

    @cache
    def compute_expected(content):
        return oclfilter.apply(imagecodecs.png_decode(content), "blur", device="reference")

    assert sorted(os.listdir(output_directory)) == sorted(os.listdir(input_directory))
    for path in Path(input_directory).iterdir():
        actual = imagecodecs.png_decode(Path(output_directory, path.name).read_bytes())
        assert np.array_equal(actual, compute_expected(path.read_bytes()))


def wait_until(is_ready):
    deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
    while not is_ready():
        assert time.monotonic() < deadline
        time.sleep(0.002)
