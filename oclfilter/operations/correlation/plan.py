"""The plan of a correlation: its passes, and the range of each sum."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

from ...ir.dtypes import Interval
from ...ir.reduction import ReductionPlan
from .matrix import Combiner, Grid, Vector, flatten_weights

# A kernel may add this many floats sequentially, for a dense matrix and for a row or a column.
# Longer sums use blocked summation: see `get_block_length`.
MAX_SEQUENTIAL_TERMS, MAX_SEQUENTIAL_LINE_TERMS = 81, 32

Passes = tuple[Grid, ...]


@dataclass(frozen=True, eq=False)
class CorrelationPlan(ReductionPlan):
    """`passes` is one dense pass, or a row pass and a column pass with no rounding between them."""

    passes: Passes
    second_passes: Passes  # of the second matrix, if `combiner` takes two
    combiner: Combiner | None

    @property
    def terms(self) -> tuple[Passes, ...]:
        return (self.passes, self.second_passes) if self.second_passes else (self.passes,)

    @property
    def is_separable(self) -> bool:
        return len(self.passes) == 2

    @property
    def pass_count(self) -> int:
        return len(self.passes)

    @cached_property
    def weight_sum(self) -> Fraction:
        sums = [[sum(map(Fraction, flatten_weights(grid))) for grid in passes] for passes in self.terms]
        return Fraction(sum(map(math.prod, sums)))

    @cached_property
    def weight_l1_norm(self) -> float:
        return sum(
            math.prod(sum(map(abs, flatten_weights(grid))) for grid in passes) for passes in self.terms
        )

    @property
    def error_gain(self) -> float:
        if not self.combiner:
            return 1
        return 1 / 2 if self.combiner.kind == "magnitude" else 1 + 2 * self.combiner.amount

    @cached_property
    def filters_alpha(self) -> bool:
        has_one_sign = all(
            min(weights) >= 0 or max(weights) <= 0 for weights in map(flatten_weights, self.passes)
        )
        return self.weight_sum > 0 and has_one_sign and not self.combiner

    @cached_property
    def columns_first(self) -> Self:
        if len(self.passes) == 1 or len(self.passes[0]) > 1 or len(self.passes[1][0]) > 1:
            return self
        return replace(self, passes=self.passes[::-1], second_passes=self.second_passes[::-1])

    @property
    def transposed(self) -> Self:
        """The row pass remains the first."""
        passes, second_passes = (
            tuple(tuple(zip(*grid, strict=True)) for grid in term[::-1])
            for term in (self.passes, self.second_passes)
        )
        return replace(self, halo=self.halo.transposed, passes=passes, second_passes=second_passes)

    @cached_property
    def coefficients(self) -> Vector:
        """In the order of MAT0, MAT1, ..."""
        return flatten_weights(*self.passes, *self.second_passes)

    @cached_property
    def tap_count(self) -> int:
        return sum(weight != 0 for weight in self.coefficients)

    @cached_property
    def is_box(self) -> bool:
        """Whether there are two passes of equal weights, which in an exact plan must be 1."""
        weights = [set(flatten_weights(grid)) for grid in self.passes]
        is_uniform = [len(distinct) for distinct in weights] == [1, 1] and not self.combiner
        return is_uniform and (0 not in self.coefficients if self.float_type else weights == [{1}, {1}])

    @property
    def tolerance(self) -> float:
        # An unsharp mask's difference may be rounded to either side of its threshold.
        step = self.combiner.amount * self.combiner.threshold if self.combiner else 0
        return super().tolerance + step * self.weight_l1_norm * abs(float(self.gain))

    def propagate_interval(self, samples: Interval) -> list[Interval]:
        intervals = [samples]
        for grid in self.passes:
            intervals.append(compute_sum_interval(list(map(int, flatten_weights(grid))), intervals[-1]))
        return intervals


def compute_sum_interval(weights: list[int], values: Interval) -> Interval:
    products = [values.scale(weight) for weight in weights]
    return Interval(sum(product.low for product in products), sum(product.high for product in products))


def get_block_length(grid: Grid) -> int:
    """Returns the block size for blocked summation, whose error bound grows only as sqrt(term count)."""
    height, width = len(grid), len(grid[0])
    if min(height, width) > 1:
        return width
    return min(height * width, max(16, math.isqrt(height * width)))
