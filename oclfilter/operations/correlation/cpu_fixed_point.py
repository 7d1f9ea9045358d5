"""Separable blurs of u8 with fractional weights on the CPU: the options of correlation/cpu_fixed_point.cl."""

import math
from functools import cached_property

import numpy as np

from ...codegen.cpu_rows import CpuRowKernel, LineBufferSpec
from ...ir.dtypes import F32, FLOAT, U8, UCHAR
from ...ir.kernel import Defines
from .fir_design import FRACTION_BITS, FirDesign, FixedPointFir, design_fir
from .kernel import CorrelationKernel
from .matrix import flatten_weights
from .plan import CorrelationPlan

_MAX_ERROR = 0.49  # in output units; the final rounding adds up to 0.5


def design_blur_firs(plan: CorrelationPlan) -> tuple[FirDesign, FirDesign] | None:
    """Returns the vertical and horizontal FIR designs, which keep every output within 1 of the exact value.

    Returns None if the kernel does not support `plan`, or if no design is accurate enough.
    """
    if plan.float_type is not FLOAT or plan.input_type is not U8 or plan.output_type is F32 or plan.alpha:
        return None
    if len(plan.passes) != 2 or plan.second_passes or (plan.combiner and plan.combiner.threshold):
        return None
    weights_by_axis = [flatten_weights(grid) for grid in plan.columns_first.passes]
    if any(
        weights != weights[::-1] or len(weights) % 2 == 0 or min(weights) < 0 or max(weights) == 0
        for weights in weights_by_axis
    ):
        return None
    error_gain = abs(plan.gain) * plan.weight_l1_norm * (plan.combiner.amount if plan.combiner else 1)
    max_axis_error = _MAX_ERROR / 2 / max(1, error_gain)
    vertical, horizontal = (design_fir(weights, max_axis_error) for weights in weights_by_axis)
    return (vertical, horizontal) if vertical and horizontal else None


class CpuFixedPointBlur(CorrelationKernel, CpuRowKernel[CorrelationPlan]):
    """Approximates each axis with an interpolated FIR filter in 16-bit fixed point."""

    name = "fixed-point"
    algorithm_files = "include/x86_dot.cl", "correlation/cpu_fixed_point.cl"

    @cached_property
    def _designs(self) -> tuple[FirDesign, FirDesign]:
        """The vertical design and the horizontal design."""
        designs = design_blur_firs(self.plan)
        assert designs
        return designs

    @property
    def cycles_per_sample(self) -> float:
        return sum(design.tap_count for design in self._designs) / 22

    @property
    def strip_overhead_rows(self) -> float:
        return max(super().strip_overhead_rows, self._designs[0].triangle_radius)

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        ring_line_count = 2 * self._designs[0].triangle_radius + 1
        return LineBufferSpec(UCHAR, is_raw=True, scratch_bytes_per_sample=2 * (ring_line_count + 2))

    def get_algorithm_defines(self) -> Defines:
        plan, (vertical, horizontal) = self.plan, self._designs
        unsharp_factor = plan.combiner.amount * 2 ** (15 - FRACTION_BITS) if plan.combiner else 0
        can_shift_to_output = (
            plan.preserves_scale
            and not (plan.offset or plan.absolute)
            and unsharp_factor % 1 == 0
            and math.isclose(plan.gain * plan.weight_l1_norm, 1, rel_tol=1e-6)
        )
        last_fir = horizontal.triangle_fir or horizontal.sparse_fir
        output_shift = FRACTION_BITS if can_shift_to_output and not plan.combiner else 0
        return {
            "SPARSE_FIR_Y": _format_fir(vertical.sparse_fir, -FRACTION_BITS),
            "TRIANGLE_FIR_Y": _format_fir(vertical.triangle_fir, 0),
            "SPARSE_FIR_X": _format_fir(
                horizontal.sparse_fir, 0 if horizontal.triangle_fir else output_shift
            ),
            "TRIANGLE_FIR_X": _format_fir(horizontal.triangle_fir, output_shift),
            "TRIANGLE_RADIUS_Y": vertical.triangle_radius,
            "TRIANGLE_RADIUS_X": horizontal.triangle_radius,
            "SUM_TO_FLOAT": FLOAT.format_literal(
                plan.weight_l1_norm / 2 ** (last_fir.weight_bits + FRACTION_BITS)
            ),
            "SHIFT_TO_OUTPUT": int(can_shift_to_output),
            "UNSHARP_FACTOR": int(unsharp_factor),
        }


def _format_fir(fir: FixedPointFir | None, extra_shift: int) -> str:
    """Returns the kernel's initializer list for `fir`, with a right shift of weight_bits + `extra_shift`."""
    if not fir:
        return "0"
    *left_weights, center_weight = fir.weights[: len(fir.weights) // 2 + 1].tolist()
    taps = [(index, weight) for index, weight in enumerate([*left_weights, center_weight // 2]) if weight]
    if len(taps) % 2:
        taps.append((taps[0][0], 0))
    indices, weights = np.array(taps).T
    pairs = np.column_stack([indices.reshape(-1, 2), weights.astype("<i2").view("<i4")])
    return ",".join(map(str, [fir.weight_bits + extra_shift, *pairs.flat]))
