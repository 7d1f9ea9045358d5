"""Benchmark suites, their measurements, and the evaluation of performance targets."""

import statistics
from collections.abc import Callable
from typing import NamedTuple


class Measurement(NamedTuple):
    """One cell of a suite's table."""

    input_name: str
    filter_name: str
    time_ms: float  # of oclfilter
    peer_ms: float = 0  # of the fastest peer
    peer_name: str = ""
    copy_ms: float = 0  # of a memory copy that reads and writes as many bytes as the filter
    notes: str = ""

    @property
    def name(self):
        return f"{self.filter_name} on {self.input_name}" if self.filter_name else self.input_name

    @property
    def speedup(self):
        return self.peer_ms / self.time_ms

    @property
    def bandwidth_fraction(self):
        """The filter's memory bandwidth divided by the copy's."""
        return self.copy_ms / self.time_ms


class TargetResult(NamedTuple):
    description: str
    is_met: bool


def format_speedup(measurement):
    return f"{measurement.speedup:.1f}"


class Suite(NamedTuple):
    title: str
    measure: Callable  # takes the --size value or None, and yields Measurements
    evaluate_targets: Callable  # takes the Measurements, and returns a list of TargetResults
    format_cell: Callable = format_speedup


def evaluate_mean_speedup(measurements, target):
    mean = statistics.geometric_mean(entry.speedup for entry in measurements)
    return TargetResult(f"geometric mean {mean:.2f}x (target {target}x)", mean >= target)


def evaluate_min_speedup(measurements, target):
    worst = min(measurements, key=lambda entry: entry.speedup)
    description = f"lowest {worst.speedup:.2f}x, {worst.name} (target {target}x)"
    return TargetResult(description, worst.speedup >= target)


def evaluate_max_time(measurements, target_ms):
    worst = max(measurements, key=lambda entry: entry.time_ms)
    description = f"longest {worst.time_ms:.3f} ms, {worst.name} (target {target_ms})"
    return TargetResult(description, worst.time_ms < target_ms)


def make_speedup_evaluator(mean=None, minimum=None):
    """Returns an `evaluate_targets` function for the geometric mean speedup, the lowest speedup, or both."""
    targets = (evaluate_mean_speedup, mean), (evaluate_min_speedup, minimum)
    return lambda measurements: [evaluate(measurements, target) for evaluate, target in targets if target]


def evaluate_no_slowdowns(measurements):
    """An `evaluate_targets` function that requires every speedup to be at least 1."""
    slowdowns = [f"{entry.name} ({entry.speedup:.2f}x)" for entry in measurements if entry.speedup < 1]
    mean = statistics.geometric_mean(entry.speedup for entry in measurements)
    summary = (
        f"geometric mean {mean:.2f}x; "
        f"{len(slowdowns)} of {len(measurements)} are slower than their peer (target 0)"
    )
    return [TargetResult("; ".join([summary, *slowdowns]), not slowdowns)]
