"""Times function calls within one process."""

import statistics
import time
from typing import NamedTuple

DEFAULT_ROUND_COUNT = 7
SAMPLE_DURATION_MS = 10  # each sample repeats a call for about this long


class Timings(NamedTuple):
    """The fields are in the order of `Measurement`'s."""

    time_ms: float
    peer_ms: float
    peer_name: str
    copy_ms: float


def measure_median_times(calls, synchronize=lambda: None, round_count=DEFAULT_ROUND_COUNT):
    """Returns each call's median time in ms. Calls are interleaved, so that noise affects all equally."""

    def time_call(call, repeat_count):
        start_time = time.perf_counter()
        for _ in range(repeat_count):
            call()
        synchronize()
        return (time.perf_counter() - start_time) * 1e3 / repeat_count

    for call in calls:
        time_call(call, 1)  # builds the kernels
    samples_by_call = [[] for _ in calls]
    for _ in range(round_count):
        for call, samples in zip(calls, samples_by_call, strict=True):
            repeat_count = 1 + int(SAMPLE_DURATION_MS / time_call(call, 1))
            if repeat_count > 1:
                time_call(call, repeat_count)  # lets the previous library's threads stop spinning
            samples.append(time_call(call, repeat_count))
    return [statistics.median(samples) for samples in samples_by_call]


def compare_calls(call, peer_calls, copy_call=lambda: None, synchronize=lambda: None):
    """Times oclfilter's `call`, the `peer_calls` (a dict by name) and a memory copy.

    The fastest peer runs once more at the end, so that a shared output array holds its result.
    """
    time_ms, copy_ms, *peer_times = measure_median_times([call, copy_call, *peer_calls.values()], synchronize)
    peer_ms, peer_name = min(zip(peer_times, peer_calls, strict=True))
    peer_calls[peer_name]()
    return Timings(time_ms, peer_ms, peer_name, copy_ms)
