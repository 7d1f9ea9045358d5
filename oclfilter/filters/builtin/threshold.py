"""Adaptive thresholding: a graph of luma, its local mean, and a comparison of the two."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...errors import UsageError
from ...ir.graph import INPUT, Graph, GraphBuilder
from ...ir.numbers import Number
from ...operations.correlation.matrix import MAX_SEPARABLE_SIZE
from ...operations.correlation.operation import Correlation
from ...operations.stencil.operation import StencilOperation
from ..declaration import register_filter
from ..parameters import ChoiceParameter, NumberParameter

if TYPE_CHECKING:
    from ...ir.dtypes import ArraySpec, NDArray
    from ...operations.stencil.reference import StencilInput

_MAX_COLOR_COUNT = 4
_FLOAT_MEAN_ERROR = 1e-5  # the relative error bound of a float correlation


@register_filter(
    "threshold",
    "Binarize: white where a pixel is brighter than its neighborhood",
    ChoiceParameter("method", "How the local threshold T is computed", "mean", ("mean",)),
    NumberParameter("size", "The window size", 25, 3, MAX_SEPARABLE_SIZE, "odd"),
    NumberParameter(
        "bias", "Subtracted from T, in input units; about 10 suits an 8-bit scan", 0, -1e30, 1e30
    ),
)
def create_threshold(method: str, size: int, bias: Number) -> Graph:
    """One u8 channel: 255 where luma > T - bias, else 0. T is the window's rounded mean luma."""
    builder = GraphBuilder()
    luma = builder.add_node(Luma(), INPUT)
    mean = builder.add_node(Correlation.create_box(size, size), luma)
    builder.add_node(ThresholdComparison(bias), luma, mean)
    return builder.build()


@dataclass(frozen=True)
class Luma(StencilOperation):
    """0.299 R + 0.587 G + 0.114 B. An array's second channel of two, or fourth of four, is ignored."""

    name = "luma"
    source_file = "filters/threshold.cl"
    pixel_function = "compute_luma"
    couples_channels = True
    is_exact_on_integers = True

    def is_identity(self, inputs: "tuple[ArraySpec, ...]") -> bool:
        return inputs[0].color_count == 1

    def infer_value_spec(self, spec: "ArraySpec") -> "ArraySpec":
        if spec.color_count > _MAX_COLOR_COUNT:
            raise UsageError(
                f"threshold needs a gray or RGB image, got {spec.color_count} color channels; use fewer"
            )
        return spec._replace(channel_count=2 if spec.alpha else 1)

    def compute_values(self, spec: "ArraySpec", *inputs: "StencilInput") -> "NDArray":
        colors = inputs[0].get_colors(0, 0)
        if spec.color_count < 3:
            return colors[..., :1]
        sums: NDArray = 299 * colors[..., :1] + 587 * colors[..., 1:2] + 114 * colors[..., 2:3]
        return (sums + 500) // 1000 if self.is_exact(spec) else sums / 1000


@dataclass(frozen=True)
class ThresholdComparison(StencilOperation):
    """255 where the first input exceeds the second minus `bias`, and 0 elsewhere."""

    bias: Number

    name = "compare"
    source_file = "filters/threshold.cl"
    pixel_function = "compare_with_threshold"
    couples_channels = True  # alpha must not be compared
    outputs_mask = True
    is_exact_on_integers = True

    def infer_value_spec(self, spec: "ArraySpec") -> "ArraySpec":
        from ...ir.dtypes import U8

        return spec._replace(sample_type=U8, inherited_white=None)

    def get_parameters(self, spec: "ArraySpec") -> list[float]:
        # An integer difference exceeds -bias if it exceeds -ceil(bias), which float represents exactly.
        return [self.bias if spec.sample_type.ctype.is_float else math.ceil(self.bias), _FLOAT_MEAN_ERROR]

    def compute_values(self, spec: "ArraySpec", *inputs: "StencilInput") -> "NDArray":
        import numpy as np

        luma, threshold = (image.get_colors(0, 0) for image in inputs)
        if spec.sample_type.ctype.is_float:
            threshold = threshold + np.abs(threshold) * _FLOAT_MEAN_ERROR
        elif spec.alpha == "premultiplied":
            luma, threshold = np.trunc(luma + 0.5), np.trunc(threshold + 0.5)
        return np.asarray(np.where(luma - threshold > -self.bias, 255.0, 0.0))
