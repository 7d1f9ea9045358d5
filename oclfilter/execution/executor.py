"""Runs a graph on host arrays, on the requested device or on the fastest one that works."""

import logging
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

from ..ir.dtypes import NDArray
from ..ir.typed_graph import TypedGraph
from ..runtime.device import REFERENCE, Device
from ..utils.run_logging import is_run_logging_enabled
from .cost_model import Workload
from .device_selection import rank_devices, run_with_fallback
from .host_arrays import run_on_host_arrays, warm_up_node

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice

log = logging.getLogger(__name__)


def execute_graph(
    graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, device: Device | None
) -> None:
    """Fills `output`. A `device` of None means `auto`."""
    run = _run_and_log if is_run_logging_enabled(log) else run_on_host_arrays
    ranked_devices = rank_devices(partial(Workload.from_graph, graph, inputs[0]), graph.nodes)
    run_with_fallback(partial(run, graph, inputs, output), device, ranked_devices)


def _run_and_log(graph: TypedGraph, inputs: Sequence[NDArray], output: NDArray, device: Device) -> None:
    start_time = time.perf_counter()
    kernel_names = " then ".join(
        "NumPy" if device is REFERENCE else warm_up_node(cast("OpenCLDevice", device), node)
        for node in graph.nodes
    )
    build_end_time = time.perf_counter()
    run_on_host_arrays(graph, inputs, output, device)
    build_ms, filter_ms = 1e3 * (build_end_time - start_time), 1e3 * (time.perf_counter() - build_end_time)
    if graph.inputs[0].alpha:
        kernel_names += ", weighted by alpha"
    log.info(
        "device %s, kernel %s: build %.1f ms, filter %.1f ms", device.name, kernel_names, build_ms, filter_ms
    )
