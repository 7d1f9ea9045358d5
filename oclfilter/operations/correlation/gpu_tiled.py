"""Register-tiled correlation on a GPU, for small matrices."""

from functools import cached_property

import numpy as np

from ...codegen.gpu_tiles import GpuTileKernel, LaneCost, list_vector_widths
from ...ir.dtypes import CHAR, SHORT, U8, NDArray
from ...ir.kernel import Defines
from ...ir.target import Target
from .gpu_packing import PackedWeights, pack_weights, select_weight_type
from .kernel import CorrelationKernel
from .plan import MAX_SEQUENTIAL_LINE_TERMS, MAX_SEQUENTIAL_TERMS, CorrelationPlan

MAX_COEFFICIENTS = 256  # every coefficient is a compile-time constant, including zeros
MAX_SEPARABLE_SUMS = 128  # separable filters are memory-bound, so occupancy matters more than tile width


class GpuRegisterTiled(CorrelationKernel, GpuTileKernel[CorrelationPlan]):
    """Accumulates a dense or separable matrix in registers. Integer products use dp4a, dp2a or mma."""

    name = "register-tiled"

    @staticmethod
    def get_vector_widths(plan: CorrelationPlan, target: Target) -> tuple[int, ...]:
        if len(plan.coefficients) > MAX_COEFFICIENTS or (
            plan.float_type and max(plan.window_shape) > MAX_SEQUENTIAL_LINE_TERMS
        ):
            return ()
        sum_words = plan.get_sum_types(32)[-1].bits // 32
        instructions_per_tap = 2 if select_weight_type(plan) is SHORT else sum_words
        cost = LaneCost(
            register_count=plan.window_shape[0] * sum_words * len(plan.terms),
            instruction_count=len(plan.coefficients) * instructions_per_tap,
        )
        return list_vector_widths(plan, cost)

    @property
    def tile_files(self) -> tuple[str, ...]:
        return "correlation/gpu_tiled_row_dot.cl", "correlation/gpu_tiled.cl"

    def get_tile_defines(self) -> Defines:
        coefficient_count = len(self.plan.coefficients)
        return {
            **self.get_coefficient_defines(),
            **(self._packed_weights.defines if self._packed_weights else {}),
            "PACKED_U16_SUMS": int(self._can_pack_sums),
            "BLOCKED_SUM": int(bool(self.plan.float_type) and coefficient_count > MAX_SEQUENTIAL_TERMS),
            "COEFFICIENTS": ",".join(f"MAT{index}" for index in range(coefficient_count)),
        }

    def get_constants(self) -> NDArray:
        """The constant border row, followed by the packed weights."""
        border_row = super().get_constants()
        return np.append(border_row, self._packed_weights.words) if self._packed_weights else border_row

    @property
    def operations_per_sample(self) -> int:
        return len(self.plan.coefficients)

    @property
    def strip_cost_divisor(self) -> int:
        return 45 if self.plan.is_separable else super().strip_cost_divisor

    @property
    def default_vector_width(self) -> int:
        if not self.plan.is_separable:
            return self.vector_widths[0]
        sums_per_lane = self.plan.window_shape[0] * len(self.plan.terms)
        widths = (width for width in self.vector_widths if width * sums_per_lane <= MAX_SEPARABLE_SUMS)
        return next(widths, self.vector_widths[-1])

    @property
    def supports_tensor_cores(self) -> bool:
        return self.plan.input_type is U8 and select_weight_type(self.plan) is CHAR

    @property
    def prefers_tensor_cores(self) -> bool:
        is_wide_and_dense = not self.plan.is_separable and self.plan.window_shape[1] > 4
        return is_wide_and_dense and "mma" in self.target.features and self.supports_tensor_cores

    @property
    def _can_pack_sums(self) -> bool:
        """Whether two 16-bit sums can share a register, as for the binomial u8 blurs up to 5x5."""
        plan = self.plan
        if (
            plan.float_type
            or plan.alpha
            or not plan.is_separable
            or not plan.input_type is plan.output_type is U8
        ):
            return False
        multiplier, addend, scale = plan.ratio
        is_shift = (multiplier, addend, scale.bit_count()) == (1, 0, 1) and scale <= 256 and not plan.offset
        is_in_range = U8.ctype.interval.scale(scale).contains(plan.intervals[-1])
        return is_shift and is_in_range and plan.options.rounding == "nearest"

    @cached_property
    def _packed_weights(self) -> PackedWeights | None:
        weight_type = select_weight_type(self.plan)
        if weight_type is None:
            return None
        lane_pair_count = self.schedule["vector_width"] // (2 * self.channel_count) * self.channel_count
        # One mma instruction computes two pairs of lanes.
        mma_pair_count = lane_pair_count - lane_pair_count % 2 if self.schedule["tensor_cores"] else 0
        return pack_weights(self.plan, weight_type, mma_pair_count)
