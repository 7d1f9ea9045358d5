"""Benchmarks the CPU on shapes, views, options, filters and image types that no kernel was tuned for."""

import itertools
from functools import partial

import numpy as np
from PIL import Image, ImageFilter

import oclfilter
from oclfilter.filters.registry import create_filter, list_filter_names
from oclfilter.operations.correlation.operation import Correlation

from . import opencv
from .cpu_filters import allocate_outputs, measure_images
from .edge_cases import (
    DEFAULT_IMAGE_SIZE,
    FILTER_CASES,
    check_against_reference,
    iter_options,
    iter_shapes,
    iter_views,
)
from .filter_cases import FilterCase, check_filter_outputs, check_peer_output
from .inputs import COLOR_MODELS, make_tiled_photo
from .suite import Measurement, Suite, evaluate_no_slowdowns
from .timing import compare_calls


def measure_shapes(size):
    return measure_images(iter_shapes(size), FILTER_CASES)


def measure_views(size):
    return measure_images(iter_views(size), FILTER_CASES)


def measure_options(size):
    for (name, image, options), case in itertools.product(iter_options(size), FILTER_CASES):
        filter = oclfilter.Filter(case.spec, device="cpu", **options)
        output = filter(image)
        peer_supports_depth = case.filter in ("dense", "blur", "box", "sobel")
        peer_output = np.empty(image.shape, output.dtype if peer_supports_depth else image.dtype)
        peer_calls = opencv.make_filter_calls(case, image, peer_output)
        timings = compare_calls(partial(filter, image, out=output), peer_calls)
        check_against_reference(case.spec, options, image, output)
        yield Measurement(name, case.name, *timings)


def _is_linear(graph):
    """Returns whether `graph` is a correlation with one matrix, or with the sum of two."""
    operation = graph.nodes[0].operation
    if len(graph.nodes) > 1 or not isinstance(operation, Correlation):
        return False
    return not operation.combiner or operation.combiner.kind == "addition"


def measure_named_filters(size):
    """Measures every built-in linear filter, with its default parameters."""
    for channel_count, name in itertools.product((1, 3), list_filter_names()):
        graph = create_filter(name, {})
        if not _is_linear(graph):
            continue
        image = make_tiled_photo(*size or DEFAULT_IMAGE_SIZE, channel_count)
        output, peer_output = allocate_outputs(image)
        call = partial(oclfilter.apply, image, name, out=output, device="cpu")
        timings = compare_calls(call, opencv.make_correlation_calls(name, graph.nodes[0], image, peer_output))
        check_against_reference(name, {}, image, output)
        check_peer_output(name, output, peer_output)
        yield Measurement(name, COLOR_MODELS[channel_count], *timings)


def measure_image_types(size):
    """Every library allocates its output, which has the type of its input."""
    import dask.array

    pillow_filters = {
        FilterCase("blur", 3): ImageFilter.GaussianBlur(3),
        FilterCase("box", 5): ImageFilter.BoxBlur(2),
        FilterCase("median", 3): ImageFilter.MedianFilter(3),
    }
    sizes = [size] if size else [(640, 480), DEFAULT_IMAGE_SIZE]
    for (width, height), channel_count, case in itertools.product(sizes, (1, 3), pillow_filters):

        def apply_opencv(array, case=case):
            output = np.empty_like(array)
            *_, specialized_call = opencv.make_filter_calls(case, array, output).values()
            specialized_call()
            return output

        array = make_tiled_photo(width, height, channel_count)
        pillow_image = Image.fromarray(array)
        dask_array = dask.array.from_array(array, (1024, 1024, -1)[: array.ndim])
        apply_oclfilter = partial(oclfilter.apply, filter=case.spec, device="cpu")
        overlap = dict.fromkeys((0, 1), case.window_size // 2)
        dask_peer_output = dask_array.map_overlap(apply_opencv, overlap, "none", meta=array[:0])
        calls_by_type = {
            "NumPy": (partial(apply_oclfilter, array), {"OpenCV": partial(apply_opencv, array)}),
            "Pillow": (
                partial(apply_oclfilter, pillow_image),
                {
                    "Pillow": partial(pillow_image.filter, pillow_filters[case]),
                    "OpenCV": lambda image=pillow_image: Image.fromarray(apply_opencv(np.asarray(image))),
                },
            ),
            "Dask": (apply_oclfilter(dask_array).compute, {"OpenCV": dask_peer_output.compute}),
        }
        for type_name, (call, peer_calls) in calls_by_type.items():
            timings = compare_calls(call, peer_calls)
            check_filter_outputs(case, array, np.asarray(call()), np.asarray(peer_calls[timings.peer_name]()))
            input_name = f"{type_name}, {width}x{height} {COLOR_MODELS[channel_count]}"
            yield Measurement(input_name, case.name, *timings)


SUITES = {
    "shapes": Suite("Unusual shapes", measure_shapes, evaluate_no_slowdowns),
    "views": Suite("Views and other dtypes", measure_views, evaluate_no_slowdowns),
    "options": Suite("Each border, rounding and depth", measure_options, evaluate_no_slowdowns),
    "named": Suite("Every named matrix, through `apply`", measure_named_filters, evaluate_no_slowdowns),
    "kinds": Suite(
        "NumPy, Pillow and Dask images, through `apply`", measure_image_types, evaluate_no_slowdowns
    ),
}
