"""The `oclfilter layer` command."""

import json
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from oclfilter.batch import layer
from oclfilter.formats import context, strips
from support.layer_oracles import compute_conv
from support.oracle import make_random_image
from support.paths import REPOSITORY_ROOT

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
WEIGHTS = np.float32(np.random.default_rng(0).integers(-9, 9, (5, 3, 3, 4)))
BIAS = np.arange(5.0)


@pytest.fixture
def run_layer(run_cli):
    """Returns a function that runs the command, checks its exit status, and returns the lines of stderr."""
    np.savez("bank.npz", weights=WEIGHTS, bias=BIAS)

    def invoke_command(*arguments, weights="bank.npz", expected_status=0):
        status, stdout, lines = run_cli("layer", *arguments, "--weights", weights)
        assert (status, stdout) == (expected_status, ""), lines
        return lines

    return invoke_command


def compute_expected(images, **options):
    """Applies `WEIGHTS` and `BIAS` with the oracle. The input and the output are nhwc."""
    return np.moveaxis(compute_conv(np.moveaxis(images, -1, 1), WEIGHTS, **options), 1, -1) + BIAS


def read_pixels(path):
    with Image.open(path) as image:
        return np.array(image)


@pytest.mark.parametrize("output_path", ["out.npy", "out.tif"])
def test_image_output_matches_oracle(run_layer, output_path):
    assert run_layer("in.png", output_path, "--strides", "1,2", "--pads", "0,1,2,3", "--dilations", "2") == []
    actual = np.load(output_path) if output_path == "out.npy" else tifffile.imread(output_path)
    expected = compute_expected([read_pixels("in.png")], strides=(1, 2), pads=(0, 1, 2, 3), dilations=2)[0]
    assert_array_equal(actual, np.float32(expected), strict=True)


@pytest.mark.parametrize("pad", [0, 30])
@pytest.mark.parametrize("input_path", ["tall.npy", "tall.png", "tall.tif"])
def test_output_computed_in_strips_matches_oracle(run_layer, monkeypatch, input_path, pad):
    monkeypatch.setattr(strips, "_STRIP_BYTES", 1)
    monkeypatch.setattr(context, "_STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(layer, "_STRIP_ROWS", 7)
    image = make_random_image((61, 20, 3))
    if input_path == "tall.npy":
        np.save(input_path, image)
    else:
        Image.fromarray(image).save(input_path)
    run_layer(input_path, "out.tif", "--pads", pad, "--strides", "2", "--compression", "6")
    assert_array_equal(tifffile.imread("out.tif"), compute_expected([image], pads=pad, strides=2)[0])


@pytest.mark.parametrize("memory_order", "CF")
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_tensor_output_matches_oracle(run_layer, monkeypatch, layout, memory_order):
    monkeypatch.setattr(strips, "_STRIP_BYTES", 1)
    images = np.stack([make_random_image((8, 9, 3)) // divisor for divisor in (1, 2, 3)])
    channel_axis = 1 if layout == "nchw" else -1
    np.save("in.npy", np.moveaxis(images, -1, channel_axis).astype(">f8", order=memory_order))
    options = ["--layout", "nhwc"] if layout == "nhwc" else []
    for output_path in ("out.npy", "out.tif"):
        run_layer("in.npy", output_path, *options)
    run_layer("in.npy", "frame.npy", "--frame", "2", *options)
    assert_array_equal(np.moveaxis(np.load("out.npy"), channel_axis, -1), compute_expected(images))
    assert_array_equal(np.moveaxis(np.load("frame.npy"), channel_axis, -1), compute_expected(images[2:]))
    assert_array_equal(tifffile.imread("out.tif"), compute_expected(images))


@pytest.mark.parametrize("spatial_shape", [(11,), (4, 5, 6)])
def test_1d_and_3d_layers_require_npy_input_and_output(run_layer, spatial_shape):
    x = np.arange(4 * np.prod(spatial_shape)).reshape(4, *spatial_shape)
    weights = np.arange(4 * 2 ** len(spatial_shape)).reshape(2, 2, *[2] * len(spatial_shape))
    np.save("in.npy", x)
    np.save("weights.npy", weights)
    run_layer("in.npy", "out.npy", "--groups", "2", weights="weights.npy")
    assert_array_equal(np.load("out.npy"), compute_conv(x[np.newaxis], weights, groups=2))
    lines = run_layer("in.npy", "out.tif", "--groups", "2", weights="weights.npy", expected_status=2)
    assert "write .npy" in lines[0]
    assert "(24, 40, 3)" in run_layer("in.png", "new.npy", weights="weights.npy", expected_status=2)[0]


@pytest.mark.parametrize("values", [[[16777216, 100000], [3, -70000]], [[True, False]], [7, 8, 9]])
def test_npy_input_values_are_not_rescaled_or_clamped(run_layer, values):
    np.save("in.npy", values)
    np.save("identity.npy", np.ones((1,) * (2 + np.ndim(values))))
    assert run_layer("in.npy", "out.npy", weights="identity.npy") == []
    assert_array_equal(np.load("out.npy").ravel(), np.ravel(values))


@pytest.mark.parametrize(
    ("shape", "options", "expected_hint"),
    [
        ((3, 20, 20), [], "add --layout nchw"),
        ((20, 20), [], "add --color rgb"),
        ((20, 20, 4), ["--color", "rgb"], "--color cannot convert f32 in 4 channels"),
        ((1, 1, 20, 20), ["--color", "rgb"], "got a tensor"),
        ((20, 20, 3), ["--groups", "2"], "2 does not divide 5"),
    ],
)
def test_shape_mismatch_prints_valid_hint(run_layer, shape, options, expected_hint):
    np.save("in.npy", np.ones(shape))
    (line,) = run_layer("in.npy", "out.npy", *options, expected_status=2)
    assert expected_hint in line
    if expected_hint.startswith("add"):
        run_layer("in.npy", "out.npy", *expected_hint.split()[1:])


def test_multiple_frames_or_explicit_layout_produce_tensor(run_layer):
    images = np.stack([make_random_image((8, 9, 3)), 255 - make_random_image((8, 9, 3))])
    tifffile.imwrite("stack.tif", images, photometric="rgb")
    run_layer("stack.tif", "stack.npy")
    assert_array_equal(np.load("stack.npy"), np.moveaxis(compute_expected(images), -1, 1))
    run_layer("in.png", "single.npy", "--layout", "nhwc")
    assert_array_equal(np.load("single.npy"), compute_expected([read_pixels("in.png")]))


def test_directory_batch_continues_after_failed_file(run_layer):
    Path("in/more").mkdir(parents=True)
    Path("in.png").rename("in/more/a.png")
    Image.new("L", (9, 9), 3).save("in/gray.jpg")
    lines = run_layer("in", "out", "-r", "--report", "report.jsonl", expected_status=1)
    assert "(9, 9, 1)" in lines[0]
    assert "add --color rgb" in lines[0]
    assert_array_equal(np.load("out/more/a.npy"), compute_expected([read_pixels("in/more/a.png")])[0])
    statuses = [json.loads(line)["status"] for line in Path("report.jsonl").read_text().splitlines()]
    assert sorted(statuses) == ["failed", "written"]
    run_layer("in", "tiffs", "--color", "rgb", "--format", "tif")
    assert_array_equal(tifffile.imread("tiffs/gray.tif"), compute_expected(np.full((1, 9, 9, 3), 3))[0])


def test_alpha_is_flattened_onto_background(run_layer):
    image = read_pixels("in.png")
    Image.fromarray(np.dstack([image, np.full_like(image[..., 0], 255)])).save("opaque.png")
    Image.fromarray(np.dstack([image, np.zeros_like(image[..., 0])])).save("transparent.png")
    assert run_layer("opaque.png", "opaque.npy") == []
    assert_array_equal(np.load("opaque.npy"), compute_expected([image])[0])
    lines = run_layer("transparent.png", "transparent.npy", "--background", "black")
    assert "composited over #000000" in lines[0]
    assert_array_equal(np.load("transparent.npy"), compute_expected([0 * image])[0])


@pytest.mark.parametrize("color_arguments", ["--color gray", "--colour grey"])
def test_gabor_bank_detects_line_orientation(run_layer, color_arguments):
    weights_path = EXAMPLES_DIRECTORY / "gabor.npz"
    generated_weights = runpy.run_path(EXAMPLES_DIRECTORY / "gabor.py")["make_filter_bank"]()
    assert_array_equal(np.load(weights_path)["weights"].round(6), generated_weights.round(6))
    Image.fromarray(np.uint8(255 * np.eye(41)[::-1])).convert("RGB").save("line.png")
    (line,) = run_layer("line.png", "out.npy", weights=weights_path, expected_status=2)
    assert all(text in line for text in ("(41, 41, 3)", "(16, 1, 15, 15)", "add --color gray"))
    run_layer("line.png", "out.npy", *color_arguments.split(), "--pads", "same", weights=weights_path)
    assert np.load("out.npy")[20, 20].argmax() % 8 == 6  # the even filter at 135 degrees


def test_invalid_calls_fail_without_overwriting_files(run_layer):
    Path("out.npy").write_text("original")
    assert "already exists" in run_layer("in.png", "out.npy", expected_status=1)[0]
    np.save("short.npy", np.zeros((2, 3, 9, 9)))
    Path("short.npy").write_bytes(Path("short.npy").read_bytes()[:-1])
    assert "corrupt or truncated" in run_layer("short.npy", "out.npy", "-f", expected_status=1)[0]
    assert Path("out.npy").read_text() == "original"
    np.save("weights.npy", WEIGHTS)
    lines = run_layer("in.png", "weights.npy", "-f", weights="weights.npy", expected_status=2)
    assert "overwrite the weights file" in lines[0]
    assert "write .npy or .tif" in run_layer("in.png", "out.png", expected_status=2)[0]
    assert "exceeds the limit" in run_layer("in.png", "new.npy", "--max-pixels", "9", expected_status=1)[0]


def test_layer_reads_stdin_and_writes_stdout(run_layer):
    command = [sys.executable, "-m", "oclfilter", "layer", "-", "-", "--weights", "bank.npz"]
    Path("out.npy").write_bytes(subprocess.check_output(command, input=Path("in.png").read_bytes()))
    assert_array_equal(np.load("out.npy"), compute_expected([read_pixels("in.png")])[0])


class UnpickleDetector:
    """Creates the file "unpickled" when it is unpickled."""

    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_object_arrays_are_rejected_without_unpickling(run_layer):
    object_array = np.array([[[[UnpickleDetector()]]]])
    np.savez("objects.npz", weights=object_array)
    np.save("objects.npy", object_array)
    for weights_path in ("objects.npz", "objects.npy"):
        assert "numeric arrays" in run_layer("in.png", "out.npy", weights=weights_path, expected_status=2)[0]
    assert "real numbers" in run_layer("objects.npy", "out.npy", expected_status=1)[0]
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"weight": WEIGHTS}, "got 'weight'"),
        ({"weights": WEIGHTS, "biases": BIAS}, "got 'weights', 'biases'"),
        (
            {"weights": WEIGHTS, "bias": BIAS[:2]},
            "bias of shape (2,) does not match weights of shape (5, 3, 3, 4)",
        ),
        ({"weights": WEIGHTS * 1j}, "complex"),
        ({"weights": WEIGHTS * np.nan}, "NaN"),
        ({"weights": np.float64(WEIGHTS) * 1e300}, "too large for f32"),
        ({"weights": WEIGHTS[0, 0]}, "1 to 3 kernel axes"),
    ],
)
def test_invalid_weight_arrays_are_rejected(run_layer, arrays, expected_message):
    np.savez_compressed("invalid.npz", **arrays)
    (line,) = run_layer("in.png", "out.npy", weights="invalid.npz", expected_status=2)
    assert expected_message in line


def test_unreadable_weights_files_are_rejected(run_layer):
    Path("truncated.npz").write_bytes(Path("bank.npz").read_bytes()[:-30])
    Path("empty.npz").touch()
    with zipfile.ZipFile("text.npz", "w") as archive:
        archive.writestr("weights.npy", "1 2 3")
    for weights_path in ("truncated.npz", "empty.npz", "text.npz", "in.png", "missing.npz", "."):
        (line,) = run_layer("in.png", "out.npy", weights=weights_path, expected_status=2)
        assert line.startswith(f"oclfilter: {weights_path}: ")
