"""A layer's weights and bias, and their device copies in the layout of each kernel variant."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..ir.dtypes import NDArray
from ..ir.launch import Launch, load_kernel_source
from ..utils.integers import round_up
from .compilation import CompiledVariant
from .quantization import FLOAT_ARITHMETIC, Quantization, prepare_quantized_layer
from .variants.base import ForwardVariant, pack_int_struct

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice
    from ..runtime.opencl.stream import Stream

_ZERO_OFFSET = np.int64(0)


class DeviceTensor(NamedTuple):
    """A contiguous tensor in an OpenCL buffer. `offset` is in elements."""

    buffer: Any
    offset: np.int64 = _ZERO_OFFSET

    @classmethod
    def from_array(cls, array: Any) -> "DeviceTensor":
        offset = np.int64(array.offset // array.dtype.itemsize) if array.offset else _ZERO_OFFSET
        return cls(array.base_data, offset)


class LayerParameters:
    """The weights, bias and optional quantization of a layer.

    NumPy arrays are uploaded once per context and weight layout. pyopencl arrays, which must be float32, are
    read at every call.
    """

    def __init__(self, weights: Any, bias: Any, quantization: Quantization | None = None) -> None:
        self.weights, self.bias, self.quantization = weights, bias, quantization
        self.device_arrays = [array for array in (weights, bias) if not isinstance(array, np.ndarray)]
        self._kernel_bias: Any
        self.arithmetic, self._kernel_bias = (
            prepare_quantized_layer(weights, bias, quantization) if quantization else (FLOAT_ARITHMETIC, bias)
        )
        # The `Quantization` struct of layer.cl: input_zero, shift and output_zero.
        self.quantization_argument = pack_int_struct(*quantization[1:] if quantization else (0, 0, 0))
        self._upload_cache: dict[tuple[object, str], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_upload_cache": {}}

    def get_packed_weights(
        self, device: "OpenCLDevice", stream: "Stream", compiled: CompiledVariant[ForwardVariant]
    ) -> Any:
        """Returns a device buffer with the weights in the layout that `compiled` reads."""
        if isinstance(self.weights, np.ndarray):
            if (key := (stream.context, compiled.weight_layout_key)) not in self._upload_cache:
                self._upload_cache[key] = stream.create_constant_buffer(
                    compiled.variant.pack_weights(self.weights)
                )
            return self._upload_cache[key]
        if compiled.gather_indices is None:
            # Packing 1-based indices yields the gather table for the device; 0 marks padding.
            shape = self.weights.shape
            indices = np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape)
            compiled.gather_indices = stream.create_constant_buffer(compiled.variant.pack_weights(indices))
        weights, packed_bytes = DeviceTensor.from_array(self.weights), compiled.gather_indices.size
        packed_weights, word_count = stream.get_buffer("weights", packed_bytes), packed_bytes // 4
        buffers = weights.buffer, packed_weights, compiled.gather_indices
        launch_weight_pass(device, stream, "pack_weights", word_count, buffers, weights.offset, word_count)
        return packed_weights

    def get_device_bias(self, stream: "Stream") -> DeviceTensor:
        if not isinstance(self._kernel_bias, np.ndarray):
            return DeviceTensor.from_array(self._kernel_bias)
        if (key := (stream.context, "bias")) not in self._upload_cache:
            self._upload_cache[key] = DeviceTensor(stream.create_constant_buffer(self._kernel_bias))
        bias: DeviceTensor = self._upload_cache[key]
        return bias


def to_host_array(array: Any) -> NDArray:
    """Downloads a pyopencl array. Returns a NumPy array unchanged."""
    return array if isinstance(array, np.ndarray) else np.asarray(array.get())


def launch_weight_pass(
    device: "OpenCLDevice",
    stream: "Stream",
    kernel_name: str,
    work_item_count: int,
    buffers: tuple[Any, ...],
    *scalars: int | np.int64,
) -> Any:
    """Launches a kernel of weight_passes.cl and returns its event. Python ints are passed as int32."""
    program = device.get_program(stream.context, load_kernel_source("nn/weight_passes.cl"))
    local_size = device.target.default_local_size
    typed_scalars = tuple(np.int32(scalar) if isinstance(scalar, int) else scalar for scalar in scalars)
    launch = Launch(kernel_name, round_up(work_item_count, local_size), local_size, typed_scalars, 0)
    return stream.launch_kernel(program, launch, buffers)
