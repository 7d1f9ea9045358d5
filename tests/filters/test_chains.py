"""A chain's output equals that of its steps run separately, for any tiling of the image."""

import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyopencl as cl
import pytest
import tifffile
from PIL import Image
from pyopencl.array import to_device

import oclfilter
from oclfilter.execution.host_arrays import plan_transfer_tiles
from oclfilter.filters.parsing import parse_filter
from oclfilter.formats import context, strips
from oclfilter.ir.dtypes import U8, ArraySpec
from oclfilter.ir.graph import chain_graphs
from oclfilter.ir.typed_graph import infer_types
from oclfilter.runtime.discovery import find_device
from support.oracle import BORDERS, make_random_image
from support.sample_files import convert_file

ASYMMETRIC_MATRIX = [[1, 0], [2, 5], [-1, 1], [0, 3]]  # its even sizes make its halo asymmetric
STEPS = ["unsharp:sigma=1,amount=1.5", ASYMMETRIC_MATRIX, {"filter": "median"}, ASYMMETRIC_MATRIX]


def apply_steps_separately(image, steps=STEPS, has_alpha=False, **options):
    for step in steps:
        step_filter = oclfilter.Filter(step, **options)
        image = step_filter.with_alpha(image) if has_alpha else step_filter(image)
    return image


def make_border_options(border):
    return {"border": border, "border_value": 9 if border == "constant" else 0}


@pytest.mark.parametrize("border", BORDERS)
def test_chain_equals_separate_steps_on_host_and_device_arrays(device, border):
    options = {"device": device, **make_border_options(border)}
    chain = oclfilter.Filter(STEPS, **options)
    small_shapes = [] if border == "crop" else [(1, 1), (2, 30)]
    for shape in [(15, 11), (40, 61), *small_shapes]:
        image = make_random_image((*shape, 3))
        expected = apply_steps_separately(image, **options)
        np.testing.assert_array_equal(chain(image), expected, strict=True)
        if device.name != "reference":
            device_array = to_device(cl.CommandQueue(device.context), image)
            actual = chain(device_array, out=None if border == "crop" else device_array)
            np.testing.assert_array_equal(actual.get(), expected)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("shape", [(701, 23, 3), (41, 503, 3), (15, 1201, 3)], ids=["tall", "wide", "thin"])
def test_chain_equals_separate_steps_in_strips_and_tiles(device, shape, border, monkeypatch):
    image, options = make_random_image(shape), {"device": device, **make_border_options(border)}
    expected = apply_steps_separately(image, **options)
    if device.name != "reference":
        monkeypatch.setattr(device, "max_buffer_bytes", 96_000)
        monkeypatch.setattr(device, "type", "gpu")  # a CPU would run the steps separately
    np.testing.assert_array_equal(oclfilter.apply(image, STEPS, **options), expected)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("height", [17, 90])
def test_chain_equals_separate_steps_on_a_streamed_file(working_directory, monkeypatch, border, height):
    monkeypatch.setattr(context, "_STREAMING_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(strips, "_STRIP_BYTES", 100)
    image, options = make_random_image((height, 21, 3)), make_border_options(border)
    tifffile.imwrite("in.tif", image, rowsperstrip=4)
    convert_file("in.tif", "out.npy", STEPS, device="auto", **options)
    np.testing.assert_array_equal(np.load("out.npy"), apply_steps_separately(image, **options))


@pytest.mark.parametrize("border", BORDERS)
def test_chain_equals_separate_steps_on_dask_chunks(border):
    dask_array = pytest.importorskip("dask.array")
    image, options = make_random_image((70, 50, 3)), make_border_options(border)
    actual = oclfilter.apply(dask_array.from_array(image, (9, 20, 3)), STEPS, **options).compute()
    np.testing.assert_array_equal(actual, apply_steps_separately(image, **options), strict=True)


@pytest.mark.parametrize("channel_count", [4, 3])
def test_chain_equals_separate_steps_with_alpha(device, channel_count):
    image, steps = make_random_image((20, 45, channel_count)), ["blur", "median", "sharpen"]
    actual = oclfilter.Filter(steps, device=device).with_alpha(image)
    np.testing.assert_array_equal(actual, apply_steps_separately(image, steps, has_alpha=True, device=device))


def test_chain_equals_separate_steps_on_directories_and_raw_video(working_directory):
    frames = make_random_image((3 * 20, 45, 3)).reshape(3, 20, 45, 3)
    Path("in").mkdir()
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(f"in/{index}.png")
    frames.tofile("in.raw")
    expected = np.array([apply_steps_separately(frame) for frame in frames])
    output_paths = oclfilter.process("in", "out", STEPS)
    np.testing.assert_array_equal([Image.open(path) for path in output_paths], expected)
    video_path = convert_file("in.raw", "out.raw", STEPS, raw="45x20:rgb24", device="auto")
    assert video_path.read_bytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("step", "depth", "channel_count"),
    [
        ("blur:sigma=17x4", "u8", 1),
        ("box:size=140x23", "f32", 2),
        ("erode:size=27", "f32", 1),
        pytest.param(np.random.default_rng(0).integers(-99, 200, (21, 21)) / np.pi, "f32", 1, id="dense"),
    ],
)
def test_output_is_bitwise_independent_of_the_tile_origin(device, step, depth, channel_count):
    image_filter = oclfilter.Filter(step, device=device)
    image = make_random_image((150, 260, channel_count), depth)
    np.testing.assert_array_equal(image_filter(image[7:, 13:])[30:, 90:], image_filter(image)[37:, 103:])


def test_signed_depth_applies_to_every_step():
    image, steps = make_random_image((9, 20)), ["sobel-x", "blur"]
    options = {"depth": "s16", "device": "reference"}
    actual = oclfilter.apply(image, steps, **options)
    np.testing.assert_array_equal(actual, apply_steps_separately(image, steps, **options), strict=True)
    assert actual.min() < 0


def test_unsigned_depth_applies_only_to_the_last_step():
    u8_image = make_random_image((9, 20))
    for image, depth_options in (
        (u8_image, {"depth": "u16"}),
        (u8_image / np.float32(9), {"depth": "u8", "range": (-9, 9)}),
    ):
        intermediate = oclfilter.apply(image, "sobel-x", device="reference")
        expected = oclfilter.apply(intermediate, "blur", device="reference", **depth_options)
        actual = oclfilter.apply(image, ["sobel-x", "blur"], device="reference", **depth_options)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_gpu_transfers_only_the_input_and_the_final_output(monkeypatch):
    cpu = find_device("cpu")
    simulated_gpu = type(cpu)(cpu.cl_device)
    monkeypatch.setattr(simulated_gpu, "type", "gpu")
    enqueue_copy = Mock(wraps=cl.enqueue_copy)
    monkeypatch.setattr(cl, "enqueue_copy", enqueue_copy)
    oclfilter.apply(make_random_image((20, 45, 3)), STEPS, device=simulated_gpu, border="undefined")
    assert enqueue_copy.call_count == 2


def test_all_chain_syntaxes_are_equivalent(run_cli):
    Path("k.json").write_text(json.dumps(ASYMMETRIC_MATRIX))
    document = {
        "steps": [STEPS[0], {"matrix": ASYMMETRIC_MATRIX}, {"steps": ["median", ASYMMETRIC_MATRIX]}],
        "description": "A nested chain",
    }
    Path("chain.json").write_text(json.dumps(document))
    image = np.asarray(Image.open("in.png"))
    expected = apply_steps_separately(image)
    step_strings = [STEPS[0], "k.json", "median:size=3", json.dumps(ASYMMETRIC_MATRIX)]
    for arguments in (
        ["chain", *(argument for step in step_strings for argument in ("--step", step))],
        ["chain", "--step", "chain.json"],
        ["custom", "--matrix", "chain.json"],
    ):
        assert run_cli(*arguments, "in.png", "out.png", "-f") == (0, "", [])
        np.testing.assert_array_equal(Image.open("out.png"), expected)
    step_list = [STEPS[0], Path("k.json"), "median", np.array(ASYMMETRIC_MATRIX)]
    for spec in (document, Path("chain.json"), step_list):
        np.testing.assert_array_equal(oclfilter.apply(image, spec), expected)
    _, stdout, _ = run_cli("show", "chain.json", "--json")
    assert [step["size"]["height"] for step in json.loads(stdout)["steps"]] == [7, 4, 3, 4]


def test_scale_offset_and_absolute_can_be_set_per_step(working_directory):
    Path("k.json").write_text("[[1, -1]]")
    image, overrides = make_random_image((5, 9)), {"scale": 2, "offset": "10%", "absolute": True}
    expected = apply_steps_separately(image, ["sobel-x", [[1, -1]]], device="reference", **overrides)
    for steps in (
        [f"{name}:scale=2,offset=10%,absolute" for name in ("sobel-x", "k.json")],
        [{"filter": "sobel-x", **overrides}, {"matrix": [[1, -1]], **overrides}],
    ):
        np.testing.assert_array_equal(oclfilter.apply(image, steps, device="reference"), expected)


@pytest.mark.parametrize(
    ("steps", "shape", "max_tile_count"),
    [
        (["blur:sigma=200"] * 2, (100, 100, 3), 1),
        (["blur:sigma=300"], (4000, 6000, 3), 1),
        (["box:size=801"] * 3, (30_000, 40_000, 3), 30),
        (["box:size=2001"] * 9, (30_000, 40_000, 3), 0),  # no tiles: the steps run separately
    ],
)
def test_large_halo_does_not_produce_many_small_tiles(steps, shape, max_tile_count):
    image = np.broadcast_to(np.uint8(0), shape)
    graphs, options = parse_filter(steps, {})
    graph = infer_types(chain_graphs(graphs), options, (ArraySpec(U8, channel_count=3),))
    device = SimpleNamespace(max_buffer_bytes=20 << 30, memory_bytes=80 << 30)
    assert len(plan_transfer_tiles(graph, image, image, device)) <= max_tile_count


def test_large_window_filters_many_channels_in_groups():
    image = make_random_image((1, 3, 24), "f32")
    actual = oclfilter.apply(image, "box", size=2001, border="wrap", device="cpu")
    np.testing.assert_allclose(actual, np.broadcast_to(image.mean((0, 1)), image.shape), atol=0.05)


def test_lab_is_converted_to_srgb_at_the_first_step_that_needs_it(working_directory):
    tifffile.imwrite("in.tif", make_random_image((20, 30, 3)), photometric="cielab")
    convert_file("in.tif", "intermediate.tif", "median", border="crop")
    convert_file("intermediate.tif", "expected.tif", "sobel", border="crop")
    convert_file("in.tif", "out.tif", ["median", "sobel"], border="crop")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), tifffile.imread("expected.tif"))
