"""Operations on a layer, each with an OpenCL implementation and a NumPy reference implementation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..ir.dtypes import NDArray
from ..ir.launch import Launch
from . import reference
from .compilation import CompiledVariant, compile_forward_variants, compile_gradient_variant
from .device_weights import DeviceTensor, LayerParameters, launch_weight_pass
from .geometry import Dimensions, Layer
from .variants.base import ForwardVariant, GradientVariant

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice
    from ..runtime.opencl.stream import Stream

_MAX_SINGLE_PASS_SPLITS = 32  # more partial gradients are reduced in two launches


class LayerOperation(ABC):
    """Base class of the operations.

    The first axis of every input and of the first output is the batch. Any other output is a sum over the
    batch, so the batch can be processed in chunks.
    """

    parameters: LayerParameters | None = None

    @staticmethod
    @abstractmethod
    def get_output_shapes(layer: Layer) -> list[Dimensions]: ...

    @abstractmethod
    def compute_reference(self, layer: Layer, *arrays: NDArray) -> None:
        """Runs the operation in NumPy. `arrays` lists the inputs, then the outputs."""

    @abstractmethod
    def enqueue_kernels(
        self, device: "OpenCLDevice", stream: "Stream", layer: Layer, *tensors: DeviceTensor
    ) -> Any:
        """Enqueues the operation and returns its completion event. `tensors` lists inputs, then outputs."""

    def count_multiplies(self, layer: Layer) -> int:
        return layer.multiply_count


class Convolution(LayerOperation):
    """Maps a tensor of `layer.input_shape` to `layer.output_shape`, with one bias per filter."""

    parameters: LayerParameters
    is_transposed = False

    def __init__(self, parameters: LayerParameters) -> None:
        self.parameters = parameters

    @staticmethod
    def get_output_shapes(layer: Layer) -> list[Dimensions]:
        return [layer.output_shape]

    def compute_reference(self, layer: Layer, *arrays: NDArray) -> None:
        (x, output), parameters = arrays, self.parameters
        reference.compute_conv(layer, x, parameters.weights, parameters.bias, output, parameters.quantization)

    def enqueue_kernels(
        self, device: "OpenCLDevice", stream: "Stream", layer: Layer, *tensors: DeviceTensor
    ) -> Any:
        for compiled in compile_forward_variants(
            device, stream.context, layer, self.is_transposed, self.parameters.arithmetic
        ):
            event = self.enqueue_variant(device, stream, compiled, *tensors)
        return event

    def enqueue_variant(
        self,
        device: "OpenCLDevice",
        stream: "Stream",
        compiled: CompiledVariant[ForwardVariant],
        *tensors: DeviceTensor,
    ) -> Any:
        """Enqueues one `ConvProblem` of the operation and returns its completion event."""
        (x, output), parameters = tensors, self.parameters
        weights = parameters.get_packed_weights(device, stream, compiled)
        bias = parameters.get_device_bias(stream)
        buffers = x.buffer, output.buffer, weights, bias.buffer
        scalars = x.offset, output.offset, bias.offset, parameters.quantization_argument
        return _launch_variant(stream, compiled, buffers, scalars)


class TransposedConvolution(Convolution):
    """Maps a tensor of `layer.output_shape` to `layer.input_shape`, with one bias per channel of `layer`."""

    is_transposed = True

    @staticmethod
    def get_output_shapes(layer: Layer) -> list[Dimensions]:
        return [layer.input_shape]

    def compute_reference(self, layer: Layer, *arrays: NDArray) -> None:
        x, output = arrays
        reference.compute_conv_transpose(layer, x, self.parameters.weights, self.parameters.bias, output)


class ConvolutionBackward(LayerOperation):
    """Computes the input, weight and bias gradients from the input and the output gradient."""

    parameters: LayerParameters

    def __init__(self, weights: Any, channel_count: int) -> None:
        self.parameters = LayerParameters(weights, np.zeros(channel_count, np.float32))

    @cached_property
    def _transposed_convolution(self) -> TransposedConvolution:
        """The operation that computes the input gradient."""
        return TransposedConvolution(self.parameters)

    @staticmethod
    def get_output_shapes(layer: Layer) -> list[Dimensions]:
        return [layer.input_shape, layer.weights_shape, (layer.filter_count,)]

    def count_multiplies(self, layer: Layer) -> int:
        return 2 * layer.multiply_count

    def compute_reference(self, layer: Layer, *arrays: NDArray) -> None:
        x, output_gradient, input_gradient, weight_gradient, bias_gradient = arrays
        self._transposed_convolution.compute_reference(layer, output_gradient, input_gradient)
        reference.compute_parameter_gradients(layer, x, output_gradient, weight_gradient, bias_gradient)

    def enqueue_kernels(
        self, device: "OpenCLDevice", stream: "Stream", layer: Layer, *tensors: DeviceTensor
    ) -> Any:
        x, output_gradient, input_gradient, *parameter_gradients = tensors
        compiled = compile_gradient_variant(device, stream.context, layer)
        enqueue_parameter_gradients(device, stream, compiled, x, output_gradient, *parameter_gradients)
        return self._transposed_convolution.enqueue_kernels(
            device, stream, layer, output_gradient, input_gradient
        )


def enqueue_parameter_gradients(
    device: "OpenCLDevice",
    stream: "Stream",
    compiled: CompiledVariant[GradientVariant],
    *tensors: DeviceTensor,
) -> Any:
    """Enqueues the partial weight and bias gradients and their reduction. Returns the completion event."""
    x, output_gradient, weight_gradient, bias_gradient = tensors
    variant = compiled.variant
    row_length = variant.weights_per_filter + 1  # a filter's weights, then its bias
    sum_count = variant.problem.group_count * variant.problem.filter_count * row_length
    split_count = variant.split_count
    partial_sums = stream.get_buffer("partials", 4 * split_count * sum_count)
    _launch_variant(
        stream, compiled, (x.buffer, output_gradient.buffer, partial_sums), (x.offset, output_gradient.offset)
    )
    buffers = partial_sums, weight_gradient.buffer, bias_gradient.buffer
    scalars = weight_gradient.offset, bias_gradient.offset, sum_count, row_length
    reduced_counts = [math.isqrt(split_count), 1] if split_count > _MAX_SINGLE_PASS_SPLITS else [1]
    for reduced_count in reduced_counts:
        event = launch_weight_pass(
            device,
            stream,
            "reduce_partial_gradients",
            reduced_count * sum_count,
            buffers,
            *scalars,
            split_count,
            reduced_count,
        )
        split_count = reduced_count
    return event


def _launch_variant(
    stream: "Stream", compiled: CompiledVariant[Any], buffers: Sequence[Any], scalars: tuple[np.generic, ...]
) -> Any:
    kernel_name, global_size, local_size, variant_scalars, scratch_bytes = compiled.launch
    launch = Launch(kernel_name, global_size, local_size, scalars + variant_scalars, scratch_bytes)
    return stream.launch_kernel(
        compiled.program, launch, (*buffers, stream.get_buffer("scratch", scratch_bytes or 1))
    )
