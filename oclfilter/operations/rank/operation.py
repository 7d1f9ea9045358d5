"""The rank filter operation: erosion, median and dilation."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...ir.halo import Halo
from ...ir.operation import Operation
from ...ir.options import Options, OutputScaling
from .kinds import Rank

if TYPE_CHECKING:
    from ...ir.dtypes import ArraySpec, NDArray
    from ...ir.kernel import ImageKernel
    from ...ir.target import Target
    from .plan import RankPlan

_SELECTION_ROUNDING_COUNT = 2  # in float, a selected sample is treated as a sum of one product


@dataclass(frozen=True)
class RankFilter(Operation["RankPlan"]):
    """An order statistic of each channel's square window. NaN sorts above every number."""

    rank: Rank
    size: int  # odd, and at least 3

    @property
    def halo(self) -> Halo:
        return Halo.from_window(self.size, self.size)

    def create_plan(
        self, inputs: "tuple[ArraySpec, ...]", scaling: OutputScaling, options: Options
    ) -> "RankPlan":
        from .plan import RankPlan

        divisor = self.get_divisor(scaling.scale)
        plan = RankPlan.create(inputs, inputs[0], self.halo, scaling, divisor, options, rank=self.rank)
        if not plan.input_type.ctype.is_float and (
            plan.has_integer_conversion(divisor) or plan.fits_32_bits()
        ):
            return plan.with_exact_arithmetic()
        return plan.with_float_arithmetic(_SELECTION_ROUNDING_COUNT)

    def compute_reference(self, plan: "RankPlan", *padded_inputs: "NDArray") -> "NDArray":
        from .reference import compute_rank

        return compute_rank(plan, *padded_inputs)

    def select_variant(self, plan: "RankPlan", target: "Target") -> "ImageKernel[RankPlan]":
        if target.kernel_family == "cpu":
            from .cpu import select_cpu_variant

            return select_cpu_variant(plan, target)
        from .gpu import select_gpu_variant

        return select_gpu_variant(plan, target)

    def estimate_cost(self) -> int:
        return 4 * self.size**2 if self.rank == "median" else self.size

    def describe(self, plan: "RankPlan", variant: "ImageKernel[Any]") -> dict[str, Any]:
        """`matrix` is the weight of the selected sample."""
        operation = {"kind": self.rank, "size": self.size, "amount": 0, "threshold": 0}
        return {"matrix": [[1]], "operation": operation, "passes": []}
