"""The NumPy reference of the output conversion: include/conversion.cl and include/alpha.cl."""

from fractions import Fraction

import numpy as np

from ..ir.alpha import Ratio, get_alpha_weighting
from ..ir.dtypes import NDArray
from ..ir.plan import Plan
from ..ir.reduction import ReductionPlan

_ROUNDING_FUNCTIONS = {"even": np.rint, "truncate": np.trunc}


def widen_values(plan: Plan, values: NDArray) -> NDArray:
    return values.astype(np.float64 if plan.float_type else np.int64, copy=False)


def get_window_centers(plan: Plan, padded: NDArray) -> NDArray:
    return padded[plan.halo.get_interior(padded.shape)]


def convert_output(plan: Plan, values: NDArray) -> NDArray:
    """Converts the values S of an image without alpha."""
    values = np.abs(values) if plan.absolute else values
    multiplier, addend, scale = (float(plan.gain), float(plan.shift), 1) if plan.float_type else plan.ratio
    return divide_and_round(plan, values * multiplier + addend, scale, plan.offset, plan.options.rounding)


def premultiply_colors(plan: Plan, pixels: NDArray) -> NDArray:
    if plan.alpha == "premultiplied":
        return pixels
    alpha = pixels[..., -1:]
    return np.where(alpha > 0, np.concatenate([pixels[..., :-1] * alpha, alpha], axis=-1), 0)


def blend_over_center(plan: ReductionPlan, sums: NDArray, centers: NDArray) -> NDArray:
    """Composites premultiplied `sums` over the center pixels. The result is scaled by opaque alpha."""
    foreground: NDArray = sums * centers[..., -1:] if plan.alpha == "premultiplied" else sums
    return np.asarray(foreground + centers * (get_alpha_weighting(plan).opaque_sum - sums[..., -1:]))


def convert_weighted_output(plan: ReductionPlan, sums: NDArray, centers: NDArray) -> NDArray:
    """Converts alpha-weighted sums, by the formulas in ir/alpha.py."""
    weighting, is_premultiplied = get_alpha_weighting(plan), plan.alpha == "premultiplied"

    def convert_colors(
        ratio: Ratio, values: NDArray, addend_weight: NDArray | int, divisor: NDArray | int, offset: Fraction
    ) -> NDArray:
        numerators = values * ratio.multiplier + addend_weight * ratio.addend
        return divide_and_round(plan, numerators, divisor * ratio.scale, offset, plan.options.rounding)

    coverage = (sums if plan.filters_alpha else centers)[..., -1:]
    divisor = np.where(coverage > 0, coverage, 1) if plan.filters_alpha and not is_premultiplied else 1
    colors = np.abs(sums[..., :-1]) if plan.absolute else sums[..., :-1]
    addend_weight = coverage if is_premultiplied else divisor
    colors = convert_colors(weighting.color, colors, addend_weight, divisor, weighting.offset)
    alpha_numerators = np.fmax(coverage, 0) * weighting.alpha.multiplier
    alpha = divide_and_round(plan, alpha_numerators, weighting.alpha.scale, Fraction(0), "nearest")
    if weighting.clamps_to_alpha:
        colors = np.where(centers[..., :-1] > centers[..., -1:], colors, np.minimum(colors, alpha))
    if not (is_premultiplied and plan.filters_alpha):
        unfiltered = centers[..., :-1]
        if weighting.center:
            unfiltered = convert_colors(weighting.center, unfiltered, 1, 1, Fraction(0))
        colors = np.where(alpha > 0, colors, unfiltered)
    return np.dstack([colors, alpha])


def divide_and_round(
    plan: Plan, numerators: NDArray, denominators: NDArray | float, offset: Fraction, rounding: str
) -> NDArray:
    """Returns saturate(round(numerators / denominators) + offset). A float output is not rounded."""
    output_type = plan.output_type.ctype
    if plan.float_type:
        values: NDArray = numerators / denominators
        if output_type.is_float:
            return values + float(offset)
        rounded = np.floor(values + 0.5) if rounding == "nearest" else _ROUNDING_FUNCTIONS[rounding](values)
        return np.asarray(np.nan_to_num(rounded + float(offset), nan=0).clip(*output_type.interval))
    if output_type.is_float:
        quotients: NDArray = numerators.astype(np.float32) / np.asarray(denominators, np.float32)
        return quotients + np.float32(offset)
    floors = numerators // denominators
    remainders = numerators - floors * denominators
    complements = denominators - remainders
    if rounding == "truncate":
        rounds_up = (numerators < 0) & (remainders > 0)
    elif rounding == "even":
        rounds_up = (remainders > complements) | ((remainders == complements) & (floors % 2 == 1))
    else:
        rounds_up = remainders >= complements
    low, high = output_type.interval.shift(-int(offset))
    output: NDArray = (floors + rounds_up).clip(low, high) + int(offset)
    return output
