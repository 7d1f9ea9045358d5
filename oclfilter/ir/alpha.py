"""The constants of alpha-weighted reductions, shared by include/alpha.cl and the NumPy reference.

With weights k, color c, alpha a, opaque alpha W, and c0 and a0 at the window's center:

                     a filter that averages      any other filter
    coverage         Σka                         a0
    straight S       Σk · Σkac / Σka             (Σkac + c0 · (W Σk - Σka)) / W
    premultiplied S  Σkc                         (a0 Σkc + c0 · (W Σk - Σka)) / W

A premultiplied output is the straight one times its alpha, so the shift and the offset are proportional to
the coverage. Each output is then (sum * multiplier + addend_weight * addend) / (divisor * scale).
Gradient magnitudes, unsharp masks and ranks take each of their sums or samples from the right-hand column.
"""

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from .dtypes import U8, U16, UINT, CType, Interval, find_narrowest_type
from .plan import compute_common_ratio, compute_rescale
from .reduction import ReductionPlan


class Ratio(NamedTuple):
    """(value * multiplier + addend) / scale. The fields are integers in an exact plan."""

    multiplier: float
    addend: float
    scale: float


class AlphaWeighting(NamedTuple):
    opaque_sum: float  # W Σk
    color: Ratio
    offset: Fraction
    alpha: Ratio
    center: Ratio | None  # converts an unfiltered color; None if that keeps its value
    clamps_to_alpha: bool  # premultiplied color saturates at its alpha
    work_type: CType


@lru_cache(maxsize=256)
def get_alpha_weighting(plan: ReductionPlan) -> AlphaWeighting:
    def to_ratio(gain: Fraction, shift: Fraction = Fraction(0)) -> Ratio:
        if plan.float_type:
            return Ratio(float(gain), float(shift), 1.0)
        return Ratio(*compute_common_ratio(gain, shift))

    opaque, weight_sum, averages = plan.input_type.max_value, plan.weight_sum, plan.filters_alpha
    output_max = plan.output_type.max_value
    full_coverage = Fraction(opaque * weight_sum if averages else opaque)
    is_premultiplied = plan.alpha == "premultiplied"
    gain = plan.gain / opaque if not averages else plan.gain if is_premultiplied else plan.gain * weight_sum
    unit_gain, zero_point = compute_rescale(plan.options, plan.input_type, plan.output_type)
    max_output = (plan.gain * weight_sum * opaque + plan.shift + plan.offset) / output_max
    can_exceed_alpha = not averages or plan.gain < 0 or max_output > 1.000001  # allows for float weights
    weighting = AlphaWeighting(
        opaque_sum=float(opaque * weight_sum) if plan.float_type else int(opaque * weight_sum),
        color=to_ratio(gain, (plan.shift + plan.offset) / full_coverage if is_premultiplied else plan.shift),
        offset=Fraction(0) if is_premultiplied else plan.offset,
        alpha=to_ratio(output_max / full_coverage),
        center=None if plan.preserves_scale else to_ratio(unit_gain, -zero_point * unit_gain),
        clamps_to_alpha=is_premultiplied and can_exceed_alpha and plan.output_type in (U8, U16),
        work_type=plan.get_sum_types()[-1],
    )
    if plan.float_type:
        return weighting
    return weighting._replace(work_type=_select_exact_work_type(plan, weighting))


def is_u8_mean(plan: ReductionPlan) -> bool:
    """Whether `plan` is a normalized blur of u8 with straight alpha, with sums that fit 32 bits."""
    if plan.float_type or plan.alpha != "straight" or not plan.input_type is plan.output_type is U8:
        return False
    weighting = get_alpha_weighting(plan)
    is_unscaled = weighting.color == Ratio(1, 0, 1) and not weighting.offset
    is_mean = plan.filters_alpha and is_unscaled and plan.options.rounding == "nearest"
    return is_mean and UINT.interval.contains(plan.intervals[-1])


def _select_exact_work_type(plan: ReductionPlan, weighting: AlphaWeighting) -> CType:
    max_sample = plan.input_type.ctype.interval.magnitude
    max_alpha_sum = max_sample * plan.weight_l1_norm
    max_coverage = max_alpha_sum if plan.filters_alpha else max_sample
    max_sum = plan.intervals[-1].magnitude if plan.filters_alpha else 3 * max_sample * max_alpha_sum
    max_divisor = max_coverage if plan.filters_alpha and plan.alpha == "straight" else 1
    # `divide_and_round` biases a numerator by the offset and the output's minimum; a remainder may add 2.
    bias = 0 if plan.output_type.ctype.is_float else 2 - plan.output_type.ctype.interval.low

    def bound_numerator(ratio: Ratio, value: float, addend_weight: float, divisor: float, bias: int) -> float:
        multiplier, addend, scale = map(abs, ratio)
        return value * max(1, multiplier) + addend_weight * addend + divisor * scale * max(1, bias)

    color_bias = bias + abs(int(weighting.offset)) if bias else 0
    bound = max(
        bound_numerator(weighting.color, max_sum, max_coverage, max_divisor, color_bias),
        bound_numerator(weighting.alpha, max_coverage, 0, 1, 1),
        bound_numerator(weighting.center, max_sample, 1, 1, bias) if weighting.center else 0,
    )
    return find_narrowest_type(Interval(-int(bound), int(bound)), min_bits=32)
