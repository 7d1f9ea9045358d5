"""Streaming a file in strips matches in-memory processing, and never loads the entire image."""

import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import oclfilter
from oclfilter.formats import context, strips
from oclfilter.formats.codecs import deflate
from oclfilter.formats.codecs.png import chunks
from oclfilter.formats.codecs.tiff import decoding, encoding
from support.oracle import BORDERS, assert_matches_oracle, make_random_image
from support.sample_files import BLUR, convert_file, make_test_image

pytestmark = pytest.mark.usefixtures("working_directory")

ASYMMETRIC_MATRIX = np.arange(-3, 21).reshape(6, 4)
READERS = {"tif": tifffile.imread, "npy": np.load, "png": imagecodecs.imread}


def force_small_strips(monkeypatch):
    """Streams every file, in strips and tasks of about 700 bytes."""
    monkeypatch.setattr(context, "_STREAMING_THRESHOLD_BYTES", 0)
    for module, name in [
        (strips, "_STRIP_BYTES"),
        (chunks, "_STRIP_BYTES"),
        (deflate, "_SEGMENT_BYTES"),
        (decoding, "_MIN_TASK_BYTES"),
        (encoding, "_STRIP_BYTES"),
        (encoding, "_CHUNK_BYTES"),
    ]:
        monkeypatch.setattr(module, name, 700)


@pytest.fixture
def small_strips(monkeypatch):
    force_small_strips(monkeypatch)


def save_input(image, suffix):
    writers = {
        "tif": lambda *args: tifffile.imwrite(*args, compression="zlib", rowsperstrip=5),
        "npy": np.save,
    }
    writers.get(suffix, imagecodecs.imwrite)(f"in.{suffix}", image)
    return f"in.{suffix}"


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(("input_suffix", "output_suffix"), [("tif", "png"), ("npy", "tif"), ("png", "npy")])
def test_streamed_output_matches_the_oracle(small_strips, device, input_suffix, output_suffix, border):
    image, output_path = make_random_image((67, 45, 3)), f"out.{output_suffix}"
    options = {"border": border, "border_value": 9 if border == "constant" else 0}
    convert_file(
        save_input(image, input_suffix), output_path, ASYMMETRIC_MATRIX, device=device, jobs=2, **options
    )
    assert_matches_oracle(READERS[output_suffix](output_path), image, ASYMMETRIC_MATRIX, **options)


@pytest.mark.parametrize("border", BORDERS[:-1])
@pytest.mark.parametrize("height", [1, 9, 30, 44])
def test_window_may_be_taller_than_a_strip_or_the_image(small_strips, border, height):
    image, matrix = make_random_image((height, 120, 3)), np.arange(1, 22).reshape(21, 1)
    convert_file(save_input(image, "npy"), "out.npy", matrix, border=border)
    assert_matches_oracle(np.load("out.npy"), image, matrix, border=border)


def make_tiff_writer(image, **write_options):
    """Returns a function that writes the input file and returns its path."""
    return lambda: tifffile.imwrite("in.tif", image, **write_options) or "in.tif"


def make_oriented_png_writer(orientation):
    (tags := Image.Exif())[274] = orientation
    return lambda: Image.fromarray(RGB).save("in.png", exif=tags) or "in.png"


def write_tiff_with_mask():
    with tifffile.TiffWriter("in.tif") as writer:
        writer.write(RGB, tile=(16, 16), metadata=None)
        writer.write(RGB[..., 0] > 99, subfiletype=4, photometric="mask", compression="zlib", metadata=None)
    return "in.tif"


RGB, GRAY = make_random_image((53, 37, 3)), make_random_image((53, 37, 1))[..., 0]
HALF_OPAQUE = np.dstack([RGB, np.where(np.arange(53)[:, None] < 30, 255, GRAY)])
PLANAR_RGB_OPTIONS = {"photometric": "rgb", "planarconfig": "separate"}
INPUT_WRITERS = {
    "big-endian": make_tiff_writer(make_random_image((53, 37, 3), "u16"), byteorder=">"),
    "tiles": make_tiff_writer(RGB, tile=(32, 16), compression="lzw", predictor=True),
    "uncompressed tiles": make_tiff_writer(RGB, tile=(16, 16), bigtiff=True),
    "planar": make_tiff_writer(np.moveaxis(RGB, 2, 0), **PLANAR_RGB_OPTIONS),
    "planar strips": make_tiff_writer(
        np.moveaxis(RGB, 2, 0), **PLANAR_RGB_OPTIONS, compression="zstd", rowsperstrip=7
    ),
    "planar tiles": make_tiff_writer(
        np.moveaxis(RGB, 2, 0), **PLANAR_RGB_OPTIONS, compression="zlib", tile=(16, 16)
    ),
    "one strip": make_tiff_writer(RGB, compression="packbits", rowsperstrip=99),
    "JPEG": make_tiff_writer(make_test_image(53, 37), compression="jpeg", tile=(16, 16)),
    "bilevel": make_tiff_writer(GRAY > 99, photometric="miniswhite", rowsperstrip=3),
    "palette": make_tiff_writer(GRAY, colormap=make_random_image((3, 256, 1), "u16")[..., 0]),
    "alpha": make_tiff_writer(HALF_OPAQUE, extrasamples=["unassalpha"]),
    "premultiplied": make_tiff_writer(
        np.dstack([GRAY // 2, GRAY]), planarconfig="contig", extrasamples=["assocalpha"]
    ),
    "CMYK": make_tiff_writer(HALF_OPAQUE, photometric="separated"),
    "Lab": make_tiff_writer(RGB, photometric="cielab"),
    "mask": write_tiff_with_mask,
    "int32": make_tiff_writer(np.arange(53 * 37, dtype="i4").reshape(53, 37) * 30),
    "float64": make_tiff_writer(GRAY / 7),
    "ImageJ": make_tiff_writer(np.moveaxis(RGB, 2, 0), imagej=True, metadata={"axes": "ZYX"}),
    "volume": make_tiff_writer(
        make_random_image((20, 53, 37)), volumetric=True, tile=(16, 16, 16), compression="zlib"
    ),
    **{f"TIFF orientation {n}": make_tiff_writer(RGB, extratags=[(274, "H", 1, n)]) for n in (2, 3, 4, 6)},
    **{f"PNG orientation {n}": make_oriented_png_writer(n) for n in (3, 6)},
    "Fortran-order NPY": lambda: save_input(np.asfortranarray(RGB), "npy"),
    "multi-page NPY": lambda: save_input(np.stack([RGB, ~RGB]).astype(">i2"), "npy"),
    "16-bit PNG": lambda: save_input(make_random_image((53, 37, 4), "u16"), "png"),
}


@pytest.mark.parametrize("input_name", INPUT_WRITERS)
def test_streamed_and_in_memory_processing_match(monkeypatch, caplog, input_name):
    input_path = INPUT_WRITERS[input_name]()
    supports_png = input_name not in ("float64", "ImageJ", "volume", "multi-page NPY")
    suffixes = ["tif", "npy", "png"] if supports_png else ["tif", "npy"]

    def convert_to_all_formats():
        caplog.clear()
        outputs = [
            READERS[suffix](convert_file(input_path, f"out.{suffix}", BLUR, jobs=2)) for suffix in suffixes
        ]
        return outputs, caplog.messages

    expected_outputs, expected_warnings = convert_to_all_formats()
    force_small_strips(monkeypatch)
    np.testing.assert_equal(convert_to_all_formats(), (expected_outputs, expected_warnings))


@pytest.mark.parametrize("suffix", READERS)
def test_peak_memory_is_a_fraction_of_the_image_size(monkeypatch, suffix):
    monkeypatch.setattr(context, "_STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 1 << 17)
    np.save("in.npy", image := np.tile(make_random_image((30, 1000, 3)), (200, 1, 1)))
    convert_file("in.npy", "in.tif", compression=1)
    for input_path in ("in.png", "in.npy", "in.tif"):  # the first run is a warm-up that imports modules
        tracemalloc.start()
        convert_file(input_path, f"out.{suffix}", "blur", device="cpu", jobs=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert input_path == "in.png" or peak_bytes < image.nbytes / 3


def test_default_pixel_limit_applies_only_to_pixels_decoded_at_once(small_strips, monkeypatch):
    monkeypatch.setattr("oclfilter.formats.options.MAX_PIXELS", 500)
    assert tifffile.imread(convert_file(save_input(RGB, "tif"), "out.tif")).shape == RGB.shape
    for input_file, output_path, options in [
        ("in.tif", "out.jpg", {}),
        ("in.tif", "out.tif", {"max_pixels": 1000}),
        (make_tiff_writer(RGB, compression="zlib", rowsperstrip=99), "out.tif", {}),
    ]:
        with pytest.raises(oclfilter.FileError, match="exceeds the limit"):
            convert_file(input_file if isinstance(input_file, str) else input_file(), output_path, **options)


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_late_read_error_names_the_input_and_preserves_existing_output(small_strips, run_cli, suffix):
    content = bytearray(Path(save_input(make_random_image((300, 40, 3)), suffix)).read_bytes())
    if suffix == "png":  # the CRCs are valid, but IHDR declares one row too many
        content[16:33] = b"".join(chunks.pack_chunk(b"IHDR", chunks.IHDR_STRUCT.pack(40, 301, 8, 2, 0)))[8:]
    else:
        content[-900] ^= 1
    Path(f"corrupt.{suffix}").write_bytes(content)
    Path("out.tif").write_bytes(b"existing")
    status, _, (line,) = run_cli("blur", f"corrupt.{suffix}", "out.tif", "-f")
    assert (status, Path("out.tif").read_bytes()) == (1, b"existing")
    assert line.startswith(f"oclfilter: corrupt.{suffix}: corrupt or truncated")


def test_streamed_output_may_overwrite_the_input(small_strips):
    assert_matches_oracle(tifffile.imread(convert_file(save_input(RGB, "tif"), "in.tif", BLUR)), RGB, BLUR)


def test_output_is_intact_with_page_cache_eviction(monkeypatch):
    monkeypatch.setattr("oclfilter.formats.io._UNCACHED_THRESHOLD_BYTES", 0)
    monkeypatch.setattr("oclfilter.utils.atomic_write._EVICTION_STEP_BYTES", 1 << 16)
    image = make_random_image((2000, 1000, 3))
    np.testing.assert_array_equal(np.load(convert_file(save_input(image, "npy"), "out.npy")), image)


def test_each_strip_of_a_stack_is_decoded_once(small_strips, monkeypatch):
    tifffile.imwrite("in.tif", np.stack([GRAY] * 5), compression="zlib")
    calls, read_segment = [], decoding.PageDecoder._read_segment
    monkeypatch.setattr(
        decoding.PageDecoder, "_read_segment", lambda *args: calls.append(args) or read_segment(*args)
    )
    convert_file("in.tif", "out.tif", BLUR)
    assert len(calls) == 5


def test_verbose_output_reports_strip_timing(small_strips, run_cli):
    input_line, device_line, output_line = run_cli("blur", save_input(RGB, "npy"), "out.png", "-v")[2]
    assert "opened u8 RGB" in input_line
    assert "kernel" in device_line
    assert "ms to read and" in output_line


@pytest.mark.parametrize("is_sparse", [True, False], ids=["sparse", "duplicate"])
def test_tiff_decompression_bomb_is_rejected(is_sparse):
    strip = b"" if is_sparse else imagecodecs.zlib_encode(bytes(1 << 16))
    tifffile.imwrite("in.tif", np.zeros((1 << 16, 1), "u1"), compression="zlib", rowsperstrip=1)
    with tifffile.TiffFile("in.tif", mode="r+b") as file:
        tags = file.pages[0].tags
        strip_offset = file.filehandle.seek(0, 2)
        file.filehandle.write(strip)
        for code, value in (
            (256, 1 << 16),
            (273, [strip_offset] * (1 << 16)),
            (279, [len(strip)] * (1 << 16)),
        ):
            tags[code].overwrite(value, dtype="I")
    with pytest.raises(oclfilter.FileError, match=r"sparse or duplicate pixels\) exceeds the limit"):
        convert_file("in.tif", "out.tif")


def test_corrupt_jpeg_strip_in_a_tiff_is_rejected():
    tifffile.imwrite("in.tif", make_random_image((64, 64, 3)), compression="jpeg")
    content = Path("in.tif").read_bytes()
    Path("in.tif").write_bytes(content[:-900] + b"\xff\xd9" + content[-898:])
    with pytest.raises(oclfilter.FileError, match="premature end"):
        convert_file("in.tif", "out.tif")
