import subprocess
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import oclfilter
from oclfilter.formats import context
from support.filter_contract import FilterContract, make_textured_image
from support.oracle import make_random_image, pad_image


def compute_threshold(image, size, bias, **border_options):
    """The definition, in int64 or float64."""
    is_float, radius = image.dtype.kind == "f", size // 2
    luma = image.astype(float if is_float else np.int64)
    if image.shape[2] >= 3:
        sums = (luma[..., :3] * [299, 587, 114]).sum(2, keepdims=True)
        luma = sums / 1000 if is_float else (sums + 500) // 1000
    padded = pad_image(luma, (size, size), **border_options)
    sums = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (0, 1)).sum((3, 4))
    means = sums / size**2 if is_float else (2 * sums + size**2) // (2 * size**2)
    interior = np.s_[radius:-radius, radius:-radius]
    if border_options.get("border") == "crop":
        luma = luma[interior]
    elif border_options.get("border") == "undefined":
        means, interior_means = luma.copy(), means[interior]
        means[interior] = interior_means
    return 255 * (luma > means - bias)


class TestThresholdContract(FilterContract):
    step = "threshold:method=mean,size=7,bias=0.02"
    tolerance = 0

    def compute_oracle(self, image, **border_options):
        return compute_threshold(image, 7, 0.02, **border_options), np.uint8


@pytest.mark.parametrize("bias", [0, 5, -3, 2.5, -0.5])
@pytest.mark.parametrize("size", [3, 25])
def test_gray_u8_equals_opencv(device, size, bias):
    image = make_textured_image((90, 110))
    expected = cv2.adaptiveThreshold(image, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, size, bias)
    actual = oclfilter.apply(image, "threshold", method="mean", size=size, bias=bias, device=device)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("shape", "dtype", "expected_shape"),
    [
        ((9, 8), "f8", (9, 8)),
        ((9, 8, 1), "u2", (9, 8, 1)),
        ((9, 8, 2), "u1", (9, 8)),
        ((9, 8, 4), "u1", (9, 8)),
    ],
)
def test_output_is_one_u8_channel(shape, dtype, expected_shape):
    output = oclfilter.apply(make_random_image(shape).astype(dtype), "threshold")
    assert (output.shape, output.dtype) == (expected_shape, np.uint8)


def test_depth_and_rounding_apply_only_to_the_output(device):
    image = make_textured_image((37, 53, 3))
    expected = compute_threshold(image, 7, 0)[..., 0]
    for depth, gain in (("u16", 257), ("f32", 1)):
        actual = oclfilter.apply(image, "threshold", size=7, depth=depth, rounding="truncate", device=device)
        np.testing.assert_array_equal(actual, expected * gain)


@pytest.mark.parametrize("size", [3, 25, 201])
def test_uniform_float_image_is_black(any_device, size):
    for value in (200 / 255, 0.9, -0.3, 0):
        image = np.full((60, 70), value, np.float32)
        assert not oclfilter.apply(image, "threshold", size=size, device=any_device).any()


@pytest.mark.parametrize("depth", ["u8", "u16"])
def test_uniform_premultiplied_color_is_black(any_device, depth):
    white = np.repeat(make_random_image((40, 50, 1), depth), 4, axis=2)
    output = oclfilter.Filter("threshold", device=any_device).with_alpha(white, premultiplied=True)
    assert not output[..., 0].any()


def test_alpha_is_kept(any_device):
    image = make_textured_image((37, 53, 4), "u16")
    output = oclfilter.Filter("threshold:size=7", device=any_device).with_alpha(image)
    assert set(np.unique(output[..., 0])) == {0, 255}
    np.testing.assert_array_equal(output[..., 1], (image[..., 3].astype(int) + 128) // 257)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg", "webp", "gif", "bmp", "pgm"])
def test_color_file_becomes_gray_without_its_rgb_profile(working_directory, suffix):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(image := make_textured_image((37, 53, 3))).save("color.png", icc_profile=profile)
    oclfilter.process("color.png", f"out.{suffix}", "threshold", quality=100 if suffix == "jpg" else None)
    with Image.open(f"out.{suffix}") as output:
        assert not output.info.get("icc_profile")
        assert np.abs(np.asarray(output.convert("L")) - compute_threshold(image, 25, 0)[..., 0]).max() <= 2


@pytest.mark.parametrize(
    ("mode", "dark", "light"),
    [("CMYK", (0, 0, 0, 200), (0, 0, 0, 9)), ("LAB", (40, 128, 128), (240, 128, 128))],
)
def test_other_color_models_are_converted_to_rgb_first(mode, dark, light):
    image = Image.new(mode, (30, 30), light)
    image.putpixel((15, 15), dark)
    output = oclfilter.apply(image, ["box:size=1", "threshold:bias=10"])
    assert output.mode == "L"
    assert np.argwhere(np.asarray(output) == 0).tolist() == [[15, 15]]


@pytest.mark.parametrize("border", ["replicate", "wrap", "crop"])
def test_streamed_file_equals_array(working_directory, monkeypatch, border):
    monkeypatch.setattr(context, "_STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr("oclfilter.formats.strips._STRIP_BYTES", 1000)
    tifffile.imwrite("in.tif", image := make_textured_image((150, 53, 3)), rowsperstrip=8)
    oclfilter.process("in.tif", "out.tif", "threshold", size=7, border=border)
    np.testing.assert_array_equal(
        tifffile.imread("out.tif"), compute_threshold(image, 7, 0, border=border)[..., 0]
    )


@pytest.mark.parametrize(("pixel_format", "depth", "gain"), [("rgb24", "u8", 1), ("rgb48le", "u16", 257)])
def test_raw_video_keeps_its_pixel_format(pixel_format, depth, gain):
    frame = make_textured_image((37, 53, 3), depth)
    command = [sys.executable, "-m", "oclfilter", "threshold", "-", "-", "--raw", f"53x37:{pixel_format}"]
    output = subprocess.run(command, input=frame.tobytes() * 2, capture_output=True, check=True).stdout
    expected = np.repeat(compute_threshold(frame, 25, 0) * gain, 3, axis=2).astype(frame.dtype)
    assert output == expected.tobytes() * 2


@pytest.mark.parametrize(
    ("mode", "save_options"),
    [
        ("RGB", {"qtables": [[3] * 64, [5] * 64]}),
        ("RGB", {"progressive": True, "subsampling": "4:2:0"}),
        ("RGB", {"keep_rgb": True}),
        ("CMYK", {}),
    ],
)
def test_color_jpeg_becomes_gray_jpeg(working_directory, mode, save_options):
    Image.fromarray(make_textured_image((37, 53, 3))).convert(mode).save("in.jpg", quality=95, **save_options)
    oclfilter.process("in.jpg", "out.jpg", "threshold")
    oclfilter.process("in.jpg", "out.png", "threshold")
    with Image.open("out.jpg") as jpeg, Image.open("out.png") as png:
        assert [component[1:3] for component in jpeg.layer] == [(1, 1)]
        np.testing.assert_array_equal(np.asarray(jpeg) > 127, np.asarray(png) > 127)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("suffix", ["tif", "webp"])
def test_mask_does_not_inherit_lossy_compression(working_directory, suffix, channel_count):
    image = make_textured_image((37, 53, channel_count)).squeeze()
    if suffix == "tif":
        tifffile.imwrite("lossy.tif", image, compression="jpeg")
    else:
        Image.fromarray(image).save("lossy.webp", quality=80)
    oclfilter.process(f"lossy.{suffix}", f"out.{suffix}", "threshold")
    with Image.open(f"out.{suffix}") as output:
        assert set(np.unique(output)) == {0, 255}


@pytest.mark.parametrize("is_ome", [False, True])
@pytest.mark.parametrize("axes", ["TZYXS", "TZSYX"])
def test_rgb_stack_keeps_its_other_axes(working_directory, axes, is_ome):
    stack = make_random_image((2, 5, 20, 30, 3))
    samples = np.moveaxis(stack, -1, axes.index("S"))
    layout = {"photometric": "rgb", "planarconfig": "contig" if axes.endswith("S") else "separate"}
    tifffile.imwrite("in.tif", samples, ome=is_ome, metadata={"axes": axes}, **layout)
    oclfilter.process("in.tif", "out.tif", "threshold")
    with tifffile.TiffFile("out.tif") as output:
        assert (output.series[0].axes, output.series[0].shape) == ("TZYX", (2, 5, 20, 30))
        np.testing.assert_array_equal(output.asarray()[1, 3], compute_threshold(stack[1, 3], 25, 0)[..., 0])


def test_tiff_tags_of_the_input_values_are_dropped(working_directory):
    image, nodata_tag = make_random_image((20, 30, 5), "u16"), (42113, "s", 0, "255", True)
    extra_samples = ["unassalpha", "unspecified"]
    tifffile.imwrite("in.tif", image, photometric="rgb", extrasamples=extra_samples, extratags=[nodata_tag])
    oclfilter.process("in.tif", "out.tif", "threshold")
    with tifffile.TiffFile("out.tif") as output:
        assert (output.pages[0].shape, output.pages[0].extrasamples) == ((20, 30, 2), (2,))
        assert 42113 not in output.pages[0].tags


def test_multiband_image_is_rejected(working_directory):
    with pytest.raises(oclfilter.UsageError, match="got 5 color channels"):
        oclfilter.apply(make_random_image((9, 8, 5)), "threshold")
    tifffile.imwrite(
        "bands.tif", make_random_image((9, 8, 3)), photometric="minisblack", planarconfig="contig"
    )
    with pytest.raises(oclfilter.UsageError, match=r"needs a gray or color image, got u8 .*3 channels"):
        oclfilter.process("bands.tif", "out.tif", "threshold")


def test_unknown_method_is_rejected():
    with pytest.raises(oclfilter.UsageError, match="method: expected mean, got 'median'"):
        oclfilter.Filter("threshold", method="median")
