"""The tuner's search, for image operations and layers. A candidate is timed only if its output is correct."""

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import OTHER_DEVICE_HINT, DeviceError
from ..ir.dtypes import NDArray
from ..ir.kernel import KernelVariant, Schedule
from .compilation import save_tuned_variant

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice

_ROUND_COUNT = 5
_ROUND_SECONDS = 0.01
_MIN_SPEEDUP = 1.03  # a smaller one could be noise

Launcher = Callable[[], object]


class TuningResult(NamedTuple):
    default_ms: float
    best_ms: float
    kernel: str
    schedule: Schedule
    tried: int
    rejected: int  # candidates that failed to build or had wrong output


class TuningProblem[Variant: KernelVariant](ABC):
    """Test inputs and their expected outputs. `buffers` has the input buffers, then the output ones."""

    def __init__(
        self, device: "OpenCLDevice", inputs: Sequence[NDArray], expected: Sequence[NDArray]
    ) -> None:
        self.device, self._expected = device, expected
        with device.lock_device():
            self.stream = device.create_stream()
            self.buffers = self.stream.upload_arrays("input", inputs) + self.stream.get_buffers(
                "output", expected
            )

    @abstractmethod
    def are_equivalent(self, first: Variant, second: Variant) -> bool:
        """Whether both have the same build and launches, so that only noise could separate them."""

    @abstractmethod
    def build_variant(self, variant: Variant) -> Launcher: ...

    @abstractmethod
    def matches_reference(self, actual: NDArray, expected: NDArray) -> bool: ...

    def build_and_verify(self, variant: Variant) -> Launcher | None:
        """Returns None if the variant's output differs from the reference's."""
        with self.device.lock_device():
            launch = self.build_variant(variant)
            # Every output value starts out wrong, so that none can remain from an earlier candidate.
            actual = [(array.view(np.uint8) ^ np.uint8(0x80)).view(array.dtype) for array in self._expected]
            output_buffers = self.stream.upload_arrays("output", actual)
            launch()
            self.stream.download_arrays(actual, output_buffers)
        return launch if all(map(self.matches_reference, actual, self._expected)) else None

    def time_interleaved(self, *launchers: Launcher) -> list[float]:
        """Returns each launcher's median time in ms. Interleaving exposes all of them to the same noise."""

        def time_launcher(launch: Launcher, repeat_count: int) -> float:
            start_time = time.perf_counter()
            for _ in range(repeat_count):
                launch()
            self.stream.queue.finish()
            return (time.perf_counter() - start_time) / repeat_count

        with self.device.lock_device():
            repeat_count = math.ceil(_ROUND_SECONDS / time_launcher(launchers[0], 1))
            rounds = [
                [time_launcher(launch, repeat_count) for launch in launchers] for _ in range(_ROUND_COUNT)
            ]
        return [1e3 * statistics.median(durations) for durations in zip(*rounds, strict=True)]


def tune_variants[Variant: KernelVariant](
    problem: TuningProblem[Variant], variants: Sequence[Variant]
) -> TuningResult:
    """Runs coordinate descent over the schedule of the fastest of `variants`, and stores the winner.

    The first of `variants` is the default.
    """
    default = best = variants[0]
    if not (default_launcher := problem.build_and_verify(default)):
        raise DeviceError(f"{problem.device.name} computes wrong results for this filter", OTHER_DEVICE_HINT)
    best_launcher, tried_count, rejected_count = default_launcher, 1, 0

    def evaluate_candidate(candidate: Variant) -> None:
        nonlocal best, best_launcher, tried_count, rejected_count
        tried_count += 1
        try:
            launcher = problem.build_and_verify(candidate)
        except DeviceError:
            launcher = None
        if not launcher:
            rejected_count += 1
            return
        best_ms, candidate_ms = problem.time_interleaved(best_launcher, launcher)
        if candidate_ms * _MIN_SPEEDUP < best_ms:
            best, best_launcher = candidate, launcher

    for variant in variants[1:]:
        evaluate_candidate(variant)
    for name, values in best.schedule_space.items():
        for value in [value for value in values if value != best.schedule[name]]:
            candidate = best.with_schedule({**best.schedule, name: value})
            if candidate.is_valid and not problem.are_equivalent(candidate, best):
                evaluate_candidate(candidate)
    default_ms, best_ms = problem.time_interleaved(default_launcher, best_launcher)
    if best is default or best_ms >= default_ms:
        best, best_ms = default, default_ms
    save_tuned_variant(problem.device, default, best)
    return TuningResult(default_ms, best_ms, best.name, best.schedule, tried_count, rejected_count)
