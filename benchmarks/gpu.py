"""The `gpu` suites, which require an NVIDIA GPU, CuPy and the NPP libraries.

Those defined here benchmark small matrices against NPP and CuPy.
"""

import itertools
import math
from functools import partial

import cupy
from cupyx.scipy import ndimage
from pyopencl.array import to_device

import oclfilter

from . import gpu_files, gpu_filters, gpu_layers, npp
from .build_time import make_build_suites
from .gpu_filters import get_queue, synchronize_device
from .inputs import COLOR_MODELS, DTYPES, make_tiled_photo
from .matrix_cases import check_matrix_output, check_matrix_peer_output, iter_matrix_cases
from .suite import (
    Measurement,
    Suite,
    TargetResult,
    evaluate_mean_speedup,
    evaluate_min_speedup,
    make_speedup_evaluator,
)
from .timing import compare_calls

IMAGE_BYTES = 268e6
MIN_BANDWIDTH_FRACTION = 0.85  # of a device-to-device copy
MEMORY_BOUND_CASE_NAMES = ("dense 3x3", "Gaussian 3", "Gaussian 5", "sharpen", "Sobel")
HOST_CASE_NAMES = ("dense 3x3", "dense 9x9", "Gaussian 5", "Sobel")


def measure_device_arrays(size, depths):
    for depth, channel_count in itertools.product(depths, COLOR_MODELS):
        name, image = f"{depth} {COLOR_MODELS[channel_count]}", _make_large_image(size, channel_count, depth)
        for case in iter_matrix_cases(depth):
            yield Measurement(name, case.name, *_compare_on_device_arrays(case, image))


def _compare_on_device_arrays(case, image):
    host_output = case.allocate_output(image)
    device_input, device_output = (to_device(get_queue(), array) for array in (image, host_output))
    peer_input, peer_output = npp.allocate_pitched(image), npp.allocate_pitched(host_output)
    peer_input[...] = cupy.asarray(image).reshape(peer_input.shape)
    peer_calls = npp.make_matrix_calls(case, peer_input, peer_output)
    if image.dtype != DTYPES["u8"]:
        peer_calls |= _make_cupy_calls(case, peer_input, peer_output)
    copy_buffers = cupy.empty((2, (image.nbytes + host_output.nbytes) // 1024 * 512), "u1")

    call = partial(oclfilter.Filter(case.spec, depth=case.depth), device_input, out=device_output)
    timings = compare_calls(call, peer_calls, partial(cupy.copyto, *copy_buffers), synchronize_device)
    _check_outputs(case, image, device_output.get(ary=host_output), peer_output.get())
    return timings


def measure_host_arrays(size):
    """The times include the upload and the download."""
    for channel_count in COLOR_MODELS:
        name, image = f"u8 {COLOR_MODELS[channel_count]}", _make_large_image(size, channel_count, "u8")
        for case in iter_matrix_cases():
            if case.name in HOST_CASE_NAMES:
                yield Measurement(name, case.name, *_compare_on_host_arrays(case, image))


def _compare_on_host_arrays(case, image):
    output, peer_output = case.allocate_output(image), case.allocate_output(image)
    cupy_output = cupy.empty(peer_output.shape, peer_output.dtype)

    def run_with_transfers(call_name):
        _make_cupy_calls(case, cupy.asarray(image), cupy_output)[call_name]()
        cupy_output.get(out=peer_output)

    call_names = _make_cupy_calls(case, cupy_output, cupy_output).keys()
    peer_calls = {name: partial(run_with_transfers, name) for name in call_names}
    call = partial(oclfilter.Filter(case.spec, depth=case.depth, device="gpu"), image, out=output)
    timings = compare_calls(call, peer_calls, partial(peer_output.__setitem__, ..., image))
    _check_outputs(case, image, output, peer_output)
    return timings


def _make_cupy_calls(case, image, output):
    """CuPy truncates integer outputs and does not saturate them, which only makes it faster."""
    weights_shape = (*case.matrix.shape, 1) if image.ndim == 3 else case.matrix.shape
    weights = cupy.asarray(case.normalized_matrix.reshape(weights_shape))
    calls = {"CuPy correlate": partial(ndimage.correlate, image, weights, output, mode="nearest")}
    if case.factors:
        column, row = map(cupy.asarray, case.factors)

        def run_separable_passes():
            row_sums = ndimage.correlate1d(image, row, 1, output.dtype, mode="nearest")
            ndimage.correlate1d(row_sums, column, 0, output, mode="nearest")

        calls["CuPy correlate1d"] = run_separable_passes
    return calls


def _check_outputs(case, image, output, peer_output):
    check_matrix_output(case, image, output)
    check_matrix_peer_output(case, output, peer_output.reshape(output.shape))


def _make_large_image(size, channel_count, depth):
    """By default, the image is a square of odd width and about IMAGE_BYTES."""
    width = math.isqrt(int(IMAGE_BYTES / channel_count / DTYPES[depth]().itemsize)) | 1
    return make_tiled_photo(*size or (width, width), channel_count, depth)


def _evaluate_u8_targets(measurements):
    fraction = min(
        entry.bandwidth_fraction for entry in measurements if entry.filter_name in MEMORY_BOUND_CASE_NAMES
    )
    description = (
        f"3x3 and 5-tap filters reach at least {fraction:.1%} of copy bandwidth "
        f"(target {MIN_BANDWIDTH_FRACTION:.0%})"
    )
    return [
        evaluate_mean_speedup(measurements, 4),
        evaluate_min_speedup(measurements, 1.5),
        TargetResult(description, fraction >= MIN_BANDWIDTH_FRACTION),
    ]


def _evaluate_wide_targets(measurements):
    misses = [
        f"not {entry.name} ({entry.bandwidth_fraction:.0%})"
        for entry in measurements
        if entry.speedup < 2 and entry.bandwidth_fraction < MIN_BANDWIDTH_FRACTION
    ]
    summary = (
        f"{len(measurements) - len(misses)} of {len(measurements)} reach 2x "
        f"or {MIN_BANDWIDTH_FRACTION:.0%} of copy bandwidth"
    )
    return [TargetResult("; ".join([summary, *misses]), not misses)]


SUITES = {
    "u8": Suite("u8 device arrays", partial(measure_device_arrays, depths=["u8"]), _evaluate_u8_targets),
    "wide": Suite(
        "u16 and f32 device arrays",
        partial(measure_device_arrays, depths=["u16", "f32"]),
        _evaluate_wide_targets,
    ),
    "host": Suite(
        "NumPy arrays, including transfers", measure_host_arrays, make_speedup_evaluator(minimum=2)
    ),
    **make_build_suites("gpu"),
    **gpu_filters.SUITES,
    **gpu_files.SUITES,
    **gpu_layers.SUITES,
}
