"""The matrix file format: validates JSON, or the equivalent Python lists and dicts, and returns a graph."""

import json
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UsageError, suggest_match
from ..ir.graph import Graph, create_single_node_graph
from ..ir.numbers import Offset, validate_number
from ..operations.correlation.matrix import MAX_DENSE_SIZE, MAX_SEPARABLE_SIZE, Matrix, Vector, factorize_grid
from ..operations.correlation.operation import Correlation
from .json_diagnostics import diagnose_json_error

MAX_FILE_BYTES = 1 << 20
_KEYS = ("matrix", "width", "row", "column", "scale", "offset", "flip", "absolute", "signed", "description")


def load_json(text: bytes | str) -> object:
    if len(text) > MAX_FILE_BYTES:
        raise UsageError("larger than the limit of 1 MB for a matrix file")
    try:
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except json.JSONDecodeError as error:
        location = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"{location}: not valid JSON: {diagnose_json_error(error)}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"byte {error.start}: not Unicode text; save it as UTF-8") from None
    except RecursionError:
        raise UsageError("lists nested too deeply; a matrix is a list of rows") from None
    except ValueError as error:  # a duplicate key, or an integer with thousands of digits
        raise UsageError(str(error).partition(": value has")[0]) from None


def parse_matrix_document(data: object) -> Graph:
    document = data if isinstance(data, Mapping) else {"matrix": data}
    for key in document:
        if key not in _KEYS:
            hint = suggest_match(str(key), (*_KEYS, "steps", "filter"), "the keys are " + ", ".join(_KEYS))
            raise UsageError(f"unknown key {reprlib.repr(key)}; {hint}")
    graph = create_single_node_graph(
        Correlation(_parse_matrix(document, step=-1 if _parse_flag(document, "flip") else 1)),
        scale=validate_number(document.get("scale", 0), "scale"),
        offset=Offset.parse(document["offset"], "offset") if "offset" in document else None,
        absolute=_parse_flag(document, "absolute"),
        signed=_parse_flag(document, "signed"),
    )
    return graph._replace(description=parse_description(document))


def parse_description(document: Mapping[Any, object]) -> str:
    description = document.get("description", "")
    if not isinstance(description, str):
        raise UsageError(f"description: expected a string, got {reprlib.repr(description)}")
    return description


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise UsageError(f"the key {reprlib.repr(key)} appears {count} times; keep one")
    return dict(pairs)


def _parse_matrix(document: Mapping[Any, object], step: int) -> Matrix:
    """A `step` of -1 reverses both axes."""
    if ("matrix" in document) == ("row" in document or "column" in document):
        raise UsageError('specify the coefficients once: as "matrix", or as "row" and/or "column"')
    if "matrix" not in document:
        if "width" in document:
            raise UsageError('"width" applies only to a flat "matrix"; remove it')
        column, row = (_parse_list(document.get(key, [1]), key) for key in ("column", "row"))
        _check_size(len(column), len(row), MAX_SEPARABLE_SIZE)
        return Matrix.from_factors(_parse_vector(column, "column")[::step], _parse_vector(row, "row")[::step])

    rows = _split_into_rows(_parse_list(document["matrix"], "matrix"), document.get("width"))
    _check_size(len(rows), len(rows[0]), MAX_SEPARABLE_SIZE)
    grid = tuple(_parse_vector(row, f"row {number}")[::step] for number, row in enumerate(rows, 1))[::step]
    factors = factorize_grid(grid)
    if not factors:
        _check_size(len(grid), len(grid[0]), MAX_DENSE_SIZE)
    return Matrix(grid, factors)


def _split_into_rows(entries: Sequence[object], width: object) -> list[Sequence[object]]:
    if width is not None:
        width = validate_number(width, "width")
        if not isinstance(width, int) or width < 1:
            raise UsageError(f"width: expected a positive integer, got {width}")
    if any(map(_is_list, entries)):
        rows = [_parse_list(row, f"row {number}") for number, row in enumerate(entries, 1)]
        if _is_list(rows[0][0]):
            hint = 'one matrix applies to every channel, and a chain of matrices is {"steps": [...]}'
            raise UsageError(f"row 1, entry 1: expected a number, got a list; {hint}")
    elif width is None:
        raise UsageError(
            'a flat list needs its width, as in {"matrix": [1, 2, 1], "width": 3}; '
            "or nest the rows, as in [[1, 2, 1]]"
        )
    else:
        rows = [entries[start : start + width] for start in range(0, len(entries), width)]
    expected_length, reason = (width, "the width is") if width else (len(rows[0]), "row 1 has")
    for number, row in enumerate(rows, 1):
        if len(row) != expected_length:
            raise UsageError(
                f"row {number} has length {len(row)}, but {reason} {expected_length}; make them equal"
            )
    return rows


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _parse_list(value: Any, location: str) -> Sequence[object]:
    if not _is_list(value) or len(value) == 0:
        raise UsageError(f"{location}: expected a list of numbers, got {reprlib.repr(value)}")
    entries: Sequence[object] = value.tolist() if hasattr(value, "tolist") else value
    return entries


def _parse_vector(entries: Sequence[object], location: str) -> Vector:
    return tuple(
        validate_number(entry, f"{location}, entry {number}") for number, entry in enumerate(entries, 1)
    )


def _parse_flag(document: Mapping[Any, object], key: str) -> bool:
    value = document.get(key, False)
    if not isinstance(value, bool):
        raise UsageError(f"{key}: expected true or false, got {reprlib.repr(value)}")
    return value


def _check_size(height: int, width: int, max_size: int) -> None:
    if max(height, width) > max_size:
        raise UsageError(
            f"the matrix is {width} wide and {height} high; the limits are {MAX_DENSE_SIZE}x{MAX_DENSE_SIZE} "
            f"dense and {MAX_SEPARABLE_SIZE}x{MAX_SEPARABLE_SIZE} separable"
        )
