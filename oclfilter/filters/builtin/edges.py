"""Gradient magnitudes and band-pass filters."""

import math

from ...errors import UsageError
from ...ir.graph import Graph, create_single_node_graph
from ...ir.numbers import Number
from ...operations.correlation.matrix import Combiner, Factors, Matrix, Vector
from ...operations.correlation.operation import Correlation
from ..declaration import register_filter
from ..gaussian import MAX_SIGMA, create_sigma_parameter, make_gaussian_weights

_CENTRAL_DIFFERENCE = -1, 0, 1
_SIGMA2 = create_sigma_parameter("The subtracted blur's sigma; by default, 1.6 sigma", None, name="sigma2")


@register_filter("sobel", "Edge strength: the magnitude of the Sobel gradient")
def create_sobel() -> Graph:
    """sqrt(dx² + dy²), where dx and dy are the presets `sobel-x` and `sobel-y`."""
    return _create_gradient_magnitude((1, 2, 1))


@register_filter("scharr", "Edge strength: the magnitude of the Scharr gradient")
def create_scharr() -> Graph:
    """sqrt(dx² + dy²), where dx and dy are the presets `scharr-x` and `scharr-y`."""
    return _create_gradient_magnitude((3, 10, 3))


@register_filter(
    "log", "Laplacian of Gaussian, times sigma squared", create_sigma_parameter("In pixels", 2, maximum=250)
)
def create_log(sigma: Number) -> Graph:
    """sigma² times the Laplacian of Gaussian, of radius ceil(4 sigma); negative at a bright spot. Signed."""
    gaussian = make_gaussian_weights(sigma, radius_in_sigmas=4)
    terms = [(weight, (x - len(gaussian) // 2) ** 2) for x, weight in enumerate(gaussian)]
    # The variance of the sampled Gaussian replaces sigma², so that the weights sum to 0.
    variance = math.fsum(weight * square for weight, square in terms)
    second_derivative = tuple(weight * (square - variance) / sigma**2 for weight, square in terms)
    return _create_signed_sum(Factors(gaussian, second_derivative), Factors(second_derivative, gaussian))


@register_filter("dog", "Difference of Gaussians", create_sigma_parameter("In pixels", 1), _SIGMA2)
def create_dog(sigma: Number, sigma2: Number | None) -> Graph:
    """blur(sigma) - blur(sigma2). Signed."""
    sigma2 = sigma2 or sigma * 8 / 5  # in floating point 1.6 * 5 exceeds 8, which would widen the window
    if sigma2 > MAX_SIGMA:
        raise UsageError(
            f"sigma2: expected {_SIGMA2.allowed_values}, but 1.6 sigma is {sigma2:g}; specify one"
        )
    gaussians = make_gaussian_weights(sigma), make_gaussian_weights(sigma2)
    paddings = [(0,) * ((max(map(len, gaussians)) - len(weights)) // 2) for weights in gaussians]
    first, second = (
        padding + weights + padding for padding, weights in zip(paddings, gaussians, strict=True)
    )
    return _create_signed_sum(Factors(first, first), Factors(second, tuple(-weight for weight in second)))


def _create_gradient_magnitude(smoothing: Vector) -> Graph:
    dx, dy = Matrix.from_factors(smoothing, _CENTRAL_DIFFERENCE), Factors(_CENTRAL_DIFFERENCE, smoothing)
    return create_single_node_graph(Correlation(dx, Combiner("magnitude"), dy))


def _create_signed_sum(first: Factors, second: Factors) -> Graph:
    return create_single_node_graph(
        Correlation(Matrix(None, first), Combiner("addition"), second), signed=True
    )
