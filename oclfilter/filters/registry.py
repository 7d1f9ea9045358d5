"""Looks up filters by name: the presets, and the declarations in builtin/."""

import reprlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.resources import files

from ..errors import UsageError, suggest_match
from ..ir.graph import Graph
from ..ir.options import SCALING_OPTION_NAMES, parse_scaling_overrides
from .declaration import DECLARATIONS, FilterDeclaration
from .matrix_file import load_json, parse_matrix_document
from .parameters import Parameter

_SYNONYMS = {
    **dict.fromkeys(("gauss", "gaussian", "gaussblur", "gblur"), "blur"),
    **dict.fromkeys(("mean", "average"), "box"),
    **dict.fromkeys(("min", "minimum"), "erode"),
    **dict.fromkeys(("max", "maximum"), "dilate"),
}


def _list_file_stems(package: str, suffix: str) -> tuple[str, ...]:
    names = (entry.name for entry in files(package).iterdir())
    return tuple(sorted(name.removesuffix(suffix) for name in names if name.endswith(suffix)))


@cache
def get_declarations() -> Mapping[str, FilterDeclaration]:
    package = f"{__package__}.builtin"
    for module_name in _list_file_stems(package, ".py"):
        if module_name != "__init__":
            import_module(f"{package}.{module_name}")
    # Sorted by module, as a module may already have been imported, by unpickling for instance.
    return dict(sorted(DECLARATIONS.items(), key=lambda item: item[1].factory.__module__))


@cache
def list_preset_names() -> tuple[str, ...]:
    return _list_file_stems("oclfilter.presets", ".json")


@cache
def list_filter_names() -> tuple[str, ...]:
    return tuple(dict.fromkeys((*get_declarations(), *list_preset_names())))


@cache
def load_preset(name: str) -> Graph:
    return parse_matrix_document(load_json(files("oclfilter.presets").joinpath(f"{name}.json").read_bytes()))


def get_summary(name: str) -> str:
    declaration = get_declarations().get(name)
    return declaration.summary if declaration else load_preset(name).description


def get_parameters(name: str) -> tuple[Parameter, ...]:
    declaration = get_declarations().get(name)
    return declaration.parameters if declaration else ()


def list_parameter_names() -> list[str]:
    """Returns the distinct parameter names of all filters."""
    parameters = (parameter for name in get_declarations() for parameter in get_parameters(name))
    return list(dict.fromkeys(parameter.name for parameter in parameters))


def to_option_name(parameter_name: str) -> str:
    return "--" + parameter_name.replace("_", "-")


def describe_parameters(name: str, as_options: bool = False) -> str:
    descriptions = " and ".join(
        f"{to_option_name(parameter.name) if as_options else parameter.name} ({parameter.allowed_values})"
        for parameter in get_parameters(name)
    )
    return f"{name} takes {descriptions or 'no parameters'}"


def suggest_filter_name(word: str, names: Sequence[str]) -> str:
    stem = word.lower().replace("_", "-").removesuffix("-blur").removesuffix("-filter")
    return suggest_match(_SYNONYMS.get(stem, word), names, "`oclfilter list` shows the filters")


def create_filter(name: object, keywords: Mapping[str, object], option_names: Sequence[str] = ()) -> Graph:
    """`keywords` are its parameters and scaling options. Those in `option_names` are accepted and ignored."""
    if not isinstance(name, str) or name not in list_filter_names():
        hint = suggest_filter_name(str(name), list_filter_names())
        raise UsageError(f"unknown filter {reprlib.repr(name)}; {hint}")
    if not keywords and name in list_preset_names():
        return load_preset(name)
    parameter_names = [parameter.name for parameter in get_parameters(name)]
    other_names = *SCALING_OPTION_NAMES, *option_names
    for key in keywords:
        if key not in parameter_names and key not in other_names:
            default_hint = f"the options are {', '.join(other_names)}, and"
            hint = suggest_match(str(key), (*parameter_names, *other_names), default_hint)
            raise UsageError(f"unknown option {reprlib.repr(key)}; {hint} {describe_parameters(name)}")
    arguments = {key: keywords[key] for key in parameter_names if key in keywords}
    is_preset = name in list_preset_names() and not arguments
    graph = load_preset(name) if is_preset else get_declarations()[name].create_graph(arguments)
    return override_scaling(graph, keywords)


def override_scaling(graph: Graph, keywords: Mapping[str, object]) -> Graph:
    """Applies the `keywords` that are in SCALING_OPTION_NAMES."""
    overrides = parse_scaling_overrides(keywords)
    return graph.with_scaling(**overrides) if overrides else graph
