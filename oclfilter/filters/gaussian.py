"""Sampled Gaussians, for the filters that have a sigma."""

import math

from ..ir.numbers import Number
from ..operations.correlation.matrix import Matrix, Vector
from .parameters import NumberParameter, Pair

MAX_SIGMA = 300


def create_sigma_parameter(
    help: str, default: Number | None, is_pair: bool = False, name: str = "sigma", maximum: Number = MAX_SIGMA
) -> NumberParameter:
    return NumberParameter(name, help, default, 0.1, maximum, is_pair=is_pair)


def make_gaussian_weights(sigma: Number, radius_in_sigmas: int = 3) -> Vector:
    """Returns weights that sum to 1."""
    radius = math.ceil(radius_in_sigmas * sigma)
    samples = [math.exp(-0.5 * (x / sigma) ** 2) for x in range(-radius, radius + 1)]
    sample_sum = math.fsum(samples)
    return tuple(sample / sample_sum for sample in samples)


def make_gaussian_matrix(sigma: Pair) -> Matrix:
    row, column = map(make_gaussian_weights, sigma)
    return Matrix.from_factors(column, row)
