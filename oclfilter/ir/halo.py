"""The neighborhood of input pixels that an output pixel depends on."""

import operator
from collections.abc import Callable
from typing import NamedTuple, Self

Shape2D = tuple[int, int]  # (y, x)


class Halo(NamedTuple):
    """Output index i depends on the input indices i - before to i + after, along each axis."""

    before: Shape2D = (0, 0)
    after: Shape2D = (0, 0)

    @classmethod
    def from_window(cls, height: int, width: int) -> Self:
        """Anchors the window at size // 2."""
        return cls((height // 2, width // 2), ((height - 1) // 2, (width - 1) // 2))

    @property
    def window_shape(self) -> Shape2D:
        return self.before[0] + 1 + self.after[0], self.before[1] + 1 + self.after[1]

    @property
    def transposed(self) -> "Halo":
        return Halo(self.before[::-1], self.after[::-1])

    @property
    def symmetric(self) -> "Halo":
        return self.union(Halo(self.after, self.before))

    def compose(self, other: "Halo") -> "Halo":
        """Returns the halo of this operation followed by `other`."""
        return self._combine(other, operator.add)

    def subtract(self, other: "Halo") -> "Halo":
        return self._combine(other, operator.sub)

    def union(self, other: "Halo") -> "Halo":
        return self._combine(other, max)

    def get_interior(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Returns the rows and columns of an image of `shape` whose halo lies inside it."""
        rows, columns = (slice(self.before[axis], max(0, shape[axis] - self.after[axis])) for axis in (0, 1))
        return rows, columns

    def _combine(self, other: "Halo", function: Callable[[int, int], int]) -> "Halo":
        return Halo(*((function(a[0], b[0]), function(a[1], b[1])) for a, b in zip(self, other, strict=True)))
