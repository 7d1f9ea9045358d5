"""Filters NumPy arrays of any supported dtype and strides."""

from typing import Any

import numpy as np

from ..execution.alpha import execute_graph_with_alpha
from ..execution.executor import execute_graph
from ..execution.pipeline import Pipeline
from ..execution.tiling import get_output_shape
from ..ir.arrays import check_out, to_image_array
from ..ir.dtypes import AlphaMode, NDArray
from ..ir.typed_graph import TypedGraph
from ..utils.array_copy import copy_into


def filter_numpy_array(
    pipeline: Pipeline, image: Any, out: Any = None, alpha: AlphaMode | None = None
) -> Any:
    pixels = to_image_array(image)
    graph = pipeline.get_graph(pixels.dtype, pixels.shape[2], alpha)
    shape, output_dtype = get_output_shape(graph, pixels.shape), graph.output.sample_type.dtype
    out_shape, out_dtype = shape[: get_out_ndim(graph, image.ndim)], get_out_dtype(pipeline, graph, image)
    if out is None:
        out = np.empty(out_shape, out_dtype)
    else:
        check_out(out, out_shape, out_dtype)
    is_direct = out.dtype == output_dtype and out.flags.carray and not np.may_share_memory(out, pixels)
    output = np.asarray(out).reshape(shape) if is_direct else np.empty(shape, output_dtype)
    execute = execute_graph_with_alpha if graph.output.alpha else execute_graph
    execute(graph, (pixels,), output, pipeline.device)
    if not is_direct:
        copy_into(np.atleast_3d(np.asarray(out)), output)
    return out


def get_out_ndim(graph: TypedGraph, input_ndim: int) -> int:
    """A graph that reduces several channels to one drops the channel axis."""
    return 2 if graph.output.channel_count == 1 < graph.inputs[0].channel_count else input_ndim


def get_out_dtype(pipeline: Pipeline, graph: TypedGraph, image: NDArray) -> np.dtype[Any]:
    """A float64 image is filtered as f32 and converted back."""
    dtype = graph.output.sample_type.dtype
    is_float64 = (
        image.itemsize >= 8 and image.dtype.kind == dtype.kind == "f" and pipeline.options.depth == "same"
    )
    return np.dtype(np.float64) if is_float64 else dtype
