"""`apply` on Pillow images, which get the same alpha, orientation and metadata handling as files."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import oclfilter
from support.oracle import assert_matches_oracle, compute_expected_with_alpha, make_random_image
from support.sample_files import (
    ADOBE_RGB,
    BLUR,
    SOBEL_X,
    convert_file,
    encode_image,
    make_test_image,
    make_xmp,
    open_image,
)


@pytest.mark.parametrize(
    ("mode", "expected_mode"),
    [(mode, mode) for mode in ("L", "RGB", "CMYK", "I;16", "I", "F")]
    + [("1", "L"), ("P", "RGB"), ("I;16B", "I;16"), ("YCbCr", "RGB")],
)
def test_output_mode_is_input_mode_or_nearest_supported_mode(mode, expected_mode):
    image = Image.fromarray(make_test_image()).convert("I" if ";" in mode else mode).convert(mode)
    output = oclfilter.apply(image, BLUR)
    assert (output.mode, output.readonly) == (expected_mode, 0)
    samples = np.asarray(image if ";" in mode else image.convert(expected_mode))
    assert np.abs(np.asarray(output) - oclfilter.apply(samples, BLUR).astype(float)).max() == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "RGBa"])
def test_colors_are_weighted_by_alpha(mode):
    image = Image.fromarray(make_random_image((6, 7, 4))).convert(mode)
    output = oclfilter.apply(image, BLUR)
    assert output.mode == mode
    np.testing.assert_array_equal(
        output, compute_expected_with_alpha(np.asarray(image), BLUR, mode == "RGBa")
    )


def test_palette_image_output_matches_file_output(working_directory):
    open_image("in.png").quantize(8).save("palette.png", transparency=3)
    output = oclfilter.Filter("edge")(open_image("palette.png"))
    assert output.tobytes() == open_image(convert_file("palette.png", "out.png", "edge")).tobytes()
    assert "transparency" not in output.info


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_orientation_is_applied_and_metadata_except_maker_note_is_preserved(format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "someone"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote] = b"UNFILTERED"
    xmp = make_xmp('tiff:Orientation="6"')
    content = encode_image(make_test_image(), format, exif=exif, icc_profile=ADOBE_RGB, xmp=xmp)
    output = oclfilter.apply(Image.open(io.BytesIO(content)), SOBEL_X)
    oriented_input = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert_matches_oracle(np.asarray(output), np.asarray(oriented_input), SOBEL_X)
    assert (output.getexif().get(ExifTags.Base.Orientation, 1), output.info["icc_profile"]) == (1, ADOBE_RGB)
    assert output.getexif()[ExifTags.Base.Artist] == "someone"
    assert b"UNFILTERED" not in output.info["exif"]


def test_lab_chroma_is_filtered_as_signed():
    image = Image.frombytes("LAB", (2, 1), bytes([9, 251, 0, 9, 5, 0]))
    assert oclfilter.apply(image, [[1, 1]]).tobytes() == bytes([9, 251, 0, 9, 0, 0])


def test_unsupported_mode_out_argument_and_truncated_image_are_rejected():
    pixels = make_test_image()
    with pytest.raises(oclfilter.UsageError, match="no mode for s16 RGB"):
        oclfilter.apply(Image.fromarray(pixels), "sobel-x", depth="s16")
    with pytest.raises(oclfilter.UsageError, match="out:"):
        oclfilter.apply(Image.fromarray(pixels), "blur", out=make_test_image())
    with pytest.raises(oclfilter.FileError, match="cannot load"):
        oclfilter.apply(Image.open(io.BytesIO(encode_image(pixels, "JPEG")[:-200])), "blur")


def test_metadata_modified_after_opening_is_used():
    image = Image.open(io.BytesIO(encode_image(make_test_image(), "JPEG", comment=b"a comment")))
    image.getexif()[ExifTags.Base.Orientation] = 6
    image.info |= {"Title": "a title", "dpi": 300}
    output = oclfilter.apply(oclfilter.apply(image, "blur"), "blur")
    assert output.size == (48, 64)
    assert output.info == {"Title": "a title", "dpi": (300, 300), "comment": b"a comment"}


def test_closed_image_raises_file_error(working_directory):
    with Image.open("in.png") as image:
        pass
    with pytest.raises(oclfilter.FileError, match="cannot load"):
        oclfilter.apply(image, "blur")
