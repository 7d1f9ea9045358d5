"""Property tests: seeded random filters, compared with the oracles. `--cases N` sets the number of seeds."""

import zlib

import numpy as np
import pytest

import oclfilter
from oclfilter.execution import compilation
from support.filter_oracles import (
    RANK_FILTERS,
    assert_within_tolerance,
    compute_expected_filter,
    compute_expected_filter_with_alpha,
    get_window_shape,
)
from support.oracle import (
    BORDERS,
    DTYPES,
    MAX_VALUES,
    ROUNDINGS,
    assert_matches_oracle,
    compute_expected_with_alpha,
    make_random_image,
)


@pytest.fixture
def rng(request):
    """A random generator that is seeded from the test's ID, so that each device gets different cases."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(autouse=True)
def _random_schedule(seed, monkeypatch):
    """For every third seed, replaces the tuned schedule with a random one from the tuner's search space."""

    def select_random_schedule(device, variants):
        (variant,), schedule_rng = variants, np.random.default_rng(seed)
        schedule = {name: int(schedule_rng.choice(values)) for name, values in variant.schedule_space.items()}
        return variant.with_schedule(schedule)

    if seed % 3 == 0:
        monkeypatch.setattr(compilation, "select_tuned_variant", select_random_schedule)
    compilation.clear_compiled_variants()
    yield
    compilation.clear_compiled_variants()


def make_random_matrix(rng, magnitudes=(1, 3, 20, 127, 300, 32767, 10**6)):
    """Returns a matrix whose weights, or separable factors, are bounded by one of `magnitudes`."""
    height, width = rng.integers(1, rng.choice([4, 6, 10, 10, 19]), 2)
    max_weight = rng.choice(magnitudes)
    min_weight = rng.choice([-max_weight - 1, 0])
    kind = rng.choice(["dense", "sparse", "separable", "symmetric", "fractional", "decimal"])
    if kind in ("separable", "symmetric") or rng.random() < 0.15:
        max_weight = min(max_weight, 3000)
        min_weight = max(min_weight, -max_weight)
        column, row = (rng.integers(min_weight, max_weight, size, endpoint=True) for size in (height, width))
        if kind == "symmetric":
            column, row = column + column[::-1], row + row[::-1]
        matrix = np.outer(column, row)
    else:
        matrix = rng.integers(min_weight, max_weight, (height, width), endpoint=True)
    if kind == "sparse":
        return np.where(rng.random(matrix.shape) < 0.4, matrix, 0)
    return {"fractional": matrix / np.pi, "decimal": matrix / 20}.get(kind, matrix)


def make_random_options(rng, matrix, input_depth):
    l1_norm = max(1, int(np.abs(matrix).sum()))
    random_scale = int(rng.integers(1, 2 * l1_norm))
    scales = [0, 0, 1, 2 ** l1_norm.bit_length(), l1_norm, -l1_norm // 2, random_scale, 2.5]
    offsets = [0, 0, 0, 128, -7, 2.5, 255, -255, 40000]
    depths = ["same", "s16"] if input_depth == "f32" else ["same", "same", *DTYPES]
    options = {
        "scale": scales[rng.integers(len(scales))],
        "offset": offsets[rng.integers(len(offsets))],
        "absolute": bool(rng.random() < 0.25),
        "rounding": str(rng.choice(list(ROUNDINGS))),
        "depth": str(rng.choice(depths)),
    }
    if input_depth == "f32" and options["depth"] == "s16":
        options["scale"] = l1_norm  # keeps the float rounding error in the output below 1
    return options


def make_random_parameters(rng, name):
    def sample_log_uniform(maximum):
        return float(np.exp(rng.uniform(-1, np.log(maximum))))

    match name:
        case "blur":
            return {"sigma": (sample_log_uniform(40), sample_log_uniform(40))}
        case "box":
            return {"size": (1 + int(sample_log_uniform(300)), 1 + int(sample_log_uniform(60)))}
        case "unsharp":
            return {"sigma": sample_log_uniform(20), "amount": rng.choice([0.5, 2, sample_log_uniform(9)])}
        case "log":
            return {"sigma": sample_log_uniform(8)}
        case "dog":
            return {"sigma": sample_log_uniform(8), "sigma2": sample_log_uniform(8)}
        case "median" | "erode" | "dilate":
            return {"size": 3 + 2 * int(sample_log_uniform(8 if name == "median" else 50))}
    return {}


def make_random_size(rng, size_limits, window_shape, border):
    """Returns an input (height, width) for which the output's size is below `size_limits`."""
    output_size = rng.integers(1, size_limits)
    return output_size + window_shape - 1 if border == "crop" else output_size


def choose_borders(rng, padding_borders):
    """Returns `padding_borders`, which share one kernel build, or `crop`, which needs a separate build."""
    return padding_borders if rng.random() < 0.8 else ["crop"]


def test_random_matrix_matches_oracle(any_device, rng):
    input_depth = str(rng.choice(["u8", "u8", "u8", "u16", "s16", "f32"]))
    channel_count = rng.choice([1, 1, 2, 3, 3, 4, 7])
    matrix = make_random_matrix(rng)
    options = make_random_options(rng, matrix, input_depth)
    for border in choose_borders(rng, [border for border in BORDERS if border != "crop"]):
        for size_limits in ((3, 3), (12, 40), (40, 150)):
            size = make_random_size(rng, size_limits, matrix.shape, border)
            image = make_random_image((*size, channel_count), input_depth, rng)
            options |= {"border": border, "border_value": image.flat[0].item() if border == "constant" else 0}
            actual = oclfilter.apply(image, matrix, device=any_device, **options)
            assert_matches_oracle(actual, image, matrix, **options)


def test_random_matrix_with_alpha_matches_oracle(any_device, seed, rng):
    input_depth = str(rng.choice(["u8", "u8", "u16", "s16", "f32"]))
    matrix = make_random_matrix(rng, magnitudes=(1, 3, 20))
    matrix = np.abs(matrix) if seed % 2 else matrix
    l1_norm = np.abs(matrix).sum()
    options = make_random_options(rng, matrix, input_depth)
    options["border"] = str(rng.choice([border for border in BORDERS if border != "undefined"]))
    width_limit = max(3, 1500 // (matrix.size + 20))  # bounds the oracle's run time
    height, width = make_random_size(rng, (5, width_limit), matrix.shape, options["border"])
    image = make_random_image((height, width, rng.choice([2, 4, 4, 3])), input_depth, rng)
    if input_depth == "f32":
        image[..., -1] = make_random_image((height, width), "u8", rng) / 255
    if input_depth != "u8" and l1_norm > 2**12:
        options |= {"offset": 0, "scale": 0}  # with other values, the weighted sums could exceed 63 bits
    image[: height // 2, : width // 2, -1] = image[0, 0, -1] = 0
    if is_premultiplied := rng.random() < 0.3:
        image[..., -1] = image[..., -1].clip(0)
        image[..., :-1] = image[..., :-1] * (image[..., -1:] / MAX_VALUES[input_depth])
    options["border_value"] = image.flat[-2].item() if options["border"] == "constant" else 0

    actual = oclfilter.Filter(matrix, device=any_device, **options).with_alpha(image, is_premultiplied)
    expected = compute_expected_with_alpha(image, matrix, is_premultiplied, **options)
    if expected.dtype == np.float64:
        scale = abs(options["scale"] or max(1, abs(matrix.sum())))
        max_magnitude = np.abs(image).max(initial=1.0) * l1_norm / scale + abs(options["offset"])
        np.testing.assert_allclose(actual[..., -1], expected[..., -1], rtol=1e-5)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5 * max_magnitude)
    elif matrix.dtype.kind == "i" and input_depth != "f32" and options["scale"] % 1 == 0:
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.slow
def test_builtin_filter_with_random_parameters_matches_oracle(any_device, rng):
    names = ["blur", "blur", "box", "unsharp", "sobel", "scharr", "log", "dog", "median", *RANK_FILTERS]
    name = str(rng.choice(names))
    input_depth = str(rng.choice(["u8", "u8", "u16", "s16", "f32"]))
    parameters = make_random_parameters(rng, name)
    window_shape = get_window_shape(name, **parameters)
    channel_count = rng.choice([1, 1, 2, 3, 3, 4, 7])
    has_alpha = channel_count in (2, 4) and name not in ("blur", "box") and max(window_shape) < 20
    is_oracle_slow = has_alpha or name == "median"
    for border in choose_borders(rng, [border for border in BORDERS if border not in ("undefined", "crop")]):
        keywords = {"border": border, "border_value": 7 if border == "constant" else 0, **parameters}
        image_filter = oclfilter.Filter(name, device=any_device, offset=0, **keywords)
        for size_limits in ((3, 3), (12, 40)) if is_oracle_slow else ((3, 3), (12, 40), (90, 400)):
            size = make_random_size(rng, size_limits, window_shape, border)
            image = make_random_image((*size, channel_count), input_depth, rng)
            if has_alpha:
                image[..., -1] = make_random_image(size, "u8", rng) / 255 * MAX_VALUES[input_depth]
                actual = image_filter.with_alpha(image)[..., :-1]
                expected = compute_expected_filter_with_alpha(image, name, **keywords)
            else:
                actual, expected = image_filter(image), compute_expected_filter(image, name, **keywords)
            assert_within_tolerance(actual, expected, name, np.abs(image).max(initial=7.0))
