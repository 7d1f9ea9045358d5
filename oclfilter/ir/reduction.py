"""Range and error analysis for operations that reduce each channel's window to one value."""

from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import Self

from ..errors import MatrixError
from .dtypes import DOUBLE, F32, FLOAT, CType, Interval, find_narrowest_type
from .numbers import Number, to_decimal_fraction
from .plan import FLOAT_EPSILON, Plan, fits_float_range

_CONVERSION_ROUNDING_COUNT = 6  # the gain, the shift and the offset are each rounded to float, then applied
_MAX_THRESHOLD_ERROR = 1 / 500  # in input levels; a pixel on the wrong side of a threshold has a large error


class ReductionPlan(Plan):
    """The base of correlation and rank plans. The defaults describe S as one input sample with weight 1."""

    @property
    def is_separable(self) -> bool:
        """Whether the window can be reduced one axis at a time."""
        return True

    @property
    def pass_count(self) -> int:
        return 1

    @property
    def weight_l1_norm(self) -> float:
        """The sum of the weights' magnitudes; an int in an exact plan."""
        return 1

    @property
    def error_gain(self) -> float:
        """An upper bound on |S|, and so on its error, relative to the weighted sums that it combines."""
        return 1

    @property
    def filters_alpha(self) -> bool:
        """Whether alpha is averaged like the colors. Otherwise the center pixel's alpha is kept."""
        return False

    @property
    def columns_first(self) -> Self:
        """The equivalent plan whose first pass is vertical."""
        return self

    @cached_property
    def intervals(self) -> list[Interval]:
        """For exact plans: the range of the samples, then of each pass's sums and partial sums."""
        max_alpha = self.input_type.max_value if self.alpha == "straight" else 1
        return self.propagate_interval(self.input_type.ctype.interval.scale(max_alpha))

    def propagate_interval(self, samples: Interval) -> list[Interval]:
        return [samples, samples]

    @property
    def tolerance(self) -> float:
        if not self.float_type:
            return 0
        if self.output_type is not F32:
            return 1
        weight = self.weight_l1_norm * self.error_gain * abs(float(self.gain))
        min_sample = max(self.input_type.max_value / 2, abs(self.options.border_value))
        return 1e-5 * (weight * min_sample + abs(float(self.offset)))

    def get_sum_types(self, min_bits: int = 16) -> list[CType]:
        """Returns each pass's accumulator type."""
        if self.float_type:
            return [self.float_type] * self.pass_count
        return [
            find_narrowest_type(*self.intervals[1 : index + 2], min_bits=min_bits)
            for index in range(self.pass_count)
        ]

    def analyze_numerator(self, min_bits: int = 16) -> tuple[Interval, CType]:
        """For exact plans: returns the range of S * m + b plus the rounding term, and its work type."""
        multiplier, addend, denominator = self.ratio
        sums = self.intervals[-1]
        values = Interval(0, sums.magnitude) if self.absolute else sums
        products = values.scale(multiplier)
        numerators = products.shift(addend)
        if self.options.rounding == "truncate":
            rounded = numerators.shift(0, denominator - 1 if numerators.low < 0 else 0)
        else:
            rounded = numerators.shift(denominator // 2)
        constants = Interval(0, denominator), Interval(0, abs(multiplier))
        stages = *self.intervals[1:], values, products, numerators, rounded, *constants
        return rounded, find_narrowest_type(*stages, min_bits=min_bits)

    def has_integer_conversion(self, divisor: Number) -> bool:
        """Whether the user's `divisor` and the zero point of --range are both integers."""
        zero_point = self.options.range[0] if self.options.range and self.shift else 0
        return to_decimal_fraction(divisor).denominator == to_decimal_fraction(zero_point).denominator == 1

    def fits_32_bits(self) -> bool:
        """Whether exact arithmetic needs at most 32 bits, without alpha weighting."""
        unweighted = replace(self, inputs=(self.inputs[0]._replace(alpha=None),))
        try:
            return unweighted.analyze_numerator()[1].bits <= 32
        except MatrixError:
            return False

    def with_exact_arithmetic(self) -> Self:
        """Checks the 63-bit limit, and folds an offset that saturates every pixel into a constant output.

        Any other plan has some output in range, so its saturation bounds fit the type of its numerators.
        """
        if self.alpha:  # alpha.py checks the weighted sums
            return self
        low, high = (bound // self.ratio[2] + self.offset for bound in self.analyze_numerator()[0])
        if self.output_type is F32:
            return self
        output_min, output_max = self.output_type.ctype.interval
        if low <= output_max and high > output_min:
            return self
        constant = output_max if low > output_max else output_min
        return replace(self, gain=Fraction(0), shift=Fraction(0), offset=Fraction(constant))

    def with_float_arithmetic(self, sum_rounding_count: int, has_threshold: bool = False) -> Self:
        """Selects float if its worst-case error is within tolerance, and double otherwise."""
        rounding_count = _CONVERSION_ROUNDING_COUNT + sum_rounding_count
        if self.alpha:  # a color also depends on the sum of alpha, and on the difference of the two sums
            rounding_count *= 3
        relative_error, gain, shift = rounding_count * FLOAT_EPSILON, self.gain, self.shift
        fits_float = fits_float_range(self)
        if has_threshold and self.input_type is not F32:
            fits_float &= relative_error * self.input_type.max_value < _MAX_THRESHOLD_ERROR
        if self.output_type is not F32:
            if self.input_type is F32:  # the input is unbounded, but only outputs that do not saturate matter
                max_value: float = self.output_type.max_value
            else:
                max_value = self.input_type.ctype.interval.magnitude * (self.weight_l1_norm * abs(gain))
            fits_float &= relative_error * (max_value * self.error_gain + abs(shift)) < 0.5
            if self.options.rounding == "truncate":
                # A constant 100 that sums to 99.999... would truncate to 99. This bias, at most 1/32 of a
                # level, exceeds the error of double sums and of coefficients that were rounded to float32.
                bias = 1 + 1 / (2**22 + 32 * abs(self.offset))
                fits_float, gain, shift = False, gain * bias, shift * bias
        return replace(self, gain=gain, shift=shift, float_type=FLOAT if fits_float else DOUBLE)
