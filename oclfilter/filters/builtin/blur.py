"""Linear blurs, and the unsharp mask."""

import math

from ...ir.graph import Graph, create_single_node_graph
from ...ir.numbers import Number
from ...operations.correlation.matrix import (
    MAX_DENSE_SIZE,
    MAX_SEPARABLE_SIZE,
    Combiner,
    Matrix,
    factorize_grid,
    flatten_weights,
)
from ...operations.correlation.operation import Correlation
from ..declaration import register_filter
from ..gaussian import create_sigma_parameter, make_gaussian_matrix
from ..parameters import NumberParameter, Pair

_MAX_LINE_WEIGHT = 100  # integer weights make motion blur exact on every device, and these fit in a byte


@register_filter(
    "blur",
    "Gaussian blur",
    create_sigma_parameter("In pixels; by default, the 5x5 binomial", None, is_pair=True),
)
def create_blur(sigma: Pair) -> Graph:
    """The sampled Gaussian of radius ceil(3 sigma), normalized."""
    return create_single_node_graph(Correlation(make_gaussian_matrix(sigma)), scale=1)


@register_filter(
    "box",
    "The mean of a rectangle",
    NumberParameter("size", "The window size", 3, 1, MAX_SEPARABLE_SIZE, "integer", is_pair=True),
)
def create_box(size: tuple[int, int]) -> Graph:
    """The mean of the window."""
    width, height = size
    return create_single_node_graph(Correlation.create_box(height, width))


@register_filter(
    "motion",
    "Blur along a line",
    NumberParameter("length", "In pixels", 9, 1, MAX_DENSE_SIZE),
    NumberParameter("angle", "In degrees, counterclockwise from horizontal", 0, -360, 360),
)
def create_motion(length: Number, angle: Number) -> Graph:
    """The mean along a centered line segment. A pixel's weight is 1 minus its distance from the segment,
    rounded to hundredths."""
    half_length, cosine, sine = (length - 1) / 2, math.cos(math.radians(angle)), math.sin(math.radians(angle))

    def compute_weight(x: int, y: int) -> int:
        distance = math.hypot(max(0, abs(x * cosine - y * sine) - half_length), x * sine + y * cosine)
        return round(_MAX_LINE_WEIGHT * max(0, 1 - distance))

    offsets = range(-math.ceil(half_length), math.ceil(half_length) + 1)
    rows = [row for y in offsets if any(row := tuple(compute_weight(x, y) for x in offsets))]
    columns = tuple(column for column in zip(*rows, strict=True) if any(column))
    divisor = math.gcd(*map(int, flatten_weights(columns)))
    grid = tuple(tuple(weight // divisor for weight in row) for row in zip(*columns, strict=True))
    weight_sum = sum(map(int, flatten_weights(grid)))
    return create_single_node_graph(Correlation(Matrix(grid, factorize_grid(grid)), denominator=weight_sum))


@register_filter(
    "unsharp",
    "Sharpen, by adding the difference from a blur",
    create_sigma_parameter("The blur's sigma, in pixels", 1, is_pair=True),
    NumberParameter("amount", "The gain of the difference", 1, 0, 100),
    NumberParameter("threshold", "The smallest difference to amplify, in input units", 0, 0, 1e30),
)
def create_unsharp(sigma: Pair, amount: Number, threshold: Number) -> Graph:
    """in + amount * (in - blur), where abs(in - blur) is at least the threshold."""
    combiner = Combiner("unsharp", amount, threshold)
    return create_single_node_graph(Correlation(make_gaussian_matrix(sigma), combiner))
