"""JPEG orientation, encoding parameters and corruption detection."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin

import oclfilter
from support.oracle import assert_matches_oracle, make_random_image
from support.sample_files import (
    ADOBE_RGB,
    SOBEL_X,
    convert_file,
    decode_file,
    encode_image,
    make_cmyk_profile,
    make_test_image,
    make_xmp,
    open_image,
)

pytestmark = pytest.mark.usefixtures("working_directory")

# Harmless header errors that cameras write, as (old, new) byte replacements.
HEADER_ERRORS = [
    (b"\xff\xdb", bytes(40) + b"\xff\xdb"),  # padding before DQT
    (b"JFIF\0\1", b"JFIF\0\7"),  # unknown JFIF version
    (b"\x11\0\x3f\0", b"\x11\0\0\0"),  # invalid spectral range in SOS
]


def compute_mean_absolute_error(first_path, second_path):
    return np.abs(np.asarray(open_image(first_path), int) - np.asarray(open_image(second_path))).mean()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "tif", "png", "webp"])
def test_orientation_is_applied_before_filtering_and_reset(orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    packet = make_xmp(f'tiff:Orientation="{orientation}"', "<exif:PixelXDimension>40</exif:PixelXDimension>")
    input_path = f"oriented.{suffix}"
    open_image("in.png").save(input_path, exif=exif, xmp=packet, dpi=(300, 100))
    output = open_image(convert_file(input_path, "out.png", SOBEL_X))
    assert_matches_oracle(
        np.asarray(output), np.asarray(ImageOps.exif_transpose(open_image(input_path))), SOBEL_X
    )
    assert output.getexif()[ExifTags.Base.Orientation] == 1
    if suffix == "jpg":
        assert b'Orientation="1"' in output.info["xmp"]
        assert b"Dimension>%d<" % output.width in output.info["xmp"]
        assert output.info["dpi"] == pytest.approx((300, 100) if orientation < 5 else (100, 300), abs=0.1)


@pytest.mark.parametrize(
    "save_options",
    [
        {"quality": 61, "subsampling": "4:4:4"},
        {"quality": 85, "subsampling": "4:2:2", "progressive": True},
        {"quality": 97, "subsampling": "4:2:0"},
        {"quality": 90, "keep_rgb": True},
        {"qtables": [[3] * 64, [5] * 64, [200] * 64]},
    ],
)
def test_quantization_tables_subsampling_and_profile_are_preserved(save_options):
    Path("in.jpg").write_bytes(encode_image(make_test_image(), "JPEG", icc_profile=ADOBE_RGB, **save_options))
    expected, actual = open_image("in.jpg"), open_image(convert_file("in.jpg", "out.jpg"))
    assert actual.quantization == expected.quantization
    assert (actual.layer, actual.info) == (expected.layer, expected.info)
    assert compute_mean_absolute_error("in.jpg", "out.jpg") < 1


@pytest.mark.parametrize(("input_path", "quality"), [("in.png", None), ("in.png", 40), ("in.jpg", 40)])
def test_quality_is_the_option_value_or_92_for_non_jpeg_input(input_path, quality):
    open_image("in.png").save("in.jpg", quality=99)
    open_image("in.png").save("expected.jpg", quality=quality or 92)
    output = open_image(convert_file(input_path, "out.jpg", quality=quality))
    assert output.quantization == open_image("expected.jpg").quantization
    assert JpegImagePlugin.get_sampling(output) == (2 if quality else 0)


def test_mpo_yields_only_the_primary_image():
    Image.fromarray(make_test_image()).save("in.mpo", save_all=True, append_images=[open_image("in.png")])
    output_path = convert_file("in.mpo", "out.jpg")
    assert (open_image(output_path).format, output_path.read_bytes().count(b"\xff\xd8\xff")) == ("JPEG", 1)
    assert compute_mean_absolute_error("in.mpo", output_path) < 1


@pytest.mark.parametrize("adobe_transform", [0, 2])
def test_cmyk_and_ycck_are_preserved(adobe_transform):
    samples = make_test_image(channels=4)
    if adobe_transform:  # stay inside the gamut when the samples are interpreted as YCCK
        samples = samples // 3 + 85
    image = Image.frombytes("CMYK", (64, 48), samples.tobytes())
    image.save("in.jpg", quality=90, icc_profile=make_cmyk_profile(), dpi=(300, 300))
    if adobe_transform:  # declare the data to be YCCK, as Photoshop writes it
        content = bytearray(Path("in.jpg").read_bytes())
        content[content.index(b"Adobe") + 11] = adobe_transform
        Path("in.jpg").write_bytes(content)
    expected, actual = open_image("in.jpg"), open_image(convert_file("in.jpg", "out.jpg"))
    assert (actual.mode, actual.quantization, actual.layer) == ("CMYK", expected.quantization, expected.layer)
    assert all(actual.info[key] == expected.info[key] for key in ("icc_profile", "adobe_transform", "dpi"))
    assert compute_mean_absolute_error("in.jpg", "out.jpg") < 1
    np.testing.assert_array_equal(decode_file("in.jpg"), np.asarray(expected))


@pytest.mark.parametrize("replacement", [(b"", b""), *HEADER_ERRORS])
def test_missing_scan_data_is_rejected_despite_valid_eoi(replacement):
    content = encode_image(make_test_image(), "JPEG", quality=95).replace(*replacement, 1)
    Path("in.jpg").write_bytes(content[:-400] + content[-200:])
    with pytest.raises(oclfilter.FileError, match="corrupt"):
        convert_file("in.jpg", "out.jpg")


@pytest.mark.parametrize("replacement", [*HEADER_ERRORS, (b"\xff\xd9", bytes(40) + b"\xff\xd9")])
def test_harmless_header_errors_and_padding_are_accepted(replacement):
    content = encode_image(make_test_image(), "JPEG")
    assert replacement[0] in content
    Path("original.jpg").write_bytes(content)
    Path("modified.jpg").write_bytes(content.replace(*replacement, 1) + b"trailer")
    np.testing.assert_array_equal(decode_file("modified.jpg"), decode_file("original.jpg"))


@pytest.mark.parametrize(
    ("channel_count", "quality", "subsampling"), [(3, 92, 0), (3, 80, 1), (3, 60, 2), (1, 75, 0)]
)
def test_encoder_matches_pillow(channel_count, quality, subsampling):
    save_options = {"quality": quality, "subsampling": subsampling}
    image = make_random_image((40, 56, channel_count)).squeeze()
    Path("in.jpg").write_bytes(encode_image(image, "JPEG", **save_options))
    Path("expected.jpg").write_bytes(encode_image(np.asarray(open_image("in.jpg")), "JPEG", **save_options))
    np.testing.assert_array_equal(open_image(convert_file("in.jpg", "out.jpg")), open_image("expected.jpg"))
