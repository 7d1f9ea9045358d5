"""Single-page TIFFs: sample types, photometric interpretations, compression, layout and tags."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import oclfilter
from support.oracle import assert_matches_oracle, compute_expected_with_alpha, make_random_image
from support.sample_files import (
    BLUR,
    convert_file,
    decode_file,
    make_test_image,
    open_image,
    read_tiff_properties,
)

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    ("sample_type", "channels", "layout"),
    [
        (
            "u16",
            3,
            {"photometric": "rgb", "planarconfig": "separate", "compression": "lzw", "byteorder": ">"},
        ),
        ("u16", 1, {"tile": (16, 32), "compression": "zlib", "predictor": True, "bigtiff": True}),
        ("f32", 3, {"photometric": "rgb", "compression": "zstd", "predictor": True, "byteorder": ">"}),
        ("f32", 1, {"photometric": "miniswhite"}),
        ("s16", 7, {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzma"}),
        (
            "u8",
            7,
            {"photometric": "rgb", "planarconfig": "separate", "extrasamples": [0] * 4, "tile": (16, 16)},
        ),
        ("u8", 4, {"photometric": "separated", "compression": "packbits", "resolution": (300, 150)}),
        (
            "u8",
            4,
            {"photometric": "rgb", "extrasamples": [0], "resolution": ((1000, 3), 7), "resolutionunit": 3},
        ),
        ("u16", 3, {"photometric": "rgb", "compression": "jpeg2000"}),
        ("u8", 3, {"photometric": "rgb", "compression": "png"}),
        ("u16", 1, {"compression": "lerc"}),
    ],
)
def test_output_preserves_sample_type_and_storage_layout(sample_type, channels, layout, caplog):
    image = make_random_image((20, 33, channels), sample_type)
    is_planar = layout.get("planarconfig") == "separate"
    tifffile.imwrite("in.tif", np.moveaxis(image, 2, 0) if is_planar else image.squeeze(), **layout)
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", BLUR))
    assert_matches_oracle(np.moveaxis(actual, 0, 2) if is_planar else np.atleast_3d(actual), image, BLUR)
    assert (properties, caplog.messages) == (read_tiff_properties("in.tif")[1], [])


def test_miniswhite_is_inverted_before_filtering():
    image = make_random_image((9, 11), "u16")
    tifffile.imwrite("in.tif", ~image, photometric="miniswhite")
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", "sharpen"))
    assert properties == read_tiff_properties("in.tif")[1]
    np.testing.assert_array_equal(~actual, oclfilter.apply(image, "sharpen"))
    np.testing.assert_array_equal(np.asarray(open_image(convert_file("in.tif", "out.png"))), image)
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", depth="f32"))
    assert (properties["photometric"], (actual == image).all()) == (1, True)


@pytest.mark.parametrize(
    ("mode", "save_options"),
    [
        ("1", {"compression": "group4"}),
        ("P", {}),
        ("PA", {}),
        ("YCbCr", {}),
        ("RGB", {"compression": "jpeg"}),
    ],
)
def test_bilevel_palette_and_ycbcr_are_expanded(mode, save_options):
    image, is_lossy = Image.fromarray(make_test_image()), mode in ("YCbCr", "RGB")
    image.convert("P" if mode == "PA" else mode).convert(mode).save("in.tif", **save_options)
    reference = image if mode == "YCbCr" else open_image("in.tif")
    expected = np.asarray(reference.convert({"1": "L", "PA": "RGBA"}.get(mode, "RGB")), int)
    assert np.abs(decode_file("in.tif") - expected).max() <= (3 if is_lossy else 0)
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif"))
    assert np.abs(actual - expected).mean() <= (2 if is_lossy else 0)
    assert (properties["compression"] == tifffile.COMPRESSION.JPEG) == (mode == "RGB")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once_to_ycbcr(orientation):
    for mode in ("RGB", "YCbCr"):
        Image.fromarray(make_test_image()).convert(mode).save(f"{mode}.tif", tiffinfo={274: orientation})
    assert np.abs(decode_file("YCbCr.tif").astype(int) - decode_file("RGB.tif")).max() <= 3


def test_lab_chroma_is_filtered_as_signed_and_converted_for_other_formats():
    lab = np.array([[[128, 251, 0], [128, 5, 0]]], np.uint8)  # a* is -5 and 5
    tifffile.imwrite("in.tif", lab, photometric="cielab")
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", [[1, 1]]))
    assert actual.tolist() == [[[128, 251, 0], [128, 0, 0]]]
    assert properties == read_tiff_properties("in.tif")[1]
    assert open_image(convert_file("out.tif", "out.png")).getpixel((1, 0)) == (119, 119, 119)


def test_associated_alpha_is_preserved_and_rounded_once(device):
    image = make_random_image((6, 7, 4))
    image[..., :3] = image[..., :3] * (image[..., 3:] / 255)
    tifffile.imwrite("in.tif", image, photometric="rgb", extrasamples=["assocalpha"])
    for matrix in (BLUR, [[-1, 3, -1]]):
        actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", matrix, device=device))
        np.testing.assert_array_equal(actual, compute_expected_with_alpha(image, matrix, premultiplied=True))
        assert properties == read_tiff_properties("in.tif")[1]
    tifffile.imwrite("in.tif", np.array([[[64, 32, 0, 128]]], "u1"), photometric="rgb", extrasamples=[1])
    assert open_image(convert_file("in.tif", "out.png")).getpixel((0, 0)) == (128, 64, 0, 128)


def test_alpha_channel_index_is_preserved():
    image = make_random_image((6, 7, 5))
    tifffile.imwrite("in.tif", image, photometric="rgb", extrasamples=["unassalpha", "unspecified"])
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", BLUR))
    channel_order = [0, 1, 2, 4, 3]
    np.testing.assert_array_equal(
        actual[..., channel_order], compute_expected_with_alpha(image[..., channel_order], BLUR)
    )
    assert properties == read_tiff_properties("in.tif")[1]


def test_transparency_mask_page_is_read_as_alpha():
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(np.array([[7, 9]], "u1"), metadata=None)
        tiff.write(np.array([[True, False]]), photometric="mask", subfiletype=4, metadata=None)
    assert decode_file("in.tif").tolist() == [[[7, 255], [9, 0]]]


def test_crop_shifts_geotiff_tiepoints_and_dropped_tags_are_reported(caplog):
    extra_tags = [
        (33922, 12, 6, (0, 0, 0, 500, 900, 0), True),  # ModelTiepoint
        (42113, 2, 0, "-9999", True),  # GDAL_NODATA
        (65100, 4, 1, 8, True),  # an unknown private tag
    ]
    tifffile.imwrite("in.tif", make_random_image((9, 11), "s16"), extratags=extra_tags)
    with tifffile.TiffFile(convert_file("in.tif", "out.tif", np.ones((3, 5)), border="crop")) as tiff:
        tags = tiff.pages.first.tags
        assert (tags[33922].value, tags[42113].value) == ((-2, -1, 0, 500, 900, 0), "-9999")
    assert caplog.messages[0] == "in.tif: TIFF tags are dropped: 65100"
    assert "no-data value -9999" in caplog.messages[1]


def test_libtiff_decodes_the_output():
    image = make_random_image((20, 33, 3), "u16")
    tifffile.imwrite("in.tif", image, compression="lzw", predictor=True, software="a program")
    np.testing.assert_array_equal(
        imagecodecs.tiff_decode(convert_file("in.tif", "out.tif").read_bytes()), image
    )


def test_lab_is_converted_to_srgb_if_the_filter_would_shift_neutral_chroma(caplog):
    tifffile.imwrite("in.tif", np.full((4, 4, 3), (128, 0, 0), "u1"), photometric="cielab")
    assert not tifffile.imread(convert_file("in.tif", "out.tif", "edge")).any()
    assert read_tiff_properties("out.tif")[1]["photometric"] == tifffile.PHOTOMETRIC.RGB
    assert "converted to sRGB" in caplog.text


def test_lerc_preserves_nan():
    tifffile.imwrite("in.tif", np.array([[1, np.nan], [3, 4]], "f4"), compression="lerc")
    np.testing.assert_array_equal(decode_file(convert_file("in.tif", "out.tif")), [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    "codec_arguments", [{"level": 40}, {"level": 97, "outcolorspace": "rgb"}, {"lossless": True}]
)
def test_jpeg_compression_preserves_the_input_quality(codec_arguments):
    tifffile.imwrite("in.tif", make_test_image(), compression="jpeg", compressionargs=dict(codec_arguments))
    input_pixels, input_properties = read_tiff_properties("in.tif")
    output_pixels, output_properties = read_tiff_properties(convert_file("in.tif", "out.tif"))
    if "lossless" in codec_arguments:
        np.testing.assert_array_equal(output_pixels, input_pixels)
    else:
        input_bytes, output_bytes = (
            sum(tifffile.TiffFile(io.BytesIO(Path(name).read_bytes())).pages[0].databytecounts)
            for name in ("in.tif", "out.tif")
        )
        assert (output_properties, output_bytes) == (input_properties, pytest.approx(input_bytes, rel=0.03))


def test_12_bit_samples_are_scaled_to_16_bits_unless_gray_without_alpha():
    def write_12_bit_tiff(channels, row, **options):
        shape = (1, 2 // channels, channels)[: 1 + channels]
        tifffile.imwrite(
            "in.tif", iter([row + b"\0"]), shape=shape, dtype="u2", photometric="minisblack", **options
        )
        with tifffile.TiffFile("in.tif", mode="r+") as tiff:
            tiff.pages[0].tags["BitsPerSample"].overwrite((12,) * channels)

    write_12_bit_tiff(1, b"\x80\x0f\xff")
    assert decode_file("in.tif").tolist() == [[2048, 4095]]
    write_12_bit_tiff(2, b"\x80\x0f\xff", extrasamples=["unassalpha"])
    assert decode_file("in.tif").tolist() == [[[32776, 65535]]]


def test_private_tag_with_out_of_range_offset_is_dropped_with_a_warning(caplog):
    tifffile.imwrite("in.tif", make_random_image((5, 6)), extratags=[(65100, 4, 2, (1, 2), True)])
    content = bytearray(Path("in.tif").read_bytes())
    content[content.index((65100).to_bytes(2, "little") + b"\4\0") + 11] = 0x70  # the offset's high byte
    Path("in.tif").write_bytes(content)
    np.testing.assert_array_equal(decode_file("in.tif"), make_random_image((5, 6)))
    assert "malformed" in caplog.text
