"""The command line: filter commands, error messages, exit statuses, `list`, `show` and -v."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import oclfilter
from oclfilter.filters.registry import list_filter_names
from support.oracle import assert_matches_oracle


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def test_blur_subprocess_matches_oracle_and_prints_nothing(spawn_cli):
    assert spawn_cli("blur", "in.png", "out.png") == (0, "", [])
    assert_matches_oracle(
        read_pixels("out.png"), read_pixels("in.png"), np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])
    )


@pytest.mark.parametrize("matrix", ["[[1,-2,3],[0,5,-6]]", "k.json"])
def test_custom_applies_result_options(run_cli, matrix):
    Path("k.json").write_text('{"matrix": [[1,-2,3],[0,5,-6]], "scale": 99, "offset": 99}')
    flags = "--border constant --border-value 9 --rounding even --depth s16 --scale 4 --offset -7 --absolute"
    assert run_cli("custom", "in.png", "out.npy", "--matrix", matrix, *flags.split()) == (0, "", [])
    options = {"border": "constant", "border_value": 9, "rounding": "even", "depth": "s16", "absolute": True}
    assert_matches_oracle(
        np.load("out.npy"), read_pixels("in.png"), [[1, -2, 3], [0, 5, -6]], scale=4, offset=-7, **options
    )


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        ("blurr in.png out.png", 2, "did you mean 'blur'?"),
        ("blur in.png", 2, "Specify an input and an output"),
        ("blur in.png out.png --bordr wrap", 2, "--border"),
        ("blur in.png out.png --border mirror", 2, "'reflect101'"),
        ("blur in.png out.png --scale x", 2, "scale: expected a number"),
        ("blur in.png out.pnng", 2, "out.pnng: cannot write the format 'pnng'; did you mean 'png'?"),
        ("blur in.png out", 2, "out: cannot infer the output format without a suffix"),
        ("custom in.png out.png", 2, "--matrix"),
        ("custom in.png out.png --matrix [[1,2],[3]]", 2, "row 2 has length 1"),
        ("custom in.png out.png --matrix k.json", 2, "k.json: cannot read the matrix file"),
        ("custom in.png out.png --matrix [[1e18,1]]", 2, "63 bits"),
        ("blur in.png in.png - --format png", 2, "stdin and stdout"),
        ("blur . out --range 0:1 --depth f32", 2, "needs --depth u8 or u16"),
        ("blur in.png out.tif --depth f32 --offset 1e50", 2, "too large for an f32 output"),
        ("blur missing out", 1, "missing: no such file or directory"),
        ("show nothing", 2, "unknown filter 'nothing'"),
        ("blur missing.png out.png", 1, "missing.png: no such file or directory"),
        ("blur in.png missing/out.png", 1, "missing/out.png: cannot write the file"),
        ("blur in.png in.png/out.png", 1, "in.png/out.png: cannot write the file"),
        ("blur in.png out.png --device nonexistent", 1, "no device matches 'nonexistent'"),
        ("blur \x1b[31m.png out.png", 1, "\\x1b[31m.png"),
    ],
)
def test_error_prints_one_line_and_sets_exit_status(
    run_cli, working_directory, arguments, expected_status, expected_message
):
    status, stdout, (line,) = run_cli(*arguments.split(" "))
    assert (status, stdout) == (expected_status, "")
    assert expected_message in line
    assert [path.name for path in working_directory.iterdir()] == ["in.png"]


def test_version_option_prints_version(run_cli):
    assert run_cli("--version") == (0, f"oclfilter {oclfilter.__version__}\n", [])


def test_list_prints_all_filters(run_cli):
    assert [line.split()[0] for line in run_cli("list")[1].splitlines()] == list(list_filter_names())
    assert [entry["name"] for entry in json.loads(run_cli("list", "--json")[1])] == list(list_filter_names())


def test_list_json_has_stable_parameter_keys(run_cli):
    entries = json.loads(run_cli("list", "--json")[1])
    parameters = [parameter for entry in entries for parameter in entry["parameters"]]
    number_keys = {tuple(parameter) for parameter in parameters if parameter["kind"] != "choice"}
    choice_keys = {tuple(parameter) for parameter in parameters if parameter["kind"] == "choice"}
    common_keys = "name", "meaning", "default", "low", "high", "kind", "is_pair"
    assert (number_keys, choice_keys) == ({common_keys}, {(*common_keys, "choices")})


def test_show_prints_matrix_passes_and_build_options(run_cli):
    stdout = run_cli("show", "blur", "--source")[1]
    for text in ("6  24  36  24   6", "row pass", "ushort", "-DMAT0=1 ", "-DSCALE=256 ", "void filter_rows("):
        assert text in stdout
    step_info = json.loads(run_cli("show", "sobel-x", "--depth", "s16", "--json")[1])
    last_pass = step_info["passes"][-1]
    assert (last_pass["accumulator"], last_pass["range"]) == ("short", [-1020, 1020])
    assert {"-DMAT3=-1", "-DDATA_TYPE=short", "-DDATA_TYPE_OUT=short"} <= set(step_info["build_options"])


def test_matrix_description_is_not_passed_to_compiler(run_cli):
    matrix = '{"row": [1, 2], "description": "-DINJECTED */ INJECTED"}'
    step_info = json.loads(run_cli("show", matrix, "--json", "--source")[1])
    assert "INJECTED" not in step_info["source"] + "".join(step_info["build_options"])


def test_verbose_reports_device_and_stage_timings(run_cli):
    status, stdout, lines = run_cli("blur", "in.png", "out.png", "-v", "--device", "cpu")
    assert (status, stdout) == (0, "")
    assert re.search(
        r"read .* ms.*device .*kernel direct: build .* ms, filter .* ms.*wrote .* ms", "".join(lines)
    )


def test_verbose_summarizes_multi_frame_input(run_cli):
    np.save("stack.npy", np.zeros((50, 4, 4, 1), "u1"))
    status, _, lines = run_cli("blur", "stack.npy", "out.tif", "-v")
    assert (status, len(lines)) == (0, 4)
    assert "read 50 frames of u8 gray" in lines[0]


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["blur", "--help"]])
def test_help_and_list_do_not_import_large_libraries(spawn_cli, arguments):
    code = (
        "import sys; from oclfilter.cli.main import run_command; "
        "run_command(); print(*sys.modules, file=sys.stderr)"
    )
    _, stdout, (modules,) = spawn_cli(*arguments, code=code)
    assert "blur" in stdout
    assert not {"numpy", "pyopencl", "PIL"} & set(modules.split())


def test_warning_escapes_control_characters(run_cli):
    Path("in.png").rename("\x1b[2J.png")
    assert run_cli("blur", "\x1b[2J.png", "out.gif")[2] == [
        "oclfilter: \\x1b[2J.png: colors are quantized to GIF's limit of 256"
    ]
