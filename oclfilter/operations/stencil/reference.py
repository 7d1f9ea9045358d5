"""The NumPy reference of the generic stencil's input decoding and output conversion."""

from fractions import Fraction

import numpy as np

from ...ir.dtypes import NDArray
from ..conversion import divide_and_round
from .plan import StencilPlan, get_float_ratio


class StencilInput:
    """A padded input in float64. Its methods return each output pixel's neighbor at (dy, dx)."""

    def __init__(self, plan: StencilPlan, padded: NDArray) -> None:
        self._rows, self._columns = plan.halo.get_interior(padded.shape)
        self._colors = padded[..., : plan.inputs[0].color_count].astype(np.float64)
        if plan.alpha:
            self._opacity = np.fmax(padded[..., -1:], 0, dtype=np.float64) / plan.input_type.max_value
        else:
            self._opacity = np.broadcast_to(1.0, (*padded.shape[:2], 1))
        if plan.alpha == "premultiplied":
            self._colors /= np.where(self._opacity > 0, self._opacity, 1)

    def get_colors(self, dy: int, dx: int) -> NDArray:
        """The colors are straight, not premultiplied."""
        return self._shift_view(self._colors, dy, dx)

    def get_opacity(self, dy: int, dx: int) -> NDArray:
        return self._shift_view(self._opacity, dy, dx)

    def _shift_view(self, padded: NDArray, dy: int, dx: int) -> NDArray:
        rows, columns = self._rows, self._columns
        return padded[rows.start + dy : rows.stop + dy, columns.start + dx : columns.stop + dx]


def convert_values(plan: StencilPlan, values: NDArray, first_input: StencilInput) -> NDArray:
    """The reference of COMPUTE_OUTPUT_PIXEL in stencil/generic.cl."""
    rounding, zero, max_alpha = plan.options.rounding, Fraction(0), plan.output_type.max_value
    values = _rescale_values(np.abs(values) if plan.absolute else values, plan.gain, plan.shift)
    if not plan.alpha:
        return divide_and_round(plan, values, 1, plan.offset, rounding)
    opacity = first_input.get_opacity(0, 0)
    if plan.alpha == "premultiplied":
        values = np.minimum(values + float(plan.offset), max_alpha if plan.clamps_to_alpha else np.inf)
        colors = divide_and_round(plan, values * opacity, 1, zero, rounding)
    else:
        colors = divide_and_round(plan, values, 1, plan.offset, rounding)
    unfiltered = _rescale_values(
        first_input.get_colors(0, 0)[..., : values.shape[2]], *plan.unfiltered_conversion
    )
    colors = np.where(opacity > 0, colors, divide_and_round(plan, unfiltered, 1, zero, rounding))
    return np.dstack([colors, divide_and_round(plan, opacity * max_alpha, 1, zero, "nearest")])


def _rescale_values(values: NDArray, gain: Fraction, shift: Fraction) -> NDArray:
    multiplier, addend, divisor = get_float_ratio(gain, shift)
    return np.asarray((values * multiplier + addend) / divisor)
