"""PNG decoding, encoding and metadata chunks."""

import shutil
import struct
import subprocess
import zlib
from functools import partial
from itertools import pairwise
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import ImageCms, PngImagePlugin

import oclfilter
from oclfilter.execution.png_filter import run_png_row_filter
from oclfilter.formats.codecs.png import chunks
from oclfilter.formats.codecs.png.row_filter import filter_rows
from oclfilter.formats.context import CodecContext
from oclfilter.runtime.device import REFERENCE
from support.oracle import assert_matches_oracle, make_random_image
from support.paths import REPOSITORY_ROOT
from support.sample_files import (
    BLUR,
    convert_file,
    decode_file,
    encode_image,
    make_png,
    make_png_chunk,
    make_test_image,
    open_image,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_16_bit_input_is_filtered_at_16_bits(channel_count):
    image = make_random_image((9, 11, channel_count), "u16")
    Path("u16.png").write_bytes(imagecodecs.png_encode(image.squeeze()))
    output_path = convert_file("u16.png", "out.png", BLUR, alpha="independent")
    assert_matches_oracle(np.atleast_3d(imagecodecs.png_decode(output_path.read_bytes())), image, BLUR)


def test_palette_with_transparency_is_expanded_to_rgba():
    open_image("in.png").quantize(8).save("palette.png", transparency=bytes([0, 70, 255, 128]))
    expected = np.asarray(open_image("palette.png").convert("RGBA"))
    np.testing.assert_array_equal(decode_file("palette.png"), expected)


@pytest.mark.parametrize(
    ("bit_depth", "row", "color_key", "expected"),
    [(4, b"\xf1", 15, [[255, 0], [17, 255]]), (16, b"\1\2\1\3", 0x102, [[0x102, 0], [0x103, 65535]])],
)
def test_trns_color_key_is_converted_to_alpha(bit_depth, row, color_key, expected):
    trns = make_png_chunk(b"tRNS", color_key.to_bytes(2))
    Path("key.png").write_bytes(make_png(2, 1, bit_depth, 0, b"\0" + row, trns))
    assert decode_file("key.png").tolist() == [expected]


def test_text_and_color_chunks_are_preserved():
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Title", "Été")
    png_info.add_text("parameters", "long " * 999, zip=True)
    png_info.add_itxt("Author", "日本", lang="ja", tkey="著者")
    png_info.add(b"gAMA", (100_000).to_bytes(4))
    open_image("in.png").save("tagged.png", pnginfo=png_info, dpi=(300, 150))
    output = open_image(convert_file("tagged.png", "out.png"))
    assert output.info == open_image("tagged.png").info
    assert (output.text["Author"].lang, output.text["Author"].tkey) == ("ja", "著者")


def test_gamma_chunk_is_converted_to_icc_profile_for_other_formats():
    gama = make_png_chunk(b"gAMA", (100_000).to_bytes(4))
    Path("linear.png").write_bytes(make_png(1, 1, 8, 2, bytes([0, 55, 55, 55]), gama))
    output = open_image(convert_file("linear.png", "out.webp"))
    Path("out.icc").write_bytes(output.info["icc_profile"])
    srgb_output = ImageCms.profileToProfile(output, "out.icc", ImageCms.createProfile("sRGB"))
    assert (output.getpixel((0, 0)), srgb_output.getpixel((0, 0))) == ((55,) * 3, (128,) * 3)


def test_decompression_bomb_in_text_chunk_is_dropped_with_warning(caplog):
    bomb = make_png_chunk(b"zTXt", b"bomb\0\0" + zlib.compress(bytes(70 << 20), 1))
    Path("bomb.png").write_bytes(make_png(1, 1, 8, 0, b"\0A", bomb))
    assert decode_file("bomb.png").tolist() == [[65]]
    assert "zTXt chunk is malformed or too large" in caplog.text


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_higher_compression_level_reduces_file_size(suffix):
    np.save("ramp.npy", (np.arange(90_000).reshape(300, 300) ** 2 >> 14).astype("u1"))
    sizes = [
        convert_file("ramp.npy", f"{level}.{suffix}", compression=level).stat().st_size for level in (0, 1, 9)
    ]
    assert sizes[0] > 90_000 > sizes[1] > sizes[2]
    np.testing.assert_array_equal(np.asarray(open_image(f"9.{suffix}")), np.load("ramp.npy"))


@pytest.mark.parametrize("sample_type", ["u8", "u16"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 70, 2), (70, 1, 3), (301, 331, 3), (33, 35, 4)])
def test_row_filter_kernel_matches_numpy(shape, sample_type):
    def run_kernel(input_bytes, output):
        assert run_png_row_filter(None, input_bytes, output)
        return True

    image = make_random_image(shape, sample_type) // 60  # few distinct values, so that there are ties
    # Each of these row groups favors a different filter type.
    image[8:16], image[16:24], image[24:32] = image[8:9], image[16:24, :1], image[24:32] * 64
    kernel_rows = filter_rows(image, CodecContext(png_row_filter=run_kernel))
    numpy_rows = filter_rows(image, CodecContext(png_row_filter=partial(run_png_row_filter, REFERENCE)))
    np.testing.assert_array_equal(kernel_rows, numpy_rows)
    np.save("in.npy", image)
    actual = imagecodecs.png_decode(convert_file("in.npy", "out.png", device="cpu").read_bytes())
    np.testing.assert_array_equal(np.atleast_3d(actual), image)


@pytest.mark.parametrize("level", [None, 0, 1, 5])
def test_parallel_compression_is_deterministic_and_valid_for_other_decoders(level):
    image = np.vstack([make_random_image((200, 900, 3)), make_test_image(1500, 900)])
    np.save("in.npy", image)
    serial_output = convert_file("in.npy", "out.png", device="cpu", compression=level, jobs=1).read_bytes()
    parallel_output = convert_file("in.npy", "out.png", device="cpu", compression=level, jobs=3).read_bytes()
    assert parallel_output == serial_output
    np.testing.assert_array_equal(np.asarray(open_image("out.png")), image)
    vips_image = pytest.importorskip("pyvips").Image.new_from_buffer(serial_output, "", fail_on="warning")
    np.testing.assert_array_equal(vips_image.numpy(), image)
    if shutil.which("pngcheck"):
        subprocess.run(["pngcheck", "-q", "out.png"], check=True)


@pytest.mark.parametrize("image_name", ["scene", "chart"])
@pytest.mark.parametrize("matrix", ["identity", "gaussian9", "sharpen", "edge"])
def test_file_is_at_most_20_percent_larger_than_pillow_output(image_name, matrix):
    path = convert_file(REPOSITORY_ROOT / f"sample_images/{image_name}.png", "out.png", matrix, strip=True)
    assert path.stat().st_size <= 1.2 * len(encode_image(np.asarray(open_image(path)), "PNG"))


def test_prefetch_preserves_pixels_and_errors(spawn_cli):
    np.save("in.npy", image := make_test_image(1200, 900))
    content = convert_file("in.npy", "in.png", device="cpu").read_bytes()
    assert spawn_cli("identity", "in.png", "out.npy") == (0, "", [])
    np.testing.assert_array_equal(np.load("out.npy"), image)
    Path("in.png").write_bytes(content[:-99])
    assert spawn_cli("identity", "in.png", "truncated.npy") == (
        1,
        "",
        ["oclfilter: in.png: corrupt or truncated file (missing IEND chunk); copy or export it again"],
    )


def write_gray_png(width, height, zlib_parts):
    """Writes an 8-bit grayscale PNG with one IDAT chunk per item of `zlib_parts`, and returns its name."""
    ihdr = make_png_chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0))
    idat_chunks = b"".join(make_png_chunk(b"IDAT", part) for part in zlib_parts)
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + ihdr + idat_chunks + make_png_chunk(b"IEND", b""))
    return "in.png"


def test_decoding_is_independent_of_chunk_and_strip_boundaries(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(chunks, "_STRIP_BYTES", 16 * int(rng.choice([1, 3, 32, 64])))
    image, compressor = make_random_image((130, 15, 1), seed=seed) // 100, zlib.compressobj(seed % 3)
    rows = [compressor.compress(b"\0" + row.tobytes()) + compressor.flush(zlib.Z_SYNC_FLUSH) for row in image]
    zlib_parts = [*rows, compressor.flush()]
    if seed % 2:  # split at random offsets with duplicates, so that many chunks are empty
        stream = b"".join(zlib_parts)
        offsets = [0, *sorted(rng.choice(rng.integers(len(stream), size=seed * 9), 400)), len(stream)]
        zlib_parts = [stream[start:stop] for start, stop in pairwise(offsets)]
    np.testing.assert_array_equal(decode_file(write_gray_png(15, 130, zlib_parts)), image[..., 0])


@pytest.mark.parametrize("trailing_bytes", [0, 100, 3 << 20])
def test_invalid_adler32_is_rejected_despite_trailing_data(trailing_bytes):
    stream = zlib.compress(bytes(16 * 9 + trailing_bytes))
    with pytest.raises(oclfilter.FileError, match="corrupt"):
        decode_file(write_gray_png(15, 9, [stream[:-1] + bytes([stream[-1] ^ 1])]))
