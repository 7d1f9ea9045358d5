"""The plan of a generic stencil operation."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

from ...errors import UsageError
from ...ir.dtypes import DOUBLE, F32, FLOAT, U8, U16, SampleType
from ...ir.plan import FLOAT_EPSILON, Plan, compute_common_ratio, compute_rescale, fits_float_range

_MAX_CHANNELS = 256  # a work-item keeps several vectors for each channel in private memory
_BASE_ROUNDING_COUNT = 12  # decoding, a weight, a division and the output conversion


@dataclass(frozen=True, eq=False)
class StencilPlan(Plan):
    """The fields are those of `StencilOperation`, evaluated for the input type."""

    name: str
    source_file: str
    pixel_function: str
    parameters: tuple[float, ...]
    value_type: SampleType
    has_exact_values: bool
    preserves_constants: bool
    cost_per_sample: int

    def __post_init__(self) -> None:
        if self.channel_count > _MAX_CHANNELS:
            raise UsageError(
                f"{self.name} supports at most {_MAX_CHANNELS} channels, got {self.channel_count}; use fewer"
            )

    @property
    def is_exact(self) -> bool:
        return self.has_exact_values and self.ratio[2] == 1

    @property
    def has_unit_dc_gain(self) -> bool:
        return self.preserves_constants and super().has_unit_dc_gain

    @property
    def changes_units(self) -> bool:
        return not self.preserves_constants or super().changes_units

    @property
    def clamps_to_alpha(self) -> bool:
        """Whether a premultiplied color saturates at its alpha. It need not if it cannot have grown."""
        return self.output_type in (U8, U16) and not self.has_unit_dc_gain

    @property
    def unfiltered_conversion(self) -> tuple[Fraction, Fraction]:
        """The gain and the shift for a transparent pixel's color. It is 0 if the values have other units."""
        if not self.preserves_constants:
            return Fraction(0), Fraction(0)
        gain, zero_point = compute_rescale(self.options, self.input_type, self.output_type)
        return gain, -zero_point * gain

    @property
    def tolerance(self) -> float:
        if self.is_exact:
            return 0
        if self.output_type is not F32:
            return 1
        return 1e-5 * (self.value_type.max_value * abs(float(self.gain)) + abs(float(self.offset)))

    def with_float_arithmetic(self) -> Self:
        """Selects float if its error is under half a level, assuming sums by row and then by column."""
        fits_float = fits_float_range(self)
        if self.output_type is not F32:
            is_unbounded = self.value_type is F32  # then only the outputs that do not saturate matter
            max_output = (
                self.output_type.max_value if is_unbounded else self.value_type.max_value * abs(self.gain)
            )
            rounding_count = _BASE_ROUNDING_COUNT + sum(self.window_shape)
            fits_float &= rounding_count * FLOAT_EPSILON * (max_output + abs(self.shift)) < 0.5
        return replace(self, float_type=FLOAT if fits_float else DOUBLE)


def get_float_ratio(gain: Fraction, shift: Fraction) -> tuple[float, float, float]:
    """Returns (m, b, d) for (value * m + b) / d. Small integers are exact, so exact quotients stay exact."""
    ratio = compute_common_ratio(gain, shift)
    return ratio if max(map(abs, ratio)) < 1 << 24 else (float(gain), float(shift), 1)
