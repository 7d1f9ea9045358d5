"""Implements `--device auto`: ranks the devices by estimated time, and falls back when one fails."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import DeviceError, FileError
from ..ir.typed_graph import TypedNode
from ..runtime.device import REFERENCE, Device
from ..runtime.discovery import explain_missing_device, list_opencl_devices
from . import cost_model
from .cost_model import DeviceCostModel, Workload
from .fallback_warnings import warn_fallback, warn_once

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice

log = logging.getLogger(__name__)

# About one second on two cores. With less work in a process, measuring a GPU costs more than it saves.
MEASUREMENT_THRESHOLD_MULTIPLIES = 2e10


class DeviceSelector:
    """Ranks devices by estimated completion time, including startup.

    No single video frame amortizes a GPU's startup. So the time that an unstarted device would have saved
    is accumulated, and subtracted from its startup time.
    """

    def __init__(self) -> None:
        self._costs: dict[OpenCLDevice, DeviceCostModel | None] = {}
        self._missed_savings: dict[OpenCLDevice, float] = defaultdict(float)
        self._multiply_count = 0.0

    def sort_devices(self, devices: list["OpenCLDevice"], workload: Workload) -> list["OpenCLDevice"]:
        self._multiply_count += workload.multiply_count
        models = {device: costs for device in devices if (costs := self._get_costs(device))}
        if len(models) < len(devices):
            return sorted(devices, key=lambda device: device.type != "cpu")
        run_seconds = {device: costs.estimate_seconds(workload) for device, costs in models.items()}

        def estimate_total_seconds(device: "OpenCLDevice") -> float:
            startup = (
                0 if device.has_context else models[device].startup_seconds - self._missed_savings[device]
            )
            return run_seconds[device] + max(0, startup)

        ranking = sorted(devices, key=estimate_total_seconds)
        for device in ranking[1:]:
            self._missed_savings[device] += max(0, run_seconds[ranking[0]] - run_seconds[device])
        return ranking

    def _get_costs(self, device: "OpenCLDevice") -> DeviceCostModel | None:
        if device not in self._costs:
            self._costs[device] = cost_model.load_costs(device)
        if not self._costs[device] and self._multiply_count >= MEASUREMENT_THRESHOLD_MULTIPLIES:
            log.info("measuring %s, to choose a device", device.name)
            self._costs[device] = DeviceCostModel(0, math.inf, 0, 0)  # a device that fails ranks last
            with suppress(DeviceError, FileError):
                self._costs[device] = costs = cost_model.measure_costs(device)
                cost_model.save_costs(device, costs)
        return self._costs[device]


_selector = DeviceSelector()


def rank_devices(
    estimate_workload: Callable[[], Workload], nodes: Sequence[TypedNode] = ()
) -> Iterator[Device]:
    """Lazily yields the available devices that support `nodes`, fastest first, and then the reference."""
    preferred: list[OpenCLDevice] = []
    superseded: list[OpenCLDevice] = []
    for device in (devices := list_opencl_devices()):
        if all(node.plan.is_supported_on(device.target) for node in nodes):
            (superseded if device.is_superseded else preferred).append(device)
    if len(preferred) > 1:
        preferred = _selector.sort_devices(preferred, estimate_workload())
    yield from (device for device in (*preferred, *superseded) if not device.unavailable_reason)
    if all(device.unavailable_reason for device in devices):
        warn_once(f"using plain NumPy, which is slow: {explain_missing_device()}")
    yield REFERENCE


def run_with_fallback(
    run: Callable[[Device], None], requested_device: Device | None, ranked_devices: Iterable[Device]
) -> Device:
    """Returns the device on which `run` succeeded. A `requested_device` has no fallback."""
    for device in (requested_device,) if requested_device else ranked_devices:
        try:
            run(device)
            break
        except DeviceError as error:
            if requested_device:
                raise
            warn_fallback(error, "falling back to the next device")
    return device
