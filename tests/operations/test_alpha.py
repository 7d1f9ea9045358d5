"""Alpha weighting in matrix filters."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import oclfilter
from support.oracle import (
    BORDERS,
    ROUNDINGS,
    compute_expected,
    compute_expected_with_alpha,
    compute_sums,
    make_random_image,
)

BLUR = [[1, 2, 1], [2, 4, 2], [1, 2, 1]]
SHARPEN = [[0, -1, 0], [-1, 5, -1], [0, -1, 0]]


def apply_with_alpha(image, matrix, premultiplied=False, **options):
    return oclfilter.Filter(matrix, **options).with_alpha(image, premultiplied)


def divide_and_saturate(numerators, denominators, max_value):
    """Divides exactly, and rounds half up. A denominator of 0 is treated as 1."""

    def divide_scalars(numerator, denominator):
        return ROUNDINGS["nearest"](Fraction(numerator, denominator or 1))

    return np.frompyfunc(divide_scalars, 2, 1)(numerators, denominators).clip(0, max_value)


@pytest.mark.parametrize("depth", ["u8", "u16"])
@pytest.mark.parametrize("matrix", [BLUR, np.add(BLUR, 10**6), SHARPEN])
def test_colors_are_weighted_by_alpha_and_rounded_once(depth, matrix):
    image = make_random_image((12, 14, 4), depth)
    image[:5, :5, 3] = 0
    max_value, weight_sum = np.iinfo(image.dtype).max, int(np.sum(matrix))
    colors, alpha = image[..., :3].astype(np.int64), image[..., 3:].astype(np.int64)
    color_sums, alpha_sums = compute_sums(colors * alpha, matrix), compute_sums(alpha, matrix)
    if matrix is SHARPEN:
        composited_sums = color_sums + colors * (max_value * weight_sum - alpha_sums)
        expected_colors, expected_alpha = divide_and_saturate(composited_sums, max_value, max_value), alpha
    else:
        expected_colors = divide_and_saturate(color_sums, alpha_sums, max_value)
        expected_alpha = divide_and_saturate(alpha_sums, weight_sum, max_value)
    expected = np.dstack([np.where(expected_alpha, expected_colors, colors), expected_alpha])
    np.testing.assert_array_equal(apply_with_alpha(image, matrix), expected)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("matrix", ["blur", "edge", "sobel-x", [[0.3, 1 / np.pi]]])
def test_color_of_transparent_pixels_does_not_affect_visible_output(matrix, border):
    image = make_random_image((12, 14, 4))
    modified_image = image.copy()
    modified_image[image[..., 3] == 0, :3] ^= 0xAA
    expected = apply_with_alpha(image, matrix, border=border)
    actual = apply_with_alpha(modified_image, matrix, border=border)
    is_visible = expected[..., 3] > 0
    assert is_visible.any()
    np.testing.assert_array_equal(actual[is_visible], expected[is_visible])


@pytest.mark.parametrize(("depth", "max_alpha"), [("same", 255), ("u16", 65535), ("f32", 1)])
def test_opaque_rgba_output_equals_rgb_output(depth, max_alpha):
    colors = make_random_image((12, 14, 3))
    image = np.dstack([colors, np.full((12, 14), 255, np.uint8)])
    options = {"border": "constant", "depth": depth, "device": "reference"}
    expected = np.dstack([oclfilter.apply(colors, "edge", **options), np.full((12, 14), max_alpha)])
    np.testing.assert_array_equal(apply_with_alpha(image, "edge", **options), expected)
    image[0, 0, 3] = 0  # one transparent pixel affects only the windows that contain it
    np.testing.assert_array_equal(apply_with_alpha(image, "edge", **options)[2:], expected[2:])


def test_independent_alpha_is_filtered_like_a_color_channel():
    image = make_random_image((12, 14, 4))
    actual = apply_with_alpha(image, BLUR, alpha="independent")
    np.testing.assert_array_equal(actual, compute_expected(image, BLUR))


def test_premultiplied_color_above_alpha_is_blurred(device):
    image = np.array([[[0, 0], [200, 0], [0, 0]]], np.uint8)
    actual = apply_with_alpha(image, [[1, 2, 1]], premultiplied=True, device=device)
    assert actual.tolist() == [[[50, 0], [100, 0], [50, 0]]]


def test_amplified_premultiplied_color_is_clamped_to_alpha(device):
    image = np.array([[[60, 100]]], np.uint8)
    actual = apply_with_alpha(image, [[3]], premultiplied=True, scale=1, device=device)
    assert actual.tolist() == [[[100, 100]]]


def test_nan_in_transparent_pixel_does_not_propagate(any_device):
    image = np.ones((3, 40, 2), np.float32)
    image[1, 20] = np.nan, 0
    actual = apply_with_alpha(image, BLUR, device=any_device)
    np.testing.assert_allclose(actual[..., 0], 1, rtol=1e-6)


def test_large_separable_matrix_is_weighted_by_alpha(any_device):
    image = make_random_image((4, 37, 4))
    triangle_filter = {"row": [*range(1, 151), *range(151, 0, -1)], "column": [1, 2, 1]}
    expected = apply_with_alpha(image, triangle_filter, device="reference")
    np.testing.assert_array_equal(apply_with_alpha(image, triangle_filter, device=any_device), expected)


@pytest.mark.parametrize(("depth", "gain"), [("same", 1), ("u16", 257)])
def test_undefined_border_region_copies_color_and_alpha(depth, gain):
    image = make_random_image((5, 6, 4))
    actual = apply_with_alpha(image, BLUR, border="undefined", depth=depth)
    np.testing.assert_array_equal(actual[0], image[0] * np.uint16(gain))
    expected_interior = apply_with_alpha(image, BLUR, border="crop", depth=depth)
    np.testing.assert_array_equal(actual[1:-1, 1:-1], expected_interior)


@pytest.mark.parametrize("is_opaque", [False, True])
def test_alpha_weighting_is_skipped_only_for_opaque_images(run_cli, is_opaque):
    image = make_random_image((5, 6, 4))
    if is_opaque:
        image[..., 3] = 255
    Image.fromarray(image).save("in.png")
    _, _, stderr_lines = run_cli("blur", "in.png", "out.png", "-fv", "--device", "cpu")
    assert ("kernel direct:" if is_opaque else "kernel direct, weighted by alpha:") in stderr_lines[1]


@pytest.mark.parametrize("weight_sum", [255, 256, 257, 32768, 66051])
def test_weighted_means_are_exact_near_float32_and_uint32_limits(device, weight_sum):
    """The sums exceed 2^24 from a `weight_sum` of 259, and 2^32 from 66052.

    Nearly constant alpha and nearly equal colors produce quotients close to rounding ties.
    """
    matrix = [[weight_sum // 2, 1, weight_sum - weight_sum // 2 - 1]]
    image = make_random_image((3, 150, 4))
    image[0] |= 254
    image[1, :, :3] |= 252
    image[2, :, 3] %= 3
    actual = apply_with_alpha(image, matrix, device=device)
    np.testing.assert_array_equal(actual, compute_expected_with_alpha(image, matrix))
