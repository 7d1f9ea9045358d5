"""Validates the arrays of a layer operation and dispatches it by array type: NumPy or pyopencl."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import UsageError
from ..ir.arrays import check_writable, create_out_mismatch_error
from ..runtime.device import Device
from ..utils.run_logging import is_run_logging_enabled
from .geometry import Dimensions, Layer
from .host_arrays import allocate_aligned, run_on_host_arrays
from .operations import LayerOperation
from .validation import check_element_count, describe_array, is_device_array

log = logging.getLogger(__name__)


def run_operation(
    operation: LayerOperation, layer: Layer, inputs: Sequence[Any], out: Sequence[Any], device: Device | None
) -> Sequence[Any]:
    """Runs `operation` and returns its outputs. `out` is empty, or has one array per output."""
    first_input = inputs[0]
    is_on_host = isinstance(first_input, np.ndarray)
    output_shapes, runner = _prepare_dispatch(type(operation), layer, first_input.shape, is_on_host)
    for array in (*inputs[1:], *out):
        if type(array) is not type(first_input) and not (
            isinstance(array, np.ndarray) if is_on_host else is_device_array(array)
        ):
            library = "NumPy" if is_on_host else "pyopencl"
            raise UsageError(
                f"x is a {library} array, so grad and out must be {library} arrays, "
                f"got {type(array).__name__}"
            )
    for array, shape in zip(out, output_shapes, strict=False):
        if array.shape != shape or array.dtype != first_input.dtype:
            raise create_out_mismatch_error(array, shape, first_input.dtype)
    return runner(operation, layer, inputs, out, device)


@lru_cache(maxsize=256)
def _prepare_dispatch(
    operation_type: type[LayerOperation], layer: Layer, input_shape: Dimensions, is_on_host: bool
) -> tuple[list[Dimensions], Callable[..., Sequence[Any]]]:
    """Checks the size limits, and returns the output shapes and the function that runs the operation.

    It is cached because a GPU runs a small layer in less time than this function takes.
    """
    output_shapes = operation_type.get_output_shapes(layer)
    for shape in (input_shape, output_shapes[0], layer.output_shape):
        if is_on_host:  # the batch is split into chunks, so the limit applies to one image
            check_element_count(shape[1:], "per-image tensor")
        else:
            check_element_count(shape, "device tensor")
    if is_on_host:
        return output_shapes, _dispatch_host_arrays
    from .device_arrays import run_on_device_arrays

    return output_shapes, run_on_device_arrays


def _dispatch_host_arrays(
    operation: LayerOperation, layer: Layer, inputs: Sequence[Any], out: Sequence[Any], device: Device | None
) -> Sequence[Any]:
    """Calls `run_on_host_arrays`, using temporary copies for non-contiguous or overlapping arrays."""
    if operation.parameters and operation.parameters.device_arrays:
        description = describe_array(operation.parameters.device_arrays[0])
        raise UsageError(
            f"x is a NumPy array, but weights or bias is a pyopencl array ({description}); "
            "download it with get()"
        )
    for array in out:
        check_writable(array)
    inputs = [np.require(array, requirements=["C", "A"]) for array in inputs]
    can_write_directly = out and all(
        array.flags.carray and not any(np.may_share_memory(array, other) for other in (*inputs, *out[:index]))
        for index, array in enumerate(out)
    )
    outputs = (
        out
        if can_write_directly
        else [allocate_aligned(shape, inputs[0].dtype) for shape in operation.get_output_shapes(layer)]
    )
    start_time = time.perf_counter()
    selected_device = run_on_host_arrays(operation, layer, inputs, outputs, device)
    if is_run_logging_enabled(log):
        elapsed_ms = 1e3 * (time.perf_counter() - start_time)
        log.info("device %s: build and layer %.1f ms", selected_device.name, elapsed_ms)
    if not can_write_directly:
        for array, output in zip(out, outputs, strict=False):
            array[...] = output
    return out or outputs
