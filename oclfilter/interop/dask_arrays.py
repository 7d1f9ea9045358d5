"""Filters Dask arrays lazily. Each chunk is filtered as an image, together with its halo."""

from functools import partial
from typing import Any

import numpy as np
from dask.array.overlap import ensure_minimum_chunksize

from ..errors import UsageError
from ..execution.pipeline import Pipeline
from ..execution.tiling import get_output_shape
from ..ir.arrays import check_axes, to_image_array
from ..ir.dtypes import S16, U16, AlphaMode, NDArray
from .numpy_arrays import filter_numpy_array, get_out_dtype, get_out_ndim


def filter_dask_array(pipeline: Pipeline, image: Any, out: Any = None, alpha: AlphaMode | None = None) -> Any:
    if out is not None:
        raise UsageError("out: filtering a Dask array returns a new array; omit `out`, and store the result")
    if any(np.isnan(size) for size in image.shape):
        raise UsageError("image: its chunks have unknown sizes; call compute_chunk_sizes() first")
    check_axes(image.shape)
    shape = (*image.shape, 1)[:3]
    dtype = to_image_array(np.zeros((1, 1), image.dtype)).dtype  # the values are not known yet
    graph = pipeline.get_graph(dtype, shape[2], alpha)
    height, width, channel_count = get_output_shape(graph, shape)

    chunks = {2: -1} if image.ndim == 3 and (graph.output.alpha or graph.couples_channels) else {}
    for axis, window_size in enumerate(graph.window_shape):
        if image.shape[axis] < 2 * window_size:
            chunks[axis] = -1
        elif min(image.chunks[axis]) < window_size:
            chunks[axis] = ensure_minimum_chunksize(window_size, image.chunks[axis])
    image = image.rechunk(chunks)
    radii = graph.halo.symmetric.before
    output = image.map_overlap(
        partial(_filter_chunk, pipeline, alpha, dtype),
        depth={axis: radius if image.numblocks[axis] > 1 else 0 for axis, radius in enumerate(radii)},
        boundary="periodic" if graph.border == "wrap" else "none",
        meta=np.empty((0,) * image.ndim, get_out_dtype(pipeline, graph, image)),
    )
    top, left = graph.halo.before if graph.border == "crop" else (0, 0)
    output = output[top : top + height, left : left + width]
    if channel_count == shape[2]:
        return output
    return output[..., 0] if get_out_ndim(graph, image.ndim) == 2 else output[..., :channel_count]


def _filter_chunk(
    pipeline: Pipeline, alpha: AlphaMode | None, dtype: np.dtype[Any], chunk: NDArray
) -> NDArray:
    """Returns an array of the chunk's own shape, as Dask requires for trimming the halo."""
    if chunk.dtype.kind in "iu" and to_image_array(chunk).dtype != dtype:
        raise UsageError(
            f"a Dask array of {chunk.dtype} is filtered as {S16.name}, and its values exceed that range; "
            f"convert it to {U16.dtype} or float32"
        )
    output: NDArray = filter_numpy_array(pipeline, chunk, alpha=alpha)
    if output.shape == chunk.shape:
        return output
    output, channel_count = np.atleast_3d(output), np.atleast_3d(chunk).shape[2]
    graph = pipeline.get_graph(dtype, channel_count, alpha)
    padding = zip(*graph.halo, strict=True) if graph.border == "crop" else [(0, 0), (0, 0)]
    return np.pad(output, [*padding, (0, channel_count - output.shape[2])]).reshape(chunk.shape)
