"""Dense matrices that are large enough for the FFT kernel variants."""

import numpy as np
import pytest

import oclfilter
from support.oracle import assert_matches_oracle, make_random_image


@pytest.mark.parametrize(
    ("matrix_shape", "depth", "channel_count", "divisor"),
    [
        ((19, 24), "u8", 3, 1),
        ((101, 60), "u16", 1, 1),
        ((30, 17), "s16", 2, np.pi),
        ((21, 21), "f32", 1, np.pi),
    ],
)
def test_large_dense_matrix_matches_oracle(any_device, matrix_shape, depth, channel_count, divisor):
    integer_matrix = np.random.default_rng(0).integers(-99, 200, matrix_shape)
    matrix = integer_matrix if divisor == 1 else integer_matrix / divisor
    for image_shape, border in (((1, 1), "reflect"), ((5, 300), "constant"), ((330, 6), "wrap")):
        image = make_random_image((*image_shape, channel_count), depth)
        if depth == "f32":
            image[:100, :150] *= 0  # a window of signed zeros must give exactly 0
        actual = oclfilter.apply(image, matrix, border=border, device=any_device)
        assert_matches_oracle(actual, image, matrix, border=border)


def test_nan_or_outlier_affects_only_the_windows_that_contain_it(any_device):
    matrix = np.random.default_rng(0).integers(-99, 200, (21, 21)) / np.pi
    image = make_random_image((60, 150), "f32")
    image[5, 10] = 1e30
    assert_matches_oracle(oclfilter.apply(image, matrix, device=any_device), image, matrix)
    image[30, 100] = np.nan
    assert np.isnan(oclfilter.apply(image, matrix, device=any_device)).sum() == np.count_nonzero(matrix)


def test_fft_error_does_not_affect_regions_of_zero_float_alpha(any_device):
    matrix = np.random.default_rng(0).random((17, 19))
    image = np.abs(make_random_image((30, 70, 2), "f32"))
    image[..., 1] = image[..., 1].clip(0, 1)
    image[:, :41, 1] = 0
    actual = oclfilter.Filter(matrix, device=any_device).with_alpha(image)
    expected = oclfilter.Filter(matrix, device="reference").with_alpha(image)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
