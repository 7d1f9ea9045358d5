"""The correlation operation: matrices, Gaussian and box blurs, gradients and unsharp masks."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...ir.halo import Halo
from ...ir.numbers import Number
from ...ir.operation import Operation
from ...ir.options import Options, OutputScaling
from .matrix import Combiner, Factors, Matrix, flatten_weights

if TYPE_CHECKING:
    from ...ir.dtypes import ArraySpec, NDArray
    from ...ir.target import Target
    from .kernel import CorrelationKernel
    from .plan import CorrelationPlan, Passes

_MAX_BOX_COST = 40  # running sums make a box's cost independent of its size


@dataclass(frozen=True)
class Correlation(Operation["CorrelationPlan"]):
    """The weighted sum of each channel's window, or a `combiner` of one or two such sums."""

    matrix: Matrix
    combiner: Combiner | None = None
    second_factors: Factors | None = None  # the second matrix of an addition or a magnitude, of the same size
    denominator: int = 1  # divides every coefficient, in addition to any scale

    @classmethod
    def create_box(cls, height: int, width: int) -> "Correlation":
        return cls(Matrix.from_factors((1,) * height, (1,) * width))

    @cached_property
    def halo(self) -> Halo:
        return Halo.from_window(*self.matrix.shape)

    def get_divisor(self, scale: Number) -> Number:
        return scale * self.denominator or (1 if self.combiner else max(1, abs(self.matrix.weight_sum)))

    def create_plan(
        self, inputs: "tuple[ArraySpec, ...]", scaling: OutputScaling, options: Options
    ) -> "CorrelationPlan":
        from .plan import CorrelationPlan
        from .planner import select_arithmetic

        divisor, (passes, second_passes) = self.get_divisor(scaling.scale), self._get_terms()
        fields = {"passes": passes, "second_passes": second_passes, "combiner": self.combiner}
        plan = CorrelationPlan.create(inputs, inputs[0], self.halo, scaling, divisor, options, **fields)
        return select_arithmetic(plan, divisor, is_default_divisor=not scaling.scale)

    def compute_reference(self, plan: "CorrelationPlan", *padded_inputs: "NDArray") -> "NDArray":
        from .reference import compute_correlation

        return compute_correlation(plan, *padded_inputs)

    def select_variant(self, plan: "CorrelationPlan", target: "Target") -> "CorrelationKernel":
        from .selection import select_cpu_variant, select_gpu_variant

        return (select_cpu_variant if target.kernel_family == "cpu" else select_gpu_variant)(plan, target)

    def estimate_cost(self) -> int:
        if not self.matrix.factors:
            return sum(weight != 0 for weight in flatten_weights(self.matrix.dense))
        tap_count = sum(self.matrix.shape)
        if set(flatten_weights(self.matrix.factors)) == {1}:
            return min(tap_count, _MAX_BOX_COST)
        return 2 * tap_count if self.second_factors else tap_count

    def describe(self, plan: "CorrelationPlan", variant: Any) -> dict[str, Any]:
        # A float plan's weights are scaled by powers of two, so the user's own are shown instead.
        terms = [term for term in self._get_terms() if term] if plan.float_type else list(plan.terms)
        if variant.plan is not plan:  # the variant runs the column pass first
            terms = [passes[::-1] for passes in terms]
        coefficients = self.matrix.factors._asdict() if self.matrix.factors else {}
        return {
            **({"matrix": self.matrix.grid} if self.matrix.grid else coefficients),
            "operation": self.combiner and {"kind": self.combiner.kind, "size": 0} | self.combiner._asdict(),
            "passes": [
                {
                    "direction": "dense" if len(passes) == 1 else "row" if len(grid[0]) > 1 else "column",
                    "weights": grid,
                    "accumulator": variant.sum_types[index].name,
                    "range": None if plan.float_type else variant.plan.intervals[index + 1],
                }
                for passes in terms
                for index, grid in enumerate(passes)
            ],
        }

    def _get_terms(self) -> "tuple[Passes, Passes]":
        from .planner import split_into_passes, to_separable_passes

        second_passes = to_separable_passes(self.second_factors) if self.second_factors else ()
        return split_into_passes(self.matrix, must_separate=bool(self.combiner)), second_passes


IDENTITY = Correlation(Matrix(((1,),), None))
