"""Type inference: a graph specialized to its input types, with a plan for each node."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from .dtypes import ArraySpec
from .graph import Graph, accumulate_halos
from .halo import Halo, Shape2D
from .operation import Operation
from .options import Options, OutputScaling
from .plan import Plan


@dataclass(frozen=True, eq=False)
class TypedNode:
    """Compiled kernels are cached by a node's identity, so derived nodes are cached too."""

    operation: Operation[Any]
    scaling: OutputScaling
    plan: Plan

    @cached_property
    def cropped(self) -> "TypedNode":
        """The node for an input tile that is already padded."""
        return replace(self, plan=self.plan.with_crop_border())

    @cached_property
    def transposed(self) -> "TypedNode | None":
        plan = self.plan.transposed
        return replace(self, plan=plan) if plan else None

    @cached_property
    def graph(self) -> "TypedGraph":
        """A graph of this node alone."""
        return TypedGraph(self.plan.inputs, (self,), (tuple(range(len(self.plan.inputs))),))

    def with_inputs(self, inputs: Iterable[ArraySpec]) -> "TypedNode":
        return create_typed_node(self.operation, self.scaling, self.plan.options, tuple(inputs))


@dataclass(frozen=True, eq=False)
class TypedGraph:
    """Each node applies the border mode to its own inputs, as if it ran separately."""

    inputs: tuple[ArraySpec, ...]
    nodes: tuple[TypedNode, ...]
    edges: tuple[tuple[int, ...], ...]  # each node's input value IDs, numbered as in `Graph`

    @cached_property
    def output(self) -> ArraySpec:
        return self.nodes[-1].plan.output

    @cached_property
    def border(self) -> str:
        return self.nodes[-1].plan.border  # the first node may be a copy, which has the default border

    @cached_property
    def couples_channels(self) -> bool:
        return any(node.operation.couples_channels for node in self.nodes)

    @cached_property
    def halo(self) -> Halo:
        return self._value_halos[-1]

    @cached_property
    def window_shape(self) -> Shape2D:
        return self.halo.window_shape

    @cached_property
    def input_crops(self) -> list[list[Halo]]:
        """For each node, the margin to remove from each input so that all are aligned.

        Only `crop` needs any: it shrinks each value by its own accumulated halo.
        """
        if self.border != "crop":
            return [[Halo()] * len(values) for values in self.edges]
        halos = self._value_halos
        return [
            [output_halo.subtract(node.plan.halo).subtract(halos[value]) for value in values]
            for node, values, output_halo in zip(
                self.nodes, self.edges, halos[len(self.inputs) :], strict=True
            )
        ]

    @cached_property
    def last_uses(self) -> dict[int, int]:
        """Maps each value ID to the index of the last node that reads it."""
        return {value: index for index, values in enumerate(self.edges) for value in values}

    @cached_property
    def transposed(self) -> "TypedGraph | None":
        nodes = tuple(node.transposed for node in self.nodes if node.transposed)
        return replace(self, nodes=nodes) if len(nodes) == len(self.nodes) else None

    @cached_property
    def without_alpha(self) -> "TypedGraph":
        """The graph that filters alpha like any other channel."""
        return self.with_input_format(alpha=None)

    def with_input_format(self, **changes: Any) -> "TypedGraph":
        """Replaces fields of every input's `ArraySpec`, and infers the types again."""
        return _retype_graph(self, tuple(spec._replace(**changes) for spec in self.inputs))

    @cached_property
    def _value_halos(self) -> list[Halo]:
        # A reflecting border mirrors a window's longer half onto its shorter one.
        halos = (node.plan.halo if self.border == "crop" else node.plan.halo.symmetric for node in self.nodes)
        return accumulate_halos(len(self.inputs), zip(halos, self.edges, strict=True))


@lru_cache(maxsize=256)
def create_typed_node(
    operation: Operation[Any], scaling: OutputScaling, options: Options, inputs: tuple[ArraySpec, ...]
) -> TypedNode:
    return TypedNode(operation, scaling, operation.create_plan(inputs, scaling, options))


@lru_cache(maxsize=256)
def infer_types(graph: Graph, options: Options, inputs: tuple[ArraySpec, ...]) -> TypedGraph:
    specs, nodes, edges = list(inputs), [], []
    value_ids = list(range(len(inputs)))  # maps the IDs in `graph` to those in the result
    for index, node in enumerate(graph.nodes):
        values = tuple(value_ids[value] for value in node.inputs)
        input_specs = tuple(specs[value] for value in values)
        if node.is_intermediate and node.operation.is_identity(input_specs):
            value_ids.append(values[0])
            continue
        if node.is_intermediate:
            node_options = options._replace(depth="same", range=None, rounding="nearest")
        else:
            node_options = options if index == len(graph.nodes) - 1 else get_non_final_options(options)
        nodes.append(create_typed_node(node.operation, node.scaling, node_options, input_specs))
        edges.append(values)
        value_ids.append(len(specs))
        specs.append(nodes[-1].plan.output)
    return TypedGraph(inputs, tuple(nodes), tuple(edges))


def get_non_final_options(options: Options) -> Options:
    """A signed depth applies to every step, so that negative values survive; any other, only to the last."""
    return options if options.depth in ("s16", "f32") else options._replace(depth="same", range=None)


@lru_cache(maxsize=256)
def _retype_graph(graph: TypedGraph, inputs: tuple[ArraySpec, ...]) -> TypedGraph:
    specs, nodes = list(inputs), []
    for node, values in zip(graph.nodes, graph.edges, strict=True):
        nodes.append(node.with_inputs(specs[value] for value in values))
        specs.append(nodes[-1].plan.output)
    return TypedGraph(inputs, tuple(nodes), graph.edges)
