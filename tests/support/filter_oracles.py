"""Float64 SciPy oracles for the linear, gradient and rank filters. They share no code with oclfilter."""

import math

import numpy as np
from scipy import ndimage

from support.oracle import MAX_VALUES, get_depth_name, pad_image

RANK_FILTERS = {
    "median": ndimage.median_filter,
    "erode": ndimage.minimum_filter,
    "dilate": ndimage.maximum_filter,
}
SIGNED_FILTERS = ("log", "dog")
_GRADIENT_SMOOTHING_WEIGHTS = {"sobel": [1, 2, 1], "scharr": [3, 10, 3]}


def get_window_shape(name, sigma=1, sigma2=0, size=3, **_):
    """Returns [height, width]."""
    if name in ("blur", "unsharp", "dog", "log"):
        max_sigma = max(sigma, sigma2 or 1.6 * sigma) if name == "dog" else sigma
        radius_in_sigmas = 4 if name == "log" else 3
        return [2 * math.ceil(radius_in_sigmas * axis_sigma) + 1 for axis_sigma in _convert_to_yx(max_sigma)]
    return list(_convert_to_yx(size))


def get_default_offset(image, name):
    """Returns half of the range for a signed filter on unsigned samples, and 0 otherwise."""
    if name in SIGNED_FILTERS and image.dtype.kind == "u":
        return (MAX_VALUES[get_depth_name(image)] + 1) // 2
    return 0


def compute_expected_filter(image, name, border="replicate", border_value=0, **parameters):
    """Returns the values before rounding, offset and saturation. Treats `undefined` as `replicate`."""
    window_shape = get_window_shape(name, **parameters)
    padded = pad_image(image.astype(float), window_shape, border, border_value)
    return _remove_padding(_apply_scipy_filter(padded, name, **parameters), window_shape)


def compute_expected_filter_with_alpha(
    image, name, premultiplied=False, border="replicate", border_value=0, **parameters
):
    """Returns the colors for a filter that preserves alpha.

    Each window is composited over the color of its center pixel, and then filtered.
    """
    window_height, window_width = window_shape = get_window_shape(name, **parameters)
    colors = pad_image(image[..., :-1].astype(float), window_shape, border, border_value)
    opacities = pad_image(image[..., -1:] / MAX_VALUES[get_depth_name(image)], window_shape, border, 1)
    premultiplied_colors = colors if premultiplied else colors * opacities
    center_colors = _remove_padding(colors, window_shape)
    center_opacities = _remove_padding(opacities, window_shape)
    expected = center_colors.copy()
    for y, x in np.argwhere(center_opacities[..., 0] > 0):
        premultiplier = center_opacities[y, x] if premultiplied else 1
        window = np.s_[y : y + window_height, x : x + window_width]
        background = center_colors[y, x] / premultiplier
        composite = premultiplied_colors[window] + background * (1 - opacities[window])
        filtered = _apply_scipy_filter(composite, name, **parameters)
        expected[y, x] = premultiplier * filtered[window_height // 2, window_width // 2]
    return expected


def assert_within_tolerance(actual, expected, name, max_magnitude=None):
    """Asserts that the error is within the tolerance of the filter `name`.

    For integer samples, that is correct rounding for the rank and box filters, and 1 for the others.
    For float samples, it is 1e-5 times `max_magnitude`.
    """
    assert actual.shape == expected.shape
    if actual.dtype.kind == "f":
        assert np.abs(actual - expected).max() <= 1e-5 * max_magnitude
        return
    limits = np.iinfo(actual.dtype)
    errors = np.abs(actual - expected.clip(limits.min, limits.max))
    assert errors.max() <= (0.500001 if name in (*RANK_FILTERS, "box") else 1)


def assert_matches_filter_oracle(actual, image, name, **options):
    """Asserts that `actual` is `image` filtered with `options`, the filter's parameters and its border."""
    expected = compute_expected_filter(image, name, **options) + get_default_offset(image, name)
    if options.get("border") == "undefined":  # the border region is a copy of the input
        interior = _get_interior(image, get_window_shape(name, **options))
        filtered, expected = expected, image.astype(float)
        expected[interior] = filtered[interior]
    assert actual.dtype == image.dtype
    assert_within_tolerance(actual, expected, name, np.abs(image).max(initial=9.0))


def _apply_scipy_filter(image, name, sigma=1, sigma2=0, size=3, amount=1, threshold=0):
    """Only the outputs whose window is inside `image` are valid."""
    if name in RANK_FILTERS or name == "box":
        return RANK_FILTERS.get(name, ndimage.uniform_filter)(image, _convert_to_yx(size), axes=(0, 1))
    if name in _GRADIENT_SMOOTHING_WEIGHTS:
        x_matrix = np.outer(_GRADIENT_SMOOTHING_WEIGHTS[name], [-1, 0, 1])
        return np.hypot(*(ndimage.correlate(image, matrix[..., None]) for matrix in (x_matrix, x_matrix.T)))
    if name == "log":
        # SciPy's weights do not sum to exactly 0. oclfilter subtracts a multiple of the Gaussian so they do.
        options = {"sigma": sigma, "radius": math.ceil(4 * sigma), "axes": (0, 1)}
        laplacian = ndimage.gaussian_laplace(image, **options)
        weight_sum = ndimage.gaussian_laplace(np.ones((1, 1)), **options).item()
        return sigma**2 * (laplacian - weight_sum * ndimage.gaussian_filter(image, **options))
    blurred = _apply_gaussian(image, sigma)
    if name == "unsharp":
        difference = image - blurred
        return image + amount * difference * (np.abs(difference) >= threshold)
    return blurred - _apply_gaussian(image, sigma2 or 1.6 * sigma) if name == "dog" else blurred


def _apply_gaussian(image, sigma):
    sigmas = _convert_to_yx(sigma)
    radii = [math.ceil(3 * axis_sigma) for axis_sigma in sigmas]
    return ndimage.gaussian_filter(image, sigmas, radius=radii, axes=(0, 1))


def _convert_to_yx(value):
    """Converts a number or an (x, y) pair to NumPy's axis order."""
    return np.broadcast_to(value, 2)[::-1]


def _get_interior(image, window_shape):
    """Returns the slices of the pixels whose window is inside `image`."""
    return tuple(
        slice(window_size // 2, max(0, image_size - (window_size - 1) // 2))
        for window_size, image_size in zip(window_shape, image.shape[:2], strict=True)
    )


def _remove_padding(padded, window_shape):
    return padded[_get_interior(padded, window_shape)]
