"""Exactness at type limits, at rounding ties, and in cases that other libraries compute incorrectly."""

import numpy as np
import pytest

import oclfilter
from oclfilter.filters.parsing import parse_steps
from oclfilter.ir.dtypes import SAMPLE_TYPE_BY_NAME, ArraySpec
from oclfilter.ir.options import Options
from oclfilter.ir.typed_graph import infer_types
from support.oracle import ROUNDINGS, assert_matches_oracle, make_random_image


def apply_and_verify(device, image, matrix, **options):
    """Returns the filtered image, after asserting that it matches the oracle."""
    actual = oclfilter.apply(image, matrix, device=device, **options)
    assert_matches_oracle(actual, image, matrix, **options)
    return actual


def make_worst_case_image(matrix, depth):
    """Returns a random image in which one window has the maximum possible sum, and one has the minimum."""
    height, width = np.shape(matrix)
    image = make_random_image((height + 2, 2 * width + 40), depth)
    limits, is_positive = np.iinfo(image.dtype), np.array(matrix) > 0
    image[1:-1, 17 : 17 + width] = np.where(is_positive, limits.max, limits.min)
    image[1:-1, 19 + width : 19 + 2 * width] = np.where(is_positive, limits.min, limits.max)
    return image


@pytest.mark.parametrize(
    ("matrix", "depth", "accumulators"),
    [
        ([[100, 57], [60, 40]], "u8", ["ushort"]),  # 257 * 255 = 65535
        ([[100, 57], [60, 41]], "u8", ["int"]),
        ([[64, 64], [-63, -65]], "u8", ["short"]),  # 128 * 255 = 32640
        ([[64, 65], [-63, -65]], "u8", ["int"]),
        ([[64, 64], [-64, -65]], "u8", ["int"]),
        # The sum of two adjacent products would saturate 16 bits.
        ([[127, 127, 127], [127, -128, -128], [-128, -128, 1]], "u8", ["int"]),
        ([[8421503, 1]], "u8", ["int"]),
        ([[8421504, 1]], "u8", ["uint"]),
        ([[16843008, 1]], "u8", ["uint"]),
        ([[16843009, 1]], "u8", ["long"]),
        ([[32767, 1]], "u16", ["int"]),
        ([[32767, 32767, 3]], "u16", ["uint"]),
        ([[32767, 32767, 4]], "u16", ["long"]),
        ([[-32768, -32767]], "s16", ["int"]),
        ([[-32768, -32768]], "s16", ["long"]),
        (np.outer([1, 14, 1], [1, 14, 1]), "u8", ["ushort", "ushort"]),
        (np.outer([1, 15, 1], [1, 14, 1]), "u8", ["ushort", "int"]),
        (np.outer([1, -2, 1], [100, 57, 100]), "u8", ["ushort", "int"]),
        (np.outer([1, 2, 1], [100, 57, 101]), "u8", ["int", "int"]),
    ],
)
def test_accumulator_is_the_narrowest_type_that_does_not_overflow(device, matrix, depth, accumulators):
    (graph,) = parse_steps(matrix)
    (node,) = infer_types(graph, Options(), (ArraySpec(SAMPLE_TYPE_BY_NAME[depth], 1),)).nodes
    assert [ctype.name for ctype in node.plan.get_sum_types()] == accumulators
    image = make_worst_case_image(matrix, depth)
    apply_and_verify(device, image, matrix, scale=int(np.abs(matrix).sum()), depth="s16", offset=-100)


@pytest.mark.parametrize(
    ("height", "width", "is_separable"),
    [(size, size, False) for size in (3, 5, 7, 9)]
    + [(size, size, True) for size in (5, 7, 9)]
    + [(3, 7, False), (9, 5, False)],
)
@pytest.mark.parametrize("depth", ["u8", "s16"])
def test_parameter_ranges_of_arm_compute_library_fixtures(device, height, width, is_separable, depth):
    rng = np.random.default_rng(height * width)
    matrix = rng.integers(-32768, 32768, (height, width))
    if is_separable:
        matrix = np.outer(*([1, *rng.integers(-128, 128, size - 1)] for size in (height, width)))
    options = {"scale": int(rng.integers(1, 256)), "rounding": "truncate", "depth": depth}
    for shape in ((9, 9), (13, 27), (64, 128)):
        image = make_random_image(shape)
        for border, value in (("undefined", 0), ("replicate", 0), ("constant", int(rng.integers(256)))):
            apply_and_verify(device, image, matrix, border=border, border_value=value, **options)


def test_matrix_that_is_separable_only_under_integer_division_is_exact(device):
    matrix = [[2, 3, 3, 3, 2]] + [[1] * 5] * 4
    assert (apply_and_verify(device, np.full((9, 40), 100, np.uint8), matrix) == 100).all()


@pytest.mark.parametrize("scale", [40000, 65536, 2**32, 2**62])
def test_scale_is_not_narrowed_to_the_accumulator_type(device, scale):
    apply_and_verify(device, make_random_image((9, 40)), [[64, 64], [-63, -65]], scale=scale, depth="s16")


def test_int16_max_coefficients_do_not_overflow_at_17x17(device):
    matrix = np.full((17, 17), 32767) - np.eye(17, dtype=int)
    assert (apply_and_verify(device, np.full((20, 40), 255, np.uint8), matrix) == 255).all()


def test_rectangular_matrix_keeps_its_orientation_and_uses_the_default_scale(device):
    matrix = np.arange(21).reshape(3, 7)
    impulse = np.zeros((3, 7), np.uint8)
    impulse[1, 3] = matrix.sum()
    actual = oclfilter.apply(impulse, {"matrix": matrix, "scale": 0}, border="constant", device=device)
    np.testing.assert_array_equal(actual, matrix[::-1, ::-1])


def test_63_bit_sums_are_exact_and_larger_sums_are_rejected(device):
    matrix = [[2**54, -(2**54) + 1, 12345]]
    apply_and_verify(device, make_worst_case_image(matrix, "u8"), matrix, scale=2**47 + 1, depth="s16")
    with pytest.raises(oclfilter.MatrixError, match="63 bits"):
        oclfilter.apply(make_random_image((3, 3)), [[2**56, 1]], device=device)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("nearest", [-2, -1, 0, 1, 2, 3]),
        ("even", [-2, -2, 0, 0, 2, 2]),
        ("truncate", [-2, -1, 0, 0, 1, 2]),
    ],
)
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_ties_are_rounded_before_the_offset_is_added(device, dtype, rounding, expected):
    image = np.array([[-5, -3, -1, 1, 3, 5]], dtype)
    actual = oclfilter.apply(image, [[1]], scale=2, offset=11, rounding=rounding, depth="s16", device=device)
    assert (actual - 11).tolist() == [expected]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_sum_near_the_saturation_limits_is_exact(device, rounding):
    ramp = np.arange(-3000, 3000, dtype=np.int16).reshape(6, -1)
    apply_and_verify(device, ramp, [[1]], scale=6, offset=101, rounding=rounding, depth="u8")


@pytest.mark.parametrize(("offset", "expected"), [(10**30, 255), (-(10**30), 0)])
@pytest.mark.parametrize("matrix", ["edge", "blur", [[np.pi, 1]]])
def test_offset_beyond_64_bits_saturates(device, matrix, offset, expected):
    actual = oclfilter.apply(make_random_image((4, 40)), matrix, offset=offset, device=device)
    assert (actual == expected).all()


@pytest.mark.parametrize("offset", [-129, -128, -127, 254, 255, 256])
def test_offset_near_the_saturation_limits_is_exact(device, offset):
    ramp = np.arange(256, dtype=np.uint8)[None]
    apply_and_verify(device, ramp, [[1]], scale=2, offset=offset, rounding="even")


def test_zero_matrix_outputs_the_offset(any_device):
    actual = oclfilter.apply(make_random_image((4, 40)), [[0, 0], [0, 0]], offset=7, device=any_device)
    assert (actual == 7).all()


@pytest.mark.parametrize("depth", ["u8", "u16"])
@pytest.mark.parametrize("rounding", ["nearest", "truncate"])
def test_normalized_float_matrix_preserves_constant_images(device, depth, rounding):
    matrix = np.random.default_rng(1).random((5, 5))
    image_filter = oclfilter.Filter(matrix / matrix.sum(), scale=1, rounding=rounding, device=device)
    for value in np.unique(make_random_image(60, depth)):
        assert (image_filter(np.full((6, 40), value)) == value).all()


@pytest.mark.parametrize(
    ("value", "value_range", "expected"), [(np.uint8(100), (255, 0), 155), (np.float32(1), (0, 1), 255)]
)
def test_constant_image_is_exact_with_range_and_truncation(device, value, value_range, expected):
    matrix = np.ones((5, 5), np.float32) / 25
    options = {"depth": "u8", "range": value_range, "rounding": "truncate", "device": device}
    assert (oclfilter.apply(np.full((6, 40), value), matrix, **options) == expected).all()


def test_narrow_range_far_from_zero_loses_no_precision(device):
    image = np.linspace(60000, 60010, 80, dtype=np.float32)[None]
    actual = oclfilter.apply(image, "identity", depth="u16", range=(60000, 60010), device=device)
    assert np.abs(actual - (image.astype(float) - 60000) * 6553.5).max() <= 0.5


def test_weights_that_underflow_do_not_turn_infinity_into_nan(device):
    image = np.ones((1, 80), np.float32)
    image[0, 40] = np.inf
    gaussian = np.exp(-(np.arange(-20, 21) ** 2) / 2)
    assert not np.isnan(oclfilter.apply(image, [gaussian], device=device)).any()


def test_percentage_offset_is_relative_to_the_range_maximum():
    image = np.full((3, 3), 1000, np.uint16)
    assert (oclfilter.apply(image, "emboss", range=(0, 4095), depth="u8", device="reference") == 128).all()


def test_zero_row_factor_with_overflowing_column_factor_outputs_zero(device):
    factors = {"row": [0] * 300, "column": [1e30, 1]}
    assert not oclfilter.apply(make_random_image((3, 3)), factors, device=device).any()


def test_catastrophic_cancellation_error_is_at_most_1(device):
    image = np.full((6, 40), 60001, np.uint16)
    image[::2, ::3] -= 1
    apply_and_verify(device, image, [[10000 * np.pi, -10000 * np.pi + 0.5]])


@pytest.mark.parametrize(
    ("matrix", "integer_matrix"), [([[1 / 9] * 3] * 3, "box3"), ([[0.1, 0.8, 0.1]], [[1, 8, 1]])]
)
def test_rational_matrix_matches_the_equivalent_integer_matrix(matrix, integer_matrix):
    image = make_random_image((40, 40, 3))
    np.testing.assert_array_equal(oclfilter.apply(image, matrix), oclfilter.apply(image, integer_matrix))


def test_f32_output_of_integer_input_is_the_correctly_rounded_quotient(any_device):
    image = make_random_image((9, 50, 3))
    actual = oclfilter.apply(image, "smooth", depth="f32", device=any_device)
    sums = oclfilter.apply(image, "smooth", scale=1, depth="s16", device="reference")
    np.testing.assert_array_equal(actual, sums.astype(np.float32) / np.float32(13))


@pytest.mark.parametrize("size", [5, 19])
@pytest.mark.parametrize("outlier", [np.nan, np.inf, 3e38])
def test_float_outlier_affects_only_the_windows_that_contain_it(any_device, size, outlier):
    image = make_random_image((45, 60), "f32")
    image_with_outlier = image.copy()
    image_with_outlier[22, 30] = outlier
    image_filter = oclfilter.Filter(np.random.default_rng(0).integers(1, 9, (size, size)), device=any_device)
    actual = image_filter(image_with_outlier)
    is_affected = np.zeros(image.shape, bool)
    is_affected[22 - size // 2 : 23 + size // 2, 30 - size // 2 : 31 + size // 2] = True
    np.testing.assert_array_equal(actual != image_filter(image), is_affected)
    assert np.isfinite(actual).all() == np.isfinite(outlier)


@pytest.mark.parametrize("shape", [(15, 15), (1, 201)])
def test_small_terms_are_not_all_absorbed_by_a_large_partial_sum(any_device, shape):
    image = np.full((17, 230), 2.0**-24 * 0.99, np.float32)  # less than half an ulp of 1
    image[1, 10] = 1
    matrix = np.ones(shape, int)
    matrix[-1, -1] = 2
    apply_and_verify(any_device, image, matrix)


def test_intermediate_sums_of_extreme_floats_do_not_overflow(device):
    image = np.full((6, 40), np.finfo(np.float32).min / 1.001, np.float32)
    np.testing.assert_allclose(oclfilter.apply(image, "blur", device=device), image, rtol=1e-6)


def test_range_maps_floats_to_integers(device):
    image = np.array([[-9, -1, 0, 1, 3, 9, np.nan, np.inf, -np.inf]], np.float32)
    actual = oclfilter.apply(image, "identity", depth="u8", range="-1:3", device=device)
    assert actual.tolist() == [[0, 0, 64, 128, 255, 255, 0, 255, 0]]


def test_range_maps_integers_exactly(device):
    image = np.array([[-2000, -1000, 0, 1, 1000, 2000]], np.int16)
    actual = oclfilter.apply(image, "identity", depth="u16", range=(1000, -1000), device=device)
    assert actual.tolist() == [[65535, 65535, 32768, 32735, 0, 0]]


def test_conversion_between_u8_and_u16_scales_by_257(device):
    u8_image = np.arange(256, dtype=np.uint8).reshape(4, 64)
    u16_image = oclfilter.apply(u8_image, "identity", depth="u16", device=device)
    np.testing.assert_array_equal(u16_image, u8_image * np.uint16(257))
    np.testing.assert_array_equal(oclfilter.apply(u16_image, "identity", depth="u8", device=device), u8_image)


@pytest.mark.parametrize(
    ("dtype", "options", "zero_point"),
    [
        (np.uint8, {}, 128),
        (np.uint16, {}, 32768),
        (np.uint8, {"depth": "u16"}, 32768),
        (np.uint16, {"depth": "u8"}, 128),
        (np.int16, {"depth": "u8"}, 128),
        (np.float32, {"depth": "u8", "range": (0, 1)}, 128),
        (np.uint8, {"depth": "s16"}, 0),
        (np.uint8, {"depth": "f32"}, 0),
        (np.uint8, {"absolute": True}, 0),
        (np.uint8, {"offset": 0}, 0),
        (np.int16, {"offset": "50%"}, 16384),
        (np.float32, {"offset": "50%"}, 0.5),
    ],
)
def test_signed_filter_outputs_its_zero_point_for_a_constant_image(dtype, options, zero_point):
    actual = oclfilter.apply(np.ones((3, 3), dtype), "sobel-x", device="reference", **options)
    assert (actual == zero_point).all()


@pytest.mark.parametrize(
    ("weight", "scale", "options"),
    [
        (1, 7, {}),
        (3, 7, {"offset": -9000}),
        (-30001, 19999, {"offset": 70000}),
        (5, 3, {"depth": "s16", "offset": -50000}),
    ],
)
def test_division_by_reciprocal_multiplication_is_exact_for_every_u16(device, weight, scale, options):
    image = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    apply_and_verify(device, image, [[weight]], scale=scale, **options)
