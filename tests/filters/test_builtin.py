"""Behavior that the built-in filters have in common: borders, alpha, non-finite input and output scaling."""

import numpy as np
import pytest

import oclfilter
from oclfilter.filters.parsing import parse_steps
from support.filter_oracles import (
    assert_matches_filter_oracle,
    assert_within_tolerance,
    compute_expected_filter,
    compute_expected_filter_with_alpha,
    get_default_offset,
    get_window_shape,
)
from support.oracle import BORDERS, MAX_VALUES, make_random_image

CASE_FIELDS = ("name", "parameters", "depth", "channel_count")
# Together, these select each CPU and GPU kernel variant that these filters use.
CASES = [
    ("blur", {"sigma": (1.2, 0.5)}, "u8", 3),
    ("blur", {"sigma": (17, 4)}, "u8", 1),
    ("blur", {"sigma": (5, 16)}, "s16", 7),
    ("box", {"size": (4, 3)}, "u8", 2),
    ("box", {"size": (24, 9)}, "u8", 3),
    ("box", {"size": (45, 5)}, "u8", 1),
    ("box", {"size": (37, 11)}, "s16", 3),
    ("box", {"size": (3, 130)}, "s16", 1),
    ("box", {"size": (140, 23)}, "f32", 2),
    ("unsharp", {"sigma": 1, "amount": 1.5}, "u8", 3),
    ("unsharp", {"sigma": 4, "amount": 0.7, "threshold": 9000}, "u16", 1),
    ("sobel", {}, "u8", 1),
    ("scharr", {}, "f32", 3),
    ("log", {"sigma": 0.8}, "u16", 2),
    ("dog", {"sigma": 4}, "u8", 1),
    ("median", {}, "u8", 3),
    ("median", {"size": 5}, "s16", 1),
    ("median", {"size": 9}, "f32", 1),
    ("median", {"size": 11}, "u8", 2),
    ("median", {"size": 11}, "u16", 1),
    ("erode", {"size": 7}, "u16", 3),
    ("erode", {"size": 27}, "f32", 1),
    ("dilate", {"size": 11}, "u8", 5),
    ("box", {"size": (25, 12)}, "u8", 19),
]
ALPHA_CASES = [
    ("unsharp", {"amount": 2, "threshold": 20}, "u8", 4),
    ("sobel", {}, "u16", 2),
    ("dog", {"sigma": 2.5}, "u8", 2),
    ("median", {}, "u8", 4),
    ("median", {"size": 9}, "u16", 2),
    ("erode", {"size": 5}, "f32", 4),
]


def format_case_id(argument):
    if isinstance(argument, dict):
        return ",".join(f"{key}={value}" for key, value in argument.items())
    return "" if callable(argument) else None


def make_border_options(border):
    return {"border": border, "border_value": 9 if border == "constant" else 0}


@pytest.mark.parametrize(CASE_FIELDS, CASES, ids=format_case_id)
def test_output_matches_oracle_for_every_border_and_size(any_device, name, parameters, depth, channel_count):
    for seed, border in enumerate(border for border in BORDERS if border != "crop"):
        options = make_border_options(border) | parameters
        for shape in ((1, 1), (2, 3), (37, 5), (45, 173)):
            image = make_random_image((*shape, channel_count), depth, seed)
            actual = oclfilter.apply(image, name, device=any_device, **options)
            assert_matches_filter_oracle(actual, image, name, **options)


@pytest.mark.parametrize(CASE_FIELDS, CASES[1::3], ids=format_case_id)
def test_crop_border_matches_oracle(device, name, parameters, depth, channel_count):
    for margin in ((0, 0), (40, 70)):
        height, width = np.add(get_window_shape(name, **parameters), margin)
        image = make_random_image((height, width, channel_count), depth)
        actual = oclfilter.apply(image, name, device=device, border="crop", **parameters)
        assert_matches_filter_oracle(actual, image, name, border="crop", **parameters)


@pytest.mark.parametrize(CASE_FIELDS, ALPHA_CASES, ids=format_case_id)
def test_neighbors_are_composited_over_the_center_pixel(any_device, name, parameters, depth, channel_count):
    image = make_random_image((7, 41, channel_count), depth)
    image[..., -1] = make_random_image((7, 41), "u8", 1) / 255 * MAX_VALUES[depth]
    image[:2, :35, -1] = 0
    offsets = np.where(image[..., -1:] > 0, get_default_offset(image, name), 0)
    for border in ("reflect", "constant"):
        options = make_border_options(border) | parameters
        actual = oclfilter.Filter(name, device=any_device, **options).with_alpha(image)
        expected = compute_expected_filter_with_alpha(image, name, **options) + offsets
        np.testing.assert_array_equal(actual[..., -1], image[..., -1])
        assert_within_tolerance(actual[..., :-1], expected, name, np.abs(image).max())


@pytest.mark.parametrize(
    ("name", "parameters"), [("unsharp", {"threshold": 20}), ("dilate", {})], ids=format_case_id
)
def test_premultiplied_input_gives_premultiplied_output(device, name, parameters):
    image = make_random_image((7, 41, 2))
    image[..., 0] = image[..., 0] * (image[..., 1] / 255)
    actual = oclfilter.Filter(name, device=device, **parameters).with_alpha(image, premultiplied=True)
    expected = compute_expected_filter_with_alpha(image, name, premultiplied=True, **parameters)
    assert_within_tolerance(actual[..., :1], np.minimum(expected, image[..., 1:]), name)


@pytest.mark.parametrize(
    "step",
    [
        "blur:sigma=12",
        "box:size=25",
        "unsharp",
        "sobel",
        "motion:length=40,angle=20",
        "dilate:size=11",
        "bilateral:sigma=1",
    ],
)
def test_nan_or_outlier_affects_only_the_windows_that_contain_it(device, step):
    image_filter = oclfilter.Filter(step, device=device)
    image = np.abs(make_random_image((150, 170), "f32")) + 1
    baseline = image_filter(image)
    (graph,) = parse_steps(step)
    y_radius, x_radius = (size // 2 for size in graph.halo.window_shape)
    affected_region = np.s_[75 - y_radius : 76 + y_radius, 80 - x_radius : 81 + x_radius]
    for value in (np.nan, np.inf, 3e37):
        image[75, 80] = value
        actual = image_filter(image)
        if np.isnan(value):
            assert np.isnan(actual[affected_region]).any()
        actual[affected_region] = baseline[affected_region]
        np.testing.assert_allclose(actual, baseline, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "convert_values"),
    [
        ("sobel", {"depth": "s16"}, lambda values: values),
        ("sobel", {"scale": 8, "rounding": "truncate"}, lambda values: values // 8),
        ("unsharp", {"depth": "s16", "offset": 7}, lambda values: values + 7),
        ("blur", {"depth": "u16"}, lambda values: 257 * values),
        ("log", {"absolute": True}, np.abs),
        ("dog", {"depth": "f32"}, lambda values: values),
        ("median", {"depth": "u16"}, lambda values: 257 * values),
        ("erode", {"scale": -1, "offset": 255}, lambda values: 255 - values),
    ],
    ids=format_case_id,
)
def test_depth_scale_and_offset_apply_after_the_filter(device, name, options, convert_values):
    image = make_random_image((12, 50, 1))
    parameters = {"sigma": 2} if name in ("blur", "log") else {}
    actual = oclfilter.apply(image, name, device=device, **parameters, **options)
    expected = convert_values(compute_expected_filter(image, name, **parameters))
    assert_within_tolerance(actual, expected, name, 255)


@pytest.mark.parametrize(
    "step", ["motion", "motion:angle=30", "blur:sigma=1", "unsharp", "median", "bilateral"]
)
def test_scale_divides_the_normalized_output(step):
    image = np.full((3, 3), 100, np.uint8)
    assert (oclfilter.apply(image, step, scale=2, device="reference") == 50).all()
