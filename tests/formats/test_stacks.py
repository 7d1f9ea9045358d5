"""TIFF stacks: their planes, and the ImageJ, OME and tifffile descriptions that define their axes."""

import base64
import re

import numpy as np
import pytest
import tifffile

from support.oracle import assert_matches_oracle, compute_expected, make_random_image
from support.sample_files import (
    BLUR,
    SOBEL_X,
    convert_file,
    decode_file,
    encode_image,
    make_test_image,
    open_image,
    read_tiff_properties,
)

pytestmark = pytest.mark.usefixtures("working_directory")


def compute_expected_stack(stack, matrix, **options):
    planes = [compute_expected(plane, matrix, **options) for plane in stack.reshape(-1, *stack.shape[-2:])]
    return np.reshape(planes, stack.shape[:-2] + planes[0].shape)


STACK_WRITE_OPTIONS = {
    "ImageJ": {
        "imagej": True,
        "resolution": (4, 4),
        "metadata": {"axes": "TZCYX", "unit": "um", "spacing": 0.7},
    },
    "OME": {
        "ome": True,
        "compression": "zlib",
        "metadata": {"axes": "TZCYX", "PhysicalSizeX": 0.25, "Name": "Zoë"},
    },
    "shaped": {"metadata": {"axes": "TZCYX"}},
}


@pytest.mark.parametrize("options", [{}, {"border": "crop", "depth": "s16"}])
@pytest.mark.parametrize("stack_format", STACK_WRITE_OPTIONS)
def test_stack_axes_and_physical_pixel_size_are_preserved(stack_format, options, caplog):
    stack = make_random_image((2, 4, 3, 5, 3), "u16") >> 2  # axes of length 3 or 4 resemble RGB(A)
    tifffile.imwrite(
        "in.tif", stack, photometric="minisblack", byteorder=">", **STACK_WRITE_OPTIONS[stack_format]
    )
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", SOBEL_X, **options))
    np.testing.assert_array_equal(actual, compute_expected_stack(stack, SOBEL_X, **options), strict=True)
    assert (properties, caplog.messages) == (read_tiff_properties("in.tif")[1], [])
    with tifffile.TiffFile("in.tif") as input_tiff, tifffile.TiffFile("out.tif") as output_tiff:
        assert output_tiff.imagej_metadata == input_tiff.imagej_metadata
        if stack_format == "OME":
            image = tifffile.xml2dict(output_tiff.ome_metadata)["OME"]["Image"]
            attributes = image["Name"], image["Pixels"]["PhysicalSizeX"], image["Pixels"]["Type"]
            assert attributes == ("Zoë", 0.25, actual.dtype.name)
        if stack_format == "ImageJ":  # ImageJ requires contiguous planes
            assert output_tiff.series[0].dataoffset is not None
            offsets = [page.dataoffsets[0] for page in output_tiff.pages]
            assert set(np.diff(offsets)) == {actual[0, 0, 0].nbytes}


@pytest.mark.parametrize("stack_format", STACK_WRITE_OPTIONS)
def test_strip_option_preserves_axes_and_frame_option_selects_one_plane(stack_format):
    stack = make_random_image((2, 4, 3, 5, 6), "u16")
    tifffile.imwrite("in.tif", stack, photometric="minisblack", **STACK_WRITE_OPTIONS[stack_format])
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", strip=True))
    assert ((actual == stack).all(), properties["axes"]) == (True, "TZCYX")
    content = convert_file("in.tif", "out.tif", strip=True).read_bytes()
    assert not [text for text in (b"Physical", b"Zo", b"spacing") if text in content]
    actual, properties = read_tiff_properties(convert_file("in.tif", "one.tif", frame=4))
    assert ((actual == stack[0, 1, 1]).all(), properties["axes"]) == (True, "YX")
    expected_text = {"ImageJ": b"unit=um", "OME": b'PhysicalSizeX="0.25"', "shaped": b""}[stack_format]
    assert expected_text in convert_file("in.tif", "one.tif", frame=4).read_bytes()


def test_imagej_labels_and_lut_are_preserved_and_intensities_are_filtered():
    stack = make_random_image((2, 9, 11))
    green_lut = np.outer([0, 257, 0], np.arange(256)).astype("u2")
    metadata = {"axes": "ZYX", "Labels": ["low", "high"]}
    tifffile.imwrite("in.tif", stack, imagej=True, colormap=green_lut, metadata=metadata)
    actual, properties = read_tiff_properties(convert_file("in.tif", "out.tif", BLUR))
    np.testing.assert_array_equal(actual, compute_expected_stack(stack, BLUR))
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.imagej_metadata["Labels"] == ["low", "high"]
        assert properties == read_tiff_properties("in.tif")[1]
        np.testing.assert_array_equal(tiff.pages.first.colormap, green_lut)


@pytest.mark.parametrize(
    "layout",
    [
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"truncate": True},
        {"volumetric": True, "tile": (2, 16, 16), "compression": "zlib"},
    ],
)
def test_all_planes_of_a_single_ifd_stack_are_filtered(layout):
    stack = make_random_image((5, 9, 11), "u16")
    tifffile.imwrite("in.tif", stack, photometric="minisblack", **layout)
    np.testing.assert_array_equal(
        tifffile.imread(convert_file("in.tif", "out.tif", BLUR)), compute_expected_stack(stack, BLUR)
    )


def test_pages_with_different_pixel_formats_preserve_their_tags():
    images = [
        make_random_image((9, 11, 3)),
        make_random_image((4, 5), "f32"),
        make_random_image((4, 5), "f32", 1),
    ]
    with tifffile.TiffWriter("in.tif") as tiff:
        for index, image in enumerate(images):
            tiff.write(image, description=f"page {index}", metadata=None)
    with tifffile.TiffFile(convert_file("in.tif", "out.tif", BLUR)) as tiff:
        assert [page.description for page in tiff.pages] == ["page 0", "page 1", "page 2"]
        for page, image in zip(tiff.pages, images, strict=True):
            assert_matches_oracle(page.asarray(), image, BLUR)


@pytest.mark.parametrize("subifds", [0, 1])
def test_pyramid_levels_are_dropped_with_a_warning(subifds, caplog):
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(make_random_image((32, 32)), subifds=subifds, tile=(16, 16))
        tiff.write(make_random_image((16, 16)), subfiletype=1, tile=(16, 16))
    with tifffile.TiffFile(convert_file("in.tif", "out.tif")) as tiff:
        assert [(page.shape, page.subifds) for page in tiff.pages] == [((32, 32), None)]
    assert "pyramid" in caplog.text


def test_int32_planes_are_converted_to_a_common_sample_type(caplog):
    stack = np.array([[[1, 2]], [[40_000, 3]]], "i4")
    tifffile.imwrite("in.tif", stack, photometric="minisblack")
    np.testing.assert_array_equal(
        tifffile.imread(convert_file("in.tif", "out.tif")), stack.astype("u2"), strict=True
    )
    assert "int32 samples are filtered and written as u16" in caplog.text


def test_short_imagej_palette_is_not_treated_as_a_display_lut():
    palette = np.zeros((3, 256), "u2")
    palette[:, :8] = make_random_image((3, 8)) * np.uint16(257)
    tifffile.imwrite("in.tif", np.arange(8, dtype="u1").reshape(2, 4), imagej=True, colormap=palette)
    np.testing.assert_array_equal(decode_file("in.tif").reshape(8, 3), make_random_image((3, 8)).T)


def test_single_ifd_stack_may_be_followed_by_another_series():
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(make_random_image((5, 6, 7), "u16"), truncate=True, photometric="minisblack")
        tiff.write(make_random_image((4, 3)))
    with tifffile.TiffFile(convert_file("in.tif", "out.tif")) as tiff:
        assert [series.shape for series in tiff.series] == [(5, 6, 7), (4, 3)]
        np.testing.assert_array_equal(tiff.asarray(), make_random_image((5, 6, 7), "u16"))


def test_ome_page_indices_are_renumbered_after_a_dropped_thumbnail():
    with tifffile.TiffWriter("in.tif", ome=True) as tiff:
        tiff.write(make_random_image((4, 4)), subfiletype=1)
        tiff.write(make_random_image((2, 8, 9), "u16"), metadata={"axes": "CYX", "PhysicalSizeX": 0.5})
        tiff.write(make_random_image((6, 7, 3)), metadata={"PhysicalSizeX": 2.5})
    with tifffile.TiffFile(convert_file("in.tif", "out.tif", BLUR, depth="u16", border="crop")) as tiff:
        assert [(series.axes, series.shape) for series in tiff.series] == [
            ("CYX", (2, 6, 7)),
            ("YXS", (4, 5, 3)),
        ]
        assert tiff.ome_metadata.count('Type="uint16"') == 2
    with tifffile.TiffFile(convert_file("in.tif", "out.tif", frame=2)) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].shape) == ("ome", (6, 7, 3))
        assert re.findall('PhysicalSizeX="(.*?)"', tiff.ome_metadata) == ["2.5"]


def test_imagej_ranges_are_dropped_on_rescale_and_thumbnails_are_always_dropped():
    thumbnail = base64.b64encode(encode_image(make_test_image(), "JPEG")).decode()
    metadata = {
        "axes": "CYX",
        "Labels": ["a", "b"],
        "Ranges": (0, 4000, 0, 3000),
        "max": 4000,
        "Info": thumbnail,
        "x": thumbnail,
    }
    tifffile.imwrite("in.tif", make_random_image((2, 5, 6), "u16"), imagej=True, metadata=metadata)
    for options, expected_keys in (
        ({"depth": "f32"}, {"Labels", "Ranges", "max"}),
        ({"range": (0, 4000)}, {"Labels"}),
    ):
        with tifffile.TiffFile(convert_file("in.tif", "out.tif", **options)) as tiff:
            assert tiff.imagej_metadata.keys() & metadata.keys() == expected_keys


@pytest.mark.parametrize("description", [b'{"roi": {"shape": [1, 2]}}', b'<OME a="\xb5 &"></OME>'])
def test_invalid_stack_description_does_not_prevent_decoding(description):
    tifffile.imwrite("in.tif", make_random_image((5, 6)), description=description, metadata=None)
    np.testing.assert_array_equal(
        np.asarray(open_image(convert_file("in.tif", "out.tif"))), make_random_image((5, 6))
    )
