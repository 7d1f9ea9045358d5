"""Benchmarks the first use of a filter, whose kernel is in no cache."""

import itertools
import time
from functools import partial

import numpy as np

import oclfilter
from oclfilter.runtime.discovery import find_device
from oclfilter.runtime.opencl.device import OpenCLDevice

from .inputs import COLOR_MODELS, make_tiled_photo
from .suite import Measurement, Suite, evaluate_max_time

MAX_BUILD_MS = 1000
STEPS = (
    *(f"blur:sigma={sigma}" for sigma in (1.5, 8, 30, 300)),
    *("box:size=13", "box:size=2001", "motion:length=25,angle=30", "motion:length=101,angle=30"),
    *("unsharp:sigma=4", "sobel", "log", "dog:sigma=100"),
    *(f"median:size={size}" for size in (5, 9, 101)),
    "erode:size=101",
)


class UncachedDevice(OpenCLDevice):
    """Adds a unique macro to the build options, so that every build misses the on-disk caches."""

    def __init__(self, cl_device):
        super().__init__(cl_device)
        self._unique_option = f"-DRUN_{time.time_ns()}"

    def get_program(self, context, source, options=()):
        return super().get_program(context, source, (*options, self._unique_option))


def _make_9x9_matrices(rng):
    return {
        "dense": rng.integers(-16, 33, (9, 9)),
        "16-bit": rng.integers(-200, 400, (9, 9)),
        "fractional": rng.random((9, 9)),
        "separable": np.outer(*rng.integers(1, 20, (2, 9))),
    }


def _make_parametric_filters(rng):
    return {step.replace(":", " "): step for step in STEPS} | {"dense 101": rng.random((101, 101))}


def measure_first_use(size, device_type, make_filters, channel_counts):
    """The image is always 64x64, whatever the command line's `size`."""
    rng, device = np.random.default_rng(0), UncachedDevice(find_device(device_type).cl_device)
    oclfilter.apply(make_tiled_photo(64, 64, 1), "identity", device=device)  # initializes the compiler
    for depth, channel_count in itertools.product(("u8", "u16", "f32"), channel_counts):
        for name, filter in make_filters(rng).items():
            image = make_tiled_photo(64, 64, channel_count, depth)
            start_time = time.perf_counter()
            oclfilter.apply(image, filter, device=device)
            time_ms = (time.perf_counter() - start_time) * 1e3
            yield Measurement(f"{depth} {COLOR_MODELS[channel_count]}", name, time_ms)


def make_build_suites(device_type):
    def make_suite(subject, **options):
        return Suite(
            f"First use of {subject}, ms",
            partial(measure_first_use, device_type=device_type, **options),
            lambda measurements: [evaluate_max_time(measurements, MAX_BUILD_MS)],
            lambda measurement: f"{measurement.time_ms:.0f}",
        )

    return {
        "build": make_suite("a new 9x9 matrix", make_filters=_make_9x9_matrices, channel_counts=COLOR_MODELS),
        "radii": make_suite("a filter", make_filters=_make_parametric_filters, channel_counts=[3]),
    }
