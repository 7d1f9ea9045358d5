"""Layer benchmark cases, the `nn.Conv` calls that are timed, and their performance targets."""

from functools import partial
from typing import NamedTuple

import numpy as np

from oclfilter import nn
from oclfilter.nn.host_arrays import allocate_aligned

from .suite import Measurement, Suite, TargetResult
from .timing import measure_median_times

# Targets for the run time, as a multiple of the float32 forward pass.
MAX_BACKWARD_RATIO = 3
MAX_INT8_RATIO = 1


class LayerCase(NamedTuple):
    name: str
    input_shape: tuple  # nchw
    filter_count: int
    kernel_size: int
    stride: int = 1
    pad: int = 0
    groups: int = 1
    dilation: int = 1

    @property
    def weights_shape(self):
        _, channel_count, *sizes = self.input_shape
        return self.filter_count, channel_count // self.groups, *[self.kernel_size] * len(sizes)

    @property
    def options(self):
        return {"strides": self.stride, "pads": self.pad, "groups": self.groups, "dilations": self.dilation}


MAIN_CASES = [
    LayerCase("stem", (32, 3, 224, 224), 64, 7, stride=2, pad=3),
    LayerCase("bank", (1, 1, 4096, 4096), 16, 9, pad=4),
    LayerCase("depthwise", (32, 144, 56, 56), 144, 3, pad=1, groups=144),
    LayerCase("deep 64", (32, 64, 56, 56), 64, 3, pad=1),
    LayerCase("deep 256", (32, 256, 14, 14), 256, 3, pad=1),
]
SMALL_IMAGE_CASES = [
    LayerCase(
        f"{batch_size} of {channel_count} channels", (batch_size, channel_count, 28, 28), channel_count, 3
    )
    for batch_size in (1, 8)
    for channel_count in (8, 16, 32, 64, 128, 256)
]
ADDITIONAL_CASES = [
    LayerCase("1x1", (16, 256, 28, 28), 512, 1),
    LayerCase("7x7 map", (16, 512, 7, 7), 512, 3, pad=1),
    LayerCase("stride 2", (16, 128, 57, 57), 128, 3, stride=2, pad=1),
    LayerCase("dilated", (2, 256, 65, 65), 128, 3, pad=12, dilation=12),
    LayerCase("32 groups", (16, 256, 28, 28), 256, 3, pad=1, groups=32),
    LayerCase("depthwise 7", (16, 384, 14, 14), 384, 7, pad=3, groups=384),
    LayerCase("patches", (16, 3, 224, 224), 384, 16, stride=16),
    LayerCase("RGB bank", (1, 3, 1087, 1931), 6, 15, pad=7),
    LayerCase("signal", (8, 32, 16001), 48, 9, pad=4),
    LayerCase("volume", (2, 16, 40, 50, 60), 24, 3, pad=1),
]


def measure_layers(size, cases, backend, layout="nchw"):
    """Yields the measurements of `cases`. The command line's image `size` does not apply to layers.

    `backend` provides `device`, `upload(array)`, `download(array)`, `synchronize()` and `make_baselines(case,
    x, weights, layout)`. The last returns two dicts of calls by name: the float32 baselines, of which the
    fastest is compared with, and reduced-precision calls that are only reported.
    """

    def allocate_output(shape, dtype=np.float32):
        return backend.upload(allocate_aligned(shape, np.dtype(dtype)))

    rng = np.random.default_rng(0)
    for case in cases:
        x = rng.standard_normal(case.input_shape, np.float32)
        weights = rng.standard_normal(case.weights_shape, np.float32)
        x = np.ascontiguousarray(np.moveaxis(x, 1, -1)) if layout == "nhwc" else x
        options = case.options | {"layout": layout, "device": backend.device}
        conv = nn.Conv(weights, **options)
        quantization = {"scale": 1 + int(2000 / weights[0].size ** 0.5), "shift": 16, "input_zero": 3}
        conv_int8 = nn.Conv(_quantize_tensor(weights), **quantization, **options)

        device_input, output_shape = backend.upload(x), conv.output_shape(x.shape)
        output, int8_output = allocate_output(output_shape), allocate_output(output_shape, np.int8)
        gradients = [allocate_output(shape) for shape in (x.shape, weights.shape, weights.shape[:1])]
        baselines, reduced_precision_calls = backend.make_baselines(case, x, weights, layout)
        calls = [
            partial(conv, device_input, output),
            partial(conv.backward, device_input, output, gradients),
            partial(conv_int8, backend.upload(_quantize_tensor(x)), int8_output),
            *baselines.values(),
            *reduced_precision_calls.values(),
        ]
        forward_ms, backward_ms, int8_ms, *library_times = measure_median_times(calls, backend.synchronize)
        baseline_ms, baseline_name = min(zip(library_times, baselines, strict=False))
        _check_outputs(
            x, weights, *map(backend.download, (output, baselines[baseline_name](), *gradients[:2]))
        )
        yield Measurement(case.name, "forward", forward_ms, baseline_ms, baseline_name)
        yield Measurement(case.name, "backward", backward_ms, forward_ms, "forward")
        yield Measurement(case.name, "int8", int8_ms, forward_ms, "forward")
        for name, time_ms in zip(reduced_precision_calls, library_times[len(baselines) :], strict=True):
            yield Measurement(case.name, name, time_ms)


def _quantize_tensor(tensor):
    return np.int8(tensor.clip(-4, 4) * 30)


def _check_outputs(x, weights, output, baseline_output, input_gradient, weight_gradient):
    assert np.abs(output - baseline_output).max() < 1e-3 * weights[0].size ** 0.5
    # `output` is also the output gradient, so the adjoint identity is <y, y> = <x, dx> = <w, dw>.
    pairs = (output, output), (x, input_gradient), (weights, weight_gradient)
    inner_products = [np.sum(tensor * gradient, dtype=np.float64) for tensor, gradient in pairs]
    np.testing.assert_allclose(inner_products, inner_products[0], rtol=1e-4)


def _format_cell(measurement):
    if measurement.filter_name == "forward":
        return f"{measurement.time_ms:.3g} ms, {measurement.speedup:.2f}x"
    return f"{1 / measurement.speedup:.2f}" if measurement.peer_ms else f"{measurement.time_ms:.3g} ms"


def _evaluate_targets(measurements, min_shallow_speedup, min_deep_speedup):
    results = []
    for entry in measurements:
        if entry.filter_name == "forward":
            target = min_deep_speedup if entry.input_name.startswith("deep") else min_shallow_speedup
            description = f"{entry.input_name}: {entry.speedup:.2f}x (target {target}x)"
            results.append(TargetResult(description, entry.speedup >= target))
    for name, max_ratio in (("backward", MAX_BACKWARD_RATIO), ("int8", MAX_INT8_RATIO)):
        speedup, case_name = min(
            (entry.speedup, entry.input_name) for entry in measurements if entry.filter_name == name
        )
        ratio = 1 / speedup
        description = f"{name} takes at most {ratio:.2f} of forward, on {case_name} (target {max_ratio})"
        results.append(TargetResult(description, ratio <= max_ratio))
    return results


def make_layer_suites(backend, min_shallow_speedup, min_deep_speedup):
    """The target speedups are relative to the fastest baseline, and apply to `MAIN_CASES`."""

    def make_suite(title, cases, evaluate_targets=lambda measurements: [], **options):
        measure = partial(measure_layers, cases=cases, backend=backend, **options)
        return Suite(title, measure, evaluate_targets, _format_cell)

    evaluate_main_targets = partial(
        _evaluate_targets, min_shallow_speedup=min_shallow_speedup, min_deep_speedup=min_deep_speedup
    )
    return {
        "layers": make_suite("Five layers", MAIN_CASES, evaluate_main_targets),
        "layers-nhwc": make_suite("Five layers, as nhwc", MAIN_CASES, layout="nhwc"),
        "layers-28": make_suite("3x3 on 28x28", SMALL_IMAGE_CASES),
        "layers-other": make_suite("Other layers", ADDITIONAL_CASES),
    }
