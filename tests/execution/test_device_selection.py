"""The ranking of devices for `--device auto`, with stub devices that have fixed cost models."""

import numpy as np

from oclfilter.execution import cost_model, tuning_cache
from oclfilter.execution.cost_model import DeviceCostModel, Workload
from oclfilter.execution.device_selection import DeviceSelector
from oclfilter.filters.parsing import parse_filter
from oclfilter.ir.dtypes import U8, ArraySpec
from oclfilter.ir.graph import chain_graphs
from oclfilter.ir.typed_graph import infer_types

LARGE_IMAGE = np.broadcast_to(np.uint8(0), (4000, 6000, 3))
GPU_COSTS = DeviceCostModel(
    startup_seconds=0.3, seconds_per_call=1e-4, seconds_per_byte=4e-11, seconds_per_multiply=2e-13
)
CPU_COSTS = DeviceCostModel(
    startup_seconds=0.001, seconds_per_call=6e-5, seconds_per_byte=4e-11, seconds_per_multiply=2e-11
)


class StubDevice:
    """Has the attributes of `OpenCLDevice` that the selector reads. Only the CPU starts with a context."""

    def __init__(self, device_type, costs):
        self.type = self.name = self.identity = device_type
        self.has_context = device_type == "cpu"
        self.costs = costs


def create_unmeasured_devices():
    return [StubDevice("gpu", GPU_COSTS), StubDevice("cpu", CPU_COSTS)]


def create_measured_devices():
    """Returns a GPU and a CPU whose cost models are in the tuning cache."""
    devices = create_unmeasured_devices()
    for device in devices:
        cost_model.save_costs(device, device.costs)
    return devices


def make_dense_matrix(size):
    return np.random.default_rng(0).integers(1, 9, (size, size))


def estimate_workload(spec, image=LARGE_IMAGE):
    steps, options = parse_filter(spec, {})
    graph = infer_types(chain_graphs(steps), options, (ArraySpec(U8, image.shape[2]),))
    return Workload.from_graph(graph, image)


def sort_with_new_selector(devices, spec, image=LARGE_IMAGE):
    return DeviceSelector().sort_devices(devices, estimate_workload(spec, image))


def test_ranking_includes_startup_time_until_the_gpu_has_a_context():
    gpu, cpu = devices = create_measured_devices()
    assert sort_with_new_selector(devices, make_dense_matrix(5)) == [cpu, gpu]
    assert sort_with_new_selector(devices, "log:sigma=50") == [gpu, cpu]
    assert sort_with_new_selector(devices, "box:size=2001") == [cpu, gpu]
    gpu.has_context = True
    assert sort_with_new_selector(devices, make_dense_matrix(5)) == [gpu, cpu]
    assert sort_with_new_selector(devices, make_dense_matrix(5), LARGE_IMAGE[:64, :64]) == [cpu, gpu]


def test_gpu_is_selected_once_accumulated_savings_exceed_its_startup_time():
    devices, selector = create_measured_devices(), DeviceSelector()
    frame_workload = estimate_workload(make_dense_matrix(9))
    selected_types = [selector.sort_devices(devices, frame_workload)[0].type for _ in range(12)]
    assert selected_types == ["cpu"] * 8 + ["gpu"] * 4  # the GPU saves 35 ms per frame, and starts in 300 ms


def test_costs_are_measured_once_and_only_above_the_workload_threshold(monkeypatch):
    gpu, cpu = devices = create_unmeasured_devices()
    measured_devices = []

    def record_measurement(device):
        measured_devices.append(device)
        return device.costs

    monkeypatch.setattr(cost_model, "measure_costs", record_measurement)
    assert sort_with_new_selector(devices, make_dense_matrix(5)) == [cpu, gpu]
    assert measured_devices == []
    for _ in range(2):
        assert sort_with_new_selector(devices, "log:sigma=50") == [gpu, cpu]
        assert measured_devices == devices


def test_cached_costs_with_nan_are_ignored():
    gpu, _ = create_measured_devices()
    assert cost_model.load_costs(gpu) == GPU_COSTS
    tuning_cache.save_entry(GPU_COSTS._asdict() | {"seconds_per_byte": float("nan")}, "costs", gpu.identity)
    assert cost_model.load_costs(gpu) is None
