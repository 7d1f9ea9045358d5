"""The Gaussian, box and motion blurs, and the unsharp mask."""

import math

import numpy as np
import pytest
from scipy import ndimage, signal

import oclfilter
from oclfilter.filters.parsing import parse_steps
from oclfilter.operations.correlation.fir_design import design_fir
from support.filter_oracles import (
    assert_matches_filter_oracle,
    assert_within_tolerance,
    compute_expected_filter,
)
from support.oracle import MAX_VALUES, make_random_image

MAX_FIR_ERROR = 0.245  # in u8 units


def parse_matrix(spec):
    (graph,) = parse_steps(spec)
    (node,) = graph.nodes
    return node.operation.matrix


def make_rectangles_image(radius, depth):
    """Returns noise with black and white rectangles of about `radius`. A blur makes plain noise uniform."""
    rng = np.random.default_rng(radius)
    image = make_random_image((2 * radius + 9, 2 * radius + 40, 1), depth)
    for _ in range(12):
        top, left, height, width = rng.integers(0, radius + 9, 4)
        image[top : top + height, left : left + width] = rng.choice([0, MAX_VALUES[depth]])
    return image


def compute_gaussian_with_fft(image, sigma):
    weights = signal.windows.gaussian(2 * math.ceil(3 * sigma) + 1, sigma)
    padded = np.pad(image[..., 0].astype(float), len(weights) // 2, "edge")
    return signal.fftconvolve(padded, np.outer(weights, weights) / weights.sum() ** 2, "valid")[..., None]


def compute_impulse_response(design):
    stages = [fir.weights / 2**fir.weight_bits for fir in (design.sparse_fir, design.triangle_fir) if fir]
    return np.convolve(*stages) if design.triangle_fir else stages[0]


@pytest.mark.parametrize("step", ["blur:sigma=11", "box:size=25", "motion:length=30,angle=50"])
def test_blur_averages_alpha_and_weights_colors_by_it(device, step):
    image = make_random_image((20, 45, 4))
    image[:, :30, 3] = 0
    actual = oclfilter.Filter(step, device=device).with_alpha(image)
    weights = np.array(parse_matrix(step).dense, float)[..., None]
    weights /= weights.sum()
    alpha = image[..., 3:].astype(float)
    expected_alpha = ndimage.correlate(alpha, weights, mode="nearest")
    premultiplied_colors = ndimage.correlate(image[..., :3] * alpha, weights, mode="nearest")
    assert np.abs(actual[..., 3:] - expected_alpha).max() <= 1
    is_visible = actual[..., 3] > 0
    expected_colors = premultiplied_colors[is_visible] / expected_alpha[is_visible]
    assert np.abs(actual[is_visible][:, :3] - expected_colors).max() <= 1


@pytest.mark.parametrize("depth", ["u8", "u16"])
@pytest.mark.parametrize("sigma", [0.3, 3.3, 3.4, 8.4, 8.7, 9.6, 10.1, 15, 16, 60, 150, 300])
def test_gaussian_error_is_at_most_1_on_both_sides_of_each_algorithm_threshold(device, sigma, depth):
    max_radius = 30 if device.name == "reference" else 300
    image = make_rectangles_image(min(math.ceil(3 * sigma), max_radius), depth)
    blur = oclfilter.Filter("blur", sigma=sigma, device=device)
    assert_within_tolerance(blur(image), compute_gaussian_with_fft(image, sigma), "blur")
    for value in (1, MAX_VALUES[depth] // 3, MAX_VALUES[depth]):
        assert (blur(np.full((2, 40), value, image.dtype)) == value).all()


def test_every_sigma_has_a_fixed_point_fir_within_the_error_bound():
    """The worst-case error of each of the two passes is at most 0.25, so their sum is at most 0.5."""
    for sigma in np.geomspace(0.3, 300, 200):
        gaussian = parse_matrix(f"blur:sigma={sigma}").factors.row
        design = design_fir(gaussian, MAX_FIR_ERROR)
        impulse_response = compute_impulse_response(design)
        assert impulse_response.sum() == 1
        assert design.sparse_fir.weights.min() >= 0
        weight_error, rounding_error = 255 * (impulse_response - gaussian).clip(0).sum(), 2 / 128
        assert weight_error + rounding_error <= 0.25
        assert design.tap_count < 130


@pytest.mark.parametrize("sigma", [16, 60])
def test_fixed_point_gaussian_is_within_tolerance_on_its_worst_case_input(sigma):
    gaussian = parse_matrix(f"blur:sigma={sigma}").factors.row
    impulse_response = compute_impulse_response(design_fir(gaussian, MAX_FIR_ERROR))
    has_positive_error = np.outer(impulse_response, impulse_response) > np.outer(gaussian, gaussian)
    for mask in (has_positive_error, ~has_positive_error):
        image = np.uint8(255) * mask[..., None]
        actual = oclfilter.apply(image, "blur", sigma=sigma, device="cpu")
        assert_within_tolerance(actual, compute_gaussian_with_fft(image, sigma), "blur")


def test_box_of_maximum_size_is_exact(kernel_device):
    image = make_random_image((3, 2100, 1), "u16")
    image[:, :1500] = 65535
    actual = oclfilter.apply(image, "box", size=2001, device=kernel_device)
    assert_matches_filter_oracle(actual, image, "box", size=2001)


def test_motion_matrix_is_a_centered_line_at_a_counterclockwise_angle():
    def make_weights(**parameters):
        return np.array(parse_matrix({"filter": "motion", **parameters}).dense)

    np.testing.assert_array_equal(make_weights(), np.ones((1, 9)))
    np.testing.assert_array_equal(make_weights(length=4, angle=-90), [[1], [2], [2], [2], [1]])
    np.testing.assert_array_equal(make_weights(length=1, angle=33), [[1]])
    for angle in (1, 30, 45, 100, 179):
        weights = make_weights(length=101, angle=angle)
        np.testing.assert_array_equal(weights, weights[::-1, ::-1])
        assert max(weights.shape) <= 101
        # The principal axis of the covariance is the line's direction; its variance is length² / 12.
        y, x = np.indices(weights.shape).reshape(2, -1)
        eigenvalues, eigenvectors = np.linalg.eigh(np.cov([x, -y], fweights=weights.ravel(), bias=True))
        actual_angle = math.degrees(math.atan2(eigenvectors[1, 1], eigenvectors[0, 1])) % 180
        assert actual_angle == pytest.approx(angle, abs=0.3)
        assert math.sqrt(12 * eigenvalues[1]) == pytest.approx(101, abs=1)


@pytest.mark.parametrize("depth", ["u8", "f32"])
def test_unsharp_threshold_precision_is_independent_of_output_depth(device, depth):
    image = np.random.default_rng(0).integers(60_000, 65_536, (1000, 1500, 1), np.uint16)
    actual = oclfilter.apply(image, "unsharp", threshold=1500, depth=depth, device=device)
    expected = compute_expected_filter(image, "unsharp", threshold=1500) / (257 if depth == "u8" else 1)
    assert_within_tolerance(actual, expected, "unsharp", 65_535)
