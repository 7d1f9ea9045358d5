"""Direct correlation on the CPU: the options and the tap table of correlation/cpu_direct.cl."""

from functools import cached_property
from itertools import accumulate

import numpy as np

from ...codegen.cpu_rows import CpuRowKernel, LineBufferSpec
from ...ir.dtypes import F32, U8, CType, NDArray
from ...ir.kernel import Defines, Schedule, ScheduleSpace
from ...utils.integers import ceil_div
from .cpu_taps import PassCode, generate_float_pass, generate_integer_pass
from .kernel import CorrelationKernel
from .plan import CorrelationPlan

# A matrix with more taps is read from a table, which runs slower than unrolled code but builds quickly.
_MAX_INLINE_TAPS = 121
_MAX_INLINE_BYTE_TAPS = 256  # applies if both the samples and the weights are 8-bit
# For a taller window, the vertical pass processes _ROWS_PER_GROUP output rows together.
_ROW_GROUP_HEIGHT_THRESHOLD = 24
_ROWS_PER_GROUP = 16


def has_inline_coefficients(plan: CorrelationPlan) -> bool:
    """Returns whether the coefficients are compile-time constants of unrolled code, instead of a table."""
    if plan.tap_count <= _MAX_INLINE_TAPS:
        return True
    is_8_bit = (
        plan.input_type is U8
        and not (plan.float_type or plan.alpha)
        and max(map(abs, plan.coefficients)) < 128
    )
    return is_8_bit and plan.tap_count <= _MAX_INLINE_BYTE_TAPS


def _list_taps_by_pass(plan: CorrelationPlan) -> list[list[tuple[float, int, int]]]:
    """Returns (weight, row, column) of the non-zero taps, as one list for each pass of each term.

    In a second pass, the row is the term's index.
    """
    return [
        [
            (weight, term_index if pass_index else y, x)
            for y, row in enumerate(grid)
            for x, weight in enumerate(row)
            if weight
        ]
        for term_index, passes in enumerate(plan.terms)
        for pass_index, grid in enumerate(passes)
    ]


def _build_tap_table(plan: CorrelationPlan, weight_type: CType) -> NDArray:
    """Returns an array of the struct `Tap` in correlation/cpu_direct_tap_table.cl."""
    taps = [tap for pass_taps in _list_taps_by_pass(plan) for tap in pass_taps]
    tap_dtype = np.dtype([("weight", weight_type.dtype), ("row", "u2"), ("column", "u2")], align=True)
    table = np.zeros(len(taps), tap_dtype)
    for field, values in zip(table.dtype.names or (), zip(*taps, strict=True), strict=True):
        table[field] = np.array(values).astype(table.dtype[field])
    return table


class CpuDirect(CorrelationKernel, CpuRowKernel[CorrelationPlan]):
    """Computes each output as a sum of products.

    The additional schedule entry `taps_per_instruction` limits the taps of one multiply-add instruction.
    """

    name = "direct"
    algorithm_files = "include/x86_dot.cl", "correlation/cpu_direct_tap_table.cl", "correlation/cpu_direct.cl"

    @property
    def starts_with_vertical_pass(self) -> bool:  # type: ignore[override]
        return self.plan.is_separable

    @property
    def schedule_space(self) -> ScheduleSpace:
        return super().schedule_space | {"taps_per_instruction": (1,) if self.plan.float_type else (1, 2, 4)}

    def get_default_schedule(self) -> Schedule:
        taps_per_instruction = 1 if self.plan.float_type else 4 if "vnni" in self.target.features else 2
        return {**super().get_default_schedule(), "taps_per_instruction": taps_per_instruction}

    @property
    def cycles_per_sample(self) -> float:
        is_inline = has_inline_coefficients(self.plan)
        if is_inline and not self.plan.float_type:
            return sum(code.instruction_count for code in self._pass_code_by_term[0]) / 100
        return self.plan.tap_count * self.sum_types[-1].bits / (400 if is_inline else 200)

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        first_pass, *later_passes = self._pass_code_by_term[0]
        operand_type, bias = first_pass.operand_type, first_pass.operand_bias
        # Raw lines are converted on every load: once per tap if dense, but once per window row if separable.
        needs_conversion = (operand_type, bias) != (self.plan.input_type.ctype, 0)
        is_raw = not self.plan.alpha and (bool(later_passes) or not needs_conversion)
        term_count, window_height = len(self._pass_code_by_term), self.plan.window_shape[0]
        intermediate_bytes = term_count * sum(code.operand_type.dtype.itemsize for code in later_passes)
        if not later_passes or window_height <= _ROW_GROUP_HEIGHT_THRESHOLD:
            return LineBufferSpec(operand_type, is_raw, intermediate_bytes, bias)
        # The column buffer holds one vector per input line, and a scratch line holds at least four vectors.
        column_buffer_bytes = ceil_div(window_height + _ROWS_PER_GROUP, 4) * operand_type.dtype.itemsize
        scratch_bytes = intermediate_bytes * _ROWS_PER_GROUP + column_buffer_bytes
        return LineBufferSpec(operand_type, is_raw, scratch_bytes, bias, _ROWS_PER_GROUP)

    def get_algorithm_defines(self) -> Defines:
        last_pass = self._pass_code_by_term[0][-1]
        defines: Defines = {
            "INTERMEDIATE_TYPE": last_pass.operand_type.name,
            "INTERMEDIATE_BIAS": last_pass.operand_bias,
        }
        if not has_inline_coefficients(self.plan):
            offsets = accumulate(map(len, _list_taps_by_pass(self.plan)), initial=0)
            return defines | {"TAP_TABLE_OFFSETS": ",".join(map(str, offsets))}
        macros = "FIRST_PASS_SUMS", "SECOND_PASS_SUMS"
        for macro, sum_type, *terms in zip(macros, self.sum_types, *self._pass_code_by_term, strict=False):
            defines[macro] = ",".join(f"CONVERT({sum_type.name},{term.expression})" for term in terms)
        include_zeros = len(self.plan.coefficients) <= _MAX_INLINE_BYTE_TAPS
        return self.get_coefficient_defines(include_zeros) | defines

    def get_constants(self) -> NDArray:
        if has_inline_coefficients(self.plan):
            return super().get_constants()
        return _build_tap_table(self.plan, self.sum_types[-1])

    @cached_property
    def _pass_code_by_term(self) -> list[list[PassCode]]:
        """The generated code, indexed by term and then by pass."""
        return [
            [self._generate_pass(term_index, pass_index) for pass_index in range(len(self.plan.passes))]
            for term_index in range(len(self.plan.terms))
        ]

    def _generate_pass(self, term_index: int, pass_index: int) -> PassCode:
        plan, sum_type = self.plan, self.sum_types[pass_index]
        if not has_inline_coefficients(plan):
            return PassCode(sum_type, 0, "", 0)
        grid = plan.terms[term_index][pass_index]
        first_coefficient = term_index * sum(plan.window_shape) + pass_index * plan.window_shape[0]
        if not plan.float_type:
            return generate_integer_pass(
                grid,
                first_coefficient,
                plan.intervals[pass_index],
                sum_type,
                self.schedule["taps_per_instruction"],
            )
        is_bounded = plan.input_type is not F32
        has_integer_operands = is_bounded and len(plan.passes) == 2 and not plan.alpha and pass_index == 0
        return generate_float_pass(
            grid, first_coefficient, term_index * pass_index, sum_type, is_bounded, has_integer_operands
        )
