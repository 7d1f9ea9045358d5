"""The gradient magnitudes, the Laplacian of Gaussian and the difference of Gaussians."""

import numpy as np
import pytest
from scipy import ndimage

import oclfilter
from support.filter_oracles import SIGNED_FILTERS, compute_expected_filter
from support.oracle import make_random_image


def test_gradient_magnitude_neither_overflows_nor_underflows(device):
    for factor in (1e-30, 1e-12, 1e17, 1e33):
        image = make_random_image((5, 40, 3), "f32") * np.float32(factor)
        actual = oclfilter.apply(image, "scharr", device=device)
        np.testing.assert_allclose(actual, compute_expected_filter(image, "scharr"), rtol=1e-3)


def test_sobel_of_u8_is_correctly_rounded(device):
    image = make_random_image((60, 200, 1)) // 4
    expected = np.rint(compute_expected_filter(image, "sobel")).clip(0, 255)
    np.testing.assert_array_equal(oclfilter.apply(image, "sobel", device=device), expected)


def test_log_approximates_scipy_gaussian_laplace_times_sigma_squared():
    image = make_random_image((30, 40, 1)).astype(np.float32)
    actual = oclfilter.apply(image, "log", device="reference")
    expected = 4 * ndimage.gaussian_laplace(image, 2, mode="nearest", axes=(0, 1))
    assert np.abs(actual - expected).max() < 0.2


@pytest.mark.parametrize("name", SIGNED_FILTERS)
def test_signed_filter_maps_a_constant_image_to_its_offset(name):
    image = np.full((3, 3), 65535, np.uint16)
    assert (oclfilter.apply(image, name, device="reference") == 32768).all()
