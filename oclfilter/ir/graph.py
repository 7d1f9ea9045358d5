"""The untyped operation graph that a filter name, a matrix or a chain is parsed into. Imports no NumPy."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .halo import Halo
from .operation import Operation
from .options import OutputScaling

INPUT = 0  # the value ID of a graph's first input


class Node(NamedTuple):
    operation: Operation[Any]
    inputs: tuple[int, ...] = (INPUT,)  # value IDs
    scaling: OutputScaling = OutputScaling()
    # An intermediate node is internal to a filter: --depth, --range and --rounding do not apply to it.
    is_intermediate: bool = False


class Graph(NamedTuple):
    """A DAG in topological order, whose output is the last node's.

    Value IDs number the graph's inputs first and then the outputs of its nodes.
    """

    nodes: tuple[Node, ...]
    input_count: int = 1
    description: str = ""

    @property
    def halo(self) -> Halo:
        edges = ((node.operation.halo, node.inputs) for node in self.nodes)
        return accumulate_halos(self.input_count, edges)[-1]

    def estimate_cost(self) -> int:
        return sum(node.operation.estimate_cost() for node in self.nodes)

    def with_scaling(self, **changes: Any) -> "Graph":
        """Replaces fields of the output node's `OutputScaling`."""
        *others, output = self.nodes
        return self._replace(nodes=(*others, output._replace(scaling=output.scaling._replace(**changes))))


class GraphBuilder:
    """Builds the graph of one filter. The node that is added last is its output."""

    def __init__(self, input_count: int = 1) -> None:
        self._input_count = input_count
        self._nodes: list[Node] = []

    def add_node(self, operation: Operation[Any], *inputs: int) -> int:
        """Returns the value ID of the node's output."""
        self._nodes.append(Node(operation, inputs, is_intermediate=True))
        return self._input_count + len(self._nodes) - 1

    def build(self) -> Graph:
        *others, output = self._nodes
        return Graph((*others, output._replace(is_intermediate=False)), self._input_count)


Steps = tuple[Graph, ...]  # the filters of a chain


def create_single_node_graph(operation: Operation[Any], **scaling: Any) -> Graph:
    return Graph((Node(operation, scaling=OutputScaling(**scaling)),))


def chain_graphs(steps: Steps) -> Graph:
    """Connects the output of each step to the single input of the next."""
    nodes, input_count = list(steps[0].nodes), steps[0].input_count
    for step in steps[1:]:
        offset = input_count + len(nodes) - 1
        nodes += [node._replace(inputs=tuple(offset + value for value in node.inputs)) for node in step.nodes]
    return Graph(tuple(nodes), input_count)


def accumulate_halos(input_count: int, nodes: Iterable[tuple[Halo, tuple[int, ...]]]) -> list[Halo]:
    """Returns each value's halo relative to the graph's inputs, given each node's halo and input IDs."""
    halos = [Halo()] * input_count
    for halo, inputs in nodes:
        input_halo = Halo()
        for value in inputs:
            input_halo = input_halo.union(halos[value])
        halos.append(input_halo.compose(halo))
    return halos
