"""The NumPy reference of correlation."""

import numpy as np

from ...ir.alpha import get_alpha_weighting
from ...ir.dtypes import NDArray
from ..conversion import (
    blend_over_center,
    convert_output,
    convert_weighted_output,
    get_window_centers,
    premultiply_colors,
    widen_values,
)
from .matrix import Grid
from .plan import CorrelationPlan


def compute_correlation(plan: CorrelationPlan, padded: NDArray) -> NDArray:
    if plan.alpha:
        return _compute_weighted(plan, widen_values(plan, padded))
    sums = _compute_sums(plan, padded)
    if not plan.combiner:
        return convert_output(plan, sums[0])
    weight_sum, centers = float(plan.weight_sum), widen_values(plan, get_window_centers(plan, padded))
    return convert_output(plan, _combine_sums(plan, sums, centers * weight_sum, weight_sum))


def _compute_weighted(plan: CorrelationPlan, padded: NDArray) -> NDArray:
    centers, sums = get_window_centers(plan, padded), _compute_sums(plan, premultiply_colors(plan, padded))
    if plan.filters_alpha:
        return convert_weighted_output(plan, sums[0], centers)
    opaque_sum = get_alpha_weighting(plan).opaque_sum
    unit_sum = centers[..., -1:] * float(plan.weight_sum) if plan.alpha == "premultiplied" else opaque_sum
    blended = [blend_over_center(plan, term, centers) for term in sums]
    return convert_weighted_output(
        plan, _combine_sums(plan, blended, centers * opaque_sum, unit_sum), centers
    )


def _compute_sums(plan: CorrelationPlan, padded: NDArray) -> list[NDArray]:
    """Returns one array for each term. The terms of an addition are already added."""
    terms = []
    for passes in plan.terms:
        sums = padded
        for grid, sum_type in zip(passes, plan.get_sum_types(), strict=True):
            sums = _correlate_grid(sums.astype(np.float64 if plan.float_type else sum_type.dtype), grid)
        terms.append(widen_values(plan, sums))
    return [terms[0] + terms[1]] if plan.combiner and plan.combiner.kind == "addition" else terms


def _correlate_grid(values: NDArray, grid: Grid) -> NDArray:
    height, width = values.shape[0] - len(grid) + 1, values.shape[1] - len(grid[0]) + 1
    sums = np.zeros((height, width, values.shape[2]), values.dtype)
    for y, row in enumerate(grid):
        for x, weight in enumerate(row):
            if weight:
                sums += values[y : y + height, x : x + width] * np.asarray(weight).astype(values.dtype)
    return sums


def _combine_sums(
    plan: CorrelationPlan, sums: list[NDArray], centers: NDArray, unit_sum: NDArray | float
) -> NDArray:
    """The reference of correlation/combine_sums.cl. `unit_sum` is the sum of a window of ones."""
    if len(sums) == 2:
        magnitudes: NDArray = np.hypot(*sums)
        return magnitudes
    if not plan.combiner or plan.combiner.kind != "unsharp":
        return sums[0]
    differences = centers - sums[0]
    is_below_threshold = np.abs(differences) < plan.combiner.threshold * unit_sum
    return np.where(is_below_threshold, centers, centers + plan.combiner.amount * differences)
