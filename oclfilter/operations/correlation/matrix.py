"""Matrix coefficients, and the factorization of a separable matrix. Imports no NumPy."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from ...ir.numbers import Number

Vector = tuple[Number, ...]
Grid = tuple[Vector, ...]  # rows, top first

MAX_DENSE_SIZE = 101
MAX_SEPARABLE_SIZE = 2001


class Factors(NamedTuple):
    """The rank-1 matrix whose entry [y][x] is column[y] * row[x]."""

    column: Vector
    row: Vector

    def compute_outer_product(self) -> Grid:
        return tuple(tuple(y_weight * x_weight for x_weight in self.row) for y_weight in self.column)


class Combiner(NamedTuple):
    """Computes the value S from a correlation's weighted sums.

    addition    the sum of two matrices' sums
    magnitude   their Euclidean norm
    unsharp     c + amount * (c - sum) for the center sample c; or c, if |c - sum| < threshold
    """

    kind: Literal["addition", "magnitude", "unsharp"]
    amount: Number = 0
    threshold: Number = 0


@dataclass(frozen=True)
class Matrix:
    """Coefficients in correlation order: any `flip` has been applied.

    `grid` is None if only `factors` were specified, as their product can have four million entries.
    """

    grid: Grid | None
    factors: Factors | None

    @classmethod
    def from_factors(cls, column: Vector, row: Vector) -> "Matrix":
        return cls(None, Factors(column, row))

    @cached_property
    def shape(self) -> tuple[int, int]:
        if self.factors:
            return len(self.factors.column), len(self.factors.row)
        return len(self.dense), len(self.dense[0])

    @cached_property
    def dense(self) -> Grid:
        if self.grid:
            return self.grid
        assert self.factors
        return self.factors.compute_outer_product()

    @cached_property
    def weight_sum(self) -> Number:
        if self.grid:
            return _sum_exactly(flatten_weights(self.grid))
        assert self.factors
        return _sum_exactly(self.factors.column) * _sum_exactly(self.factors.row)


def flatten_weights(*grids: Grid) -> Vector:
    """Returns the weights of all `grids` in row-major order."""
    return tuple(weight for grid in grids for row in grid for weight in row)


def is_integral(grid: Grid) -> bool:
    return all(isinstance(weight, int) for weight in flatten_weights(grid))


def factorize_grid(grid: Grid) -> Factors | None:
    """Returns the factors of a rank-1 matrix, or None. An integer matrix gets integer factors."""
    pivot_row = max(grid, key=lambda row: max(map(abs, row)))
    pivot = max(range(len(pivot_row)), key=lambda x: abs(pivot_row[x]))
    if pivot_row[pivot] == 0:
        return Factors((0,) * len(grid), pivot_row)
    if is_integral(grid):
        # Every row of a rank-1 integer matrix is an integer multiple of the row whose GCD is 1.
        divisor = math.gcd(*map(int, pivot_row)) * (-1 if sum(pivot_row) < 0 else 1)
        unit_row = tuple(weight // divisor for weight in pivot_row)
        factors = Factors(tuple(row[pivot] // unit_row[pivot] for row in grid), unit_row)
        return factors if factors.compute_outer_product() == grid else None
    factors = Factors(tuple(row[pivot] / pivot_row[pivot] for row in grid), pivot_row)
    # An outer product that was computed in float64 has rank 1 only to within its rounding error.
    is_match = all(
        math.isclose(actual, expected, rel_tol=1e-13)
        for rows in zip(factors.compute_outer_product(), grid, strict=True)
        for actual, expected in zip(*rows, strict=True)
    )
    return factors if is_match else None


def _sum_exactly(weights: Vector) -> Number:
    return sum(weights) if is_integral((weights,)) else math.fsum(weights)
