"""Selects a correlation's passes, and integer or floating-point arithmetic."""

import math
from dataclasses import replace
from fractions import Fraction

from ...ir.dtypes import F32, FLOAT
from ...ir.numbers import Number, to_decimal_fraction
from .matrix import MAX_DENSE_SIZE, Factors, Grid, Matrix, flatten_weights, is_integral
from .plan import MAX_SEQUENTIAL_LINE_TERMS, MAX_SEQUENTIAL_TERMS, CorrelationPlan, Passes, get_block_length

_FLOAT_MIN_NORMAL = 2.0**-126
_MAX_DENOMINATOR = 10_000
_BOX_LINE_THRESHOLD = 24  # a longer row or column of equal weights is run as a box, with running sums


def split_into_passes(matrix: Matrix, must_separate: bool) -> Passes:
    """Returns two passes if `matrix` is separable and that saves work, and one dense pass otherwise."""
    if matrix.factors:
        column, row = matrix.factors
        y_taps, x_taps = (sum(weight != 0 for weight in factor) for factor in matrix.factors)
        if y_taps * x_taps == 0:  # nothing bounds the other factor, which might then fit no integer type
            column, row = (0,) * len(column), (0,) * len(row)
        max_size = _BOX_LINE_THRESHOLD if len({*column, *row}) == 1 else MAX_DENSE_SIZE
        if y_taps + x_taps < y_taps * x_taps or max(matrix.shape) > max_size or must_separate:
            return to_separable_passes(Factors(column, row))
    return (matrix.dense,)


def to_separable_passes(factors: Factors) -> Passes:
    return (factors.row,), tuple((weight,) for weight in factors.column)


def select_arithmetic(plan: CorrelationPlan, divisor: Number, is_default_divisor: bool) -> CorrelationPlan:
    if plan.input_type is not F32 and not plan.combiner:
        if all(map(is_integral, plan.passes)) and plan.has_integer_conversion(divisor):
            return plan.with_exact_arithmetic()
        if rational_plan := _convert_to_rationals(plan, divisor, is_default_divisor):
            return rational_plan.with_exact_arithmetic()
    return _convert_to_floats(plan)


def _convert_to_rationals(
    plan: CorrelationPlan, divisor: Number, is_default_divisor: bool
) -> CorrelationPlan | None:
    """Returns an integer plan for coefficients such as 0.25, 0.1 or 1/9, if 32 bits suffice."""
    passes, gain = [], plan.gain
    for grid in plan.passes:
        fractions: dict[Number, Fraction] = {}
        denominator = 1
        for weight in set(flatten_weights(grid)):
            fractions[weight] = Fraction(weight).limit_denominator(_MAX_DENOMINATOR)
            denominator = math.lcm(denominator, fractions[weight].denominator)
            if denominator > _MAX_DENOMINATOR or not math.isclose(fractions[weight], weight, rel_tol=1e-15):
                return None
        passes.append(tuple(tuple(int(fractions[weight] * denominator) for weight in row) for row in grid))
        gain /= denominator
    rational_plan = replace(plan, passes=tuple(passes), gain=gain)
    if is_default_divisor:  # it is the float sum of the weights, so it is replaced by their exact sum
        exact_divisor = max(Fraction(1), abs(rational_plan.weight_sum * gain / plan.gain))
        rational_plan = replace(rational_plan, gain=gain * to_decimal_fraction(divisor) / exact_divisor)
    return rational_plan if rational_plan.fits_32_bits() else None


def _convert_to_floats(plan: CorrelationPlan) -> CorrelationPlan:
    """Scales each pass by a power of two, which is exact, to an L1 norm of at most 1: no sum can overflow."""
    exponents, rounding_count = [], 0
    for grids in zip(*plan.terms, strict=True):
        exponents.append(math.frexp(math.fsum(map(abs, flatten_weights(*grids))))[1])
        shape = len(grids[0]), len(grids[0][0])
        term_count, block_length = math.prod(shape), get_block_length(grids[0])
        is_sequential = term_count <= MAX_SEQUENTIAL_TERMS and max(shape) <= MAX_SEQUENTIAL_LINE_TERMS
        rounding_count += 1 + (
            term_count if is_sequential else block_length + math.ceil(term_count / block_length)
        )
    plan = replace(_scale_passes(plan, exponents), gain=plan.gain * Fraction(2) ** sum(exponents))
    plan = plan.with_float_arithmetic(rounding_count, bool(plan.combiner and plan.combiner.threshold))
    # A weight that underflows to zero in the kernel must be skipped, or it would turn infinity into NaN.
    return _scale_passes(plan, [0] * len(exponents), _FLOAT_MIN_NORMAL) if plan.float_type is FLOAT else plan


def _scale_passes(plan: CorrelationPlan, exponents: list[int], min_weight: float = 0) -> CorrelationPlan:
    """Divides each pass by 2 ** its exponent, and flushes weights under `min_weight` to zero."""

    def scale_grid(grid: Grid, exponent: int) -> Grid:
        rows = ((math.ldexp(weight, -exponent) for weight in row) for row in grid)
        return tuple(tuple(weight if abs(weight) >= min_weight else 0.0 for weight in row) for row in rows)

    passes, second_passes = (
        tuple(map(scale_grid, term, exponents)) for term in (plan.passes, plan.second_passes)
    )
    return replace(plan, passes=passes, second_passes=second_passes)
