"""Correlation on a GPU for matrices that are too large for register tiling."""

import numpy as np

from ...codegen.gpu_columns import GpuColumnKernel
from ...ir.dtypes import CType, NDArray
from ...ir.kernel import Schedule
from ...ir.target import Target
from .kernel import CorrelationKernel
from .plan import CorrelationPlan


class GpuTwoPass(CorrelationKernel, GpuColumnKernel[CorrelationPlan]):
    """Direct correlation in a vertical and a horizontal pass. A dense matrix needs only the vertical pass."""

    name = "two-pass"
    column_file = "correlation/gpu_two_pass.cl"

    def __init__(self, plan: CorrelationPlan, target: Target, schedule: Schedule | None = None) -> None:
        super().__init__(plan.columns_first, target, schedule)

    @property
    def value_type(self) -> CType:
        return self.sum_types[-1]

    @property
    def intermediate_type(self) -> CType:
        return self.plan.get_sum_types()[0]

    @property
    def plane_count(self) -> int:
        return len(self.plan.terms)

    def get_constants(self) -> NDArray:
        """The lines of weights, each zero-padded to a multiple of `batch_rows`.

        Integer weights wrap around to the accumulator's width, as the kernel's arithmetic does.
        """
        if self.plan.is_separable:
            passes = zip(*self.plan.terms, strict=True)
            lines = [np.ravel(weights) for pass_terms in passes for weights in pass_terms]
        else:
            lines = list(np.transpose(self.plan.passes[0]))
        dtype, batch_rows = self.value_type.dtype, self.schedule["batch_rows"]
        return np.concatenate([np.pad(line.astype(dtype), (0, -len(line) % batch_rows)) for line in lines])


class GpuBox(GpuTwoPass):
    """An integer box filter by running sums, whose cost per sample is independent of the window size."""

    name = "box"
    column_file = "correlation/gpu_two_pass_box.cl"
    has_state = True
