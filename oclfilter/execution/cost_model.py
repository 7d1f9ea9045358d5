"""A measured linear model of each device's run time."""

import math
import time
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..ir.dtypes import U8, ArraySpec, NDArray
from ..ir.options import Options, OutputScaling
from ..ir.target import Target
from ..ir.typed_graph import TypedGraph, TypedNode, create_typed_node
from ..operations.correlation.matrix import Matrix
from ..operations.correlation.operation import Correlation
from . import tuning_cache
from .host_arrays import run_on_host_arrays, warm_up_node
from .identity import create_copy_node

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice

_MULTIPLIES_PER_CYCLE = 12  # of one CPU core


class Workload(NamedTuple):
    byte_count: float  # read and written
    multiply_count: float

    @classmethod
    def from_graph(cls, graph: TypedGraph, image: NDArray) -> "Workload":
        bytes_per_sample = image.itemsize + graph.output.sample_type.dtype.itemsize
        return cls(image.size * bytes_per_sample, image.size * sum(map(_count_multiplies, graph.nodes)))


@lru_cache(maxsize=64)
def _count_multiplies(node: TypedNode) -> float:
    return _MULTIPLIES_PER_CYCLE * node.operation.select_variant(node.plan, Target()).cycles_per_sample


class DeviceCostModel(NamedTuple):
    startup_seconds: float
    seconds_per_call: float
    seconds_per_byte: float
    seconds_per_multiply: float

    def estimate_seconds(self, workload: Workload) -> float:
        transfer_seconds = workload.byte_count * self.seconds_per_byte
        return self.seconds_per_call + transfer_seconds + workload.multiply_count * self.seconds_per_multiply


def measure_costs(device: "OpenCLDevice") -> DeviceCostModel:
    def time_node(node: TypedNode, size: int) -> tuple[float, float, Workload]:
        """Returns the first time, which includes allocation, the minimum time and the workload."""
        warm_up_node(device, node)
        image, output = np.full((2, size, size, 1), 7, np.uint8)
        durations = []
        for _ in range(3):
            start_time = time.perf_counter()
            run_on_host_arrays(node.graph, [image], output, device)
            durations.append(time.perf_counter() - start_time)
        return durations[0], min(durations), Workload.from_graph(node.graph, image)

    spec = ArraySpec(U8, 1)
    _, call_seconds, _ = time_node(create_copy_node(spec), 8)
    first_copy_seconds, copy_seconds, copy_workload = time_node(create_copy_node(spec), 6000)
    seconds_per_byte = max(copy_seconds / 10, copy_seconds - call_seconds) / copy_workload.byte_count

    weights = tuple(map(math.sqrt, range(1, 400)))
    correlation = Correlation(Matrix.from_factors(weights, weights))
    _, filter_seconds, workload = time_node(
        create_typed_node(correlation, OutputScaling(), Options(), (spec,)), 1500
    )
    # On a GPU, the difference can be smaller than the timing noise.
    compute_seconds = max(
        filter_seconds / 10, filter_seconds - call_seconds - workload.byte_count * seconds_per_byte
    )
    startup_seconds = device.startup_seconds + first_copy_seconds - copy_seconds
    return DeviceCostModel(
        startup_seconds, call_seconds, seconds_per_byte, compute_seconds / workload.multiply_count
    )


def save_costs(device: "OpenCLDevice", costs: DeviceCostModel) -> None:
    tuning_cache.save_entry(costs._asdict(), "costs", device.identity)


def load_costs(device: "OpenCLDevice") -> DeviceCostModel | None:
    entry = tuning_cache.load_entry("costs", device.identity)
    is_valid = all(isinstance(value, int | float) and 0 <= value < 1e3 for value in entry.values())
    return DeviceCostModel(**entry) if is_valid and tuple(entry) == DeviceCostModel._fields else None
