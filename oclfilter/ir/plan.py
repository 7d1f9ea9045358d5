"""An operation specialized to its input types: the arithmetic that every device must perform."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..errors import MatrixError, UsageError
from .dtypes import (
    DOUBLE,
    F32,
    SAMPLE_TYPE_BY_NAME,
    U8,
    U16,
    AlphaMode,
    ArraySpec,
    CType,
    NDArray,
    SampleType,
)
from .halo import Halo, Shape2D
from .numbers import Number, to_decimal_fraction
from .options import Options, OutputScaling, create_range_depth_error
from .target import Target

FLOAT_EPSILON = 2.0**-24
_FLOAT_MAX = 2.0**128 - 2.0**104


@dataclass(frozen=True, eq=False)
class Plan(ABC):
    """output = saturate(round(S * gain + shift) + offset), where S is the value that the operation computes.

    Plans compare by identity, which makes them cheap cache keys.
    """

    inputs: tuple[ArraySpec, ...]
    output: ArraySpec
    halo: Halo
    options: Options
    float_type: CType | None  # the type of S, or None if S is an exact integer
    absolute: bool  # |S| replaces S
    gain: Fraction
    shift: Fraction
    offset: Fraction  # an integer, unless the output is f32

    @classmethod
    def create(
        cls,
        inputs: tuple[ArraySpec, ...],
        value_spec: ArraySpec,
        halo: Halo,
        scaling: OutputScaling,
        divisor: Number,
        options: Options,
        **subclass_fields: Any,
    ) -> Self:
        """Derives the output conversion. `value_spec` gives the channels and the units of S."""
        _check_border_value(options.border_value, inputs[0].sample_type)
        value_type = value_spec.sample_type
        output_type = SAMPLE_TYPE_BY_NAME.get(options.depth, value_type)
        unit_gain, zero_point = compute_rescale(options, value_type, output_type)
        full_scale = output_type.max_value / unit_gain if options.range else value_type.max_value
        offset = scaling.offset.to_input_units(full_scale) * unit_gain if scaling.offset else Fraction(0)
        if output_type is F32 and abs(offset) > _FLOAT_MAX:
            raise MatrixError(f"offset {float(offset):g} is too large for an f32 output; use a smaller one")
        if scaling.signed and not scaling.offset and not scaling.absolute and output_type in (U8, U16):
            offset, zero_point = Fraction(output_type.max_value, 2), Fraction(0)
        inherits_white = output_type not in (U8, U16) and value_spec.white != output_type.max_value
        return cls(
            inputs,
            value_spec._replace(
                sample_type=output_type, inherited_white=value_spec.white if inherits_white else None
            ),
            halo,
            options,
            float_type=None,
            absolute=scaling.absolute,
            gain=unit_gain / to_decimal_fraction(abs(divisor) if scaling.absolute else divisor),
            shift=-zero_point * unit_gain,
            offset=offset if output_type is F32 else Fraction(math.floor(offset + Fraction(1, 2))),
            **subclass_fields,
        )

    @cached_property
    def input_type(self) -> SampleType:
        return self.inputs[0].sample_type

    @cached_property
    def output_type(self) -> SampleType:
        return self.output.sample_type

    @cached_property
    def channel_count(self) -> int:
        """Of the first input."""
        return self.inputs[0].channel_count

    @cached_property
    def alpha(self) -> AlphaMode | None:
        return self.inputs[0].alpha

    @cached_property
    def border(self) -> str:
        return self.options.border

    @cached_property
    def window_shape(self) -> Shape2D:
        return self.halo.window_shape

    @cached_property
    def anchor(self) -> Shape2D:
        """The window of output (y, x) starts at input (y, x) - anchor."""
        return (0, 0) if self.border == "crop" else self.halo.before

    @property
    def border_pixel(self) -> NDArray:
        """The pixel of a constant border, which is opaque."""
        pixel = np.full(self.channel_count, self.options.border_value, self.input_type.dtype)
        if self.alpha:
            pixel[-1] = self.input_type.max_value
        return pixel

    @cached_property
    def ratio(self) -> tuple[int, int, int]:
        return compute_common_ratio(self.gain, self.shift)

    @property
    def is_exact(self) -> bool:
        """Whether every device computes the same bytes."""
        return not self.float_type

    @property
    def preserves_scale(self) -> bool:
        """Whether an unfiltered sample has the same value in the output."""
        return self.input_type is self.output_type and not self.options.range

    @property
    def changes_units(self) -> bool:
        return bool(self.options.range) or {self.input_type, self.output_type} == {U8, U16}

    @property
    def has_unit_dc_gain(self) -> bool:
        """Whether a constant image is unchanged."""
        is_unbiased = self.preserves_scale and not self.offset and self.border != "constant"
        return is_unbiased and math.isclose(self.gain * self.weight_sum, 1, rel_tol=1e-6)

    @property
    def weight_sum(self) -> Fraction:
        """The value of S for an image of ones."""
        return Fraction(1)

    @property
    def transposed(self) -> Self | None:
        """The plan for transposed inputs, or None if the operation cannot be transposed."""
        return None

    @property
    def is_slow_with_alpha(self) -> bool:
        """Whether alpha weighting is so slow that it should be limited to the translucent regions."""
        return False

    @property
    @abstractmethod
    def tolerance(self) -> float:
        """The largest difference from the reference that the tuner accepts, for its random test image."""

    def is_supported_on(self, target: Target) -> bool:
        if self.float_type is DOUBLE:
            return target.has_doubles
        return bool(self.float_type) or self.output_type is not F32 or target.has_exact_division

    def with_crop_border(self) -> Self:
        return replace(self, options=self.options._replace(border="crop"))


def compute_common_ratio(gain: Fraction, shift: Fraction) -> tuple[int, int, int]:
    """Returns integers (m, b, d), with d > 0, such that S * gain + shift = (S * m + b) / d."""
    denominator = math.lcm(gain.denominator, shift.denominator)
    return int(gain * denominator), int(shift * denominator), denominator


def compute_rescale(
    options: Options, input_type: SampleType, output_type: SampleType
) -> tuple[Fraction, Fraction]:
    """Returns the output levels per input unit, and the input value that maps to 0."""
    if options.range:
        if output_type not in (U8, U16):
            raise create_range_depth_error(output_type.name)
        low, high = map(to_decimal_fraction, options.range)
        return output_type.max_value / (high - low), low
    if input_type is F32 and output_type in (U8, U16):
        raise UsageError(
            f"an f32 image has no defined full scale; to convert it to {output_type.name}, "
            "pass the values that map to black and white, such as --range 0:1"
        )
    if {input_type, output_type} == {U8, U16}:
        return Fraction(output_type.max_value, input_type.max_value), Fraction(0)
    return Fraction(1), Fraction(0)


def fits_float_range(plan: Plan) -> bool:
    """Whether the conversion constants are far inside float's range. Raises if they exceed double's."""
    largest_constant = max(abs(plan.gain), 1 / abs(plan.gain), abs(plan.shift), abs(plan.offset))
    if largest_constant > 1e300:
        raise MatrixError("the ratio of the coefficients to the scale exceeds 1e300; use closer magnitudes")
    return largest_constant < 1e30


def _check_border_value(value: Number, input_type: SampleType) -> None:
    if input_type is F32:
        if abs(value) > _FLOAT_MAX:
            raise UsageError(f"border value: {value:g} is too large for an f32 image")
    elif not isinstance(value, int) or value not in input_type.ctype.interval:
        low, high = input_type.ctype.interval
        raise UsageError(
            f"border value: expected an integer from {low} to {high} for a {input_type.name} image, "
            f"got {value}"
        )
