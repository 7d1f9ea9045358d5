"""The rank filters: median, erosion and dilation."""

import numpy as np
import pytest
from scipy import ndimage

import oclfilter
from support.filter_oracles import RANK_FILTERS, assert_matches_filter_oracle
from support.oracle import BORDERS, make_random_image


@pytest.mark.parametrize("name", RANK_FILTERS)
def test_maximum_size_matches_oracle(device, name):
    noise = make_random_image((2, 110, 1))
    image = ndimage.gaussian_filter(noise, 2) + noise // 64
    actual = oclfilter.apply(image, name, size=101, border="reflect", device=device)
    assert_matches_filter_oracle(actual, image, name, size=101, border="reflect")


@pytest.mark.parametrize("size", [3, 11])
@pytest.mark.parametrize(("name", "quantile"), [("erode", 0), ("median", 0.5), ("dilate", 1)])
def test_nan_sorts_above_every_number(device, name, quantile, size):
    values = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0, -1e-40, 1e-40, 3.4e38, -3.4e38, 1, np.nan])
    image = np.random.default_rng(0).choice(values, (14, 40))
    image[:, 25:] = np.nan
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, size // 2, "edge"), (size, size))
    expected = np.sort(windows.reshape(14, 40, -1))[..., int(quantile * (size * size - 1))]
    np.testing.assert_array_equal(oclfilter.apply(image, name, size=size, device=device), expected)


@pytest.mark.parametrize("border", BORDERS)
def test_alpha_weighting_only_translucent_tiles_equals_weighting_every_pixel(device, border, monkeypatch):
    image = make_random_image((150, 140, 2), "u16")
    image[..., 1] = 65535
    image[[0, 63, 149, 149], [139, 70, 0, 110], 1] = 0, 30_000, 65534, 9
    options = {"border": border, "size": 9, "device": device}
    actual = oclfilter.Filter("median", **options).with_alpha(image)
    monkeypatch.setattr("oclfilter.operations.rank.plan._SLOW_ALPHA_SIZE_THRESHOLD", 101)
    expected = oclfilter.Filter("median", **options).with_alpha(image)
    np.testing.assert_array_equal(actual, expected)
