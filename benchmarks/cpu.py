"""The `cpu` suites. Those defined here benchmark small matrices against OpenCV on the same cores."""

import itertools
from functools import partial
from importlib.util import find_spec

import cv2
import numpy as np

import oclfilter

from . import cpu_edge_cases, cpu_filters, opencv
from .build_time import make_build_suites
from .inputs import COLOR_MODELS, make_tiled_photo
from .matrix_cases import check_matrix_output, check_matrix_peer_output, iter_matrix_cases
from .suite import Measurement, Suite, evaluate_max_time, evaluate_min_speedup, make_speedup_evaluator
from .timing import compare_calls

IMAGE_SIZES = ((1931, 1087), (3847, 2161), (6007, 4001))
# The (depth, coefficient type) pairs of the `wide` suite.
WIDE_TYPES = (("u16", "small"), ("f32", "small"), ("u8", "fractional"), ("u8", "16-bit"))


def measure_u8(size):
    for (width, height), channel_count in itertools.product([size] if size else IMAGE_SIZES, COLOR_MODELS):
        name = f"{width}x{height} {COLOR_MODELS[channel_count]}"
        for case in iter_matrix_cases():
            yield _measure_case(name, case, make_tiled_photo(width, height, channel_count))


def measure_wide_types(size):
    for (depth, coefficient_type), channel_count in itertools.product(WIDE_TYPES, COLOR_MODELS):
        name = f"{depth if coefficient_type == 'small' else coefficient_type} {COLOR_MODELS[channel_count]}"
        for case in iter_matrix_cases(depth, coefficient_type):
            yield _measure_case(name, case, make_tiled_photo(*size or IMAGE_SIZES[1], channel_count, depth))


def measure_call_overhead(size, use_apply=False):
    """The image is always 64x64, whatever the command line's `size`."""
    for channel_count, case in itertools.product(COLOR_MODELS, iter_matrix_cases()):
        image = make_tiled_photo(64, 64, channel_count)
        yield _measure_case(f"64x64 {COLOR_MODELS[channel_count]}", case, image, use_apply)


def _measure_case(input_name, case, image, use_apply=False):
    output, peer_output = case.allocate_output(image), case.allocate_output(image)
    options = {"depth": case.depth, "device": "cpu"}
    if use_apply:
        call = partial(oclfilter.apply, image, case.spec, out=output, **options)
    else:
        call = partial(oclfilter.Filter(case.spec, **options), image, out=output)
    peer_calls = opencv.make_matrix_calls(case, image, peer_output)
    timings = compare_calls(call, peer_calls, partial(np.copyto, peer_output, image, "unsafe"))
    check_matrix_output(case, image, output)
    check_matrix_peer_output(case, output, peer_output)
    return Measurement(input_name, case.name, *timings)


def measure_alpha_blur(size):
    for width, height in [size] if size else IMAGE_SIZES:
        image = make_tiled_photo(width, height, 4)
        for case in iter_matrix_cases():
            if not case.is_gaussian:
                continue
            output, peer_output = np.empty_like(image), np.empty_like(image)
            call = partial(oclfilter.Filter(case.spec, device="cpu").with_alpha, image, out=output)
            peer_calls = _make_alpha_peer_calls(case, image, peer_output)
            timings = compare_calls(call, peer_calls, partial(np.copyto, peer_output, image))
            expected = oclfilter.Filter(case.spec, device="reference").with_alpha(image[:40])
            if not np.array_equal(output[:32], expected[:32]):
                raise SystemExit(f"{case.name}: output differs from the reference in the first 32 rows")
            check_matrix_peer_output(case, output, peer_output)
            yield Measurement(f"{width}x{height} RGBA", case.name, *timings)


def _make_alpha_peer_calls(case, image, output):
    """OpenCV and libvips round the premultiplied colors to 8 bits, which is faster than exact arithmetic."""
    import pyvips

    premultiplied, blurred = np.empty_like(image), np.empty_like(image)

    def run_opencv(blur_call):
        cv2.cvtColor(image, cv2.COLOR_RGBA2mRGBA, premultiplied)
        blur_call()
        cv2.cvtColor(blurred, cv2.COLOR_mRGBA2RGBA, output)

    def run_libvips():
        row = case.matrix[0].tolist()
        mask = pyvips.Image.new_from_array([row], scale=sum(row))
        vips_input = pyvips.Image.new_from_memory(image.data, *image.shape[1::-1], 4, "uchar")
        vips_blurred = vips_input.premultiply().cast("uchar").convsep(mask, precision="integer")
        vips_output = pyvips.Image.new_from_memory(output.data, *image.shape[1::-1], 4, "uchar")
        vips_blurred.unpremultiply().cast("uchar").write(vips_output)

    pyvips.cache_set_max(0)
    blur_calls = opencv.make_matrix_calls(case, premultiplied, blurred)
    return {"libvips": run_libvips} | {name: partial(run_opencv, call) for name, call in blur_calls.items()}


def _evaluate_alpha_targets(measurements):
    return [evaluate_min_speedup([entry for entry in measurements if entry.filter_name == "Gaussian 5"], 2)]


def _format_microseconds(measurement):
    return f"{measurement.time_ms * 1e3:.0f}"


SUITES = {
    "u8": Suite("u8", measure_u8, make_speedup_evaluator(mean=3, minimum=1.2)),
    "wide": Suite(
        "u16, f32, and u8 with fractional or 16-bit coefficients",
        measure_wide_types,
        make_speedup_evaluator(mean=2, minimum=1),
    ),
    "alpha": Suite("Alpha-weighted blur", measure_alpha_blur, _evaluate_alpha_targets),
    "small": Suite(
        "64x64 through `Filter`, µs",
        measure_call_overhead,
        lambda measurements: [evaluate_max_time(measurements, 0.1)],
        _format_microseconds,
    ),
    "apply": Suite(
        "64x64 through `apply`, µs",
        partial(measure_call_overhead, use_apply=True),
        lambda measurements: [evaluate_max_time(measurements, 0.2)],
        _format_microseconds,
    ),
    **make_build_suites("cpu"),
    **cpu_filters.SUITES,
    **cpu_edge_cases.SUITES,
}
if find_spec("onnxruntime"):
    from . import cpu_layers

    SUITES |= cpu_layers.SUITES
