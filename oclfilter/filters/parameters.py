"""Filter parameters, validated in the same way for the command line, steps, JSON and Python."""

import reprlib
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..errors import UsageError
from ..ir.numbers import Number, parse_number
from ..ir.options import parse_choice

Pair = tuple[Number, Number]  # (x, y)

_KIND_DESCRIPTIONS = {"float": "a number", "integer": "an integer", "odd": "an odd integer"}
_JSON_KINDS = {"float": "any", "integer": "whole", "odd": "odd"}


class NumberParameter(NamedTuple):
    name: str
    help: str
    default: Number | None  # if None, `help` describes the default behavior
    minimum: Number
    maximum: Number
    kind: Literal["float", "integer", "odd"] = "float"
    is_pair: bool = False  # takes one value for both axes, or one for each

    @property
    def metavar(self) -> str:
        return "N|WxH" if self.is_pair else "N"

    @property
    def allowed_values(self) -> str:
        text = f"{_KIND_DESCRIPTIONS[self.kind]} from {self.minimum:g} to {self.maximum:g}"
        return f"{text}, or two as WxH" if self.is_pair else text

    @property
    def example(self) -> str:
        return str((self.default or 4) + 2)

    def parse_argument(self, arguments: Mapping[str, object]) -> Number | Pair | None:
        if self.name not in arguments and self.default is None:
            return None
        value = arguments.get(self.name, self.default)
        parts = value.lower().split("x") if isinstance(value, str) else value
        if not (self.is_pair and isinstance(parts, list | tuple) and len(parts) == 2):
            parts = [value, value]
        try:
            x, y = (parse_number(part, self.name) for part in parts)
            if self._is_allowed(x) and self._is_allowed(y):
                return (x, y) if self.is_pair else x
        except UsageError:
            pass
        raise UsageError(f"{self.name}: expected {self.allowed_values}, got {reprlib.repr(value)}")

    def to_json(self) -> dict[str, object]:
        """Returns the parameter's entry in `oclfilter list --json`."""
        limits = {"low": self.minimum, "high": self.maximum, "kind": _JSON_KINDS[self.kind]}
        return {
            "name": self.name,
            "meaning": self.help,
            "default": self.default,
            **limits,
            "is_pair": self.is_pair,
        }

    def _is_allowed(self, number: Number) -> bool:
        matches_kind = {"float": True, "integer": number % 1 == 0, "odd": number % 2 == 1}[self.kind]
        return matches_kind and self.minimum <= number <= self.maximum


class ChoiceParameter(NamedTuple):
    name: str
    help: str
    default: str
    choices: tuple[str, ...]

    @property
    def metavar(self) -> str:
        return "NAME"

    @property
    def allowed_values(self) -> str:
        return " or ".join(self.choices)

    @property
    def example(self) -> str:
        return self.choices[-1]

    def parse_argument(self, arguments: Mapping[str, object]) -> str:
        return parse_choice(self.name, arguments.get(self.name, self.default), self.choices)

    def to_json(self) -> dict[str, object]:
        limits = {"low": None, "high": None, "kind": "choice", "is_pair": False, "choices": self.choices}
        return {"name": self.name, "meaning": self.help, "default": self.default, **limits}


Parameter = NumberParameter | ChoiceParameter
