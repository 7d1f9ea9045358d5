"""Benchmark cases for matrices of 3x3 to 9x9, and the verification of their outputs."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .inputs import DTYPES

MATRIX_SIZES = (3, 5, 7, 9)
_CHECKED_STRIP_HEIGHT = 16


class MatrixCase(NamedTuple):
    name: str
    matrix: np.ndarray
    scale: float
    factors: tuple | None = None  # the column and the row, whose outer product is `matrix / scale`
    depth: str = "same"
    sigma: float = 0  # of a sampled Gaussian; 0 for a binomial

    @property
    def spec(self):
        """The `filter` argument of `oclfilter.apply`."""
        return {"matrix": self.matrix, "scale": self.scale}

    @property
    def normalized_matrix(self):
        return (self.matrix / self.scale).astype(np.float32)

    @property
    def is_gaussian(self):
        return self.name.startswith("Gaussian")

    def allocate_output(self, image):
        return np.empty(image.shape, DTYPES.get(self.depth, image.dtype))


def iter_matrix_cases(depth="u8", coefficient_type="small"):
    """Dense matrices have no zeros, no symmetry and an odd scale, so that no special case applies.

    `coefficient_type` is "small", "16-bit" or "fractional". Only "small" includes sharpen and Sobel.
    """
    rng = np.random.default_rng(0)
    max_weight = 32 if coefficient_type == "small" else 32767
    nonzero_weights = [weight for weight in range(-max_weight // 2, max_weight + 1) if weight]
    for height, width in (*((size, size) for size in MATRIX_SIZES), (3, 7)):
        candidates = rng.choice(nonzero_weights, (100, height, width))
        # With mostly positive weights, few output samples saturate.
        matrix = next(candidate for candidate in candidates if 2 * candidate.sum() > np.abs(candidate).sum())
        scale = int(matrix.sum()) | 1
        if coefficient_type == "fractional":
            matrix, scale = matrix / (scale + math.pi), 1
        yield MatrixCase(f"dense {height}x{width}", matrix, scale)
    for size in MATRIX_SIZES:
        if coefficient_type == "small":
            sigma, row = 0, np.array([math.comb(size - 1, index) for index in range(size)])
        else:
            sigma = size / 5
            row = np.exp(-0.5 * ((np.arange(size) - size // 2) / sigma) ** 2)
            row = row / row.sum() if coefficient_type == "fractional" else np.rint(181 * row).astype(int)
        factor, scale = (row / row.sum()).astype(np.float32), row.sum().item() ** 2
        yield MatrixCase(f"Gaussian {size}", np.outer(row, row), scale, (factor, factor), sigma=sigma)
    if coefficient_type == "small":
        yield MatrixCase("sharpen", np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0]]), 1)
        factors = np.float32([1, 2, 1]), np.float32([-1, 0, 1])
        output_depth = "s16" if depth == "u8" else "f32"
        yield MatrixCase("Sobel", np.outer(*factors).astype(int), 1, factors, output_depth)


def check_matrix_output(case, image, output):
    """Compares full-width strips at the top, middle and bottom of `output` with SciPy's result."""
    image, output = np.atleast_3d(image), np.atleast_3d(output)
    is_exact = case.matrix.dtype.kind == "i" and output.dtype.kind != "f"
    height, halo = _CHECKED_STRIP_HEIGHT, len(case.matrix)
    for top in (0, len(image) // 2 - height // 2, len(image) - height):
        input_top = max(0, top - halo)
        strip = image[input_top : top + height + halo].astype(np.float64)  # integer sums are exact in float64
        sums = ndimage.correlate(strip, case.matrix[..., None], mode="nearest")[top - input_top :][:height]
        if output.dtype.kind == "f":
            expected = sums / case.scale
            tolerance = 1e-5 * np.abs(case.normalized_matrix).sum() * strip.max()
        else:
            limits = np.iinfo(output.dtype)
            expected = ((2 * sums + case.scale) // (2 * case.scale)).clip(limits.min, limits.max)
            tolerance = 0 if is_exact else 1
        error = np.abs(output[top : top + height] - expected).max()
        if not error <= tolerance:
            raise SystemExit(f"{case.name}: output differs from SciPy's by {error}, tolerance is {tolerance}")


def check_matrix_peer_output(case, output, peer_output):
    """Checks that the peer applied the same filter, allowing for its Gaussian weights and its rounding."""
    rows, peer_rows = (np.float32(array[:: max(1, len(array) // 50)]) for array in (output, peer_output))
    error = np.quantile(np.abs(rows - peer_rows), 0.75)
    tolerance = (0.015 if case.is_gaussian else 0.005) * np.abs(rows).max()
    if error > tolerance:
        raise SystemExit(f"{case.name}: the peer's output differs by {error}, tolerance is {tolerance}")
