"""Validation of the numbers that users pass in JSON, on the command line or from Python."""

import math
import reprlib
from fractions import Fraction
from numbers import Integral, Real
from typing import NamedTuple

from ..errors import UsageError

Number = int | float

# Sums and quotients of numbers up to this cannot overflow float64, even with separable factors multiplied.
MAX_MAGNITUDE = 1e60


def validate_number(value: object, location: str) -> Number:
    """Returns a finite number. Integral floats become `int`, so that 1.0 selects exact arithmetic too."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise UsageError(f"{location}: expected a number, got {reprlib.repr(value)}")
    number = int(value) if isinstance(value, Integral) else float(value)
    if not abs(number) <= MAX_MAGNITUDE:
        actual = number if isinstance(number, float) else f"an integer of {number.bit_length()} bits"
        raise UsageError(f"{location}: expected a finite number within ±{MAX_MAGNITUDE:g}, got {actual}")
    return int(number) if number == math.trunc(number) else number


def parse_number(value: object, location: str) -> Number:
    """Like `validate_number`, but also accepts a string, as the command line passes."""
    if isinstance(value, str):
        try:
            value = int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
        except ValueError:
            raise UsageError(f"{location}: expected a number, got {reprlib.repr(value)}") from None
    return validate_number(value, location)


def to_decimal_fraction(number: Number) -> Fraction:
    """Returns the decimal value of `number`, not its binary approximation: 0.1 becomes 1/10."""
    return Fraction(repr(number))


class Offset(NamedTuple):
    """An amount in input units, or a percentage of full scale."""

    amount: Number
    is_percent: bool = False

    @classmethod
    def parse(cls, value: object, location: str) -> "Offset":
        if not isinstance(value, str):
            return cls(validate_number(value, location))
        text = value.strip()
        return cls(parse_number(text.removesuffix("%"), location), text.endswith("%"))

    def to_input_units(self, full_scale: int | Fraction) -> Fraction:
        return to_decimal_fraction(self.amount) * (Fraction(full_scale, 100) if self.is_percent else 1)

    def to_json(self) -> Number | str:
        return f"{self.amount}%" if self.is_percent else self.amount
