"""The median, and grayscale erosion and dilation."""

from ...ir.graph import Graph, create_single_node_graph
from ...operations.correlation.matrix import MAX_DENSE_SIZE
from ...operations.correlation.operation import IDENTITY
from ...operations.rank.kinds import Rank
from ...operations.rank.operation import RankFilter
from ..declaration import register_filter
from ..parameters import NumberParameter

_SIZE = NumberParameter("size", "The window size", 3, 1, MAX_DENSE_SIZE, "odd")


@register_filter("median", "The median of a square: removes impulse noise and preserves edges", _SIZE)
def create_median(size: int) -> Graph:
    """The median of a square window."""
    return _create_rank_filter("median", size)


@register_filter("erode", "The minimum of a square: dark areas grow", _SIZE)
def create_erode(size: int) -> Graph:
    """The minimum of a square window."""
    return _create_rank_filter("minimum", size)


@register_filter("dilate", "The maximum of a square: bright areas grow", _SIZE)
def create_dilate(size: int) -> Graph:
    """The maximum of a square window."""
    return _create_rank_filter("maximum", size)


def _create_rank_filter(rank: Rank, size: int) -> Graph:
    return create_single_node_graph(RankFilter(rank, size) if size > 1 else IDENTITY)
