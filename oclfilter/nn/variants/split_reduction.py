"""The split reduction (split-K) that all GPU weight gradient variants use."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...ir.kernel import Defines
from ...ir.launch import Launch
from ...utils.integers import ceil_div
from .base import GradientVariant, compute_balanced_size

# In terms per sum. Blocked summation slows a shorter split by up to 40% and gains it little precision.
_LONG_SPLIT_THRESHOLD = 1280
_MAX_ITERATION_COUNT = 1024  # per work-group, because the total of many summation blocks loses precision too


class ReductionGrid(NamedTuple):
    local_size: int
    groups_per_range: float  # the work-groups that cover all weights; fractional if ranges share a work-group
    total_iteration_count: int  # the loop iterations that cover all output positions


class SplitReductionGradient(GradientVariant):
    """Divides the loop over the output positions into ranges that run in parallel.

    The number of ranges is chosen to give each compute unit about `waves` work-groups.
    """

    @property
    @abstractmethod
    def grid(self) -> ReductionGrid: ...

    @property
    @abstractmethod
    def terms_per_iteration(self) -> int:
        """The number of products that one iteration adds to each sum."""

    def get_defines(self) -> Defines:
        has_long_splits = self.iteration_count * self.terms_per_iteration > _LONG_SPLIT_THRESHOLD
        return super().get_defines() | {"HAS_LONG_SPLITS": int(has_long_splits)}

    @cached_property
    def iteration_count(self) -> int:
        """The number of iterations in one range."""
        _, groups_per_range, total_iteration_count = self.grid
        range_count = max(1, int(self.schedule["waves"] * self.target.compute_units / groups_per_range))
        max_iteration_count = min(ceil_div(total_iteration_count, range_count), _MAX_ITERATION_COUNT)
        return compute_balanced_size(total_iteration_count, max_iteration_count)

    @cached_property
    def range_count(self) -> int:
        return ceil_div(self.grid.total_iteration_count, self.iteration_count)

    @property
    def split_count(self) -> int:
        return self.range_count

    @property
    def launch(self) -> Launch:
        local_size, groups_per_range, _ = self.grid
        global_size = math.ceil(self.range_count * groups_per_range) * local_size
        return Launch("conv_weight_gradient", global_size, local_size, (np.int32(self.iteration_count),), 0)
