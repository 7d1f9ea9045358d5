"""The order statistics that a rank filter can select."""

from typing import Literal

Rank = Literal["minimum", "median", "maximum"]
