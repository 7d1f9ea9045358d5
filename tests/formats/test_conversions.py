"""Conversion between formats: what is preserved, what is converted with a warning, and what is rejected."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import oclfilter
from support.oracle import make_random_image
from support.sample_files import (
    ADOBE_RGB,
    LINEAR_GRAY,
    SRGB,
    convert_file,
    decode_file,
    make_cmyk_profile,
    make_test_image,
    open_image,
)

pytestmark = pytest.mark.usefixtures("working_directory")

# The channel counts that each format stores losslessly, by suffix and sample type.
LOSSLESS_CHANNEL_COUNTS = {
    "png": {"u8": (1, 2, 3, 4), "u16": (1, 2, 3, 4)},
    "jp2": {"u8": (1, 2, 3, 4), "u16": (1, 2, 3, 4)},
    "pam": {"u8": (1, 2, 3, 4, 7), "u16": (1, 3, 7)},
    "TIFF": dict.fromkeys(("u8", "u16", "s16", "f32"), (1, 2, 3, 4, 7)),
    "pnm": {"u8": (1, 3), "u16": (1, 3)},
    "pfm": {"f32": (1, 3)},
    "bmp": {"u8": (1, 3)},
    "tga": {"u8": (1, 2, 3, 4)},
    "webp": {"u8": (3, 4)},
    "qoi": {"u8": (3, 4)},
    "ico": {"u8": (4,)},
}


@pytest.mark.parametrize("suffix", LOSSLESS_CHANNEL_COUNTS)
def test_lossless_formats_round_trip_exactly(suffix, caplog):
    for sample_type, channel_counts in LOSSLESS_CHANNEL_COUNTS[suffix].items():
        shapes = [(height, 3 + height % 2, count) for count in channel_counts for height in (1, 3, 4, 16)]
        for shape in shapes:
            image = make_random_image(shape, sample_type)
            np.save("in.npy", image)
            output_path = convert_file("in.npy", f"out.{suffix}")
            np.testing.assert_array_equal(np.atleast_3d(decode_file(output_path)), image, strict=True)
            if sample_type == "u8" and suffix not in ("pam", "TIFF"):
                np.testing.assert_array_equal(np.atleast_3d(open_image(output_path)), image)
    assert caplog.messages == []


def test_u16_is_reduced_to_u8_by_rounded_division_by_257(caplog):
    tifffile.imwrite("in.tif", np.array([[0, 128, 129, 257 * 200 + 128, 65535]], "u2"))
    assert np.asarray(open_image(convert_file("in.tif", "out.bmp"))).tolist() == [[0, 0, 1, 200, 255]]
    assert caplog.messages == ["in.tif: 16-bit samples are reduced to 8 bits for BMP"]


@pytest.mark.parametrize(
    ("background", "expected"),
    [
        (None, [[255] * 3, [177] * 3]),
        ("black", [[0] * 3, [50] * 3]),
        ((0, 0, 200), [[0, 0, 200], [50, 50, 150]]),
    ],
)
@pytest.mark.parametrize("suffix", ["ppm", "bmp"])
def test_alpha_is_composited_over_background(suffix, background, expected, caplog):
    Image.fromarray(np.array([[[100, 0], [100, 128]]], "u1")).save("in.png")
    output = open_image(convert_file("in.png", f"out.{suffix}", background=background))
    assert np.asarray(output.convert("RGB")).tolist() == [expected]
    assert ["composited over" in message for message in caplog.messages] == [True]


def test_opaque_alpha_is_dropped_without_warning(caplog):
    open_image("in.png").convert("RGBA").save("opaque.png")
    assert open_image(convert_file("opaque.png", "out.bmp")).tobytes() == open_image("in.png").tobytes()
    assert caplog.messages == []


def test_bmp_to_bmp_preserves_alpha():
    image = make_random_image((5, 6, 4))
    Path("in.bmp").write_bytes(imagecodecs.bmp_encode(image))
    np.testing.assert_array_equal(np.asarray(open_image(convert_file("in.bmp", "out.bmp"))), image)


def test_gif_quantizes_colors_and_thresholds_alpha(caplog):
    image = make_test_image(channels=4)
    Image.fromarray(image).save("in.png")
    output = np.asarray(open_image(convert_file("in.png", "out.gif")).convert("RGBA"), int)
    is_visible = image[..., 3] >= 128
    np.testing.assert_array_equal(output[..., 3], is_visible * 255)
    assert np.abs(output - image)[is_visible, :3].mean() < 5
    assert len(caplog.messages) == 2
    assert not open_image(convert_file("in.png", "out.gif", background="red")).has_transparency_data


@pytest.mark.parametrize("max_value", [255, 65535])
def test_cmyk_is_converted_with_and_without_icc_profile(max_value, caplog):
    cmyk = np.array([[[max_value, 0, 0, 0], [0, 0, 0, max_value]]], "u1" if max_value == 255 else "u2")
    tifffile.imwrite("in.tif", cmyk, photometric="separated", iccprofile=make_cmyk_profile())
    assert np.abs(decode_file(convert_file("in.tif", "out.png")) / max_value - [[[1], [0]]]).max() < 0.01
    assert "icc_profile" not in open_image("out.png").info
    assert "using the ICC profile" in caplog.text
    tifffile.imwrite("in.tif", cmyk, photometric="separated")
    assert decode_file(convert_file("in.tif", "out.png")).tolist() == [[[0, max_value, max_value], [0, 0, 0]]]
    assert "without color management" in caplog.text


def test_format_without_icc_support_is_written_as_srgb(caplog):
    image = open_image("in.png")
    image.save("adobe.png", icc_profile=ADOBE_RGB)
    Path("adobe.icc").write_bytes(ADOBE_RGB)
    expected = np.asarray(ImageCms.profileToProfile(image, "adobe.icc", ImageCms.createProfile("sRGB")), int)
    assert np.abs(np.asarray(open_image(convert_file("adobe.png", "out.bmp"))) - expected).max() <= 1
    assert caplog.messages == ["adobe.png: RGB is converted to sRGB using the ICC profile"]
    caplog.clear()
    image.save("srgb.png", icc_profile=SRGB)
    assert open_image(convert_file("srgb.png", "out.bmp")).tobytes() == image.tobytes()
    assert caplog.messages == []


def test_gray_to_webp_applies_icc_profile():
    Image.new("L", (1, 1), 55).save("linear.png", icc_profile=LINEAR_GRAY)
    output = open_image(convert_file("linear.png", "out.webp"))
    assert (output.getpixel((0, 0)), output.info.get("icc_profile")) == ((128,) * 3, None)


@pytest.mark.parametrize(
    ("input_path", "quality", "is_lossless"),
    [
        ("in.png", None, True),
        ("lossless.webp", None, True),
        ("lossy.webp", None, False),
        ("in.jpg", None, False),
        ("in.png", 80, False),
    ],
)
def test_webp_is_lossless_for_lossless_input_without_quality(input_path, quality, is_lossless):
    for name in ("lossless.webp", "lossy.webp", "in.jpg"):
        open_image("in.png").save(name, lossless=name == "lossless.webp", icc_profile=SRGB + bytes(70001))
    assert (b"VP8L" in convert_file(input_path, "out.webp", quality=quality).read_bytes()) == is_lossless


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "bmp", "gif", "ppm"])
@pytest.mark.parametrize(
    ("shape", "sample_type", "hint_pattern"),
    [((4, 5), "s16", "--depth u.*--range"), ((4, 5, 3), "f32", "--depth u.*--range"), ((4, 5, 7), "u8", "$")],
)
def test_unsupported_pixel_format_is_rejected_with_hint(
    working_directory, suffix, shape, sample_type, hint_pattern
):
    np.save("in.npy", make_random_image(shape, sample_type))
    pattern = rf"cannot store {sample_type}.*use \.tif or \.npy.*{hint_pattern}"
    with pytest.raises(oclfilter.FileError, match=pattern):
        convert_file("in.npy", f"out.{suffix}")
    assert sorted(path.name for path in working_directory.iterdir()) == ["in.npy", "in.png"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"P1\n# a comment\n3 1\n010", [[255, 0, 255]]),
        (b"P2 2#here too\n 1 15\n15 # and here\n1\n", [[255, 17]]),
        (b"P3\r\n1 1\r\n1023\r\n0 1023 512\r\n", [[[0, 65535, 32800]]]),
        (b"P4 3 2\n\xa0\x40", [[0, 255, 0], [255, 0, 255]]),
        (b"P5 2 1 255\n\n#", [[10, 35]]),
        (b"P5 1 1 255\nA" * 2, [[[[65]]], [[[65]]]]),
        (b"P6 1 1 65535\n\1\2\3\4\5\6\n", [[[0x102, 0x304, 0x506]]]),
        (b"Pf\n1 2\n-1.0\n" + np.array([1.5, -2], "<f4").tobytes(), [[-2], [1.5]]),
    ],
)
def test_pnm_subformats_are_decoded(content, expected):
    Path("in.pnm").write_bytes(content)
    assert decode_file("in.pnm").tolist() == expected


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [
        ("avif", lambda image: imagecodecs.avif_encode(image, 100, bitspersample=10)),
        ("jp2", lambda image: imagecodecs.jpeg2k_encode(image, 0, bitspersample=10, codecformat="jp2")),
    ],
)
def test_10_bit_samples_are_expanded_to_u16(suffix, encode):
    image = make_random_image((16, 18, 3), "u16") >> 6
    Path(f"in.{suffix}").write_bytes(encode(image))
    np.testing.assert_array_equal(decode_file(f"in.{suffix}"), np.floor(image / 1023 * 65535 + 0.5))


@pytest.mark.parametrize("suffix", ["pcx", "sgi", "dds"])
def test_other_formats_are_decoded_by_pillow(suffix):
    open_image("in.png").save(f"in.{suffix}")
    np.testing.assert_array_equal(decode_file(f"in.{suffix}"), np.asarray(open_image("in.png")))


def test_ico_preserves_all_sizes():
    Image.fromarray(make_random_image((32, 32, 4))).save("in.ico", sizes=[(16, 16), (32, 32)])
    expected, actual = open_image("in.ico").ico, open_image(convert_file("in.ico", "out.ico")).ico
    assert actual.sizes() == expected.sizes()
    assert actual.getimage((16, 16)).tobytes() == expected.getimage((16, 16)).tobytes()


def test_file_signature_and_format_option_override_suffixes():
    Path("in.png").rename("misnamed.jpg")
    output = open_image(convert_file("misnamed.jpg", "out.data", format="PNG"))
    assert output.tobytes() == open_image("misnamed.jpg").tobytes()


@pytest.mark.parametrize(
    "option",
    [
        "--quality=0",
        "--quality=high",
        "--compression=10",
        "--frame=-1",
        "--max-pixels=0",
        "--background=#0008",
    ],
)
def test_invalid_file_option_is_usage_error(run_cli, option):
    status, _, (line,) = run_cli("blur", "in.png", "out.jpg", option)
    assert (status, "expected" in line) == (2, True)


def test_frame_option_selects_frame_of_10_bit_avif():
    frames = make_random_image((3, 16, 18, 3), "u16") >> 6
    Path("in.avif").write_bytes(imagecodecs.avif_encode(frames, 100, bitspersample=10))
    np.testing.assert_array_equal(decode_file("in.avif", frame=2), decode_file("in.avif")[2])


def test_avif_wide_gamut_is_color_managed_and_hdr_requires_png():
    green = np.full((16, 16, 3), (60, 200, 60), "u1")
    Path("p3.avif").write_bytes(imagecodecs.avif_encode(green, 100, primaries=12, transfer=13))
    output = open_image(convert_file("p3.avif", "out.bmp"))
    assert output.getpixel((0, 0)) == pytest.approx((0, 203, 11), abs=2)
    Path("hdr.avif").write_bytes(imagecodecs.avif_encode(green, 100, primaries=9, transfer=16))
    assert b"cICP\x09\x10" in convert_file("hdr.avif", "out.png").read_bytes()
    with pytest.raises(oclfilter.FileError, match="HDR"):
        convert_file("out.png", "out.jpg")


def test_background_is_srgb_regardless_of_icc_profile():
    Image.new("RGBA", (1, 1)).save("adobe.png", icc_profile=ADOBE_RGB)
    convert_file("adobe.png", "adobe.jpg", background="336699", quality=100)
    output = open_image(convert_file("adobe.jpg", "out.bmp"))
    assert output.getpixel((0, 0)) == pytest.approx((0x33, 0x66, 0x99), abs=3)


@pytest.mark.parametrize(
    ("bits_per_pixel", "masks", "row", "expected"),
    [
        (32, (), b"\1\2\3\0\4\5\6\x80", [[3, 2, 1, 0], [6, 5, 4, 128]]),
        (32, (), b"\1\2\3\0\4\5\6\0", [[3, 2, 1], [6, 5, 4]]),
        (16, (0xF00, 0xF0, 0xF, 0xF000), b"\x21\x03\x00\x80", [[51, 34, 17, 0], [0, 0, 0, 136]]),
    ],
)
def test_bmp_alpha_layouts_are_decoded(bits_per_pixel, masks, row, expected):
    header_size, compression = 40 + 4 * len(masks), 3 if masks else 0  # BI_BITFIELDS or BI_RGB
    header = struct.pack(
        f"<IiiHHI20x{len(masks)}I", header_size, 2, 1, 1, bits_per_pixel, compression, *masks
    )
    Path("in.bmp").write_bytes(b"BM" + struct.pack("<8xI", 14 + header_size) + header + row)
    assert decode_file("in.bmp").tolist() == [expected]


def test_pbm_output_falls_back_to_pgm_for_gray_levels(caplog):
    content = b"P4\n3 2\n\xa0\x40"
    Path("in.pbm").write_bytes(content)
    assert (convert_file("in.pbm", "out.pbm").read_bytes(), caplog.messages) == (content, [])
    assert convert_file("in.pbm", "out.pbm", "blur").read_bytes().startswith(b"P5")
    assert "written as PGM" in caplog.text


def test_smooth_gradient_has_no_banding_in_gif():
    y, x = np.mgrid[:40, :40]
    gradient = np.dstack([100 + x, 100 + y, 100 + x // 2]).astype("u1")
    Image.fromarray(gradient).save("in.png")
    assert np.abs(decode_file(convert_file("in.png", "out.gif")).astype(int) - gradient).max() <= 2


@pytest.mark.parametrize("suffix", ["webp", "avif"])
@pytest.mark.parametrize(("is_graphics", "expected_level", "other_level"), [(False, 1, 6), (True, 6, 1)])
def test_default_compression_level_depends_on_content(suffix, is_graphics, expected_level, other_level):
    pixels = make_random_image((40, 60, 3)).repeat(4, 0).repeat(4, 1) // 2
    Image.fromarray(pixels if is_graphics else pixels + make_random_image(pixels.shape) // 16).save("in.png")
    output_by_level = {}
    for level in (None, 1, 6):
        (path,) = oclfilter.process("in.png", f"{level}.{suffix}", "identity", compression=level)
        output_by_level[level] = path.read_bytes()
    assert output_by_level[None] == output_by_level[expected_level] != output_by_level[other_level]
