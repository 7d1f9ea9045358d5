"""The bilateral filter: smoothing that preserves edges."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...ir.graph import Graph, create_single_node_graph
from ...ir.halo import Halo
from ...ir.numbers import Number
from ...operations.stencil.operation import StencilOperation
from ..declaration import register_filter
from ..gaussian import create_sigma_parameter
from ..parameters import NumberParameter

if TYPE_CHECKING:
    from ...ir.dtypes import ArraySpec, NDArray
    from ...operations.stencil.reference import StencilInput

_MAX_RADIUS = 50
_DEFAULT_RANGE_FRACTION = 0.1  # of white
_MIN_SIGMA_RANGE = 1e-36  # keeps its reciprocal finite in float
_INSTRUCTIONS_PER_TAP = 10


@register_filter(
    "bilateral",
    "Edge-preserving blur: averages the neighbors of similar color",
    create_sigma_parameter("The spatial sigma, in pixels", 3, maximum=_MAX_RADIUS // 2),
    NumberParameter(
        "sigma_range", "The color sigma, in input units; by default, 10% of white", None, 0, 1e30
    ),
    NumberParameter(
        "radius", "The window radius; by default, ceil(2 sigma)", None, 1, _MAX_RADIUS, "integer"
    ),
)
def create_bilateral(sigma: Number, sigma_range: Number | None, radius: int | None) -> Graph:
    """The weighted mean over x² + y² <= radius², with the weight
    exp(-(x² + y²) / 2 sigma² - d² / 2 sigma_range²). d is the sum over the colors
    of abs(neighbor - center)."""
    return create_single_node_graph(Bilateral(sigma, sigma_range, radius or math.ceil(2 * sigma)))


@dataclass(frozen=True)
class Bilateral(StencilOperation):
    """Neighbors are also weighted by opacity. NaN and infinite pixels are unchanged and have no weight."""

    sigma: Number
    sigma_range: Number | None
    radius: int

    name = "bilateral"
    source_file = "filters/bilateral.cl"
    pixel_function = "compute_bilateral"
    couples_channels = True
    has_unit_dc_gain = True

    @property
    def halo(self) -> Halo:
        return Halo.from_window(2 * self.radius + 1, 2 * self.radius + 1)

    def estimate_cost(self) -> int:
        return round(_INSTRUCTIONS_PER_TAP * math.pi * self.radius**2)

    def get_parameters(self, spec: "ArraySpec") -> list[float]:
        log2_e = math.log2(math.e)
        range_factor = math.sqrt(log2_e / 2) / self._get_sigma_range(spec)
        return [log2_e / (2 * self.sigma**2), range_factor, *self._list_row_radii()]

    def compute_values(self, spec: "ArraySpec", *inputs: "StencilInput") -> "NDArray":
        import numpy as np

        (image,) = inputs
        center = image.get_colors(0, 0)
        sums, weight_sums = np.zeros_like(center), np.zeros_like(center[..., :1])
        for dy, row_radius in enumerate(self._list_row_radii(), -self.radius):
            for dx in range(-row_radius, row_radius + 1):
                differences = image.get_colors(dy, dx) - center
                distances = np.abs(differences).sum(axis=2, keepdims=True) / self._get_sigma_range(spec)
                weights = np.exp(-((dx**2 + dy**2) / self.sigma**2 + distances**2) / 2) * image.get_opacity(
                    dy, dx
                )
                sums += np.where(weights > 0, weights * differences, 0)
                weight_sums += np.where(weights > 0, weights, 0)
        return np.where(weight_sums > 0, center + sums / weight_sums, center)

    def _get_sigma_range(self, spec: "ArraySpec") -> float:
        if self.sigma_range is None:
            return _DEFAULT_RANGE_FRACTION * spec.white
        return max(self.sigma_range, _MIN_SIGMA_RANGE)

    def _list_row_radii(self) -> list[int]:
        """Returns the largest dx in each row of the disk."""
        return [math.isqrt(self.radius**2 - dy**2) for dy in range(-self.radius, self.radius + 1)]
