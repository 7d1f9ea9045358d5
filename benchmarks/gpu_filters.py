"""Benchmarks the filters with parameters on an NVIDIA GPU, against NPP and CuPy."""

import itertools
from functools import cache, partial

import cupy
import numpy as np
import pyopencl as cl
from cupyx.scipy import ndimage, signal
from pyopencl.array import to_device

import oclfilter
from oclfilter.runtime.discovery import find_device

from . import edge_cases, npp
from .filter_cases import (
    DEFAULT_IMAGE_SIZE,
    DENSE_CASES,
    FILTER_CASES,
    check_filter_outputs,
    check_peer_output,
)
from .inputs import COLOR_MODELS, make_tiled_photo
from .suite import Measurement, Suite, evaluate_no_slowdowns, make_speedup_evaluator
from .timing import compare_calls

_CUPY_WINDOW_FILTERS = {
    "box": ndimage.uniform_filter,
    "median": ndimage.median_filter,
    "erode": ndimage.minimum_filter,
    "dilate": ndimage.maximum_filter,
}
_compute_magnitude = cupy.ElementwiseKernel(
    "float32 x, float32 y, float32 max_value", "T z", "z = fminf(hypotf(x, y), max_value)"
)
_compute_unsharp = cupy.ElementwiseKernel(
    "T x, T y, float32 max_value", "T z", "z = fminf(fmaxf(2.0f * x - y, 0), max_value)"
)


@cache
def get_queue():
    return cl.CommandQueue(find_device("gpu").context)


def synchronize_device():
    get_queue().finish()
    cupy.cuda.runtime.deviceSynchronize()


def measure_filters(size, cases=FILTER_CASES, depths=("u8",)):
    for depth, channel_count in itertools.product(depths, (1, 3)):
        image = make_tiled_photo(*size or DEFAULT_IMAGE_SIZE, channel_count, depth)
        yield from _measure_device_array(f"{depth} {COLOR_MODELS[channel_count]}", image, cases)


def measure_shapes(size):
    for name, image in edge_cases.iter_shapes(size):
        yield from _measure_device_array(name, image, edge_cases.FILTER_CASES, validate_npp=True)


def measure_options(size):
    for name, image, options in edge_cases.iter_options(size):
        yield from _measure_device_array(name, image, edge_cases.FILTER_CASES, options)


def _measure_device_array(input_name, image, cases, options=None, validate_npp=False):
    """With `validate_npp`, NPP calls that fail or compute a different result are skipped."""
    device_input = to_device(get_queue(), image)
    npp_input, npp_output = npp.allocate_pitched(image), npp.allocate_pitched(image)
    npp_input[...] = cupy.asarray(image).reshape(npp_input.shape)
    cupy_input, cupy_output = (
        cupy.ascontiguousarray(npp_input),
        cupy.empty(npp_output.shape, npp_output.dtype),
    )
    npp_supports_channel_count = npp_input.shape[2] in COLOR_MODELS
    for case in cases:
        npp_calls = npp.make_filter_calls(case, npp_input, npp_output) if npp_supports_channel_count else {}
        if validate_npp:
            expected = oclfilter.apply(image, case.spec, device="gpu")
            npp_calls = {
                name: call
                for name, call in npp_calls.items()
                if _is_npp_call_valid(call, npp_output, expected)
            }
        filter = oclfilter.Filter(case.spec, **options or {})
        output, peer_calls = filter(device_input), npp_calls | _make_cupy_calls(case, cupy_input, cupy_output)
        copy_call = partial(cupy.copyto, cupy.empty_like(cupy_input), cupy_input)
        call = partial(filter, device_input, out=output)
        timings = compare_calls(call, peer_calls, copy_call, synchronize_device)
        peer_output = _run_peer_call(peer_calls[timings.peer_name], npp_output)
        if options:
            edge_cases.check_against_reference(case.spec, options, image, output.get())
        else:
            check_filter_outputs(case, image, output.get(), peer_output.get())
        yield Measurement(input_name, case.name, *timings)


def _run_peer_call(call, npp_output):
    """Returns the call's output array. Most NPP calls write to `npp_output` and return None."""
    output = call()
    return npp_output if output is None else output


def _is_npp_call_valid(call, npp_output, expected):
    """NPP rejects some shapes, and computes a different result for a few."""
    try:
        check_peer_output("NPP", expected, _run_peer_call(call, npp_output).get())
    except SystemExit:
        return False
    return True


def measure_views(size):
    """The inputs are NumPy arrays, and the times include the upload and the download."""
    for (name, image), case in itertools.product(edge_cases.iter_views(size), edge_cases.FILTER_CASES[1:6:2]):
        output, peer_output = np.empty((2, *np.atleast_3d(image).shape), image.dtype)
        cupy_output = cupy.empty(peer_output.shape, peer_output.dtype)
        peer_calls = {
            call_name: partial(_run_cupy_with_transfers, call_name, case, image, cupy_output, peer_output)
            for call_name in _make_cupy_calls(case, cupy_output, cupy_output)
        }
        call = partial(oclfilter.Filter(case.spec, device="gpu"), np.atleast_3d(image), out=output)
        timings = compare_calls(call, peer_calls)
        check_filter_outputs(case, image, output, peer_output)
        yield Measurement(name, case.name, *timings)


def _run_cupy_with_transfers(call_name, case, image, cupy_output, host_output):
    _make_cupy_calls(case, cupy.asarray(np.atleast_3d(image)), cupy_output)[call_name]().get(out=host_output)


def _make_cupy_calls(case, image, output):
    """Each call returns its output. A blur's intermediate has the image's dtype: inexact, but fast."""
    border = {"mode": "nearest"}
    max_value = np.float32(np.inf if output.dtype.kind == "f" else np.iinfo(output.dtype).max)
    if function := _CUPY_WINDOW_FILTERS.get(case.filter):
        window = case.window_size, case.window_size, 1
        return {f"CuPy {function.__name__}": partial(function, image, window, output=output, **border)}
    if case.filter == "sobel":
        sobel_x = cupy.asarray(np.float32(np.outer([1, 2, 1], [-1, 0, 1])))
        passes = [
            (matrix[..., None].copy(), cupy.empty(output.shape, "f4")) for matrix in (sobel_x, sobel_x.T)
        ]

        def run_sobel():
            gradients = (ndimage.correlate(image, matrix, gradient, **border) for matrix, gradient in passes)
            return _compute_magnitude(*gradients, max_value, output)

        return {"CuPy correlate": run_sobel}
    if case.filter == "dense":
        weights = cupy.asarray(np.float32(case.parameter[..., None]))
        fft_call = partial(signal.fftconvolve, image.astype("f4"), weights[::-1, ::-1].copy(), "same", (0, 1))
        calls = {"CuPy fftconvolve": fft_call}
        if case.window_size <= 31:
            calls["CuPy correlate"] = partial(ndimage.correlate, image, weights, output, **border)
        return calls
    weights, intermediate = cupy.asarray(case.gaussian_weights), cupy.empty_like(output)

    def run_blur():
        row_sums = ndimage.correlate1d(image, weights, 1, intermediate, **border)
        return ndimage.correlate1d(row_sums, weights, 0, output, **border)

    def run_unsharp():
        return _compute_unsharp(image, run_blur(), max_value, output)

    return {"CuPy correlate1d": run_blur if case.filter == "blur" else run_unsharp}


_evaluate_filter_targets = make_speedup_evaluator(mean=2, minimum=1)

SUITES = {
    "filters": Suite("Filters on u8", measure_filters, _evaluate_filter_targets),
    "deep": Suite(
        "Filters on u16 and f32", partial(measure_filters, depths=("u16", "f32")), _evaluate_filter_targets
    ),
    "shapes": Suite("Unusual shapes, as device arrays", measure_shapes, evaluate_no_slowdowns),
    "options": Suite(
        "Each border, rounding and depth, on device arrays", measure_options, evaluate_no_slowdowns
    ),
    "views": Suite("NumPy views and other dtypes, including transfers", measure_views, evaluate_no_slowdowns),
    "dense": Suite(
        "Large dense matrices",
        partial(measure_filters, cases=DENSE_CASES, depths=("u8", "f32")),
        make_speedup_evaluator(mean=1),
    ),
}
