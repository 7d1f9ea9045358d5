"""Autotunes a layer: times the variants and schedules of each problem and stores the fastest correct one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..execution.autotune import Launcher, TuningProblem, TuningResult, tune_variants
from ..ir.dtypes import NDArray
from ..runtime.opencl.device import OpenCLDevice
from . import reference
from .compilation import CompiledVariant, list_forward_variants, list_gradient_variants, make_problems
from .device_weights import DeviceTensor, LayerParameters
from .geometry import Layer
from .operations import Convolution, TransposedConvolution, enqueue_parameter_gradients
from .problems import ConvProblem, make_forward_problem
from .variants.base import LayerVariant

# A float sum of n products of values in [-1, 1] may differ from the reference by this factor times sqrt(n).
_TOLERANCE_FACTOR = 1e-4


def tune_layer(
    device: OpenCLDevice, layer: Layer, parameters: LayerParameters, backward: bool
) -> list[TuningResult]:
    """Returns one result per problem: forward, then with `backward` the weight and the input gradient."""
    rng = np.random.default_rng(0)

    def make_random_tensor(*shape: int) -> NDArray:
        return 2 * rng.random(shape, np.float32) - 1

    if parameters.quantization:
        int8_input = rng.integers(-128, 128, layer.input_shape, np.int8)
        return _tune_convolution(device, layer, Convolution(parameters), int8_input)
    x, weights = make_random_tensor(*layer.input_shape), make_random_tensor(*layer.weights_shape)
    forward = Convolution(LayerParameters(weights, make_random_tensor(layer.filter_count)))
    results = _tune_convolution(device, layer, forward, x)
    if backward:
        output_gradient = make_random_tensor(*layer.output_shape)
        results.append(_tune_parameter_gradients(device, layer, x, output_gradient))
        transposed = TransposedConvolution(LayerParameters(weights, make_random_tensor(layer.channel_count)))
        results += _tune_convolution(device, layer, transposed, output_gradient)
    return results


def _tune_convolution(
    device: OpenCLDevice, layer: Layer, operation: Convolution, x: NDArray
) -> list[TuningResult]:
    expected = np.empty(operation.get_output_shapes(layer)[0], x.dtype)
    operation.compute_reference(layer, x, expected)
    enqueue_variant = partial(operation.enqueue_variant, device)
    results = []
    for problem in make_problems(layer, operation.is_transposed):
        if problem.is_empty:
            continue
        term_count = problem.channel_count * math.prod(problem.window_shape)
        tolerance = _compute_tolerance(term_count) if x.dtype.kind == "f" else 0
        view_output = partial(_view_problem_output, problem)
        tuning_problem = _LayerTuningProblem(device, [x], [expected], enqueue_variant, tolerance, view_output)
        arithmetic = operation.parameters.arithmetic
        results.append(
            tune_variants(tuning_problem, list_forward_variants(problem, arithmetic, device.probed_target))
        )
    return results


def _tune_parameter_gradients(
    device: OpenCLDevice, layer: Layer, x: NDArray, output_gradient: NDArray
) -> TuningResult:
    expected = [np.empty(shape, np.float32) for shape in (layer.weights_shape, layer.filter_count)]
    reference.compute_parameter_gradients(layer, x, output_gradient, *expected)
    problem = make_forward_problem(layer)
    enqueue_variant = partial(enqueue_parameter_gradients, device)
    tolerance = _compute_tolerance(problem.position_count)
    tuning_problem = _LayerTuningProblem(device, [x, output_gradient], expected, enqueue_variant, tolerance)
    return tune_variants(tuning_problem, list_gradient_variants(problem, device.probed_target))


def _compute_tolerance(term_count: int) -> float:
    return _TOLERANCE_FACTOR * math.sqrt(term_count)


def _view_problem_output(problem: ConvProblem, output: NDArray) -> NDArray:
    """Returns a strided view of the elements of `output` that `problem` writes."""
    shape = (
        problem.batch_size,
        problem.group_count * problem.filter_count // math.prod(problem.phase_counts),
        *(phases.position_count for phases in problem.phases),
    )
    strides = [
        output.itemsize * pitch // phase_count
        for pitch, phase_count in zip(problem.output_pitches, (1, 1, *problem.phase_counts), strict=True)
    ]
    return np.ndarray(shape, output.dtype, output.data, problem.output_start * output.itemsize, strides)


class _LayerTuningProblem(TuningProblem[LayerVariant]):
    """Test data for the candidates of one problem.

    `enqueue_variant` takes a stream, a `CompiledVariant` and the tensors. `view_output` selects the elements
    of an output that it writes, which must be within the absolute `tolerance` of `expected`.
    """

    def __init__(
        self,
        device: OpenCLDevice,
        inputs: Sequence[NDArray],
        expected: Sequence[NDArray],
        enqueue_variant: Callable[..., Any],
        tolerance: float,
        view_output: Callable[[NDArray], NDArray] = np.asarray,
    ) -> None:
        super().__init__(device, inputs, expected)
        self._enqueue_variant, self._tolerance, self._view_output = enqueue_variant, tolerance, view_output

    def are_equivalent(self, first: LayerVariant, second: LayerVariant) -> bool:
        return first.build_options == second.build_options and first.launch == second.launch

    def build_variant(self, variant: LayerVariant) -> Launcher:
        compiled = CompiledVariant(self.device, self.device.context, variant)
        return partial(self._enqueue_variant, self.stream, compiled, *map(DeviceTensor, self.buffers))

    def matches_reference(self, actual: NDArray, expected: NDArray) -> bool:
        errors = np.subtract(self._view_output(actual), self._view_output(expected), dtype=np.float32)
        return bool((np.abs(errors, out=errors) <= self._tolerance).all())
