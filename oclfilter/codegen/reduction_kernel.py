"""The base class of the tuned kernels of correlation and rank filters."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

from ..ir.dtypes import CType
from ..ir.kernel import Defines, ImageKernel
from ..ir.reduction import ReductionPlan
from .conversion import CONVERSION_FILES, get_conversion_defines, get_image_defines

_REDUCTION_FILES = "include/operation_kinds.cl", "correlation/combine_sums.cl", "include/alpha.cl"


class ReductionKernel[PlanType: ReductionPlan](ImageKernel[PlanType]):
    """A concrete variant derives from its operation's base class, and usually from a loop nest's too."""

    min_bits: ClassVar[int]  # the narrowest integer arithmetic that is faster on the device
    operation_files: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def get_operation_defines(self) -> Defines: ...

    @property
    @abstractmethod
    def variant_files(self) -> tuple[str, ...]: ...

    @abstractmethod
    def get_variant_defines(self) -> Defines: ...

    @cached_property
    def sum_types(self) -> list[CType]:
        return self.plan.get_sum_types(self.min_bits)

    @property
    def source_files(self) -> tuple[str, ...]:
        return *CONVERSION_FILES, *_REDUCTION_FILES, *self.operation_files, *self.variant_files

    def get_defines(self) -> Defines:
        return {
            **self.get_variant_defines(),
            **get_conversion_defines(self.plan, self.min_bits),
            **self.get_operation_defines(),
            "DATA_TYPE": self.sum_types[-1].name,
            "FIRST_PASS_TYPE": self.sum_types[0].name,
            "SEPARABLE": int(self.plan.is_separable),
            **get_image_defines(self.plan, self.target),
        }
