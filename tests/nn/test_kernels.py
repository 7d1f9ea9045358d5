"""Layer kernel cases that random geometry rarely covers: full tiles, older ISAs, extreme values, tuning."""

import numpy as np
import pytest

from oclfilter import UsageError, nn
from oclfilter.execution import tuning_cache
from oclfilter.execution.autotune import TuningProblem
from oclfilter.nn import compilation
from oclfilter.nn.geometry import Axis, Layer
from oclfilter.nn.problems import make_transposed_problems
from oclfilter.nn.variants import cpu
from oclfilter.runtime.discovery import find_device
from oclfilter.runtime.opencl.device import OpenCLDevice
from support.layer_oracles import (
    LayerCase,
    assert_sums_close,
    compute_conv,
    compute_conv_int8,
    compute_gradients,
    make_random_tensor,
)

CASES = {
    "stem": LayerCase((2, 3, 69, 128), (36, 3, 7, 7), {"strides": 2, "pads": 3}),
    "filter bank": LayerCase((1, 1, 150, 1100), (8, 1, 9, 9), {"pads": 4}),
    "depthwise": LayerCase((3, 24, 30, 48), (24, 1, 3, 3), {"pads": 1, "groups": 24}),
    "deep": LayerCase((3, 64, 14, 14), (72, 64, 3, 3), {"pads": 1}),
    "small feature maps": LayerCase((15, 64, 9, 7), (68, 64, 3, 4), {"pads": 1, "strides": 2}),
    "patch embedding": LayerCase((2, 3, 32, 48), (40, 3, 8, 8), {"strides": 8}),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def clone_device(device):
    """Returns a new instance of `device`, which shares no compiled variants with other tests."""
    return OpenCLDevice(device.cl_device, device.target.kernel_family, is_portable=not device.target.features)


def check_forward_and_backward(case, device, rng):
    x, weights = make_random_tensor(rng, case.input_shape), make_random_tensor(rng, case.weights_shape)
    conv = nn.Conv(weights, **case.options, device=device)
    expected_output = compute_conv(x, weights, **case.options)
    assert_sums_close(
        conv(case.apply_layout(x)),
        case.apply_layout(expected_output),
        case.apply_layout(compute_conv(abs(x), abs(weights), **case.options)),
    )

    grad = make_random_tensor(rng, expected_output.shape)
    gradients = conv.backward(case.apply_layout(x), case.apply_layout(grad))
    expected = compute_gradients(x, weights, grad, **case.options)
    absolute_sums = compute_gradients(abs(x), abs(weights), abs(grad), **case.options)
    assert_sums_close(gradients[0], case.apply_layout(expected[0]), case.apply_layout(absolute_sums[0]))
    assert_sums_close(gradients[1], expected[1], absolute_sums[1])
    assert_sums_close(gradients[2], grad.sum((0, 2, 3), np.float64), abs(grad).sum((0, 2, 3)))

    repeated_gradients = conv.backward(case.apply_layout(x), case.apply_layout(grad))
    for gradient, repeated_gradient in zip(gradients, repeated_gradients, strict=True):
        assert gradient.tobytes() == repeated_gradient.tobytes()


def check_int8(case, device, rng, weight_zero):
    x = case.apply_layout(make_random_tensor(rng, case.input_shape, np.int8))
    weights = make_random_tensor(rng, case.weights_shape, np.int8)
    options = {"scale": 77, "shift": 17, "input_zero": -9, "weight_zero": weight_zero, **case.options}
    actual = nn.conv_int8(x, weights, **options, device=device)
    np.testing.assert_array_equal(actual, nn.conv_int8(x, weights, **options, device="reference"))
    assert len(np.unique(actual)) > 20  # the output is not trivially saturated


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize("case_name", CASES)
def test_typical_layers_match_oracle(kernel_device, rng, monkeypatch, case_name, layout):
    monkeypatch.setattr(cpu, "_STREAMING_THRESHOLD_BYTES", 0)  # enables prefetch and non-temporal stores
    case = CASES[case_name]._replace(options=CASES[case_name].options | {"layout": layout})
    check_forward_and_backward(case, kernel_device, rng)
    check_int8(case, kernel_device, rng, weight_zero=5 if layout == "nhwc" else 0)


@pytest.mark.parametrize("disabled_features", [{"vnni"}, {"vnni", "avx512"}], ids=["avx512", "avx2"])
def test_older_instruction_sets_match_oracle(rng, monkeypatch, disabled_features):
    monkeypatch.setattr(cpu, "_STREAMING_THRESHOLD_BYTES", 0)
    device = clone_device(find_device("cpu"))
    target = device.probed_target
    device.probed_target = target._replace(features=target.features - disabled_features)
    check_forward_and_backward(CASES["depthwise"], device, rng)
    for weight_zero in (0, -128):
        check_int8(CASES["deep"], device, rng, weight_zero)


@pytest.mark.parametrize("case_name", ["stem", "deep"])
def test_nan_propagates_only_to_dependent_outputs(kernel_device, rng, case_name):
    case = CASES[case_name]
    x, weights = make_random_tensor(rng, case.input_shape), make_random_tensor(rng, case.weights_shape)
    grad = make_random_tensor(rng, compute_conv(x, weights, **case.options).shape)
    x[0, 1, -1, -1] = np.nan
    conv = nn.Conv(weights, **case.options, device=kernel_device)
    np.testing.assert_array_equal(np.isnan(conv(x)), np.isnan(compute_conv(x, weights, **case.options)))
    grad[1, 2, 5, 6] = np.nan
    for actual, expected in zip(
        conv.backward(x, grad), compute_gradients(x, weights, grad, **case.options), strict=False
    ):
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))


@pytest.mark.parametrize("weights_shape", [(1, 1, 101, 101), (8, 512, 3, 3), (32, 512, 7, 7), (1, 1, 4001)])
def test_long_sum_of_positive_terms_is_accurate(kernel_device, weights_shape):
    weights = np.full(weights_shape, 1 / np.prod(weights_shape[1:]), "f4")
    x = np.full((1, weights_shape[1], *np.add(weights_shape[2:], 31)), 255, "f4")
    np.testing.assert_allclose(nn.conv(x, weights, device=kernel_device), 255, rtol=1e-5)


def test_transposed_rows_without_taps_equal_the_bias(any_device):
    """The bias-only problem has the same build options as the other one, but must not share its weights."""
    x = np.ones((1, 1, 200, 40), "f4")
    actual = nn.conv_transpose(x, [[[[3]]]], [1], strides=(2, 1), device=any_device)
    np.testing.assert_array_equal(actual[0, 0].T, np.broadcast_to(np.resize([4, 1], 399), (40, 399)))


def test_phases_are_fused_only_for_small_kernels():
    def count_problems(kernel_size):
        return len(make_transposed_problems(Layer(1, 3, 8, 1, (Axis(99, kernel_size, stride=2),) * 2)))

    assert (count_problems(7), count_problems(45)) == (1, 4)


def test_gradient_over_many_positions_is_accurate(device):
    x, weights = np.full((1, 1, 2050, 2050), 0.1, "f4"), np.ones((1, 1, 3, 3), "f4")
    _, weight_gradient, bias_gradient = nn.conv_backward(x, weights, x[..., 2:, 2:], device=device)
    np.testing.assert_allclose(weight_gradient, 0.01 * 2048**2, rtol=1e-5)
    np.testing.assert_allclose(bias_gradient, 0.1 * 2048**2, rtol=1e-5)


@pytest.mark.parametrize(
    ("channel_count", "quantization", "expected"),
    [
        (1, {"scale": 1, "shift": 0, "bias": [-65000]}, 25),
        (1, {"scale": 1 << 16, "shift": 16}, 127),  # the scaled sum exceeds 32 bits
        (1, {"scale": -(1 << 31), "shift": 40}, -127),
        (40_000, {"scale": 1, "shift": 25}, 78),  # the unscaled sum exceeds 32 bits
    ],
    ids=["no shift", "large scale", "minimum scale", "long sum"],
)
def test_int8_arithmetic_does_not_overflow(any_device, channel_count, quantization, expected):
    x, weights = np.full((1, channel_count, 1), 127, "i1"), np.full((1, channel_count, 1), 127, "i1")
    options = {"bias": [0], "input_zero": -128, "weight_zero": -128} | quantization
    actual = nn.conv_int8(x, weights, **options, device=any_device)
    assert actual == compute_conv_int8(x, weights, **options) == expected


def test_scaled_sum_over_63_bits_is_rejected():
    with pytest.raises(UsageError, match="63 bits"):
        nn.Conv(np.full((1, 40_000, 1), 127, "i1"), scale=(1 << 31) - 1, shift=40, weight_zero=-128)


def test_batch_larger_than_max_buffer_is_split(kernel_device, rng):
    device = clone_device(kernel_device)
    device.max_buffer_bytes = 2 * 4 * 24 * 30 * 48  # two of the three images
    check_forward_and_backward(CASES["depthwise"], device, rng)


def test_large_images_of_different_sizes_share_one_program(kernel_device):
    device, weights = clone_device(kernel_device), np.ones((8, 1, 9, 9), "f4")
    program_counts = set()
    for size in [(300, 401), (517, 350), (480, 640)]:
        nn.conv(np.ones((1, 1, *size), "f4"), weights, device=device)
        program_counts.add(device._build_program.cache_info().currsize)
    # A clang target also builds include/target_probe.cl.
    assert program_counts == {2 if "clang" in device.target.features else 1}


@pytest.fixture
def stubbed_tuner(monkeypatch):
    """Reduces the search space to `filter_block=4`, and reports every candidate as faster than the best."""
    monkeypatch.setattr(TuningProblem, "time_interleaved", lambda problem, *launchers: [2.0, 1.0])
    for variant_type in (
        compilation.CpuForward,
        compilation.CpuGradient,
        compilation.DirectForward,
        compilation.DirectGradient,
        compilation.LocalMemoryForward,
        compilation.LocalMemoryGradient,
        compilation.ImplicitGemmForward,
        compilation.ImplicitGemmGradient,
    ):
        monkeypatch.setattr(variant_type, "schedule_space", {"filter_block": (4,)})


def test_tuned_schedules_are_stored_and_used(kernel_device, rng, stubbed_tuner, monkeypatch):
    case = LayerCase((2, 3, 20, 40), (6, 3, 3, 3), {"strides": 2})
    weights = make_random_tensor(rng, case.weights_shape)
    conv = nn.Conv(weights, **case.options, device=clone_device(kernel_device))
    results = conv.tune(case.input_shape, backward=True)
    assert [(result.rejected, result.schedule["filter_block"]) for result in results] == [(0, 4)] * 3

    compile_variant, compiled_variants = compilation.CompiledVariant, []

    def record_variant(device, context, variant):
        compiled_variants.append(variant)
        return compile_variant(device, context, variant)

    monkeypatch.setattr(compilation, "CompiledVariant", record_variant)
    check_forward_and_backward(case, clone_device(kernel_device), rng)
    assert [(variant.name, variant.schedule) for variant in compiled_variants] == [
        (result.kernel, result.schedule) for result in results
    ]


def test_tuner_rejects_schedule_with_incorrect_output(rng, stubbed_tuner, monkeypatch):
    pack_weights = cpu.CpuForward.pack_weights

    def pack_perturbed_weights(variant, weights):
        return pack_weights(variant, weights * np.float32(1.001 if variant.filter_block == 4 else 1))

    monkeypatch.setattr(cpu.CpuForward, "pack_weights", pack_perturbed_weights)
    conv = nn.Conv(make_random_tensor(rng, (6, 3, 3, 3)), device=clone_device(find_device("cpu")))
    (result,) = conv.tune((1, 3, 20, 40))
    assert (result.tried, result.rejected) == (2, 1)
    assert result.schedule["filter_block"] != 4


def test_invalid_cached_schedule_is_not_passed_to_the_compiler(stubbed_tuner):
    conv = nn.Conv(np.ones((6, 1, 1), "i1"), scale=1, shift=0, device=clone_device(find_device("cpu")))
    conv.tune((1, 1, 40))
    (path,) = tuning_cache.get_cache_directory().iterdir()
    path.write_text(path.read_text().replace('"filter_block": 4', '"filter_block": "4 -DSUM_TYPE=char"'))
    assert "char" in path.read_text()
    assert (conv(np.full((1, 1, 40), 9, "i1")) == 9).all()
