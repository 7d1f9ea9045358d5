"""The matrix file format: its syntaxes, its error messages and the detection of separable matrices."""

import json
import math

import numpy as np
import pytest

from oclfilter import MatrixError
from oclfilter.execution.introspection import describe_steps
from oclfilter.filters.parsing import parse_filter, parse_steps
from oclfilter.filters.registry import list_preset_names
from oclfilter.operations.correlation.matrix import factorize_grid

MATRIX_FILE_KEYS = ("matrix", "row", "column", "scale", "offset", "absolute", "signed", "description")


def parse_node(spec):
    (graph,) = parse_steps(spec)
    (node,) = graph.nodes
    return node


def parse_matrix(spec):
    return parse_node(spec).operation.matrix


def export_document(spec):
    """Returns the entries of `oclfilter show --json` that form a matrix file."""
    (description,) = describe_steps(*parse_filter(spec, {}), "u8", 3, "reference")
    return {key: description[key] for key in MATRIX_FILE_KEYS if key in description}


@pytest.mark.parametrize(
    ("text", "expected_weights", "expected_divisor"),
    [
        ("[[0,-1,0],[-1,5,-1]]", ((0, -1, 0), (-1, 5, -1)), 2),
        ('{"matrix": [[1,2]], "scale": 16, "offset": 0, "description": "x"}', ((1, 2),), 16),
        ('{"row": [1,2], "column": [1,3]}', ((1, 2), (3, 6)), 12),
        ('{"row": [1,-1]}', ((1, -1),), 1),
        ('{"column": [-1,-2], "scale": 0}', ((-1,), (-2,)), 3),
        ('{"matrix": [1,2,3,4,5,6], "width": 3}', ((1, 2, 3), (4, 5, 6)), 21),
        ('{"matrix": [[1,2],[3,4]], "flip": true}', ((4, 3), (2, 1)), 10),
        ('{"row": [1,2], "column": [1,3], "flip": true}', ((6, 3), (2, 1)), 12),
        ("[[0.25, 0.25]]", ((0.25, 0.25),), 1),
    ],
)
def test_each_syntax_gives_the_expected_weights_and_divisor(text, expected_weights, expected_divisor):
    node = parse_node(text)
    assert node.operation.matrix.dense == expected_weights
    assert node.operation.get_divisor(node.scaling.scale) == expected_divisor


def test_integral_floats_are_parsed_as_integers():
    assert [type(weight) for weight in parse_matrix("[[1.0, 2e1, -0.0]]").dense[0]] == [int] * 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_unicode_encodings_and_crlf_are_accepted(tmp_path, encoding):
    path = tmp_path / "k.json"
    path.write_bytes('{\r\n\t"matrix": [[1, 2]],\r\n\t"description": "flou léger"\r\n}\r\n'.encode(encoding))
    assert parse_steps(path) == parse_steps({"matrix": [[1, 2]], "description": "flou léger"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[[1,2],[3]]", "row 2 has length 1, but row 1 has 2"),
        (b"[[1,2],3]", "row 2: expected a list"),
        (b"[[1,2],[3,NaN]]", "row 2, entry 2: expected a finite number"),
        (b"[[1e999]]", "row 1, entry 1: expected a finite number"),
        (b'[[1,"2; -DX"]]', "row 1, entry 2: expected a number"),
        (b"[[true]]", "row 1, entry 1: expected a number"),
        (b"[[[1]]]", "row 1, entry 1: expected a number"),
        (b"[]", "matrix: expected a list"),
        (b"null", "matrix: expected a list"),
        (b"", "line 1, column 1: not valid JSON: the text is empty"),
        (b"[[1,2],\n [3 4]]", "line 2, column 5: not valid JSON: a missing comma"),
        (b"[[1,2],\n]", "a comma after the last entry"),
        (b"```json\n[[1]]\n```", "Markdown fence"),
        (b"[[1]] // blur", "a comment"),
        (b"{'matrix': [[1]]}", "single or curly quotes"),
        ("{\u201cmatrix\u201d: [[1]]}".encode(), "single or curly quotes"),
        ("[[\u22121]]".encode("utf-16"), "typographic minus"),
        ("[[1,\xa02]]".encode(), "no-break"),
        (b"{matrix: [[1]]}", "a key without quotes"),
        (b"[[1/9]]", "a fraction"),
        (b"[[.5]]", "not .5"),
        (b"[[1., 2.]]", "not .5"),
        (b'{"flip": True}', "write true or false"),
        (b"[[0,5;0,5]]", "a semicolon"),
        (b"1 2 1\n2 4 2", "without brackets"),
        (b"1,2,1\n2,4,2", "without brackets"),
        (b"[[1,2],[3,4]", "before its brackets are closed"),
        (b"{\\rtf1 [[1]]}", "rich text"),
        (b"np.array([[1]])", "expecting value; a matrix looks like"),
        (b'{"description": "l\xe9ger"}', "save it as UTF-8"),
        (b"[1,2,1]", "a flat list needs its width"),
        (b'{"matrix": [1,2,3,4], "width": 3}', "row 2 has length 1, but the width is 3"),
        (b'{"matrix": [1], "width": 0}', "width: expected a positive integer"),
        (b'{"matrix": [[1]], "sacle": 2}', "unknown key 'sacle'; did you mean 'scale'?"),
        (b'{"matrix": [[1]], "scale": 2, "scale": 3}', "'scale' appears 2 times"),
        (b'{"matrix": [[1]], "row": [1]}', "specify the coefficients once"),
        (b"{}", "specify the coefficients once"),
        (b'{"row": [1], "offset": "half"}', "offset: expected a number"),
        (b'{"row": [1], "flip": "no"}', "flip: expected true or false"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b"[[" + b"9" * 5000 + b"]]", "4300 digits", id="digits"),
        pytest.param(b"[[1]]" + b" " * 2**20, "limit of 1 MB", id="large"),
        pytest.param(json.dumps({"row": [1] * 2002}).encode(), "2001x2001 separable", id="long"),
        pytest.param(json.dumps(np.eye(102).tolist()).encode(), "101x101 dense", id="dense"),
    ],
)
def test_invalid_file_raises_a_one_line_error_with_its_location(tmp_path, content, message):
    path = tmp_path / "k.json"
    path.write_bytes(content)
    with pytest.raises(MatrixError) as exception_info:
        parse_steps(path)
    actual_message = str(exception_info.value)
    assert actual_message.startswith(f"{path}: ")
    assert message in actual_message
    assert "\n" not in actual_message


@pytest.mark.parametrize(
    ("column", "row"),
    [([2, 3, 5, 3, 2],) * 2, ([2, 7, 14, 18, 14, 7, 2],) * 2, ([0, 2, -4], [0, -6, 9]), ([0, 0], [0, 0])],
)
def test_factorization_does_not_require_the_first_row_to_be_a_factor(column, row):
    matrix = parse_matrix(np.outer(column, row))
    assert matrix.factors.compute_outer_product() == matrix.grid


def test_factorization_succeeds_if_and_only_if_the_rank_is_at_most_1(seed):
    rng = np.random.default_rng(seed)
    matrix = np.outer(*(rng.integers(-30, 30, rng.integers(1, 8)) for _ in range(2)))
    matrix.flat[rng.integers(matrix.size)] += seed % 2
    factors = factorize_grid(tuple(map(tuple, matrix.tolist())))
    assert bool(factors) == (np.linalg.matrix_rank(matrix) <= 1)
    if factors:
        np.testing.assert_array_equal(np.outer(*factors), matrix)


def test_float_gaussian_above_the_dense_size_limit_is_factorized():
    gaussian = [[math.exp(-(x * x + y * y) / 800) for x in range(-60, 61)] for y in range(-60, 61)]
    np.testing.assert_allclose(parse_matrix(gaussian).factors.compute_outer_product(), gaussian, rtol=1e-13)


@pytest.mark.parametrize("name", list_preset_names())
def test_preset_round_trips_through_json(name):
    document = export_document(name)
    assert export_document(json.dumps(document)) == document
