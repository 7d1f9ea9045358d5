"""Approximates a smooth blur with an interpolated FIR filter in 16-bit fixed point, and bounds its error.

An interpolated FIR filter is a sparse FIR followed by a triangle FIR that interpolates between the sparse
taps. Intermediate values are u8 units with FRACTION_BITS fraction bits, so the sum of two fits a short.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import SHORT, NDArray
from .matrix import Vector

FRACTION_BITS = 6
_MAX_WEIGHT_BITS = 17  # the product of a weight and an intermediate value then just fits an int
_MIN_SPARSE_TAPS = 24  # fewer do not approximate a Gaussian closely enough


class FixedPointFir(NamedTuple):
    """Symmetric weights that sum to 2**weight_bits. The center weight is even, as it is applied in halves."""

    weights: NDArray
    weight_bits: int


class FirDesign(NamedTuple):
    sparse_fir: FixedPointFir  # dense if there is no triangle_fir
    triangle_fir: FixedPointFir | None
    max_error: float  # worst case, in u8 units

    @property
    def triangle_radius(self) -> int:
        return len(self.triangle_fir.weights) // 2 if self.triangle_fir else 0

    @property
    def tap_count(self) -> int:
        return int(np.count_nonzero(self.sparse_fir.weights)) + 2 * self.triangle_radius


@lru_cache(maxsize=32)
def design_fir(weights: Vector, max_error: float) -> FirDesign | None:
    """Returns the design with the fewest taps within `max_error`, or None if there is none.

    `weights` must be symmetric. The design approximates them after normalization to a sum of 1.
    """
    target = np.array(weights) / sum(weights)
    spacing = min(len(target) // _MIN_SPARSE_TAPS, round((len(target) / 2) ** 0.5) + 1)
    while spacing > 1:
        triangle_fir = _quantize_weights(spacing - np.abs(np.arange(1.0 - spacing, spacing)))
        sparse_fir = _quantize_weights(_fit_sparse_fir(target, triangle_fir, spacing))
        design = _evaluate_design(target, sparse_fir, triangle_fir)
        if design.max_error <= max_error:
            return design
        spacing = spacing * 7 // 8
    design = _evaluate_design(target, _quantize_weights(target), None)
    return design if design.max_error <= max_error else None


def _fit_sparse_fir(target: NDArray, triangle_fir: FixedPointFir, spacing: int) -> NDArray:
    """Fits taps at intervals of `spacing` by least squares.

    The outermost taps are positioned so that their triangles end at the edges of the window.
    """
    radius = (len(target) - len(triangle_fir.weights)) // 2
    distances = sorted({*range(0, radius, spacing), radius})
    sparse_basis = np.zeros((len(distances), 2 * radius + 1))
    for tap_pair, distance in zip(sparse_basis, distances, strict=True):
        tap_pair[[radius - distance, radius + distance]] = 1
    basis = np.array([np.convolve(tap_pair, triangle_fir.weights) for tap_pair in sparse_basis])
    sparse_weights: NDArray = np.linalg.solve(basis @ basis.T, basis @ target).clip(0) @ sparse_basis
    return sparse_weights


def _quantize_weights(weights: NDArray) -> FixedPointFir:
    """Rounds the cumulative sum of `weights`, which keeps the DC gain exactly 1 and does not shift edges."""
    left_weights = weights[: len(weights) // 2] / weights.sum()
    max_weight = max(left_weights.max(initial=0), 0.5 - left_weights.sum())
    bits = min(_MAX_WEIGHT_BITS, int(np.log2((SHORT.interval.high - 1) / max_weight)))
    quantized = np.diff(np.rint(np.cumsum(left_weights) * 2**bits), prepend=0).astype(np.int64)
    return FixedPointFir(np.concatenate([quantized, [2**bits - 2 * quantized.sum()], quantized[::-1]]), bits)


def _evaluate_design(
    target: NDArray, sparse_fir: FixedPointFir, triangle_fir: FixedPointFir | None
) -> FirDesign:
    """Returns the design with its worst-case error.

    The weight errors sum to 0, so the worst input is 255 under the errors of one sign and 0 under the others.
    """
    impulse_response = sparse_fir.weights / 2**sparse_fir.weight_bits
    if triangle_fir:
        impulse_response = np.convolve(impulse_response, triangle_fir.weights / 2**triangle_fir.weight_bits)
    rounding_error = (2 if triangle_fir else 1) / 2 ** (FRACTION_BITS + 1)
    weight_error = 255 * np.abs(impulse_response - target).sum() / 2
    return FirDesign(sparse_fir, triangle_fir, weight_error + rounding_error)
