from functools import partial

import cv2
import numpy as np
import pytest

import oclfilter
from support.filter_contract import FilterContract, make_textured_image
from support.oracle import MAX_VALUES, get_depth_name, pad_image


def compute_bilateral(colors, sigma, sigma_range, radius, opacity=None, **border_options):
    """The definition, in float64."""
    window_shape = (2 * radius + 1,) * 2

    def get_windows(image, **options):
        padded = pad_image(image.astype(float), window_shape, **options)
        return np.lib.stride_tricks.sliding_window_view(padded, window_shape, (0, 1))

    windows = get_windows(colors, **border_options)
    distances = np.abs(windows - windows[..., radius : radius + 1, radius : radius + 1]).sum(2, keepdims=True)
    squares = np.add.outer(*[np.arange(-radius, radius + 1) ** 2] * 2)
    weights = (squares <= radius**2) * np.exp(-squares / (2 * sigma**2) - distances**2 / (2 * sigma_range**2))
    if opacity is not None:
        weights = weights * get_windows(opacity)
    output = (weights * windows).sum((3, 4)) / weights.sum((3, 4))
    if border_options.get("border") != "undefined":
        return output
    interior, unfiltered = np.s_[radius:-radius, radius:-radius], colors.astype(float)
    unfiltered[interior] = output[interior]
    return unfiltered


class TestBilateralContract(FilterContract):
    step = "bilateral:sigma=1.5"
    tolerance = 1

    def compute_oracle(self, image, **border_options):
        sigma_range = MAX_VALUES[get_depth_name(image)] / 10
        return compute_bilateral(image, 1.5, sigma_range, 3, **border_options), image.dtype


@pytest.mark.parametrize("channel_count", [1, 3])
def test_defaults_match_opencv(device, channel_count, request):
    request.addfinalizer(partial(cv2.ipp.setUseIPP, cv2.ipp.useIPP()))
    cv2.ipp.setUseIPP(False)  # IPP's small gray windows are not disks
    image = make_textured_image((60, 70, channel_count)).squeeze()
    expected = cv2.bilateralFilter(image, 13, 25.5, 3, borderType=cv2.BORDER_REPLICATE)
    assert np.abs(oclfilter.apply(image, "bilateral", device=device).astype(int) - expected).max() <= 1


@pytest.mark.parametrize(("radius", "channel_count"), [(50, 1), (2, 9)])
def test_large_radius_and_many_channels(any_device, radius, channel_count):
    image = make_textured_image((9, 35, channel_count), "u16")
    actual = oclfilter.apply(image, "bilateral", sigma=25, sigma_range=9000, radius=radius, device=any_device)
    assert np.abs(actual - compute_bilateral(image, 25, 9000, radius)).max() <= 1


@pytest.mark.parametrize(
    ("options", "convert"),
    [
        ({"depth": "u16"}, lambda values: values * 257),
        ({"depth": "s16", "scale": -2, "offset": 5}, lambda values: 5 - values / 2),
        ({"scale": -2, "absolute": True}, lambda values: values / 2),
        ({"depth": "f32"}, lambda values: values),
        # This gain needs double precision.
        ({"depth": "u16", "range": (76, 76.1)}, lambda values: ((values - 76) * 655350).clip(0, 65535)),
    ],
)
def test_output_conversion(any_device, options, convert):
    image = make_textured_image((37, 53, 1))
    actual = oclfilter.apply(image, "bilateral", sigma=1.5, device=any_device, **options)
    assert np.abs(actual - convert(compute_bilateral(image, 1.5, 25.5, 3))).max() <= 0.6


@pytest.mark.parametrize("depth", ["s16", "f32"])
def test_default_sigma_range_follows_the_chain_input(depth):
    image = make_textured_image((37, 53, 1))
    actual = oclfilter.apply(image, ["identity", "identity", "bilateral:sigma=1.5"], depth=depth)
    assert np.abs(actual - compute_bilateral(image, 1.5, 25.5, 3)).max() <= 0.6


def test_constant_image_is_unchanged_under_truncation(any_device):
    image = np.full((9, 40), 100 * 257, np.uint16)
    output = oclfilter.apply(image, "bilateral", depth="u8", rounding="truncate", device=any_device)
    assert (output == 100).all()


def test_zero_sigma_range_is_identity(any_device):
    image = make_textured_image((9, 40, 3))
    np.testing.assert_array_equal(
        oclfilter.apply(image, "bilateral", sigma_range=0, device=any_device), image
    )


def test_non_finite_pixels_are_unchanged_and_do_not_spread(any_device):
    image = np.full((9, 40, 1), 0.25, np.float32)
    image[4, [5, 15, 25, 35], 0] = np.nan, np.inf, -np.inf, 3e38
    np.testing.assert_array_equal(oclfilter.apply(image, "bilateral", sigma=1.5, device=any_device), image)


@pytest.mark.parametrize("is_premultiplied", [False, True])
def test_neighbors_are_weighted_by_opacity(any_device, is_premultiplied):
    colors = make_textured_image((37, 53, 3), "u16")
    alpha = np.random.default_rng(0).integers(1000, 65536, (37, 53, 1), np.uint16)
    scale = alpha / 65535 if is_premultiplied else 1
    image = np.dstack([(colors * scale).astype(np.uint16), alpha])
    output = oclfilter.Filter("bilateral:sigma=1.5", device=any_device).with_alpha(image, is_premultiplied)
    expected = compute_bilateral(image[..., :3] / scale, 1.5, 6553.5, 3, alpha / 65535) * scale
    assert np.abs(output[..., :3] - expected).max() <= 1
    np.testing.assert_array_equal(output[..., 3:], alpha)


def test_transparent_pixel_keeps_its_color(any_device):
    image = make_textured_image((9, 40, 4))
    image[4, :, 3] = 0
    output = oclfilter.Filter("bilateral:sigma=1.5,offset=9", device=any_device).with_alpha(image)
    np.testing.assert_array_equal(output[4], image[4])


def test_too_many_channels_are_rejected():
    with pytest.raises(oclfilter.UsageError, match="at most 256 channels, got 257"):
        oclfilter.apply(np.zeros((2, 2, 257), np.uint8), "bilateral")


def test_option_names_use_dashes(run_cli):
    assert run_cli("bilateral", "in.png", "out.png", "--sigma-range", "30", "--radius", "2") == (0, "", [])
    status, _, (message,) = run_cli("bilateral", "in.png", "other.png", "--radius", "51")
    assert (status, message) == (2, "oclfilter: radius: expected an integer from 1 to 50, got '51'")
