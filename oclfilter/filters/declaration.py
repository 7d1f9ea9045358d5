"""The decorator that declares a filter. Its command, step, JSON object, keywords and help are generated."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ..ir.graph import Graph
from .parameters import Parameter

GraphFactory = Callable[..., Graph]


class FilterDeclaration(NamedTuple):
    summary: str  # for --help
    definition: str  # for the table in docs/filters.md
    parameters: tuple[Parameter, ...]
    factory: GraphFactory

    def create_graph(self, arguments: Mapping[str, object]) -> Graph:
        return self.factory(*(parameter.parse_argument(arguments) for parameter in self.parameters))


DECLARATIONS: dict[str, FilterDeclaration] = {}  # read it through registry.get_declarations


def register_filter(
    name: str, summary: str, *parameters: Parameter
) -> Callable[[GraphFactory], GraphFactory]:
    """The decorated function takes `parameters` in order. Its docstring defines the filter in the manual."""

    def register_factory(factory: GraphFactory) -> GraphFactory:
        definition = " ".join((factory.__doc__ or "").split())
        DECLARATIONS[name] = FilterDeclaration(
            summary, definition, parameters, lru_cache(maxsize=16)(factory)
        )
        return factory

    return register_factory
