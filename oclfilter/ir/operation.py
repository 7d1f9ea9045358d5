"""The interface that every image operation implements. Imports no NumPy, so that --help stays fast."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from .halo import Halo
from .numbers import Number
from .options import Options, OutputScaling

if TYPE_CHECKING:
    from .dtypes import ArraySpec, NDArray
    from .kernel import ImageKernel
    from .plan import Plan
    from .target import Target


class Operation[PlanType: Plan](ABC):
    """Defines output pixels as a function of the input pixels within a halo.

    A subclass is a frozen dataclass whose fields are its parameters. It imports NumPy and its kernel
    variants inside its methods.
    """

    # Whether an output channel depends on other color channels. If so, the executor never splits them.
    couples_channels: ClassVar[bool] = False
    # Whether the output is a binary mask. If so, the input file's lossy compression is not carried over.
    outputs_mask: ClassVar[bool] = False

    @property
    @abstractmethod
    def halo(self) -> Halo: ...

    @abstractmethod
    def create_plan(
        self, inputs: "tuple[ArraySpec, ...]", scaling: OutputScaling, options: Options
    ) -> PlanType:
        """Infers the output type and selects the arithmetic for these input types."""

    @abstractmethod
    def compute_reference(self, plan: PlanType, *padded_inputs: "NDArray") -> "NDArray":
        """Computes the output in NumPy, from inputs of shape (height, width, channels) padded by the halo."""

    @abstractmethod
    def select_variant(self, plan: PlanType, target: "Target") -> "ImageKernel[Any]":
        """Returns the kernel variant that is fastest on `target`, with its default schedule."""

    @abstractmethod
    def estimate_cost(self) -> int:
        """Estimates the multiplications per sample, or the equivalent in other instructions."""

    @abstractmethod
    def describe(self, plan: PlanType, variant: "ImageKernel[Any]") -> dict[str, Any]:
        """Returns the operation's own keys of `oclfilter show --json`."""

    def get_divisor(self, scale: Number) -> Number:
        """Returns the divisor for the user's `scale`, which is 0 if there is none."""
        return scale or 1

    def is_identity(self, inputs: "tuple[ArraySpec, ...]") -> bool:
        """Whether the output equals the first input, so that an intermediate node can be skipped."""
        return False
