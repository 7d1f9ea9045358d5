"""Identity nodes that the executor inserts: copies, and the unfiltered pixels of the `undefined` border."""

from functools import lru_cache

from ..ir.dtypes import ArraySpec
from ..ir.options import Options, OutputScaling
from ..ir.plan import Plan
from ..ir.typed_graph import TypedGraph, TypedNode, create_typed_node
from ..operations.correlation.operation import IDENTITY


def create_copy_node(spec: ArraySpec) -> TypedNode:
    return create_typed_node(IDENTITY, OutputScaling(), Options(), (spec._replace(alpha=None),))


def create_conversion_node(plan: Plan) -> TypedNode:
    """Returns a node that converts the first input of `plan` to its output type, without filtering."""
    if plan.preserves_scale:
        return create_copy_node(plan.inputs[0])
    return create_typed_node(IDENTITY, OutputScaling(), plan.options, plan.inputs[:1])


@lru_cache(maxsize=64)
def prepend_input_copy(graph: TypedGraph) -> TypedGraph:
    """Makes a single-input graph read a copy of its input, so that its output may overwrite the original."""
    edges = (tuple(value + 1 for value in values) for values in graph.edges)
    return TypedGraph(graph.inputs, (create_copy_node(graph.inputs[0]), *graph.nodes), ((0,), *edges))
