"""`Conv`: a reusable convolution layer."""

from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UsageError
from ..ir.dtypes import CHAR, INT
from ..runtime.discovery import find_device, list_usable_devices
from . import validation
from .device_weights import LayerParameters, to_host_array
from .dispatch import run_operation
from .geometry import Dimensions, Layer
from .operations import Convolution, ConvolutionBackward
from .validation import AxisValues, LayerOptions, Pads, check_dtypes, to_tensor

if TYPE_CHECKING:
    from ..execution.autotune import TuningResult

_make_layer_cached = lru_cache(maxsize=256)(LayerOptions.make_layer)


class Conv:
    """A layer that caches its weights on the device: `conv`, or `conv_int8` if `scale` and `shift` are set.

    NumPy weights are copied. pyopencl float32 weights and biases are read at each call, so they can be
    trained in place. Instances are thread-safe.
    """

    def __init__(
        self,
        weights: Any,
        bias: Any = None,
        *,
        strides: AxisValues = 1,
        pads: Pads = 0,
        dilations: AxisValues = 1,
        groups: int = 1,
        layout: str = "nchw",
        device: object = None,
        scale: Any = None,
        shift: int | None = None,
        input_zero: int = 0,
        weight_zero: Any = 0,
        output_zero: int = 0,
    ) -> None:
        has_zero_point = any(
            not isinstance(zero_point, int) or zero_point
            for zero_point in (input_zero, weight_zero, output_zero)
        )
        is_quantized = scale is not None or shift is not None or has_zero_point
        self._dtype = np.int8 if is_quantized else np.float32
        self._weights = weights = to_tensor("weights", weights, self._dtype)
        validation.check_weights_shape(weights)
        self._options = LayerOptions.from_arguments(
            weights.shape[2:], strides, pads, dilations, groups, layout
        )
        self.weights_shape, self.groups = weights.shape, self._options.group_count
        self._device_request, self.device = device, find_device(device)
        if weights.dtype == np.int8 and not is_quantized:
            raise UsageError(
                f"weights: int8 weights of shape {weights.shape} require scale and shift; pass both"
            )
        check_dtypes(self._dtype, weights=weights)
        if is_quantized:
            weights = to_host_array(weights)
            zero_points = validation.parse_filter_integers(
                "weight_zero", weight_zero, weights, *CHAR.interval
            )
            parameters = LayerParameters(
                weights - zero_points.astype(np.int16).reshape(-1, *[1] * (weights.ndim - 1)),
                validation.parse_filter_integers("bias", 0 if bias is None else bias, weights, *INT.interval),
                validation.parse_quantization(weights, scale, shift, input_zero, output_zero),
            )
        else:
            bias = validation.parse_float_bias(bias, len(weights), weights)
            parameters = LayerParameters(_copy_host_array(weights), _copy_host_array(bias))
        self._forward = Convolution(parameters)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"device": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Resolves the device again, because a device handle is valid only in the process that created it."""
        vars(self).update(state, device=find_device(state["_device_request"]))

    def __call__(self, x: Any, out: Any = None) -> Any:
        """Returns the layer's output for `x`, written to `out` if that is not None."""
        x = to_tensor("x", x, self._dtype)
        check_dtypes(self._dtype, x=x, weights=self._weights)
        return self.run_layer(self.get_layer(x.shape), x, out)

    def backward(self, x: Any, grad: Any, out: Any = None) -> tuple[Any, Any, Any]:
        """Returns the gradients of `x`, the weights and the bias for the output gradient `grad`.

        `out` is None or three arrays that receive them.
        """
        x, grad = to_tensor("x", x, np.float32), to_tensor("grad", grad, np.float32)
        check_dtypes(np.float32, x=x, weights=self._weights, grad=grad)
        layer = self.get_layer(x.shape)
        if grad.shape != layer.output_shape:
            raise UsageError(
                f"grad: expected the output shape {layer.output_shape} for x of shape {x.shape} and "
                f"weights of shape {self.weights_shape}, got {grad.shape}"
            )
        if out is not None and not (isinstance(out, list | tuple) and len(out) == 3):
            actual = f"length {len(out)}" if isinstance(out, list | tuple) else type(out).__name__
            raise UsageError(
                f"out: expected three arrays, for the gradients of x, weights and bias, got {actual}"
            )
        input_gradient, weight_gradient, bias_gradient = run_operation(
            self._backward, layer, [x, grad], out or (), self.device
        )
        return input_gradient, weight_gradient, bias_gradient

    def output_shape(self, shape: Dimensions) -> Dimensions:
        """Returns the output shape for an input of `shape`."""
        return self.get_layer(validation.parse_shape(shape)).output_shape

    def tune(self, shape: Dimensions, backward: bool = False) -> list["TuningResult"]:
        """Finds and stores the fastest kernels for inputs of `shape`, and for the gradients if `backward`.

        Runs on the layer's device, or on every device if that is "auto".
        """
        layer = self.get_layer(validation.parse_shape(shape))
        devices = list_usable_devices(self._device_request)
        for tensor_shape in (layer.input_shape, layer.output_shape):
            validation.check_element_count(tensor_shape, "device tensor")
        from .tuning import tune_layer  # imports pyopencl

        return [
            result
            for device in devices
            for result in tune_layer(device, layer, self._forward.parameters, backward)
        ]

    def get_layer(self, input_shape: Dimensions, input_name: str = "x") -> Layer:
        """Returns the geometry for `input_shape`; errors refer to `input_name`. Internal to oclfilter."""
        return _make_layer_cached(self._options, input_shape, self.weights_shape, input_name)

    def run_layer(self, layer: Layer, x: Any, out: Any = None) -> Any:
        """Runs the forward pass with the geometry `layer`, without validating `x`. Internal to oclfilter."""
        return run_operation(self._forward, layer, [x], () if out is None else [out], self.device)[0]

    @cached_property
    def _backward(self) -> ConvolutionBackward:
        return ConvolutionBackward(self._forward.parameters.weights, self.weights_shape[1] * self.groups)


def _copy_host_array(array: Any) -> Any:
    """Copies a NumPy array. Returns a pyopencl array unchanged."""
    return array.copy() if isinstance(array, np.ndarray) else array
