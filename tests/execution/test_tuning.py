"""The schedule search for image kernels, the tuning cache, and the `tune` command."""

import json

import numpy as np
import pytest

import oclfilter
from oclfilter.execution import cost_model, tuning_cache
from oclfilter.execution.autotune import TuningProblem
from oclfilter.execution.compilation import clear_compiled_variants, save_tuned_variant, select_node_variant
from oclfilter.execution.cost_model import DeviceCostModel
from oclfilter.execution.node_tuning import tune_node
from oclfilter.filters.parsing import parse_filter
from oclfilter.ir.dtypes import F32, U8, ArraySpec
from oclfilter.ir.graph import chain_graphs
from oclfilter.ir.typed_graph import infer_types
from oclfilter.operations.correlation.cpu_direct import CpuDirect
from oclfilter.runtime.discovery import find_device
from oclfilter.runtime.opencl.device import OpenCLDevice
from support.oracle import assert_matches_oracle, make_random_image

BLUR = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])
RGB_IMAGE_SHAPE = 400, 2000, 3


def create_node(spec, sample_type=U8, channel_count=3, **keywords):
    """Returns the typed node of a filter that has exactly one."""
    steps, options = parse_filter(spec, keywords)
    (node,) = infer_types(chain_graphs(steps), options, (ArraySpec(sample_type, channel_count),)).nodes
    return node


def load_schedule(device, node):
    """Returns the schedule in the tuning cache, or the default if there is no valid entry."""
    return select_node_variant(device, node, device.target).schedule


@pytest.fixture
def cpu_device():
    """A new device instance, so that no other test uses the kernels that are compiled for it."""
    return OpenCLDevice(find_device("cpu").cl_device)


@pytest.fixture
def stubbed_timing(monkeypatch):
    """Reports every candidate as twice as fast as the current best."""
    monkeypatch.setattr(TuningProblem, "time_interleaved", lambda problem, *launchers: [2.0, 1.0])


@pytest.mark.parametrize(("name", "sample_type"), [("blur", U8), ("sharpen", F32)], ids=["u8", "f32"])
def test_best_schedule_is_stored_for_its_channel_count(cpu_device, stubbed_timing, name, sample_type):
    rgb_node, gray_node = (create_node(name, sample_type, channel_count) for channel_count in (3, 1))
    result = tune_node(cpu_device, rgb_node, RGB_IMAGE_SHAPE)
    assert (result.rejected, result.schedule["vector_width"]) == (0, 16)
    new_device = OpenCLDevice(cpu_device.cl_device)
    assert load_schedule(new_device, rgb_node) == result.schedule
    assert load_schedule(new_device, gray_node) != result.schedule


def test_schedule_with_incorrect_output_is_rejected(cpu_device, stubbed_timing, monkeypatch):
    get_launches = CpuDirect.get_launches

    def get_faulty_launches(variant, geometry):
        """Omits the last output row, unless `partitions_per_core` has its default value."""
        if variant.schedule["partitions_per_core"] != 4:
            geometry = geometry._replace(output=geometry.output._replace(height=geometry.output.height - 1))
        return get_launches(variant, geometry)

    monkeypatch.setattr(CpuDirect, "get_launches", get_faulty_launches)
    result = tune_node(cpu_device, create_node("blur"), RGB_IMAGE_SHAPE)
    assert (result.rejected, result.schedule["partitions_per_core"]) == (4, 4)


@pytest.mark.parametrize(
    ("spec", "options"),
    [("blur", {"border": "constant", "border_value": 255}), ([[1e30, 1e30]], {"scale": 1e-20})],
    ids=["large border value", "overflow"],
)
def test_correct_float_output_is_not_rejected(cpu_device, stubbed_timing, spec, options):
    result = tune_node(cpu_device, create_node(spec, F32, channel_count=1, **options), (40, 90, 1))
    # At this image size, only `vector_width` changes the build options or the launches.
    assert (result.tried, result.rejected) == (2, 0)


@pytest.mark.parametrize("step", ["median", "unsharp:threshold=9"])
def test_nonlinear_filter_can_be_tuned(cpu_device, stubbed_timing, step):
    assert tune_node(cpu_device, create_node(step), RGB_IMAGE_SHAPE).rejected == 0


def test_corrupt_or_stale_cache_entry_is_ignored(cpu_device, monkeypatch):
    node = create_node("blur")
    default = select_node_variant(cpu_device, node, cpu_device.target)
    tuned_schedule = {**default.schedule, "partitions_per_core": 1}
    save_tuned_variant(cpu_device, default, default.with_schedule(tuned_schedule))
    (path,) = tuning_cache.get_cache_directory().iterdir()
    valid_content = path.read_bytes()
    valid_entry = json.loads(valid_content)

    invalid_values = [
        *(valid_entry["value"] | {"vector_width": width} for width in (7, 16.0, "16 -DEXACT=0", [16], None)),
        valid_entry["value"] | {"variant": "unknown"},
        {"variant": default.name, "partitions_per_core": 1},
        [1],
        3,
    ]
    invalid_entries = [
        *(valid_entry | {"value": value} for value in invalid_values),
        valid_entry | {"key": "other"},
        [],
        None,
    ]
    malformed_contents = [b"", b"\xff\x00", valid_content[:-9], b"[" * 9999]
    for content in (*malformed_contents, *(json.dumps(entry).encode() for entry in invalid_entries)):
        path.write_bytes(content)
        assert load_schedule(cpu_device, node) == default.schedule

    path.write_bytes(valid_content)
    assert load_schedule(cpu_device, node) == tuned_schedule
    with monkeypatch.context() as patch:
        name, _, compute_units = cpu_device.identity
        patch.setattr(cpu_device, "identity", (name, "a newer driver", compute_units))
        assert load_schedule(cpu_device, node) == default.schedule
    monkeypatch.setattr(CpuDirect, "source", default.source + "/* a newer kernel */")
    assert load_schedule(cpu_device, node) == default.schedule


def test_tune_command_stores_schedule_and_device_costs(run_cli):
    status, stdout, lines = run_cli("tune", "blur", "--size", "200x100", "--device", "cpu")
    assert (status, lines) == (0, [])
    assert "ms to start" in stdout
    assert "  blur, 200x100: " in stdout
    assert len(list(tuning_cache.get_cache_directory().iterdir())) == 2
    assert cost_model.load_costs(find_device("cpu")).seconds_per_byte > 0
    image = make_random_image((30, 70, 3))
    assert_matches_oracle(oclfilter.apply(image, "blur", device="cpu"), image, BLUR)
    clear_compiled_variants()  # later tests must run the default schedule


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["blurr"], "did you mean 'blur'"),
        (["--size", "100"], "size: expected WxH"),
        (["--size", "0x9"], "size: expected WxH"),
        (["--size", "32768x32768", "--channels", "65535"], "size: 32768x32768 exceeds the limit of"),
        (["--size", "3x3", "--border", "crop"], "leaves nothing"),
        (["--device", "reference"], "not an OpenCL device"),
    ],
)
def test_invalid_tune_argument_prints_one_error_line(run_cli, arguments, expected_message):
    status, stdout, (line,) = run_cli("tune", *arguments)
    assert (status, stdout, tuning_cache.get_cache_directory().exists()) == (2, "", False)
    assert expected_message in line


def test_unwritable_tuning_cache_prints_one_error_line(run_cli, monkeypatch):
    monkeypatch.setattr(cost_model, "measure_costs", lambda device: DeviceCostModel(1, 1, 1, 1))
    tuning_cache.get_cache_directory().write_text("a file instead of a directory")
    status, _, (line,) = run_cli("tune", "--device", "cpu")
    assert status == 1
    assert "cannot store the results" in line
