"""Large box filters on the CPU: the options of correlation/cpu_box_*.cl."""

from ...codegen.cpu_rows import CpuRowKernel, LineBufferSpec
from ...ir.dtypes import DOUBLE, UNSIGNED, CType, find_narrowest_type
from ...ir.kernel import Defines, Schedule
from .kernel import CorrelationKernel
from .plan import CorrelationPlan

_MAX_RADIX4_BITS = 64  # per sample, over all levels; above this, scalar prefix sums are faster


class _CpuBox(CorrelationKernel, CpuRowKernel[CorrelationPlan]):
    """Selects the horizontal pass: radix-4 partial sums, or prefix sums for a wide integer box."""

    @property
    def strip_overhead_rows(self) -> float:
        return max(1, self.plan.window_shape[0] / 4)

    def get_algorithm_defines(self) -> Defines:
        defines: Defines = {"PARTIAL_SUM_TYPE": self._partial_sum_type.name}
        if self._uses_radix4:
            return defines | {"LEVEL_COUNT": self._level_count}
        return defines | {"PREFIX_SUM_TYPE": UNSIGNED[self.sum_types[-1].bits].name}

    @property
    def _horizontal_pass_file(self) -> str:
        if self._uses_radix4:
            return "correlation/cpu_box_row_radix4.cl"
        return "correlation/cpu_box_row_prefix_sum.cl"

    @property
    def _partial_sum_type(self) -> CType:
        if self.plan.float_type or not self._uses_radix4:
            return self.sum_types[-1]
        top_level_range = self.plan.intervals[1].scale(4 ** (self._level_count - 1))
        return find_narrowest_type(top_level_range, min_bits=self.min_bits)

    @property
    def _level_count(self) -> int:
        """The fewest radix-4 levels for which a window needs fewer than eight top-level partial sums."""
        return max(1, self.plan.window_shape[1].bit_length() // 2)

    @property
    def _uses_radix4(self) -> bool:
        return bool(self.plan.float_type) or self._level_count * self.sum_types[-1].bits <= _MAX_RADIX4_BITS

    @property
    def _horizontal_scratch_bytes(self) -> int:
        """The scratch bytes per sample of the horizontal pass."""
        line_count = self._level_count if self._uses_radix4 else 2
        return line_count * self._partial_sum_type.dtype.itemsize


class CpuIntegerBox(_CpuBox):
    """Computes the column sums as running sums."""

    name = "box"
    cycles_per_sample = 1.7

    @property
    def algorithm_files(self) -> tuple[str, ...]:
        return self._horizontal_pass_file, "correlation/cpu_box_integer.cl"

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        column_sum_type = self.sum_types[0]
        scratch_bytes = column_sum_type.dtype.itemsize + self._horizontal_scratch_bytes
        return LineBufferSpec(column_sum_type, not self.plan.alpha, scratch_bytes)


class CpuFloatBox(_CpuBox):
    """Computes the column sums without subtraction, from blockwise prefix and suffix sums in doubles."""

    name = "float-box"
    cycles_per_sample = 5

    @property
    def algorithm_files(self) -> tuple[str, ...]:
        return self._horizontal_pass_file, "correlation/cpu_box_float.cl"

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        scratch_bytes = (
            DOUBLE.dtype.itemsize * (self.plan.window_shape[0] + 1) + self._horizontal_scratch_bytes
        )
        return LineBufferSpec(self.sum_types[-1], not self.plan.alpha, scratch_bytes)

    def get_default_schedule(self) -> Schedule:
        return {**super().get_default_schedule(), "tile_kilobytes": 2048}

    def get_algorithm_defines(self) -> Defines:
        weight = self.plan.coefficients[0] * self.plan.coefficients[-1]
        return super().get_algorithm_defines() | {"BOX_WEIGHT": DOUBLE.format_literal(weight)}
