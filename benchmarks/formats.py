"""Benchmarks one file per format: through `process`, through the command, and at ten times the size."""

import logging
import os
import re
import shlex
import sys
from functools import partial
from pathlib import Path

import numpy as np

import oclfilter

from . import peer_script
from .format_samples import write_samples
from .processes import OCLFILTER, PYTHON, compare_commands, measure_peak_megabytes, time_command
from .suite import Measurement, TargetResult
from .timing import measure_median_times

_LOSSY_SUFFIXES = (".jpg", ".gif", ".avif", "lossy.webp", "animated.webp")


def _check_output(file_name):
    """Compares the file in `out` with the reference device's blur of the input file."""
    options = {"device": "reference", "overwrite": True}
    oclfilter.process(file_name, "expected.npy", "blur", **options)
    oclfilter.process(f"out/{file_name}", "actual.npy", "identity", **options)
    error = np.abs(np.load("actual.npy").astype(float) - np.load("expected.npy")).mean()
    tolerance = 6 if file_name.endswith(_LOSSY_SUFFIXES) else 1e-6
    if not error <= tolerance:
        raise SystemExit(f"{file_name}: mean absolute error is {error}, tolerance is {tolerance}")


def _run_blur(blur_file, file_name):
    """Returns the size of the output in bytes, or 0 if `blur_file` fails on this file."""
    Path("out", file_name).unlink(missing_ok=True)
    try:
        blur_file(file_name, f"out/{file_name}")
        return os.path.getsize(f"out/{file_name}")
    except Exception:
        return 0


def _iter_samples(size):
    """Yields each sample's file name, and the blur functions of the peers that support it, by name."""
    import pyvips

    pyvips.cache_set_max(0)
    logging.disable(logging.WARNING)
    os.mkdir("out")
    for file_name in write_samples(size):
        peers = {
            name: blur for name, blur in peer_script.BLUR_FUNCTIONS.items() if _run_blur(blur, file_name)
        }
        if peers:
            yield file_name, peers


def measure_process_function(size):
    blur_with_oclfilter = partial(oclfilter.process, filter="blur")
    for file_name, peers in _iter_samples(size):
        calls = [partial(_run_blur, blur, file_name) for blur in (blur_with_oclfilter, *peers.values())]
        time_ms, *peer_times = measure_median_times(calls, round_count=3)
        peer_ms, peer_name = min(zip(peer_times, peers, strict=True))
        # oclfilter runs last, so that its file is the one that is checked.
        size_ratio = _run_blur(peers[peer_name], file_name) / _run_blur(blur_with_oclfilter, file_name)
        _check_output(file_name)
        notes = f"{peer_name} {peer_ms / 1e3:.2f} s, output size {size_ratio:.1f}x"
        yield Measurement(file_name, "", time_ms, peer_ms, peer_name, notes=notes)


def measure_command(size):
    script = f"{PYTHON} {shlex.quote(peer_script.__file__)}"
    for file_name, peers in _iter_samples(size):
        command = f"{OCLFILTER} blur {file_name} out"
        peer_commands = {name: f"{script} {name} {file_name} out/{file_name}" for name in peers}
        check_output = partial(_check_output, file_name)
        yield compare_commands(file_name, command, peer_commands, check_output, round_count=3)


def _measure_time_and_memory(file_name):
    """Returns the shorter time of two runs in ms, and the peak memory in MB."""
    command = f"{OCLFILTER} blur {file_name} out -f 2>/dev/null"
    return min(time_command(command), time_command(command)), measure_peak_megabytes(command)


def measure_scaling(size):
    width, height = size or (1601, 1201)
    results_by_scale = []
    for scale in (1, 10**0.5):
        file_names = write_samples((round(width * scale), round(height * scale)))
        results_by_scale.append(list(map(_measure_time_and_memory, file_names)))
        print(f"measured at {scale**2:.0f}x the pixel count", file=sys.stderr)
    for name, (small_ms, small_mb), (large_ms, large_mb) in zip(file_names, *results_by_scale, strict=True):
        notes = (
            f"{large_ms / small_ms:.1f}x the time, {large_mb / small_mb:.1f}x the memory ({large_mb:.0f} MB)"
        )
        yield Measurement(name, "", large_ms, notes=notes)


def evaluate_scaling_targets(measurements):
    ratios = (map(float, re.findall(r"([\d.]+)x", entry.notes)) for entry in measurements)
    time_ratio, memory_ratio = map(max, zip(*ratios, strict=True))
    description = f"time grows {time_ratio}x at most, and memory {memory_ratio}x (target 10x)"
    return [TargetResult(description, max(time_ratio, memory_ratio) <= 10)]
