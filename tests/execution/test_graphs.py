"""Graphs with several inputs and with branches."""

import numpy as np
import pytest

import oclfilter
from oclfilter.execution.executor import execute_graph
from oclfilter.execution.lowering import lower_graph, make_layout
from oclfilter.execution.tiling import get_output_shape
from oclfilter.filters.builtin.threshold import ThresholdComparison
from oclfilter.filters.parsing import parse_steps
from oclfilter.ir.dtypes import U8, ArraySpec
from oclfilter.ir.graph import GraphBuilder, chain_graphs
from oclfilter.ir.halo import Halo
from oclfilter.ir.options import Options
from oclfilter.ir.typed_graph import infer_types
from oclfilter.operations.correlation.operation import Correlation
from oclfilter.operations.rank.operation import RankFilter
from support.devices import get_test_device
from support.oracle import BORDERS, make_random_image

GRAY = ArraySpec(U8, 1)


def build_two_input_graph():
    """median(first) > box(second). The branches have different halos, and the box's is asymmetric."""
    builder = GraphBuilder(input_count=2)
    median = builder.add_node(RankFilter("median", 3), 0)
    mean = builder.add_node(Correlation.create_box(6, 2), 1)
    builder.add_node(ThresholdComparison(0), median, mean)
    return builder.build()


def test_halo_is_the_union_of_the_branches():
    assert build_two_input_graph().halo == Halo(before=(3, 1), after=(2, 1))


@pytest.mark.parametrize("max_buffer_bytes", [None, 100_000])
@pytest.mark.parametrize("border", BORDERS)
def test_two_input_graph_equals_separate_filters(any_device, monkeypatch, border, max_buffer_bytes):
    first, second = (make_random_image((300, 500, 1), seed=seed) for seed in (1, 2))
    median = oclfilter.apply(first, "median", border=border, device="reference")
    mean = oclfilter.apply(second, "box:size=2x6", border=border, device="reference")
    if border == "crop":
        median, mean = median[2:-1], mean[:, :-1]
    if max_buffer_bytes:
        monkeypatch.setattr(any_device, "max_buffer_bytes", max_buffer_bytes, raising=False)
        monkeypatch.setattr(any_device, "type", "gpu", raising=False)
    graph = infer_types(build_two_input_graph(), Options(border=border), (GRAY, GRAY))
    output = np.empty(get_output_shape(graph, first.shape), np.uint8)
    execute_graph(graph, [first, second], output, any_device)
    np.testing.assert_array_equal(output, 255 * (median > mean))


def test_dead_temporary_buffers_are_reused():
    device, layout = get_test_device("cpu"), make_layout((20, 30, 1))
    graph = infer_types(chain_graphs(parse_steps(["blur"] * 6)), Options(), (GRAY,))
    plan = lower_graph(device, device.context, graph, (layout,), layout)
    assert plan.temporary_sizes == [600, 600]
