"""The OpenCV calls that are equivalent to each benchmark case.

Each `make_*_calls` function returns a dict of calls by name. The calls write to `output`, and their
intermediate arrays are preallocated.
"""

from functools import partial

import cv2
import numpy as np

from .filter_cases import FilterCase

BORDER = {"borderType": cv2.BORDER_REPLICATE}
_DEPTHS = {
    "uint8": cv2.CV_8U,
    "int16": cv2.CV_16S,
    "uint16": cv2.CV_16U,
    "float32": cv2.CV_32F,
    "float64": cv2.CV_64F,
}


def chain_calls(*calls):
    return lambda: [call() for call in calls]


def make_matrix_calls(case, image, output):
    depth = _DEPTHS[output.dtype.name]
    calls = {}
    if not case.factors or len(case.matrix) == 3:
        calls["filter2D"] = partial(cv2.filter2D, image, depth, case.normalized_matrix, output, **BORDER)
    if case.factors:
        calls["sepFilter2D"] = partial(cv2.sepFilter2D, image, depth, *case.factors[::-1], output, **BORDER)
    if case.is_gaussian:
        window = case.matrix.shape
        calls["GaussianBlur"] = partial(cv2.GaussianBlur, image, window, case.sigma, output, **BORDER)
    if case.name == "Sobel":
        calls["Sobel"] = partial(cv2.Sobel, image, depth, 1, 0, output, **BORDER)
    return calls


def make_filter_calls(case, image, output):
    """The dict is empty if OpenCV does not support `case` for the dtype of `image`."""
    window, intermediate = (case.window_size, case.window_size), np.empty_like(image)
    depth = _DEPTHS[output.dtype.name]
    if case.filter == "blur":
        weights = case.gaussian_weights
        calls = {"sepFilter2D": partial(cv2.sepFilter2D, image, depth, weights, weights, output, **BORDER)}
        if output.dtype == image.dtype:
            calls["GaussianBlur"] = partial(cv2.GaussianBlur, image, window, case.parameter, output, **BORDER)
        return calls
    if case.filter == "unsharp":
        subtract_blur = partial(cv2.addWeighted, image, 2, intermediate, -1, 0, output)
        blur_calls = make_filter_calls(FilterCase("blur", case.parameter), image, intermediate)
        return {f"{name}, addWeighted": chain_calls(blur, subtract_blur) for name, blur in blur_calls.items()}
    if case.filter == "sobel":
        return _make_magnitude_calls(image, output)
    if case.filter == "box":
        return {"boxFilter": partial(cv2.boxFilter, image, depth, window, output, **BORDER)}
    if case.filter == "dense":
        return {"filter2D": partial(cv2.filter2D, image, depth, np.float32(case.parameter), output, **BORDER)}
    if case.filter == "median":
        is_supported = image.dtype != np.float64 and (case.window_size <= 5 or image.dtype == np.uint8)
        return (
            {"medianBlur": partial(cv2.medianBlur, image, case.window_size, output)} if is_supported else {}
        )
    footprint = np.ones(window, np.uint8)
    return {case.filter: partial(getattr(cv2, case.filter), image, footprint, output, **BORDER)}


def _make_magnitude_calls(image, output):
    dx, dy = np.empty((2, *image.shape), np.result_type(image, np.float32))
    output_calls = [partial(cv2.magnitude, dx, dy, output if output.dtype == dx.dtype else dx)]
    if output.dtype == np.uint8:
        output_calls.append(partial(cv2.convertScaleAbs, dx, output))
    elif output.dtype != dx.dtype:
        output_calls.append(partial(cv2.addWeighted, dx, 1, dx, 0, 0, output, _DEPTHS[output.dtype.name]))
    gradient_calls = [
        partial(cv2.Sobel, image, _DEPTHS[dx.dtype.name], x_order, y_order, gradient, **BORDER)
        for x_order, y_order, gradient in ((1, 0, dx), (0, 1, dy))
    ]
    calls = {"Sobel, magnitude": chain_calls(*gradient_calls, *output_calls)}
    if image.dtype == np.uint8 and image.ndim == 2:
        int16_dx, int16_dy = np.empty((2, *image.shape), np.int16)
        calls["spatialGradient, magnitude"] = chain_calls(
            partial(cv2.spatialGradient, image, int16_dx, int16_dy, **BORDER),
            partial(np.copyto, dx, int16_dx),
            partial(np.copyto, dy, int16_dy),
            *output_calls,
        )
    return calls


def make_correlation_calls(filter_name, node, image, output):
    """`node` is the graph node of a named linear filter, and `image` is u8."""
    correlation, scaling = node.operation, node.scaling
    matrix, second_factors = correlation.matrix, correlation.second_factors
    divisor = correlation.get_divisor(scaling.scale)
    offset = float(scaling.offset.to_input_units(255)) if scaling.offset else 128 if scaling.signed else 0
    second_matrix = second_factors.compute_outer_product() if second_factors else 0
    weights = np.float32(np.add(matrix.dense, second_matrix) / divisor)
    calls = {"filter2D": partial(cv2.filter2D, image, -1, weights, output, delta=offset, **BORDER)}

    def make_separable_call(factors, depth, destination, delta=0):
        row, column = np.float32(factors.row) / divisor, np.float32(factors.column)
        return partial(cv2.sepFilter2D, image, depth, row, column, destination, delta=delta, **BORDER)

    if second_factors:
        first_term, second_term = np.empty((2, *image.shape), np.float32)
        calls["sepFilter2D"] = chain_calls(
            make_separable_call(matrix.factors, cv2.CV_32F, first_term),
            make_separable_call(second_factors, cv2.CV_32F, second_term),
            partial(cv2.addWeighted, first_term, 1, second_term, 1, offset, output, cv2.CV_8U),
        )
    elif matrix.factors:
        calls["sepFilter2D"] = make_separable_call(matrix.factors, -1, output, offset)
    if filter_name.startswith(("blur", "gaussian")):
        calls["GaussianBlur"] = partial(cv2.GaussianBlur, image, matrix.shape, 0, output, **BORDER)
    if filter_name.startswith("box"):
        calls["blur"] = partial(cv2.blur, image, matrix.shape, output, **BORDER)
    return calls
