"""ctypes bindings that call NVIDIA NPP's filters on CuPy arrays."""

import ctypes
from functools import cache, partial

import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from oclfilter.utils.integers import round_up

_BORDER_REPLICATE = 2  # NPP_BORDER_REPLICATE
_NORM_L2 = 2  # nppiNormL2
_MASK_SIZES = {3: 200, 5: 201, 7: 400, 9: 500}  # NppiMaskSize
_TYPE_CODES = {"uint8": "8u", "int16": "16s", "uint16": "16u", "float32": "32f"}


class IntPair(ctypes.Structure):
    """NppiSize and NppiPoint."""

    _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int))


class StreamContext(ctypes.Structure):
    """NppStreamContext."""

    _fields_ = (
        ("stream", ctypes.c_void_p),
        ("device", ctypes.c_int),
        ("multiprocessors", ctypes.c_int),
        ("threads_per_multiprocessor", ctypes.c_int),
        ("threads_per_block", ctypes.c_int),
        ("shared_memory_per_block", ctypes.c_size_t),
        ("major", ctypes.c_int),
        ("minor", ctypes.c_int),
        ("stream_flags", ctypes.c_uint),
        ("reserved", ctypes.c_int),
    )


def allocate_pitched(prototype):
    """Returns a 3-D device array like `prototype`, with rows aligned to 512 bytes as by NPP's allocator."""
    height, width, channel_count = np.atleast_3d(prototype).shape
    row_length = width * channel_count
    rows = cupy.empty((height, round_up(row_length, 512 // prototype.itemsize)), prototype.dtype)
    return rows[:, :row_length].reshape(height, width, channel_count)


def make_matrix_calls(case, image, output):
    """Returns every NPP call that is equivalent to a `MatrixCase`, by name."""
    height, width = case.matrix.shape
    window = IntPair(width, height), IntPair(width // 2, height // 2)  # size and anchor
    integer_weights, float_weights = (  # flipped, because NPP convolves
        cupy.asarray(np.ascontiguousarray(matrix[::-1, ::-1]))
        for matrix in (np.int32(case.matrix), case.normalized_matrix)
    )
    is_float = image.dtype.kind == "f"
    arguments = {
        "FilterBorder": (float_weights, *window) if is_float else (integer_weights, *window, case.scale),
        "FilterBorder32f": (float_weights, *window),
    }
    if case.is_gaussian:
        arguments["FilterGaussBorder"] = (_MASK_SIZES[width],)
        arguments["FilterGaussAdvancedBorder"] = (width, cupy.asarray(case.factors[0]))
    if case.name == "Sobel":
        arguments["FilterSobelVertBorder"] = (_MASK_SIZES[3],) if image.dtype != output.dtype else ()
    return _bind_supported_functions(arguments, image, output)


def make_filter_calls(case, image, output):
    """Returns the NPP calls for a `FilterCase`, by name. Each writes to `output` or returns another array."""
    window_size, radius = case.window_size, case.window_size // 2
    window = IntPair(window_size, window_size), IntPair(radius, radius)  # size and anchor
    roi_size, suffix = _get_roi_size(image), _get_type_suffix(image)
    trailing_arguments = _BORDER_REPLICATE, _get_stream_context()
    bind_functions = partial(_bind_supported_functions, image=image, output=output)
    if case.filter == "sobel":
        return _make_gradient_calls(image)
    if case.filter == "blur":
        return bind_functions(
            {"FilterGaussAdvancedBorder": (window_size, cupy.asarray(case.gaussian_weights))}
        )
    if case.filter == "dense":
        weights = cupy.asarray(np.float32(case.parameter[::-1, ::-1]))
        name = "FilterBorder" if image.dtype.kind == "f" else "FilterBorder32f"
        return bind_functions({name: (weights, *window)}) if window_size <= 31 else {}
    if case.filter == "box":
        scratch = _allocate_scratch("FilterBoxBorderAdvancedGetDeviceBufferSize", (roi_size, image.shape[2]))
        function = _find_function(f"FilterBoxBorderAdvanced_{suffix}_Ctx")
        arguments = *window, _BORDER_REPLICATE, scratch, _get_stream_context()
        advanced_call = partial(_call_function, function, *_get_image_arguments(image, output), *arguments)
        calls = bind_functions({"FilterBoxBorder": window}) if window_size <= 21 else {}
        return calls | {"FilterBoxBorderAdvanced": advanced_call}
    if case.filter == "median":
        if window_size > 5 and image.dtype.kind == "f":
            return {}  # needs gigabytes of scratch memory, and is slower than CuPy even on integers
        size_function_name = f"FilterMedianBorderGetBufferSize_{suffix}_Ctx"
        scratch = _allocate_scratch(size_function_name, (roi_size, window[0]), trailing_arguments)
        return bind_functions({"FilterMedianBorder": (*window, scratch)})
    if case.filter == "unsharp":
        gaussian = ctypes.c_float(radius), ctypes.c_float(case.parameter)
        weight, threshold = ctypes.c_float(1), ctypes.c_float(0)
        scratch = _allocate_scratch(f"FilterUnsharpGetBufferSize_{suffix}", gaussian)
        image_arguments = image, image.strides[0], IntPair(0, 0), output, output.strides[0], roi_size
        arguments = *gaussian, weight, threshold, _BORDER_REPLICATE, scratch, _get_stream_context()
        function = _find_function(f"FilterUnsharpBorder_{suffix}_Ctx")
        return {"FilterUnsharpBorder": partial(_call_function, function, *image_arguments, *arguments)}
    morphology_name, rank_name = ("Erode", "Min") if case.filter == "erode" else ("Dilate", "Max")
    arguments_by_name = {
        f"Filter{rank_name}Border": window,
        f"{morphology_name}Border": (cupy.ones(window_size**2, "u1"), *window),
    }
    if window_size == 3:
        arguments_by_name[f"{morphology_name}3x3Border"] = ()
    return bind_functions(arguments_by_name)


def _make_gradient_calls(image):
    """Supports one channel only: for color, NPP returns just the strongest channel's gradient."""
    if image.shape[2] > 1:
        return {}
    output = allocate_pitched(np.empty(image.shape, np.int16 if image.dtype == np.uint8 else np.float32))
    *input_arguments, _, output_pitch, roi_size = _get_image_arguments(image, output)
    output_arguments = None, 0, None, 0, output, output_pitch, None, 0  # x, y, magnitude and angle
    options = roi_size, _MASK_SIZES[3], _NORM_L2, _BORDER_REPLICATE, _get_stream_context()
    function = _find_function(f"GradientVectorSobelBorder_{_get_type_suffix(image, output)}_Ctx")
    call = partial(_call_function, function, *input_arguments, *output_arguments, *options)
    return {"GradientVectorSobelBorder": lambda: call() or output}


def _bind_supported_functions(arguments_by_name, image, output):
    """Returns a call for each named function that NPP has for these types, with its specific arguments."""
    image_arguments, suffix = _get_image_arguments(image, output), _get_type_suffix(image, output)
    trailing_arguments = _BORDER_REPLICATE, _get_stream_context()
    return {
        name: partial(_call_function, function, *image_arguments, *arguments, *trailing_arguments)
        for name, arguments in arguments_by_name.items()
        if (function := _find_function(f"{name}_{suffix}_Ctx"))
    }


def _get_type_suffix(*images):
    """Returns the part of a function name that encodes the types and channels, such as 8u16s_C1R."""
    type_codes = dict.fromkeys(_TYPE_CODES[image.dtype.name] for image in images)
    return f"{''.join(type_codes)}_C{images[0].shape[2]}R"


def _get_roi_size(image):
    return IntPair(image.shape[1], image.shape[0])


def _get_image_arguments(image, output):
    """Returns pSrc, nSrcStep, oSrcSize, oSrcOffset, pDst, nDstStep and oSizeROI."""
    input_arguments = image, image.strides[0], _get_roi_size(image), IntPair(0, 0)
    return *input_arguments, output, output.strides[0], _get_roi_size(output)


def _allocate_scratch(size_function_name, leading_arguments, trailing_arguments=()):
    byte_count, function = ctypes.c_size_t(), _find_function(size_function_name)
    _call_function(function, *leading_arguments, ctypes.byref(byte_count), *trailing_arguments)
    return cupy.empty(byte_count.value + 1, "u1")


def _call_function(function, *arguments):
    c_arguments = (
        ctypes.c_void_p(argument.data.ptr) if isinstance(argument, cupy.ndarray) else argument
        for argument in arguments
    )
    if (status := function(*c_arguments)) < 0:
        raise SystemExit(f"{function.__name__} failed with status {status}")


def _find_function(name):
    """Returns the function `nppi<name>`, or None if NPP lacks it."""
    library = _load_library("nppim" if name.startswith(("Erode", "Dilate")) else "nppif")
    return getattr(library, f"nppi{name}", None)


@cache
def _load_library(name):
    return ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)


@cache
def _get_stream_context():
    properties = cupy.cuda.runtime.getDeviceProperties(0)
    keys = ("multiProcessorCount", "maxThreadsPerMultiProcessor", "maxThreadsPerBlock", "sharedMemPerBlock")
    return StreamContext(None, 0, *(properties[key] for key in (*keys, "major", "minor")))
