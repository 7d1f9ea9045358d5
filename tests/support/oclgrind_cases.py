"""The cases of test_bounds.py, which runs this module with oclgrind as the only OpenCL device.

Usage: python -m support.oclgrind_cases {filters,stencils,layers,invalid-read} [cpu|gpu]

Each buffer has exactly the size of its array, so that oclgrind detects an overrun of even one element.
"""

import sys
from itertools import product

import numpy as np
import pyopencl as cl
from pyopencl.array import to_device

import oclfilter
from oclfilter import nn
from oclfilter.execution.compilation import clear_compiled_variants
from oclfilter.filters.parsing import parse_steps
from oclfilter.ir.launch import load_kernel_source
from oclfilter.nn import compilation as layer_compilation
from oclfilter.runtime.opencl.device import OpenCLDevice
from support.oracle import make_random_image

LARGE_DENSE_MATRIX = np.arange(17 * 16).reshape(17, 16) ** 2 % 7 + 1
# (filter, input depth, channel count, whether the last channel is alpha, options)
FILTER_CASES = [
    ("blur", "u8", 3, False, {}),
    ("sharpen", "u8", 1, False, {}),
    ("sobel-x", "u8", 1, False, {"depth": "s16"}),
    (np.arange(-3, 21).reshape(4, 6), "u8", 3, False, {}),
    ("smooth", "u16", 2, False, {}),
    ("gaussian3", "f32", 4, False, {}),
    ("blur", "u8", 4, True, {}),
    ("sharpen", "u16", 2, True, {}),
    (LARGE_DENSE_MATRIX, "u8", 1, False, {}),
    ({"row": [*range(1, 258)], "column": [1, 2, 1]}, "u8", 1, False, {}),
    ("blur:sigma=17x0.3", "u8", 1, False, {}),
    ("unsharp:sigma=0.3x4", "u8", 3, False, {}),
    ("log:sigma=0.5", "u8", 1, False, {}),
    ("box:size=31x3", "u8", 3, False, {}),
    ("box:size=70x2", "f32", 1, False, {}),
    ("median", "u8", 3, False, {}),
    ("median", "u8", 2, True, {}),
    ("median:size=11", "u8", 1, False, {}),
    ("erode:size=11", "u16", 3, False, {}),
]
STENCIL_CASES = [
    ("bilateral:radius=2", "u8", 3, False, {}),
    ("bilateral:radius=1", "f32", 1, False, {}),
    ("bilateral:radius=1", "u8", 14, False, {}),  # the GPU tile exceeds the 32 KiB of local memory
    ("bilateral:radius=1", "u16", 4, True, {}),
    ("threshold:size=5", "u8", 3, False, {}),
    ("threshold:size=3", "u8", 4, True, {}),
]
# (output height, output width, border)
IMAGE_CASES = [
    (1, 1, "replicate"),
    (3, 5, "wrap"),
    (2, 19, "constant"),
    (7, 53, "reflect101"),
    (2, 21, "crop"),
]
# These span more than one 256x32 tile of the CPU's stencil kernel.
MULTI_TILE_IMAGE_CASES = [(33, 2, "reflect"), (1, 257, "replicate")]
# (input shape, weight shape, options)
LAYER_CASES = [
    ((1, 2, 5, 19), (3, 2, 3, 3), {"pads": 1}),
    ((2, 5, 7, 8), (8, 1, 3, 2), {"groups": 8, "strides": (2, 3), "layout": "nhwc"}),
    ((1, 8, 3, 5), (33, 8, 2, 2), {"pads": (0, 1, 2, 0)}),
    ((1, 1, 16, 31), (5, 1, 3, 4), {"pads": 1}),
    ((2, 3, 21), (2, 3, 3), {"dilations": 9, "strides": 2}),
    ((1, 1, 3, 4, 5), (2, 1, 2, 3, 3), {"pads": 1, "strides": 2}),
]
LAYER_VARIANT_NAMES = {"cpu": ["cpu-packed"], "gpu": ["direct", "local-memory", "implicit-gemm"]}


class OclgrindDevice(OpenCLDevice):
    """Builds the portable kernels of `kernel_family`, and records the build options of each program."""

    def __init__(self, cl_device, kernel_family):
        super().__init__(cl_device, kernel_family, is_portable=True)
        self.build_history = []

    def get_program(self, context, source, options=()):
        self.build_history.append(set(options))
        # With `restrict`, the optimizer emits instructions that oclgrind does not implement.
        return super().get_program(context, source, [*options, "-Drestrict="])


def get_window_shape(filter_spec):
    (graph,) = parse_steps(filter_spec)
    return graph.halo.window_shape


def run_filter_case(device, filter_case, image_cases):
    filter_spec, depth, channel_count, has_alpha, options = filter_case
    halo_size = np.subtract(get_window_shape(filter_spec), 1)
    for height, width, border in image_cases:
        input_size = np.add((height, width), halo_size if border == "crop" else 0)
        image = make_random_image((*input_size, channel_count), depth)
        image_filter = oclfilter.Filter(filter_spec, border=border, device=device, **options)
        # Each queue has a separate scratch buffer, so a new queue gets one of exactly the requested size.
        device_image = to_device(cl.CommandQueue(device.context), image)
        (image_filter.with_alpha if has_alpha else image_filter)(device_image).finish()


def run_png_row_filter(context):
    kernel = cl.Program(context, load_kernel_source("png_filter.cl")).build("-cl-opt-disable").filter_png_rows
    for height, row_bytes in ((1, 3), (19, 45)):
        buffers = [cl.Buffer(context, 0, height * pitch) for pitch in (row_bytes, row_bytes + 1)]
        kernel(cl.CommandQueue(context), (2,), (1,), *buffers, *np.int64([height, row_bytes, 3])).wait()


def run_filters(device):
    run_png_row_filter(device.context)
    for case in FILTER_CASES:
        is_slow = device.target.kernel_family == "gpu" and max(get_window_shape(case[0])) > 9
        run_filter_case(device, case, IMAGE_CASES[:2] if is_slow else IMAGE_CASES)


def run_stencils(device):
    for case in STENCIL_CASES:
        run_filter_case(device, case, IMAGE_CASES + MULTI_TILE_IMAGE_CASES)
    if device.target.kernel_family == "gpu":
        for define in ("-DUSE_LOCAL_MEMORY=0", "-DUSE_LOCAL_MEMORY=1"):
            options = {"-DPIXEL_FUNCTION=compute_bilateral", define}
            assert any(map(options.issubset, device.build_history)), f"no bilateral case has {define}"


def force_layer_variant(name):
    """Makes layers use the variant `name` where it is supported, and the default variant elsewhere."""

    def select_variant(device, variants):
        return next((variant for variant in variants if variant.name == name), variants[0])

    layer_compilation.select_tuned_variant = select_variant
    clear_compiled_variants()


def run_layers(device):
    def make_device_array(shape, dtype="f4"):
        return to_device(cl.CommandQueue(device.context), np.ones(shape, dtype))

    variant_names = LAYER_VARIANT_NAMES[device.target.kernel_family]
    for (input_shape, weight_shape, options), variant_name in product(LAYER_CASES, variant_names):
        force_layer_variant(variant_name)
        conv = nn.Conv(make_device_array(weight_shape), **options, device=device)
        conv(make_device_array(input_shape)).finish()
        output_gradient = make_device_array(conv.output_shape(input_shape))
        conv.backward(make_device_array(input_shape), output_gradient)[0].finish()
        int8_input, int8_weights = make_device_array(input_shape, "i1"), np.ones(weight_shape, "i1")
        nn.conv_int8(int8_input, int8_weights, scale=1, shift=1, **options, device=device).finish()
    for input_shape, weight_shape, options in LAYER_CASES:
        options = {key: value for key, value in options.items() if key != "groups"} | {"device": device}
        columns = nn.im2col(make_device_array(input_shape), weight_shape[2:], **options)
        nn.col2im(columns, input_shape, weight_shape[2:], **options).finish()


def run_invalid_read(device):
    """Reads one element past the end of a buffer, which oclgrind must report."""
    context = device.context
    program = cl.Program(context, "kernel void read_past_end(global int *p) { p[0] = p[1]; }").build()
    program.read_past_end(cl.CommandQueue(context), (1,), None, cl.Buffer(context, 0, 4)).wait()


SUITES = {
    "filters": run_filters,
    "stencils": run_stencils,
    "layers": run_layers,
    "invalid-read": run_invalid_read,
}


def main(suite, kernel_family="cpu"):
    (cl_device,) = cl.get_platforms()[0].get_devices()
    SUITES[suite](OclgrindDevice(cl_device, kernel_family))
    print("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
