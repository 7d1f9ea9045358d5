"""The base class of the correlation variants."""

from ...codegen.reduction_kernel import ReductionKernel
from ...ir.kernel import Defines
from .plan import CorrelationPlan, get_block_length


class CorrelationKernel(ReductionKernel[CorrelationPlan]):
    def get_operation_defines(self) -> Defines:
        """Returns the block lengths, and the options of correlation/combine_sums.cl."""
        plan, combiner = self.plan, self.plan.combiner
        defines: Defines = {
            "OPERATION": combiner.kind.upper() if combiner else 0,
            "FIRST_PASS_BLOCK_LENGTH": get_block_length(plan.passes[0]),
            "SECOND_PASS_BLOCK_LENGTH": get_block_length(plan.passes[-1]),
        }
        if combiner and plan.float_type:
            constants = {
                "WEIGHT_SUM": float(plan.weight_sum),
                "AMOUNT": combiner.amount,
                "THRESHOLD": combiner.threshold,
            }
            defines |= {name: plan.float_type.format_literal(value) for name, value in constants.items()}
        return defines

    def get_coefficient_defines(self, include_zeros: bool = True) -> Defines:
        float_type = self.plan.float_type
        return {
            f"MAT{index}": float_type.format_literal(weight) if float_type else weight
            for index, weight in enumerate(self.plan.coefficients)
            if weight or include_zeros
        }
