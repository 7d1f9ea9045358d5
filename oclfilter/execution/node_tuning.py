"""Tunes the kernel of one graph node on a random image."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UsageError
from ..ir.dtypes import CType, NDArray
from ..ir.kernel import ImageKernel, LaunchGeometry
from ..ir.typed_graph import TypedNode
from .autotune import Launcher, TuningProblem, TuningResult, tune_variants
from .compilation import CompiledImageKernel
from .interpreter import run_reference_node
from .lowering import bind_kernel, make_layout
from .tiling import get_output_shape

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice

_DEFAULT_SAMPLES = {"cpu": 25e6, "gpu": 200e6}  # a GPU filters fewer in less time than Python takes to launch
_MAX_REFERENCE_MULTIPLIES = 6e9  # a few seconds in NumPy
_MAX_SAMPLES = 1 << 30


def select_tuning_shape(
    device: "OpenCLDevice", node: TypedNode, size: tuple[int, int] | None
) -> tuple[int, ...]:
    """Returns the shape of the test image. `size` is the user's (width, height)."""
    plan, max_samples = node.plan, min(device.max_buffer_bytes // 4, _MAX_SAMPLES)
    multiplies_per_sample = 8 + max(node.operation.estimate_cost(), sum(plan.window_shape))
    sample_count = min(
        _DEFAULT_SAMPLES[device.type], _MAX_REFERENCE_MULTIPLIES / multiplies_per_sample, max_samples / 2
    )
    square_size = math.isqrt(int(sample_count / plan.channel_count))
    width, height = size or (
        max(square_size | 1, plan.window_shape[1]),
        max(square_size, plan.window_shape[0]),
    )
    shape = height, width, plan.channel_count
    if math.prod(shape) > max_samples:
        raise UsageError(
            f"size: {width}x{height} exceeds the limit of {max_samples:,} samples on {device.name}; "
            "use a smaller size"
        )
    get_output_shape(plan, shape)  # raises for a shape that the filter would reject
    return shape


def tune_node(device: "OpenCLDevice", node: TypedNode, shape: tuple[int, ...]) -> TuningResult:
    default = node.operation.select_variant(node.plan, device.target)
    return tune_variants(_NodeTuningProblem(device, node, shape), [default])


class _NodeTuningProblem(TuningProblem[ImageKernel[Any]]):
    def __init__(self, device: "OpenCLDevice", node: TypedNode, shape: tuple[int, ...]) -> None:
        plan, random = node.plan, np.random.default_rng(0)
        inputs = [_make_random_image(random, spec.sample_type.ctype, shape) for spec in plan.inputs]
        expected = np.empty(get_output_shape(plan, shape), plan.output_type.dtype)
        run_reference_node(node, inputs, expected)
        super().__init__(device, inputs, [expected])
        layouts = (make_layout(shape),) * len(inputs)
        self._geometry = LaunchGeometry(layouts, make_layout(expected.shape), plan.anchor[0])
        self._tolerance = plan.tolerance

    def are_equivalent(self, first: ImageKernel[Any], second: ImageKernel[Any]) -> bool:
        has_same_launches = first.get_launches(self._geometry) == second.get_launches(self._geometry)
        return has_same_launches and first.build_options == second.build_options

    def build_variant(self, variant: ImageKernel[Any]) -> Launcher:
        kernel = CompiledImageKernel(self.device, self.device.context, variant)
        return partial(bind_kernel(kernel, self._geometry).enqueue, self.stream, *self.buffers)

    def matches_reference(self, actual: NDArray, expected: NDArray) -> bool:
        if not self._tolerance:
            return np.array_equal(actual, expected)
        with np.errstate(all="ignore"):  # an output may overflow
            errors = np.abs(np.subtract(actual, expected, dtype=np.float32))
            return bool(((errors <= self._tolerance) | (actual == expected)).all())


def _make_random_image(random: np.random.Generator, ctype: CType, shape: tuple[int, ...]) -> NDArray:
    """Floats are in [0.5, 1], which gives the sum of their magnitudes a lower bound."""
    if ctype.is_float:
        return np.asarray((random.random(shape, np.float32) + 1) / 2)
    return np.asarray(random.integers(*ctype.interval, shape, ctype.dtype, endpoint=True))
