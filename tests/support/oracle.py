"""The test oracle for matrix filters, which uses SciPy and exact fractions, and no code from oclfilter."""

import math
from fractions import Fraction

import numpy as np
from scipy import signal

DTYPES = {"u8": np.uint8, "s16": np.int16, "u16": np.uint16, "f32": np.float32}
MAX_VALUES = {"u8": 255, "s16": 32767, "u16": 65535, "f32": 1}
BORDERS = ("replicate", "constant", "reflect", "reflect101", "wrap", "undefined", "crop")
ROUNDINGS = {
    "nearest": lambda value: math.floor(value + Fraction(1, 2)),
    "even": round,
    "truncate": math.trunc,
}
_PAD_MODES = {"reflect": "symmetric", "reflect101": "reflect", "wrap": "wrap"}


def get_depth_name(image):
    return next(name for name, dtype in DTYPES.items() if image.dtype == dtype)


def make_random_image(shape, depth="u8", seed=0):
    """Returns random samples. A third of integer samples are the type's min or max, to provoke overflow."""
    rng = np.random.default_rng(seed)
    if depth == "f32":
        return (rng.normal(size=shape) * 10.0 ** rng.integers(-2, 4, shape)).astype(np.float32)
    limits = np.iinfo(DTYPES[depth])
    samples = rng.integers(limits.min, limits.max, shape, endpoint=True)
    extremes = rng.choice([limits.min, limits.max], shape)
    return np.where(rng.random(shape) < 1 / 3, extremes, samples).astype(DTYPES[depth])


def _resolve_output_depth(image, depth):
    """Returns the output depth and the conversion gain, which is 1 except between u8 and u16."""
    input_depth = get_depth_name(image)
    output_depth = input_depth if depth == "same" else depth
    if {input_depth, output_depth} == {"u8", "u16"}:
        return output_depth, Fraction(MAX_VALUES[output_depth], MAX_VALUES[input_depth])
    return output_depth, 1


def pad_image(planes, window, border="replicate", border_value=0):
    """Pads `planes`, of shape (height, width, channels), for a `window` of shape (height, width)."""
    pad_widths = [(size // 2, (size - 1) // 2) for size in window] + [(0, 0)]
    if border == "constant":
        return np.pad(planes, pad_widths, constant_values=border_value)
    return planes if border == "crop" else np.pad(planes, pad_widths, _PAD_MODES.get(border, "edge"))


def compute_sums(image, matrix, border="replicate", border_value=0):
    """Returns each window's weighted sum: int64, or float64 if `image` or `matrix` is floating-point."""
    matrix = np.asarray(matrix)
    sum_dtype = np.result_type(np.int64, matrix, image)
    padded = pad_image(np.atleast_3d(image).astype(sum_dtype), matrix.shape, border, border_value)
    weights = matrix.astype(sum_dtype)
    sums = np.dstack([signal.correlate2d(plane, weights, "valid") for plane in np.moveaxis(padded, 2, 0)])
    return sums if image.ndim == 3 else sums[..., 0]


def compute_expected(
    image,
    matrix,
    scale=0,
    offset=0,
    absolute=False,
    border="replicate",
    border_value=0,
    rounding="nearest",
    depth="same",
):
    """Returns the filtered image in the dtype of `depth`, except that an f32 output is float64."""
    depth, gain = _resolve_output_depth(image, depth)
    scale = Fraction(str(scale or max(1, abs(np.sum(matrix)))))
    sums = compute_sums(image, matrix, border, border_value)
    if depth == "f32":
        values = sums / float(scale)
        output = (np.abs(values) if absolute else values) + offset
    else:
        output_offset = ROUNDINGS["nearest"](Fraction(offset) * gain)
        limits = np.iinfo(DTYPES[depth])
        unique_sums, indices = np.unique(sums, return_inverse=True)
        values = (Fraction(value) * gain / scale for value in unique_sums.tolist())
        rounded = (ROUNDINGS[rounding](abs(value) if absolute else value) + output_offset for value in values)
        saturated = [min(max(value, limits.min), limits.max) for value in rounded]
        output = np.array(saturated, DTYPES[depth])[indices]
    if border == "undefined" and np.size(matrix) > 1:
        height, width = np.shape(matrix)
        y, x = np.ogrid[: image.shape[0], : image.shape[1]]
        is_interior = (y >= height // 2) & (y < image.shape[0] - (height - 1) // 2)
        is_interior = is_interior & (x >= width // 2) & (x < image.shape[1] - (width - 1) // 2)
        output[~is_interior] = compute_expected(image, [[1]], rounding=rounding, depth=depth)[~is_interior]
    return output


def compute_expected_with_alpha(
    image,
    matrix,
    premultiplied=False,
    scale=0,
    offset=0,
    absolute=False,
    border="replicate",
    border_value=0,
    rounding="nearest",
    depth="same",
):
    """Like `compute_expected`, for an image whose last channel is alpha.

    An averaging matrix filters alpha, and weights each color by its opacity. Any other matrix preserves
    alpha, and filters the window composited over its center color. If `premultiplied` is true, no color in
    `image` may exceed its alpha.
    """
    depth, gain = _resolve_output_depth(image, depth)
    matrix, max_alpha = np.asarray(matrix), MAX_VALUES[get_depth_name(image)]
    weights = [Fraction(weight) for weight in matrix.ravel().tolist()]
    weight_sum = sum(weights)
    is_averaging = min(weights) >= 0 and weight_sum > 0
    scale = Fraction(str(scale)) if scale else max(1, abs(weight_sum))
    output_offset = Fraction(offset) if depth == "f32" else ROUNDINGS["nearest"](Fraction(offset) * gain)

    def convert_value(value, rounding, offset=0):
        if depth == "f32":
            return float(value + offset)
        return min(max(ROUNDINGS[rounding](value) + offset, np.iinfo(DTYPES[depth]).min), MAX_VALUES[depth])

    def compute_weighted_sum(values):
        return sum(weight * value for weight, value in zip(weights, values, strict=True))

    def compute_pixel(window, center):
        """Yields the output colors and then alpha. `window` has shape (taps, channels)."""
        opacities = [Fraction(max(0, pixel[-1]), max_alpha) for pixel in window]
        coverage = compute_weighted_sum(opacities) / weight_sum if is_averaging else center[-1] / max_alpha
        alpha = convert_value(max(0, coverage) * MAX_VALUES[depth], "nearest")
        for channel, center_color in enumerate(center[:-1]):
            if alpha <= 0 and not (premultiplied and is_averaging):
                yield convert_value(center_color * gain, rounding)
                continue
            premultiplied_colors = [
                pixel[channel] * (1 if premultiplied else opacity)
                for pixel, opacity in zip(window, opacities, strict=True)
            ]
            if is_averaging:
                color_sum = compute_weighted_sum(premultiplied_colors) / (coverage or 1)
            else:
                background = center_color / coverage if premultiplied else center_color
                color_sum = compute_weighted_sum(
                    color + background * (1 - opacity)
                    for color, opacity in zip(premultiplied_colors, opacities, strict=True)
                )
            value = (abs(color_sum / scale) if absolute else color_sum / scale) * gain
            if premultiplied:
                color = convert_value((value + output_offset) * coverage, rounding)
                yield min(color, alpha) if depth in ("u8", "u16") else color
            else:
                yield convert_value(value, rounding, output_offset)
        yield alpha

    padded_colors = pad_image(image[..., :-1], matrix.shape, border, border_value)
    padded_alpha = pad_image(image[..., -1:], matrix.shape, border, max_alpha)
    fractions = np.frompyfunc(Fraction, 1, 1)(np.dstack([padded_colors, padded_alpha]).astype(object))
    windows = np.lib.stride_tricks.sliding_window_view(fractions, matrix.shape, (0, 1))
    anchor = matrix.shape[0] // 2, matrix.shape[1] // 2
    rows = [
        [list(compute_pixel(window.reshape(len(window), -1).T, window[:, *anchor])) for window in row]
        for row in windows
    ]
    return np.array(rows, float if depth == "f32" else DTYPES[depth])


def assert_matches_oracle(result, image, matrix, **options):
    """Asserts that `result` is `compute_expected(image, matrix, **options)`, within the documented tolerance.

    An integer output must be exact if `image`, `matrix` and the scale are integers, and otherwise within 1.
    An f32 output must be within 1e-5 of the summed magnitudes of its terms.
    """
    expected = compute_expected(image, matrix, **options)
    assert result.shape == expected.shape
    scale = abs(options.get("scale") or max(1, abs(np.sum(matrix))))
    if expected.dtype == np.float64:
        assert result.dtype == np.float32
        border, border_value = options.get("border", "replicate"), abs(options.get("border_value", 0))
        magnitudes = compute_sums(np.abs(image.astype(float)), np.abs(matrix), border, border_value) / scale
        assert (np.abs(result - expected) <= 1e-5 * (magnitudes + abs(options.get("offset", 0)))).all()
        return
    assert result.dtype == expected.dtype
    if np.asarray(matrix).dtype.kind == "i" and image.dtype.kind != "f" and scale == int(scale):
        np.testing.assert_array_equal(result, expected)
    else:
        assert np.abs(result.astype(int) - expected).max() <= 1
