"""The -D options that image kernels share: sample types, window size and output conversion."""

from fractions import Fraction

from ..ir.alpha import get_alpha_weighting, is_u8_mean
from ..ir.dtypes import F32, FLOAT, SIGNED, UNSIGNED, CType, Interval, find_narrowest_type
from ..ir.kernel import Defines
from ..ir.plan import Plan
from ..ir.reduction import ReductionPlan
from ..ir.target import Target
from ..utils.integers import ceil_div

# Every image kernel starts with these.
CONVERSION_FILES = "include/types.cl", "include/borders.cl", "include/saturate.cl", "include/conversion.cl"


def get_image_defines(plan: Plan, target: Target) -> Defines:
    """Returns the options of CONVERSION_FILES that do not depend on the operation."""
    return {
        "DATA_TYPE_OUT": plan.output_type.ctype.name,
        "DATA_TYPE_IN": plan.input_type.ctype.name,
        "EXACT": int(not plan.float_type),
        "FLOAT_OUTPUT": int(plan.output_type.ctype.is_float),
        "ABSOLUTE": int(plan.absolute),
        "ROUNDING": plan.options.rounding.upper(),
        "ALPHA": plan.alpha.upper() if plan.alpha else 0,
        "CHANNELS": plan.channel_count,
        "MATRIX_WIDTH": plan.window_shape[1],
        "MATRIX_HEIGHT": plan.window_shape[0],
        "ANCHOR_X": plan.anchor[1],
        "PORTABLE": int(not target.features),
    }


def get_conversion_defines(plan: ReductionPlan, min_bits: int) -> Defines:
    """Returns the constants that convert a sum to an output sample, in integers of at least `min_bits`."""
    if plan.alpha:
        return _get_alpha_conversion_defines(plan)
    if plan.float_type:
        return _get_float_conversion_defines(plan, plan.float_type)
    return _get_exact_conversion_defines(plan, min_bits)


def get_premultiplied_type(plan: ReductionPlan) -> CType:
    """Returns a type that holds color * alpha."""
    return plan.float_type or find_narrowest_type(plan.intervals[0])


def _get_exact_conversion_defines(plan: ReductionPlan, min_bits: int) -> Defines:
    """Returns the options of include/conversion.cl for integer sums."""
    multiplier, addend, scale = plan.ratio
    numerators, work_type = plan.analyze_numerator(min_bits)
    defines: Defines = {
        "SCALE": scale,
        "GAIN": work_type.format_literal(multiplier),
        "SHIFT": work_type.format_literal(addend),
        "WORK_TYPE": work_type.name,
    }
    if plan.output_type.ctype.is_float:
        return defines | {"OFFSET": FLOAT.format_literal(float(plan.offset))}

    offset = int(plan.offset)
    output_range = plan.output_type.ctype.interval
    valid_quotients = output_range.shift(-offset)
    corrects_ties = plan.options.rounding == "even" and scale % 2 == 0
    # A clamped numerator must not equal a tie, which rounding to even could move below the output range.
    valid_numerators = Interval(
        valid_quotients.low * scale + corrects_ties, valid_quotients.high * scale + scale - 1
    )
    low, high = (min(max(bound, valid_numerators.low), valid_numerators.high) for bound in numerators)

    # Saturating after the division is cheaper, but needs a signed type that holds out-of-range numerators.
    value_type = SIGNED[work_type.bits]
    base_quotient = 0 if scale.bit_count() == 1 else low // scale
    division_defines = _get_division_defines(scale, high - base_quotient * scale, value_type)
    dividends = numerators.shift(-base_quotient * scale)
    total_offset = base_quotient + offset
    quotients = Interval(dividends.low // scale, dividends.high // scale).scale(2).shift(total_offset)
    intervals = (numerators, dividends, quotients, Interval(0, 0).shift(total_offset), output_range)
    can_saturate_last = division_defines and all(map(value_type.interval.contains, intervals))
    if valid_numerators.contains(numerators) or corrects_ties or not can_saturate_last:
        if numerators.low < valid_numerators.low:
            defines["MIN_NUMERATOR"] = valid_numerators.low
        if numerators.high > valid_numerators.high:
            defines["MAX_NUMERATOR"] = valid_numerators.high
        base_quotient = low // scale
        dividends = Interval(0, max(high - base_quotient * scale, scale))
        value_type = UNSIGNED[
            64 if dividends.high >> 32 else find_narrowest_type(dividends, min_bits=min_bits).bits
        ]
        division_defines = _get_division_defines(scale, dividends.high, value_type)
    return defines | {
        **division_defines,
        "OUTPUT_VALUE_TYPE": value_type.name,
        "NUMERATOR_BASE": value_type.format_literal(base_quotient * scale),
        "BASE_PARITY": base_quotient % 2,
        "OFFSET": base_quotient + offset,
    }


def _get_division_defines(scale: int, max_dividend: int, value_type: CType) -> Defines:
    """Returns a shift or a fixed-point reciprocal that divides [0, max_dividend] by `scale` exactly.

    The result is empty if neither fits `value_type`.
    """
    if value_type.bits == 64 or scale not in value_type.interval:
        return {}
    if scale.bit_count() == 1:
        return {"SCALE_BITS": scale.bit_length() - 1}
    for shift in range(scale.bit_length()):
        fixed_point_one = 1 << value_type.bits + shift
        reciprocal = ceil_div(fixed_point_one, scale)
        is_exact = (reciprocal * scale - fixed_point_one) * max_dividend < fixed_point_one
        if is_exact and reciprocal in value_type.interval:
            product_type = (SIGNED if value_type.interval.low else UNSIGNED)[2 * value_type.bits]
            return {"RECIPROCAL": reciprocal, "RECIPROCAL_SHIFT": shift, "PRODUCT_TYPE": product_type.name}
    return {}


def _get_float_conversion_defines(plan: ReductionPlan, float_type: CType) -> Defines:
    """Returns the options of include/conversion.cl for floating-point sums."""
    constants: dict[str, Fraction | int] = {"SHIFT": plan.shift, "OFFSET": plan.offset}
    defines: Defines = {"WORK_TYPE": float_type.name}
    if plan.output_type.ctype.is_float:
        constants |= {"SCALE": 1 / plan.gain, "GAIN": 1}
        defines["SCALE_IS_POWER_OF_TWO"] = int((plan.gain.numerator * plan.gain.denominator).bit_count() == 1)
    else:
        low, high = plan.output_type.ctype.interval
        constants |= {"SCALE": 1, "GAIN": plan.gain}
        # The planner selects single precision only for values that are well within the range of an int.
        is_bounded = (
            float_type is FLOAT and plan.input_type is not F32 and low == 0 and abs(plan.offset) <= high
        )
        defines["VALUE_IS_BOUNDED"] = int(is_bounded)
    return {name: float_type.format_literal(float(value)) for name, value in constants.items()} | defines


def _get_alpha_conversion_defines(plan: ReductionPlan) -> Defines:
    """Returns the options of include/alpha.cl."""
    alpha_weighting = get_alpha_weighting(plan)
    work_type = alpha_weighting.work_type
    constants = {"OPAQUE_SUM": alpha_weighting.opaque_sum}
    ratios = {"": alpha_weighting.color, "ALPHA_": alpha_weighting.alpha, "CENTER_": alpha_weighting.center}
    for prefix, ratio in ratios.items():
        if ratio:
            constants |= zip((f"{prefix}GAIN", f"{prefix}SHIFT", f"{prefix}SCALE"), ratio, strict=True)
    if is_u8_mean(plan):
        constants["MEAN_DIVISOR"] = int(plan.weight_sum)
    if plan.output_type.ctype.is_float:
        offset = FLOAT.format_literal(float(alpha_weighting.offset))
    else:
        offset = work_type.format_literal(int(alpha_weighting.offset))
    return {name: work_type.format_literal(value) for name, value in constants.items()} | {
        "OFFSET": offset,
        "WORK_TYPE": work_type.name,
        "SAMPLE_TYPE": get_premultiplied_type(plan).name,
        "OPAQUE": plan.input_type.max_value,
        "FILTER_ALPHA": int(plan.filters_alpha),
        "CLAMP_TO_ALPHA": int(alpha_weighting.clamps_to_alpha),
    }
