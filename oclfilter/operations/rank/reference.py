"""The NumPy reference of rank filters."""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...ir.dtypes import NDArray
from ...utils.integers import ceil_div, split_range
from ..conversion import (
    blend_over_center,
    convert_output,
    convert_weighted_output,
    get_window_centers,
    premultiply_colors,
    widen_values,
)
from .plan import RankPlan

_PARTITION_SAMPLES = 1 << 18  # bounds the copy that np.partition makes


def compute_rank(plan: RankPlan, padded: NDArray) -> NDArray:
    if plan.alpha:

        def blend_windows(windows: NDArray) -> NDArray:
            pixels = windows.swapaxes(1, 2)
            centers = pixels[:, [pixels.shape[1] // 2]]
            return blend_over_center(plan, premultiply_colors(plan, pixels), centers).swapaxes(1, 2)

        padded = widen_values(plan, padded)
        selected = _select_by_partition(plan, padded, blend_windows)
        return convert_weighted_output(plan, selected, get_window_centers(plan, padded))
    if plan.rank == "median":
        return convert_output(plan, _select_by_partition(plan, padded, np.asarray))
    select = np.fmin if plan.rank == "minimum" else np.maximum
    for axis in (0, 1):
        padded = reduce(select, np.moveaxis(sliding_window_view(padded, plan.window_size, axis), -1, 0))
    return convert_output(plan, widen_values(plan, padded))


def _select_by_partition(plan: RankPlan, padded: NDArray, transform: Callable[[NDArray], NDArray]) -> NDArray:
    """`transform` is applied first, to windows of shape (pixels, channels, samples)."""
    windows, sample_count = sliding_window_view(padded, plan.window_shape, (0, 1)), plan.window_size**2
    rank_index = {"minimum": 0, "median": sample_count // 2, "maximum": sample_count - 1}[plan.rank]
    selected = widen_values(plan, np.zeros(windows.shape[:3]))
    column_ranges = split_range(
        selected.shape[1], ceil_div(_PARTITION_SAMPLES, sample_count * padded.shape[2])
    )
    for y, columns in product(range(len(selected)), column_ranges):
        samples = windows[y, columns].reshape(-1, padded.shape[2], sample_count)
        selected[y, columns] = np.partition(transform(samples), rank_index)[..., rank_index]
    return selected
