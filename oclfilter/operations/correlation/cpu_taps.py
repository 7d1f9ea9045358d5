"""Generates one unrolled pass of correlation/cpu_direct.cl, as a single expression over AT(row, column).

The C preprocessor cannot loop, and the best grouping of taps depends on their weights. An integer pass has
up to four implementations, and the one with the fewest vector instructions is selected.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...ir.dtypes import CHAR, INT, SHORT, UCHAR, UINT, USHORT, CType, Interval
from .matrix import Grid
from .plan import compute_sum_interval, get_block_length


class PassCode(NamedTuple):
    """A pass's expression, whose operands are (value - operand_bias) as `operand_type`."""

    operand_type: CType
    operand_bias: int
    expression: str
    instruction_count: int  # estimated 256-bit instructions per 32 samples


class _Product(NamedTuple):
    """One summand of a pass. `operand` and `coefficient` are OpenCL C expressions."""

    operand: str
    coefficient: str
    weight: Any  # the value of `coefficient`; an int in an integer pass


def generate_float_pass(
    grid: Grid,
    first_coefficient: int,
    first_row: int,
    float_type: CType,
    is_bounded: bool,
    has_integer_operands: bool,
) -> PassCode:
    """Generates a floating-point pass, with blocked summation.

    If `is_bounded` rules out overflow, two operands with the same coefficient are added before the
    multiplication. With `has_integer_operands`, that also saves one conversion to `float_type`.
    """
    taps = _list_taps(grid, first_coefficient, first_row)
    summands = [
        f"CONVERT({float_type.name},{product.operand})*{product.coefficient}"
        for product in _factor_common_weights(taps, 2 if is_bounded else 1)
    ]
    length = get_block_length(grid)
    blocks = (summands[start : start + length] for start in range(0, len(summands), length))
    expression = "+".join(f"({'+'.join(block)})" for block in blocks) or f"SPLAT({float_type.name},0)"
    return PassCode(INT if has_integer_operands else float_type, 0, expression, 0)


def generate_integer_pass(
    grid: Grid, first_coefficient: int, input_range: Interval, sum_type: CType, taps_per_instruction: int
) -> PassCode:
    """Generates the cheapest exact pass for operands in `input_range`.

    `first_coefficient` is the n of the macro MATn that holds the grid's first weight. `taps_per_instruction`
    is an upper limit: 1, 2 or 4.
    """
    taps = _list_taps(grid, first_coefficient)
    if not taps:
        return PassCode(sum_type, 0, f"SPLAT({sum_type.name},0)", 0)
    candidates = [_generate_multiplications(taps, sum_type)]
    weight_range = Interval(min(tap.weight for tap in taps), max(tap.weight for tap in taps))
    if taps_per_instruction > 1:
        if (
            sum_type.bits <= 32
            and UCHAR.interval.contains(input_range)
            and CHAR.interval.contains(weight_range)
        ):
            candidates.append(_generate_byte_pairs(taps, sum_type))
            if taps_per_instruction == 4 and sum_type.bits == 32:
                candidates.append(_generate_byte_quads(taps))
        if (
            sum_type.bits == 32
            and _find_short_bias(input_range) is not None
            and SHORT.interval.contains(weight_range)
        ):
            candidates.append(_generate_short_pairs(taps, input_range))
    return min(candidates, key=lambda code: code.instruction_count)


def _generate_multiplications(taps: list[_Product], sum_type: CType) -> PassCode:
    """Uses one multiplication in `sum_type` per distinct absolute weight."""
    products = _factor_common_weights(taps, len(taps))
    expression = "+".join(f"{product.operand}*({sum_type.name}){product.coefficient}" for product in products)
    multiply_count = sum(abs(product.weight) != 1 for product in products)
    # Each tap costs a load and an addition. A 32-bit multiplication is slow on many CPUs.
    instruction_count = (2 * len(taps) + multiply_count * sum_type.bits // 16) * sum_type.bits // 8
    return PassCode(sum_type, 0, expression, instruction_count)


def _generate_byte_pairs(taps: list[_Product], sum_type: CType) -> PassCode:
    """Uses vpmaddubsw. Partial sums stay in 16 bits while their range allows, and are then widened."""
    groups: list[tuple[list[str], list[int]]] = []  # the expressions and the weights of each partial sum
    pairs = list(_iter_nonsaturating_pairs(taps))
    for pair in pairs:
        weights = [tap.weight for tap in pair]
        if not groups or (
            sum_type.bits == 32
            and _find_short_bias(compute_sum_interval(groups[-1][1] + weights, UCHAR.interval)) is None
        ):
            groups.append(([], []))
        groups[-1][0].append(_format_dot("DOT_BYTES", pair))
        groups[-1][1].extend(weights)
    if sum_type.bits == 16:
        return PassCode(UCHAR, 0, f"REORDER_BYTE_DOTS({'+'.join(groups[0][0])})", 6 * len(pairs) + 2)
    biases = [_find_short_bias(compute_sum_interval(weights, UCHAR.interval)) or 0 for _, weights in groups]
    partial_sums = [
        _Product("+".join(dots) + _format_addend(-bias, USHORT), "1", 1)
        for (dots, _), bias in zip(groups, biases, strict=True)
    ]
    expression = f"REORDER_BYTE_DOTS({_format_short_dots(partial_sums, sum(biases))})"
    return PassCode(UCHAR, 0, expression, 6 * len(pairs) + 7 * len(groups) + 4)


def _generate_byte_quads(taps: list[_Product]) -> PassCode:
    """Uses vpdpbusd, alternating between two accumulators to hide its latency."""
    padded_taps = taps + [taps[-1]._replace(coefficient="0")] * (-len(taps) % 4)
    accumulators = ["SPLAT(uint,0)"] * 2
    for start in range(0, len(padded_taps), 4):
        arguments = ",".join(f"{tap.operand},{tap.coefficient}" for tap in padded_taps[start : start + 4])
        accumulators = [accumulators[1], f"dot_byte_quads({accumulators[0]},{arguments})"]
    expression = f"REORDER_BYTE_DOTS(REORDER_SHORT_DOTS({'+'.join(accumulators)}))"
    return PassCode(UCHAR, 0, expression, 3 * len(padded_taps) + 20)


def _generate_short_pairs(taps: list[_Product], input_range: Interval) -> PassCode:
    """Uses vpmaddwd, on operands that are biased to fit a short."""
    bias = _find_short_bias(input_range) or 0
    max_group_size = SHORT.interval.high // max(1, input_range.shift(-bias).magnitude) or 1
    products = _factor_common_weights(taps, max_group_size)
    expression = _format_short_dots(products, bias * sum(tap.weight for tap in taps))
    instruction_count = 12 * ((len(products) + 1) // 2) + 2 * (len(taps) - len(products)) + 4
    return PassCode(SHORT, bias, expression, instruction_count)


def _list_taps(grid: Grid, first_coefficient: int, first_row: int = 0) -> list[_Product]:
    return [
        _Product(f"AT({first_row + y},{x})", f"MAT{first_coefficient + y * len(row) + x}", weight)
        for y, row in enumerate(grid)
        for x, weight in enumerate(row)
        if weight
    ]


def _factor_common_weights(taps: Iterable[_Product], max_group_size: int) -> list[_Product]:
    """Merges up to `max_group_size` taps of equal absolute weight into one product: a*w - b*w = (a-b)*w."""
    taps_by_abs_weight: dict[int, list[_Product]] = defaultdict(list)
    for tap in taps:
        taps_by_abs_weight[abs(tap.weight)].append(tap)
    products = []
    for matching_taps in taps_by_abs_weight.values():
        for start in range(0, len(matching_taps), max_group_size):
            first_tap, *other_taps = matching_taps[start : start + max_group_size]
            suffix = "".join(
                ("+" if tap.weight == first_tap.weight else "-") + tap.operand for tap in other_taps
            )
            operand = f"({first_tap.operand}{suffix})" if other_taps else first_tap.operand
            products.append(first_tap._replace(operand=operand))
    return products


def _iter_nonsaturating_pairs(taps: list[_Product]) -> Iterator[list[_Product]]:
    """Yields pairs of taps whose sum of products fits a short, and single taps that have no such partner.

    Weights of opposite sign always fit, so the tap with the largest absolute weight is paired with the tap at
    the other end of the sorted list.
    """
    remaining = sorted(taps, key=lambda tap: tap.weight)
    while remaining:
        index, partner_index = (-1, 0) if remaining[-1].weight >= -remaining[0].weight else (0, -1)
        pair = [remaining.pop(index)]
        if remaining and SHORT.interval.contains(
            compute_sum_interval([pair[0].weight, remaining[partner_index].weight], UCHAR.interval)
        ):
            pair.append(remaining.pop(partner_index))
        yield pair


def _find_short_bias(value_range: Interval) -> int | None:
    """Returns a bias such that (value - bias) fits a short, or None if `value_range` is too wide."""
    if SHORT.interval.contains(value_range):
        return 0
    bias = value_range.low - SHORT.interval.low
    return bias if SHORT.interval.contains(value_range.shift(-bias)) else None


def _format_short_dots(products: list[_Product], addend: int) -> str:
    dots = (_format_dot("DOT_SHORTS", products[start : start + 2]) for start in range(0, len(products), 2))
    return f"REORDER_SHORT_DOTS({'+'.join(dots)}){_format_addend(addend, UINT)}"


def _format_dot(macro: str, pair: Sequence[_Product]) -> str:
    """A single product is padded with a zero coefficient."""
    first, second = pair if len(pair) == 2 else (pair[0], pair[0]._replace(coefficient="0"))
    return f"{macro}({first.operand},{first.coefficient},{second.operand},{second.coefficient})"


def _format_addend(addend: int, ctype: CType) -> str:
    return f"+({ctype.name}){ctype.format_literal(addend)}" if addend else ""
