"""Parses a filter specification: a name, a step string, a file, JSON text or Python data."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from ..errors import MatrixError, UsageError, suggest_match, summarize_error
from ..ir.graph import Graph, Steps
from ..ir.options import OPTION_NAMES, SCALING_OPTION_NAMES, Options, parse_options
from .matrix_file import MAX_FILE_BYTES, load_json, parse_description, parse_matrix_document
from .registry import create_filter, list_filter_names, list_parameter_names, override_scaling

MAX_STEPS = 64
_MAX_NESTING_DEPTH = 8  # of chains within chains
_STEP_PATTERN = re.compile(
    r"((?:\w:[\\/])?[^:]*)(?::(.*))?", re.DOTALL
)  # a drive's colon is part of the path
_NAME_PATTERN = re.compile(r"[\w-]*")
_MATRIX_CACHE_SIZE = 64
_matrix_cache: dict[bytes, Graph] = {}  # keyed by the pickle of the Python data


def parse_filter(spec: object, keywords: Mapping[str, object]) -> tuple[Steps, Options]:
    """`keywords` are the filter's parameters and the options. A value of None means "not specified"."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if isinstance(spec, str) and spec in list_filter_names():
        return (create_filter(spec, keywords, OPTION_NAMES),), parse_options(keywords)
    steps = parse_steps(spec)
    _reject_unknown_keywords(keywords, (*OPTION_NAMES, *SCALING_OPTION_NAMES))
    return _override_step_scaling(steps, keywords), parse_options(keywords)


def parse_steps(spec: object, can_read_files: bool = True, depth: int = 0) -> Steps:
    """A single filter is a chain of one step. The content of a file cannot refer to other files."""
    if isinstance(spec, os.PathLike):
        return _parse_file(os.fspath(spec))
    if isinstance(spec, str):
        return _parse_string(spec, can_read_files)
    if isinstance(spec, list | tuple) and any(map(_is_step, spec)):
        return _parse_chain(spec, can_read_files, depth)
    if isinstance(spec, Mapping) and ("steps" in spec or "filter" in spec):
        return _parse_object(spec, can_read_files, depth)
    return (_parse_python_matrix(spec) if can_read_files else parse_matrix_document(spec),)


def _is_step(entry: object) -> bool:
    """Lists nested three deep are not a chain, because they could also mean one matrix per channel."""
    if isinstance(entry, list):
        return False
    return getattr(entry, "ndim", 0) == 2 or isinstance(entry, Mapping | os.PathLike | str)


def _parse_string(text: str, can_read_files: bool) -> Steps:
    """Tries NAME[:KEY=VALUE,...], a path, JSON and PATH:KEY=VALUE,..., in that order."""
    prefix, suffix = _STEP_PATTERN.fullmatch(text).groups("")  # type: ignore[union-attr]
    if prefix.strip() in list_filter_names():
        return (create_filter(prefix.strip(), _parse_keywords(suffix)),)
    if can_read_files:
        if os.path.exists(text):
            return _parse_file(text)
        if text.lstrip().startswith(("[", "{")):
            return _parse_json(text, "matrix")
        if ("=" in suffix and not _NAME_PATTERN.fullmatch(prefix)) or os.path.isfile(prefix):
            _reject_unknown_keywords(keywords := _parse_keywords(suffix), SCALING_OPTION_NAMES)
            return _override_step_scaling(_parse_file(prefix), keywords)
    if _NAME_PATTERN.fullmatch(prefix):
        return (create_filter(prefix, {}),)
    if (name := re.split(r"[\s,=(]", text)[0]) in list_filter_names():
        raise UsageError(f"{reprlib.repr(text)}: a colon follows the name, as in {name}:KEY=VALUE,KEY=VALUE")
    if not can_read_files:
        raise UsageError(f"{reprlib.repr(text)} is not a filter name; to use a file, paste its content here")
    return _parse_file(text)


def _parse_keywords(text: str) -> dict[str, object]:
    """A key without a value is a flag."""
    keywords: dict[str, object] = {}
    for item in filter(None, map(str.strip, re.split("[,:]", text))):
        key, separator, value = map(str.strip, item.partition("="))
        if key in keywords:
            raise UsageError(f"{reprlib.repr(key)} is specified twice; keep one")
        keywords[key] = {"true": True, "false": False}.get(value.lower(), value) if separator else True
    return keywords


def _parse_object(document: Mapping[Any, Any], can_read_files: bool, depth: int) -> Steps:
    description = parse_description(document)
    keywords = {key: value for key, value in document.items() if key != "description"}
    if "steps" not in keywords:
        graph = create_filter(keywords.pop("filter"), keywords)
        return (graph._replace(description=description) if description else graph,)
    entries = keywords.pop("steps")
    for key in keywords:
        hint = (
            "move it into a step"
            if key in SCALING_OPTION_NAMES
            else 'it takes only "steps" and "description"'
        )
        raise UsageError(f"a chain has no {reprlib.repr(key)}; {hint}")
    if not isinstance(entries, list | tuple) or not entries:
        raise UsageError(f"steps: expected a list of filters, got {reprlib.repr(entries)}")
    return _parse_chain(entries, can_read_files, depth)


def _parse_chain(entries: Sequence[object], can_read_files: bool, depth: int) -> Steps:
    if depth == _MAX_NESTING_DEPTH:
        raise MatrixError(f"chains nested too deeply (limit {_MAX_NESTING_DEPTH}); use a flat list of steps")
    steps: Steps = ()
    for number, entry in enumerate(entries, 1):
        with _prefix_errors(f"step {number}"):
            if entry is None or isinstance(entry, int | float):
                raise UsageError(f"expected a filter name or a matrix, got {reprlib.repr(entry)}")
            steps += parse_steps(entry, can_read_files, depth + 1)
        if max(len(steps), len(entries)) > MAX_STEPS:
            raise MatrixError(f"the chain exceeds the limit of {MAX_STEPS} steps; split it")
    return steps


def _override_step_scaling(steps: Steps, keywords: Mapping[str, object]) -> Steps:
    if len(steps) == 1:
        return (override_scaling(steps[0], keywords),)
    for name in SCALING_OPTION_NAMES:
        if name in keywords:
            raise UsageError(f"{name} belongs to a step, not to the chain; write it as in sobel:{name}=...")
    return steps


def _reject_unknown_keywords(keywords: Mapping[str, object], known_names: tuple[str, ...]) -> None:
    for name in keywords:
        if name not in known_names:
            hint = suggest_match(name, known_names, "the options are " + ", ".join(known_names))
            if name in list_parameter_names():
                hint = f"pass it with a plain filter name, or in a step as in NAME:{name}=..."
            raise UsageError(f"unknown option {reprlib.repr(name)}; {hint}")


def _parse_file(path: str) -> Steps:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:  # ValueError: a NUL byte in the path
        raise MatrixError(
            f"{path}: cannot read the matrix file ({summarize_error(error)}); "
            "pass a JSON file, or the matrix itself as in '[[1, 2, 1]]'"
        ) from None
    return _parse_json(content, path)


@lru_cache(maxsize=16)
def _parse_json(text: bytes | str, location: str) -> Steps:
    """`location` is the file name, or the option that contained `text`."""
    with _prefix_errors(location):
        return parse_steps(load_json(text), can_read_files=False)


def _parse_python_matrix(data: object) -> Graph:
    """Cached, because validation takes longer than filtering a thumbnail and `apply` may be in a loop."""
    import pickle  # the command line never needs it

    try:
        key = pickle.dumps(data)
    except Exception:  # an object may raise anything; validation then reports what is wrong with it
        key = b""
    if not (graph := _matrix_cache.get(key)):
        with _prefix_errors("matrix"):
            graph = parse_matrix_document(data)
        if len(_matrix_cache) >= _MATRIX_CACHE_SIZE:
            _matrix_cache.clear()
        if 0 < len(key) <= MAX_FILE_BYTES:
            _matrix_cache[key] = graph
    return graph


@contextmanager
def _prefix_errors(location: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise MatrixError(f"{location}: {str(error).removeprefix(f'{location}: ')}") from None
