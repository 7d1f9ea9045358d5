"""The plan of a rank filter."""

from dataclasses import dataclass
from typing import Self

from ...ir.reduction import ReductionPlan
from .kinds import Rank

_SLOW_ALPHA_SIZE_THRESHOLD = 5


@dataclass(frozen=True, eq=False)
class RankPlan(ReductionPlan):
    rank: Rank

    @property
    def window_size(self) -> int:
        return self.window_shape[0]

    @property
    def skips_conversion(self) -> bool:
        """Whether each output is one of the input samples, unchanged."""
        return self.preserves_scale and self.gain == 1 and not (self.offset or self.absolute or self.alpha)

    @property
    def transposed(self) -> Self:
        return self

    @property
    def is_slow_with_alpha(self) -> bool:
        """Each sample is blended over its window's center, so overlapping windows can share no work."""
        return self.window_size > _SLOW_ALPHA_SIZE_THRESHOLD
