"""An image whose rows are decoded or computed on demand, so that it need not fit in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import NDArray


@dataclass(frozen=True)
class LazyRows:
    """Substitutes for an array of shape (height, width, channels). Not thread-safe."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[slice], NDArray]
    min_strip_rows: int = 1  # a shorter read spends more than half of its work on the halo
    is_sequential: bool = False  # reading an earlier row restarts the decoder

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray:
        return self.read(slice(*rows.indices(len(self))[:2]))

    @property
    def dummy_pixel(self) -> NDArray:
        """A 1x1 image of zeros, for inferring the dtype and channel count that a transform returns."""
        return np.zeros((1, 1, self.shape[2]), self.dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


ImageData = NDArray | LazyRows
