"""Filters an image strip by strip, as a writer requests its rows."""

from collections.abc import Callable

from ..ir.dtypes import NDArray
from ..ir.lazy_rows import ImageData, LazyRows
from ..ir.typed_graph import TypedGraph
from ..utils.run_logging import log_first_strip_only
from .tiling import Tile, get_output_shape, read_graph_tile


def filter_rows(image: ImageData, filter_array: Callable[[NDArray], NDArray], graph: TypedGraph) -> ImageData:
    """`filter_array` runs `graph`. The output is lazy if `image` is, unless `wrap` would need a seek."""
    if not isinstance(image, LazyRows) or (image.is_sequential and graph.border == "wrap"):
        return filter_array(image[:])

    def read_rows(rows: slice) -> NDArray:
        strip, region = read_graph_tile(graph, image, Tile(rows))
        return filter_array(strip)[region]

    shape, dtype = get_output_shape(graph, image.shape), graph.output.sample_type.dtype
    return LazyRows(shape, dtype, log_first_strip_only(read_rows), min_strip_rows=graph.window_shape[0])
