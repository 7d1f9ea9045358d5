"""The options that affect output values, validated once for the command line and for Python."""

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import UsageError
from .numbers import Number, Offset, parse_number

BORDERS = ("replicate", "constant", "reflect", "reflect101", "wrap", "undefined", "crop")
ROUNDINGS = ("nearest", "even", "truncate")
DEPTHS = ("same", "u8", "s16", "u16", "f32")
ALPHAS = ("auto", "independent")


class Options(NamedTuple):
    """The options that apply to every step of a chain."""

    border: str = "replicate"
    border_value: Number = 0
    rounding: str = "nearest"
    depth: str = "same"
    range: tuple[Number, Number] | None = None
    alpha: str = "auto"


class OutputScaling(NamedTuple):
    """The options of one step, applied to its value before rounding."""

    scale: Number = 0  # the divisor; 0 selects the operation's default
    offset: Offset | None = None
    absolute: bool = False
    signed: bool = False  # an unsigned output stores zero at half of full scale


OPTION_NAMES = Options._fields
SCALING_OPTION_NAMES = ("scale", "offset", "absolute")
_CHOICES = {"border": BORDERS, "rounding": ROUNDINGS, "depth": DEPTHS, "alpha": ALPHAS}


def parse_options(keywords: Mapping[str, object]) -> Options:
    """Validates the `keywords` that are in OPTION_NAMES, and ignores the others."""
    options = Options(**_parse_values(keywords, OPTION_NAMES))
    if options.border_value and options.border != "constant":
        raise UsageError(
            f"border value {options.border_value} applies to a constant border only, "
            f"got border {options.border}; add --border constant"
        )
    if options.range and options.depth in ("s16", "f32"):
        raise create_range_depth_error(options.depth)
    return options


def parse_scaling_overrides(keywords: Mapping[str, object]) -> dict[str, Any]:
    """Validates the `keywords` that are in SCALING_OPTION_NAMES, and ignores the others."""
    return _parse_values(keywords, SCALING_OPTION_NAMES)


def create_range_depth_error(depth: str) -> UsageError:
    return UsageError(f"range: needs --depth u8 or u16, got output depth {depth}")


def parse_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        expected = f"one of {', '.join(choices)}" if len(choices) > 1 else choices[0]
        raise UsageError(f"{name}: expected {expected}, got {reprlib.repr(value)}")
    return value


def _parse_values(keywords: Mapping[str, object], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: _parse_value(name, value) for name, value in keywords.items() if name in names}


def _parse_value(name: str, value: object) -> Any:
    if name in _CHOICES:
        return parse_choice(name, value, _CHOICES[name])
    if name == "absolute":
        if getattr(value, "ndim", 0) or value not in (True, False):
            raise UsageError(f"absolute: expected True or False, got {reprlib.repr(value)}")
        return bool(value)
    if name == "offset":
        return Offset.parse(value, name)
    return _parse_range(value) if name == "range" else parse_number(value, name.replace("_", " "))


def _parse_range(value: object) -> tuple[Number, Number]:
    bounds = value.split(":") if isinstance(value, str) else value
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise UsageError(f"range: expected LO:HI, such as 0:1, got {reprlib.repr(value)}")
    low, high = (parse_number(bound, "range") for bound in bounds)
    if low == high:
        raise UsageError(f"range: LO and HI are both {low}; pass two different values")
    return low, high
