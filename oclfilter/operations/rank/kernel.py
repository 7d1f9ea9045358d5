"""The base class of the rank filter variants."""

from ...codegen.reduction_kernel import ReductionKernel
from ...ir.alpha import get_alpha_weighting
from ...ir.dtypes import SIGNED, CType
from ...ir.kernel import Defines
from .plan import RankPlan


class RankKernel(ReductionKernel[RankPlan]):
    operation_files = ("rank/selection.cl",)

    def get_operation_defines(self) -> Defines:
        ranked_type = _get_ranked_type(self.plan)
        return {
            "OPERATION": self.plan.rank.upper(),
            "RANKED_TYPE": ranked_type.name,
            "KEY_TYPE": get_key_type(self.plan, self.min_bits).name,
            "COUNT_TYPE": SIGNED[max(self.min_bits, ranked_type.bits)].name,
            "RANKED_IS_FLOAT": int(ranked_type.is_float),
            "SKIP_CONVERSION": int(self.plan.skips_conversion),
        }


def get_key_type(plan: RankPlan, min_bits: int = 16) -> CType:
    """Returns the integer type in which a rank filter compares samples.

    Integer samples are widened only if `min_bits` exceeds 16, so a CPU compares bytes directly.
    """
    ranked_type = _get_ranked_type(plan)
    needs_widening = min_bits > max(16, ranked_type.bits)
    return SIGNED[max(min_bits, ranked_type.bits)] if ranked_type.is_float or needs_widening else ranked_type


def _get_ranked_type(plan: RankPlan) -> CType:
    return get_alpha_weighting(plan).work_type if plan.alpha else plan.input_type.ctype
