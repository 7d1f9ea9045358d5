"""Filter parameters: their defaults, and their validation in the CLI, step strings, JSON and Python."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import oclfilter
from oclfilter.filters.parameters import NumberParameter
from oclfilter.filters.parsing import parse_steps
from oclfilter.filters.registry import get_declarations

PARAMETER_CASES = [
    pytest.param(name, parameter, id=f"{name}-{parameter.name}")
    for name, declaration in get_declarations().items()
    for parameter in declaration.parameters
]


def format_option(parameter):
    return "--" + parameter.name.replace("_", "-")


def test_defaults_match_the_documentation():
    default_parameters = {
        "bilateral": "sigma=3,radius=6",
        "box": "size=3",
        "motion": "length=9,angle=0",
        "unsharp": "sigma=1,amount=1,threshold=0",
        "log": "sigma=2",
        "dog": "sigma=1,sigma2=1.6",
        **dict.fromkeys(("median", "erode", "dilate"), "size=3"),
        "threshold": "method=mean,size=25,bias=0",
    }
    for name, parameters in default_parameters.items():
        assert parse_steps(name) == parse_steps(f"{name}:{parameters}")
    (blur,) = parse_steps("blur")
    assert blur.nodes[0].operation.matrix.factors.row == (1, 4, 6, 4, 1)


@pytest.mark.parametrize(("step", "window_shape"), [("blur:sigma=2x0.5", (5, 13)), ("box:size=4X7", (7, 4))])
def test_pair_is_parsed_as_width_by_height(step, window_shape):
    (graph,) = parse_steps(step)
    assert graph.halo.window_shape == window_shape


@pytest.mark.parametrize(("name", "parameter"), PARAMETER_CASES)
def test_parameter_is_accepted_by_every_interface(run_cli, name, parameter):
    key, option, image = parameter.name, format_option(parameter), np.asarray(Image.open("in.png"))
    value, json_value = (5, 5.0) if isinstance(parameter, NumberParameter) else (parameter.choices[-1],) * 2
    unpickled_filter = pickle.loads(pickle.dumps(oclfilter.Filter(name, device="reference", **{key: value})))
    expected = unpickled_filter(image)
    default_output = oclfilter.apply(image, name, device="reference")
    assert np.array_equal(expected, default_output) == (value == parameter.default)
    for arguments in (
        [name, option, value],
        ["chain", "--step", f"{name}:{key}={value}"],
        ["custom", "--matrix", json.dumps({"filter": name, key: json_value})],
    ):
        assert run_cli(*arguments, "in.png", "out.png", "-f", "--device", "reference") == (0, "", [])
        np.testing.assert_array_equal(np.atleast_3d(Image.open("out.png")), np.atleast_3d(expected))
    _, help_text, _ = run_cli(name, "--help")
    assert parameter.allowed_values in " ".join(help_text.split())
    assert run_cli("show", name, option, value) == run_cli("show", f"{name}:{key}={value}")


@pytest.mark.parametrize(("name", "parameter"), PARAMETER_CASES)
def test_invalid_value_error_states_the_allowed_values(run_cli, name, parameter):
    invalid_values = [float("nan"), float("inf"), "text", "1x2x3", ""]
    if isinstance(parameter, NumberParameter):
        minimum, maximum = parameter.minimum, parameter.maximum
        allowed_values = f"from {minimum:g} to {maximum:g}"
        below_minimum = minimum - 1 if minimum - 1 < minimum else 2 * minimum  # -1e30 - 1 rounds to -1e30
        invalid_values += [below_minimum, 2 * maximum + 1]
    else:
        allowed_values = f"{', '.join(parameter.choices)}, got"
    for value in invalid_values:
        for arguments in (
            [name, f"{format_option(parameter)}={value}"],
            ["chain", "--step", f"{name}:{parameter.name}={value}"],
        ):
            status, _, (error_line,) = run_cli(*arguments, "in.png", "out.png")
            assert status == 2
            assert f"{parameter.name}: expected" in error_line
            assert allowed_values in error_line
    for value in (True, [3], 10**70, {}, 1j):
        with pytest.raises(oclfilter.UsageError, match=f"{parameter.name}: expected"):
            oclfilter.Filter(name, **{parameter.name: value})
    assert not Path("out.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("median --size 4", "an odd integer from 1 to 101"),
        ("box --size 2.5", "an integer from 1 to 2001, or two as WxH"),
        ("blur --sigma 0x2", "from 0.1 to 300"),
        ("dog --sigma 200", "1.6 sigma is 320"),
        ("median --sigma 2", "median takes --size (an odd integer from 1 to 101)"),
        ("sobel --size 5", "sobel takes no parameters"),
        ("gaussian --sigma 2", "did you mean 'blur'?"),
        ("chain --step blur --sigma 2", "as in --step blur:sigma=2"),
        ('custom --matrix {"filter":"blur","sigma":null}', "from 0.1 to 300"),
        ("medain", "did you mean 'median'?"),
        ("chain", "Missing option '--step'"),
        ("chain --step blur --step sobl", "step 2: unknown filter 'sobl'; did you mean 'sobel'?"),
        ("chain --step blr:sigma=2", "did you mean 'blur'?"),
        ("chain --step blur:sigam=2", "did you mean 'sigma'? blur takes sigma (a number from 0.1 to 300"),
        ("chain --step blur:2", "blur takes sigma"),
        ("chain --step blur=2", "a colon follows the name"),
        ("chain --step blur:sigma=1,sigma=2", "'sigma' is specified twice"),
        ("chain --step blur:border=wrap", "unknown option 'border'"),
        ("chain --step missing.json", "missing.json: cannot read the matrix file"),
        ("chain --step missing.json:scale=2", "missing.json: cannot read"),
        ("chain --step C:/missing.json:scale=2", "C:/missing.json: cannot read"),
        ('custom --matrix ["blur",null]', "step 2: expected a filter name or a matrix, got None"),
        ("chain --step blur --step sobel --scale 2", "belongs to a step"),
        ("chain --step box:size=21 --step box:size=9 --border crop", "leaves nothing"),
        ('custom --matrix ["blur","sobel"] --offset 9', "offset belongs to a step"),
        ('custom --matrix {"steps":["blur"],"scale":2}', "a chain has no 'scale'; move it into a step"),
        ('custom --matrix {"steps":[]}', "steps: expected a list of filters"),
        ('custom --matrix {"step":["blur"]}', "did you mean 'steps'?"),
        ('custom --matrix {"steps":["k.json"]}', "paste its content here"),
        ('custom --matrix {"steps":["blur",[[1],[1,2]]]}', "step 2: row 2 has length 2"),
        ('custom --matrix {"filter":3}', "unknown filter 3"),
        ("custom --matrix " + '{"steps":[' * 400 + '"blur"' + "]}" * 400, "nested too deeply"),
        ("chain" + " --step blur" * 65, "the limit of 64 steps"),
    ],
    ids=lambda text: text[:40],
)
def test_usage_error_is_one_line(run_cli, arguments, message):
    status, stdout, (error_line,) = run_cli(*arguments.split(), "in.png", "out.png")
    assert (status, stdout) == (2, "")
    assert not Path("out.png").exists()
    assert message in error_line
    assert len(error_line) < 300


def test_self_referential_chain_is_rejected():
    steps = ["blur"]
    steps.insert(0, steps)
    with pytest.raises(oclfilter.MatrixError, match="nested too deeply"):
        oclfilter.Filter(steps)
