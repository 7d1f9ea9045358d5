"""A corrupt, misnamed or oversized file gives correct output or a one-line error, never partial output."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

import oclfilter
from support.oracle import make_random_image
from support.sample_files import ADOBE_RGB, convert_file, encode_image, make_png, make_test_image, make_xmp

pytestmark = pytest.mark.usefixtures("working_directory")

STILL_VARIANTS = ["png", "jpg", "tif", "webp", "bmp", "gif", "ppm", "pam"]
STILL_VARIANTS += ["npy", "avif", "jp2", "ico", "tga", "qoi"]
ANIMATED_VARIANTS = ["animated.gif", "animated.png", "animated.webp"]
TIFF_STACK_OPTIONS = {
    "pages.tif": {"compression": "lzw", "metadata": None},
    "imagej.tif": {"imagej": True},
    "ome.tif": {"ome": True},
}
VARIANTS = [*STILL_VARIANTS, *ANIMATED_VARIANTS, *TIFF_STACK_OPTIONS]


def make_valid_file(variant):
    """Returns the content of a small file with all the metadata that its format supports."""
    frames = np.array([make_test_image(12, 16) + index for index in range(3)])
    if variant in TIFF_STACK_OPTIONS:
        tifffile.imwrite(variant, frames[..., 0], photometric="minisblack", **TIFF_STACK_OPTIONS[variant])
        return Path(variant).read_bytes()
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "someone"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeed] = 200
    first_image, *other_images = map(Image.fromarray, frames)
    animation_options = {"save_all": True, "append_images": other_images, "duration": 50}
    first_image.save(
        "original.webp",
        lossless=True,
        exif=exif,
        xmp=make_xmp('tiff:Orientation="1"'),
        icc_profile=ADOBE_RGB,
        **(animation_options if variant in ANIMATED_VARIANTS else {}),
    )
    return convert_file("original.webp", f"valid.{variant}").read_bytes()


def try_decode(run_cli, content, input_name="input.img"):
    """Returns `content` converted to NPY, or None after asserting a one-line error and no output file."""
    Path(input_name).write_bytes(content)
    Path("out.npy").unlink(missing_ok=True)
    status, _, lines = run_cli(
        "identity", input_name, "out.npy", "--device", "reference", "--max-pixels", 10**6
    )
    assert all(line.startswith("oclfilter: ") for line in lines)
    if status == 0:
        return Path("out.npy").read_bytes()
    assert (status, len(lines), Path("out.npy").exists()) == (1, 1, False)
    return None


@pytest.mark.parametrize("variant", VARIANTS)
def test_truncated_or_misnamed_file_decodes_correctly_or_fails(run_cli, variant):
    content = make_valid_file(variant)
    expected = try_decode(run_cli, content)
    assert expected
    assert try_decode(run_cli, content, "misnamed.png" if variant == "jpg" else "misnamed.jpg") == expected
    size = len(content)
    for length in {*range(0, 40, 3), *range(0, size, size // 40), *range(size - 9, size)}:
        assert try_decode(run_cli, content[:length]) in (None, expected), length


@pytest.mark.parametrize("variant", VARIANTS)
def test_bit_flips_do_not_crash_and_are_detected_in_png(run_cli, variant, request):
    content = make_valid_file(variant)
    expected = try_decode(run_cli, content)
    rng = np.random.default_rng(zlib.crc32(variant.encode()))
    for _ in range(2 * request.config.getoption("cases")):
        corrupted = bytearray(content)
        for offset in rng.integers(0, rng.choice([40, 200, len(content)]), rng.integers(1, 4)):
            corrupted[offset] ^= rng.choice([1, 0x80, 0xFF, rng.integers(1, 256)])
        actual = try_decode(run_cli, corrupted)
        assert not variant.endswith("png") or actual in (None, expected)  # only PNG has checksums


def make_oversized_tiff():
    content = bytearray(encode_image(make_random_image((1, 1)), "TIFF"))
    for entry_index in (0, 1):  # ImageWidth and ImageLength
        struct.pack_into("<HII", content, 12 + 12 * entry_index, 4, 1, 90000)
    return content


def make_oversized_npy():
    with open("oversized.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (90000, 90000)}
        )
    return Path("oversized.npy").read_bytes()


def make_patched_file(format, marker, offset, data):
    """Encodes a small image and overwrites it with `data`, `offset` bytes after the start of `marker`."""
    content = encode_image(make_random_image((16, 16, 3)), format, xmp=b"x")
    start = content.index(marker) + offset
    return content[:start] + data + content[start + len(data) :]


OVERSIZED_FILE_BUILDERS = {
    "png": lambda: make_png(90000, 90000, 8, 0, b"\0"),
    "tif": make_oversized_tiff,
    "npy": make_oversized_npy,
    "pgm": lambda: b"P5 90000 90000 255\n\0",
    "bmp": lambda: make_patched_file("BMP", b"BM", 18, struct.pack("<ii", 90000, 90000)),
    "webp": lambda: make_patched_file("WEBP", b"VP8X", 12, (89999).to_bytes(3, "little") * 2),
    "avif": lambda: make_patched_file("AVIF", b"ispe", 8, struct.pack(">II", 90000, 90000)),
    "jp2": lambda: make_patched_file("JPEG2000", b"\xff\x4f\xff\x51", 8, struct.pack(">II", 90000, 90000)),
    "qoi": lambda: make_patched_file("QOI", b"qoif", 4, struct.pack(">II", 90000, 90000)),
    # JPEG and GIF have 16-bit width and height fields.
    "jpg": lambda: make_patched_file("JPEG", b"\xff\xc0", 5, b"\xff\xdc" * 2),
    "gif": lambda: make_patched_file("GIF", b"GIF8", 6, b"\xff" * 4),
}


@pytest.mark.parametrize("suffix", OVERSIZED_FILE_BUILDERS)
def test_oversized_image_is_rejected_before_allocation(spawn_cli, suffix):
    Path(f"oversized.{suffix}").write_bytes(OVERSIZED_FILE_BUILDERS[suffix]())
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)); "
        "from oclfilter.cli.main import main; main()"
    )
    status, _, (line,) = spawn_cli(
        "blur", f"oversized.{suffix}", "out.jpg", code=code, OPENBLAS_NUM_THREADS=1
    )
    assert (status, "limit of 2^30 pixels; raise it with --max-pixels" in line) == (1, True)


@pytest.mark.parametrize("variant", [*ANIMATED_VARIANTS, "pages.tif"])
def test_max_pixels_applies_to_total_of_all_frames(variant):
    Path("input").write_bytes(make_valid_file(variant))
    convert_file("input", "out.tif", max_pixels=3 * 12 * 16)
    with pytest.raises(oclfilter.FileError, match="exceeds the limit of 575"):
        convert_file("input", "out.tif", max_pixels=3 * 12 * 16 - 1)


@pytest.mark.parametrize(
    ("name", "create_file", "cause"),
    [
        ("photo.NEF", lambda path: tifffile.imwrite(path, make_random_image((4, 4))), "camera RAW"),
        (
            "dng.tif",
            lambda path: tifffile.imwrite(
                path, make_random_image((4, 4)), extratags=[(50706, 1, 4, b"\1\4\0\0", True)]
            ),
            "camera RAW",
        ),
        ("photo.jpg", lambda path: path.write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"), "HEIC"),
        ("16-bit.sgi", lambda path: Image.new("RGB", (2, 2)).save(path, bpc=2), "more than 8 bits"),
        ("vector.eps", lambda path: Image.new("RGB", (2, 2)).save(path), "unrecognized image format"),
        (
            "axes.tif",
            lambda path: tifffile.imwrite(path, make_random_image((5, 6, 7)), metadata={"axes": "YXC"}),
            "axes are YXC",
        ),
        ("pickle.npy", lambda path: np.save(path, np.array([[None]])), "save a numeric array"),
        ("truncated.png", lambda path: path.write_bytes(make_png(1, 4, 8, 0, b"\0A\0B")), "truncated file"),
        ("fifo.png", os.mkfifo, "not a regular file"),
        ("empty.png", Path.touch, "empty"),
        ("text.png", lambda path: path.write_text("hello"), "unrecognized image format"),
        ("missing.png", lambda path: None, "no such file"),
    ],
)
def test_unreadable_input_error_names_file_and_cause(name, create_file, cause):
    create_file(Path(name))
    with pytest.raises(oclfilter.FileError, match=f"^{name}: .*{cause}"):
        convert_file(name, "out.tif")
    assert not Path("out.tif").exists()
