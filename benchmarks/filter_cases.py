"""Benchmark cases for the filters with parameters, and the verification of their outputs."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal

DEFAULT_IMAGE_SIZE = 3840, 2160
_RANK_FILTERS = {
    "median": ndimage.median_filter,
    "erode": ndimage.minimum_filter,
    "dilate": ndimage.maximum_filter,
}
_CHECKED_HEIGHT, _CHECKED_WIDTH = 40, 300


class FilterCase(NamedTuple):
    filter: str
    parameter: object = None  # the sigma, the window size, or the matrix of "dense"

    @property
    def name(self):
        suffix = len(self.parameter) if self.filter == "dense" else self.parameter
        return f"{self.filter} {suffix}" if suffix else self.filter

    @property
    def spec(self):
        """The `filter` argument of `oclfilter.apply`."""
        if self.filter == "dense":
            return self.parameter
        key = "sigma" if self.filter in ("blur", "unsharp") else "size"
        return f"{self.filter}:{key}={self.parameter}" if self.parameter else self.filter

    @property
    def window_size(self):
        if self.filter in ("blur", "unsharp"):
            return 2 * math.ceil(3 * self.parameter) + 1
        return len(self.parameter) if self.filter == "dense" else self.parameter or 3

    @property
    def gaussian_weights(self):
        weights = signal.windows.gaussian(self.window_size, self.parameter)
        return np.float32(weights / weights.sum())


_PARAMETERS_BY_FILTER = {
    "blur": (1.5, 5, 20),
    "box": (5, 21, 101),
    "median": (3, 5, 9),
    "erode": (3, 7, 21),
    "dilate": (3, 7, 21),
}
FILTER_CASES = [
    *(FilterCase(name, value) for name, values in _PARAMETERS_BY_FILTER.items() for value in values),
    FilterCase("sobel"),
    FilterCase("unsharp", 1),
]
CHAINS = [
    [FilterCase("blur", 2), FilterCase("sobel"), FilterCase("dilate", 3)],
    [FilterCase("median", 3), FilterCase("box", 5), FilterCase("unsharp", 1)],
]


def _make_dense_case(size):
    """The weights are fractional, have no symmetry, and sum to 1."""
    matrix = np.random.default_rng(size).random((size, size))
    return FilterCase("dense", matrix / matrix.sum())


DENSE_CASES = [_make_dense_case(size) for size in (15, 21, 31, 51, 75, 101)]


def _compute_expected(case, image):
    """Returns SciPy's float64 result, of shape (height, width, channels)."""
    samples, options = np.atleast_3d(image).astype(float), {"mode": "nearest", "axes": (0, 1)}
    if case.filter in _RANK_FILTERS or case.filter == "box":
        return _RANK_FILTERS.get(case.filter, ndimage.uniform_filter)(samples, case.parameter, **options)
    if case.filter == "sobel":
        sobel_x = np.outer([1, 2, 1], [-1, 0, 1])
        return np.hypot(*(ndimage.correlate(samples, matrix, **options) for matrix in (sobel_x, sobel_x.T)))
    radius = case.window_size // 2
    if case.filter == "dense":
        padded = np.pad(samples, [(radius,), (radius,), (0,)], "edge")
        return signal.fftconvolve(padded, case.parameter[::-1, ::-1, None], "valid", axes=(0, 1))
    blurred = ndimage.gaussian_filter(samples, case.parameter, radius=radius, **options)
    return blurred if case.filter == "blur" else 2 * samples - blurred


def check_filter_outputs(case, image, output, peer_output):
    """Compares the top left and bottom right corners of `output` with SciPy's, then checks `peer_output`."""
    is_float = image.dtype.kind == "f"
    tolerance = 1e-5 * image.max() if is_float else 0 if case.filter in _RANK_FILTERS else 1
    height, width = _CHECKED_HEIGHT + case.window_size, _CHECKED_WIDTH + case.window_size
    for corner, stride in ((np.s_[:height, :width], 1), (np.s_[-height:, -width:], -1)):
        expected, actual = _compute_expected(case, image[corner]), np.atleast_3d(output[corner])
        if not is_float:
            expected = expected.clip(0, np.iinfo(image.dtype).max)
        error = np.abs(actual - expected)[::stride, ::stride][:_CHECKED_HEIGHT, :_CHECKED_WIDTH].max()
        if not error <= tolerance:
            raise SystemExit(f"{case.name}: output differs from SciPy's by {error}, tolerance is {tolerance}")
    check_peer_output(case.name, output, peer_output)


def check_peer_output(name, output, peer_output):
    """Checks that the peer applied the same filter, by the 75th percentile of the absolute difference."""
    if output.dtype.kind == "u" and peer_output.dtype != output.dtype:
        # NPP's gradient magnitudes have a wider type, and do not saturate.
        peer_output = np.minimum(peer_output, np.float32(np.iinfo(output.dtype).max))
    samples, peer_samples = (
        np.float32(array[:: max(1, len(array) // 50)]).ravel() for array in (output, peer_output)
    )
    error, tolerance = np.quantile(np.abs(samples - peer_samples), 0.75), 0.02 * samples.max()
    if error > tolerance:
        raise SystemExit(f"{name}: the peer's output differs by {error}, tolerance is {tolerance}")
