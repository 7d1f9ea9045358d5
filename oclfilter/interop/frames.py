"""Filters a decoded frame, and updates its color model and metadata to match."""

from bisect import bisect_right
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np

from ..errors import UsageError
from ..execution.pipeline import Pipeline
from ..execution.streaming import filter_rows
from ..formats.context import CodecContext
from ..formats.frame import Frame, MetadataUpdate
from ..ir.typed_graph import TypedGraph, get_non_final_options
from .numpy_arrays import filter_numpy_array


def filter_frame(pipeline: Pipeline, frame: Frame, context: CodecContext) -> Frame:
    graph = _get_graph(pipeline, frame)
    top, left = graph.halo.before if graph.border == "crop" else (0, 0)
    update = MetadataUpdate(
        crop_left=left,
        crop_top=top,
        is_rescaled=any(node.plan.changes_units for node in graph.nodes),
        is_mask=any(node.operation.outputs_mask for node in graph.nodes),
        has_fewer_channels=graph.output.channel_count < graph.inputs[0].channel_count,
    )
    if (node_index := _find_first_rgb_node(graph, frame)) is not None:
        from ..formats.color import convert_to_srgb

        # The steps before that node's step stay in the frame's own color model.
        if step_index := bisect_right(
            list(accumulate(len(step.nodes) for step in pipeline.steps)), node_index
        ):
            head_options = get_non_final_options(pipeline.options)
            frame = filter_frame(
                Pipeline(pipeline.steps[:step_index], head_options, pipeline.device), frame, context
            )
            pipeline = Pipeline(pipeline.steps[step_index:], pipeline.options, pipeline.device)
        frame = frame.map_pixels(partial(convert_to_srgb, context=context))
        graph = _get_graph(pipeline, frame)
    if update.has_fewer_channels:
        frame = _relabel_as_gray(frame, graph)
    alpha = graph.inputs[0].alpha
    samples = filter_rows(
        frame.samples, lambda rows: np.atleast_3d(filter_numpy_array(pipeline, rows, None, alpha)), graph
    )
    return replace(frame, samples=samples, metadata_update=update)


def _get_graph(pipeline: Pipeline, frame: Frame) -> TypedGraph:
    return pipeline.get_graph(frame.samples.dtype, frame.samples.shape[2], frame.alpha)


def _find_first_rgb_node(graph: TypedGraph, frame: Frame) -> int | None:
    """Returns the index of the first node that cannot run in the frame's color model, if there is one."""
    for index, node in enumerate(graph.nodes):
        # Lab stores neutral a and b at mid-range, so any DC gain but 1 would change the hue.
        if frame.color_model == "Lab" and not node.plan.has_unit_dc_gain:
            return index
        if frame.color_model == "CMYK" and node.plan.output.channel_count < node.plan.channel_count:
            return index
    return None


def _relabel_as_gray(frame: Frame, graph: TypedGraph) -> Frame:
    """For a graph that reduces the colors to one channel. An RGB color space is invalid in a gray image."""
    if frame.color_model == "gray" and frame.extra_channel_count:
        raise UsageError(
            f"the filter needs a gray or color image, got {frame.pixel_description}; extract one channel"
        )
    metadata = (
        frame.metadata
        if frame.color_model == "gray"
        else replace(frame.metadata, profile=b"", color_chunks={})
    )
    return replace(frame, color_model="gray", alpha=graph.output.alpha, metadata=metadata)
