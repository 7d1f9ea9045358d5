"""The hints for common usage errors, and the alternative input forms that are accepted."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import oclfilter
from support.oracle import make_random_image

pytestmark = pytest.mark.usefixtures("working_directory")

IMAGE = make_random_image((5, 5))


@pytest.mark.parametrize(
    ("call_api", "message"),
    [
        (lambda: oclfilter.apply("in.png", "blur"), "`process` filters files"),
        (lambda: oclfilter.apply("blur", IMAGE), "the image is the first argument"),
        (lambda: oclfilter.Filter("blur").with_alpha(Image.new("RGBA", (2, 2))), "call the Filter directly"),
        (lambda: oclfilter.apply(IMAGE, oclfilter.Filter("blur")), "call the Filter on an image"),
        (lambda: oclfilter.apply(IMAGE, [[[1, 2]], [[1], [2]]]), "a chain of matrices is"),
        (lambda: oclfilter.apply(IMAGE, []), "^matrix: expected a list"),
        (lambda: oclfilter.process("in.png", "in.png", "blur", overwite=True), "did you mean 'overwrite'"),
        (lambda: oclfilter.process("in.png", "in.png", "blur", overwrite="no"), "True, False or a function"),
    ],
)
def test_api_misuse_raises_with_a_hint_and_leaves_the_input_unchanged(call_api, message):
    original_content = Path("in.png").read_bytes()
    with pytest.raises(oclfilter.UsageError, match=message):
        call_api()
    assert Path("in.png").read_bytes() == original_content


def test_option_before_the_filter_name_is_rejected_with_a_hint(run_cli):
    status, _, (error_line,) = run_cli("--device", "cpu", "blur", "in.png", "out.png")
    assert status == 2
    assert "Options follow the filter's name" in error_line


def test_invalid_device_error_names_the_environment_variable(run_cli, monkeypatch):
    monkeypatch.setenv("OCLFILTER_DEVICE", "nonexistent")
    _, _, error_lines = run_cli("blur", "in.png", "out.png")
    assert "'nonexistent' (from OCLFILTER_DEVICE)" in error_lines[0]


def test_color_option_accepts_british_and_us_spelling(run_cli):
    np.save("weights.npy", np.ones((1, 1, 2, 2)))
    for output_path, *option in (("british.npy", "--colour", "grey"), ("us.npy", "--color", "gray")):
        assert run_cli("layer", "in.png", output_path, "--weights", "weights.npy", *option) == (0, "", [])
    assert Path("british.npy").read_bytes() == Path("us.npy").read_bytes()


def test_show_prints_the_unscaled_weights(run_cli):
    _, stdout, _ = run_cli("show", "sobel", "--json")
    weights = [np.ravel(filter_pass["weights"]).tolist() for filter_pass in json.loads(stdout)["passes"]]
    assert weights == [[1, 2, 1], [-1, 0, 1], [-1, 0, 1], [1, 2, 1]]


def test_list_of_arrays_is_a_chain():
    image, row, column = make_random_image((9, 12)), [[1, 2, 4]], [[1], [3]]
    expected = oclfilter.apply(oclfilter.apply(image, row), column)
    for chain in ([np.array(row), np.array(column)], {"steps": [row, column]}):
        np.testing.assert_array_equal(oclfilter.apply(image, chain), expected)


def test_max_pixels_accepts_power_notation(run_cli):
    assert run_cli("blur", "in.png", "accepted.png", "--max-pixels", "2^10") == (0, "", [])
    _, _, error_lines = run_cli("blur", "in.png", "rejected.png", "--max-pixels", "2^9")
    assert "limit of 512" in error_lines[0]


@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 1), (1, 5, 6, 1), (1, 5, 6, 3)])
def test_npy_output_has_the_shape_of_the_input(shape):
    np.save("in.npy", np.zeros(shape, np.uint8))
    oclfilter.process("in.npy", "out.npy", "blur")
    assert np.load("out.npy").shape == shape
