"""Benchmarks the filters with parameters on the CPU, against OpenCV and Pillow."""

import itertools
from functools import partial

import numpy as np
from PIL import Image, ImageFilter

import oclfilter

from . import opencv
from .filter_cases import (
    CHAINS,
    DEFAULT_IMAGE_SIZE,
    DENSE_CASES,
    FILTER_CASES,
    FilterCase,
    check_filter_outputs,
    check_peer_output,
)
from .inputs import COLOR_MODELS, make_tiled_photo
from .suite import Measurement, Suite, make_speedup_evaluator
from .timing import compare_calls


def allocate_outputs(image):
    """Returns two C-contiguous arrays: one for oclfilter and one for the peer."""
    return np.empty(image.shape, image.dtype), np.empty(image.shape, image.dtype)


def _iter_images(size, depths):
    for depth, channel_count in itertools.product(depths, (1, 3)):
        image = make_tiled_photo(*size or DEFAULT_IMAGE_SIZE, channel_count, depth)
        yield f"{depth} {COLOR_MODELS[channel_count]}", image


def _compare_filter(spec, image, output, peer_calls):
    call = partial(oclfilter.Filter(spec, device="cpu"), image, out=output)
    return compare_calls(call, peer_calls, partial(np.copyto, np.empty_like(image), image))


def measure_filters(size, cases=FILTER_CASES, depths=("u8",)):
    return measure_images(_iter_images(size, depths), cases)


def measure_images(named_images, cases):
    """Measures each (name, image) pair with each of the `cases` that OpenCV supports."""
    for name, image in named_images:
        output, peer_output = allocate_outputs(image)
        for case in cases:
            if peer_calls := opencv.make_filter_calls(case, image, peer_output):
                timings = _compare_filter(case.spec, image, output, peer_calls)
                check_filter_outputs(case, image, output, peer_output)
                yield Measurement(name, case.name, *timings)


def measure_against_pillow(size):
    for name, image in _iter_images(size, ["u8"]):
        output = np.empty_like(image)
        for sigma in (100, 300):
            case = FilterCase("blur", sigma)
            pillow_call = partial(Image.fromarray(image).filter, ImageFilter.GaussianBlur(sigma))
            timings = _compare_filter(case.spec, image, output, {"Pillow": pillow_call})
            check_filter_outputs(case, image, output, np.asarray(pillow_call()))
            yield Measurement(name, case.name, *timings)


def measure_chains(size):
    for name, image in _iter_images(size, ["u8"]):
        output, peer_output = allocate_outputs(image)
        for chain in CHAINS:
            chain_name = ", ".join(case.name for case in chain)
            peer_calls = _make_chain_peer_calls(chain, image, peer_output)
            timings = _compare_filter([case.spec for case in chain], image, output, peer_calls)
            expected = image
            for case in chain:
                expected = oclfilter.apply(expected, case.spec, device="cpu")
            if not np.array_equal(output, expected):
                raise SystemExit(f"{chain_name}: output differs from that of the steps applied separately")
            check_peer_output(chain_name, output, peer_output)
            yield Measurement(name, chain_name, *timings)


def _make_chain_peer_calls(chain, image, output):
    """Returns every combination of OpenCV's calls for the three steps."""
    arrays = [image, *np.empty((2, *image.shape), image.dtype), output]
    calls_by_step = map(opencv.make_filter_calls, chain, arrays, arrays[1:])
    peer_calls = {}
    for combination in itertools.product(*(calls.items() for calls in calls_by_step)):
        names, calls = zip(*combination, strict=True)
        peer_calls["; ".join(dict.fromkeys(names))] = opencv.chain_calls(*calls)
    return peer_calls


SUITES = {
    "filters": Suite("Filters on u8", measure_filters, make_speedup_evaluator(mean=3, minimum=1)),
    "deep": Suite(
        "Filters on u16 and f32",
        partial(measure_filters, depths=("u16", "f32")),
        make_speedup_evaluator(mean=2),
    ),
    "dense": Suite(
        "Large dense matrices",
        partial(measure_filters, cases=DENSE_CASES, depths=("u8", "u16", "f32")),
        make_speedup_evaluator(mean=1),
    ),
    "pillow": Suite(
        "Against Pillow's approximate blur", measure_against_pillow, make_speedup_evaluator(minimum=1)
    ),
    "chain": Suite("Chains of three filters", measure_chains, make_speedup_evaluator(minimum=2.5)),
}
