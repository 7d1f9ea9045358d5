"""Number formats of the layer kernels: float32, or int8 with ocl-convolution's quantization scheme."""

from typing import NamedTuple

import numpy as np

from ..errors import UsageError
from ..ir.dtypes import CHAR, FLOAT, INT, LONG, CType, NDArray

_UNSIGNED_SAMPLE_OFFSET = 128  # `finalize_word` in layer.cl adds it to each int8 sample
_SCALED_SUM_LIMIT = 1 << 62  # leaves headroom in an int64 for the rounding term


class Arithmetic(NamedTuple):
    """The types that layer.cl computes with.

    A word is 32 bits of input samples: one float or four int8 values. `weight_word_count` is the number of
    uints that hold the weights for one word: 2 if quantized weights need 9 bits, otherwise 1.
    """

    sample_type: CType = FLOAT
    weight_word_count: int = 1
    sum_type: CType = FLOAT

    @property
    def samples_per_word(self) -> int:
        return 32 // self.sample_type.bits

    def pack_words(self, weights: NDArray) -> NDArray:
        """Packs the last axis of `weights`, of length `samples_per_word`, into `weight_word_count` uints."""
        if self.weight_word_count == 2:
            return weights[..., [0, 2, 1, 3]].astype(np.int16, order="C").view(np.uint32)
        return np.ascontiguousarray(weights, np.int8 if self.samples_per_word > 1 else None).view(np.uint32)


FLOAT_ARITHMETIC = Arithmetic()


class Quantization(NamedTuple):
    """Parameters of `output = clamp(round_half_even((sum * scale + bias) / 2^shift) + output_zero)`.

    `sum` accumulates `(sample - input_zero) * weight`, where `weight` already has its zero point subtracted.
    """

    scales: NDArray  # int64, one per filter
    input_zero: int
    shift: int
    output_zero: int


def prepare_quantized_layer(
    weights: NDArray, bias: NDArray, quantization: Quantization
) -> tuple[Arithmetic, NDArray]:
    """Returns the narrowest exact arithmetic, and the `Bias` struct of layer.cl for each filter."""
    filter_weights, scales = weights.reshape(len(weights), -1), quantization.scales
    sum_bounds = 255 * np.abs(filter_weights).sum(axis=1, dtype=np.int64)
    scaled_sum_bound = (2.0 * sum_bounds * np.abs(scales)).max()
    if scaled_sum_bound >= _SCALED_SUM_LIMIT:
        raise UsageError(
            f"scale: with weights of shape {weights.shape}, a scaled sum could reach {scaled_sum_bound:.3g}, "
            "which exceeds the limit of 63 bits including the sign; use a smaller scale"
        )
    weight_sums = filter_weights.sum(axis=1, dtype=np.int64)
    offsets = bias - (quantization.input_zero + _UNSIGNED_SAMPLE_OFFSET) * weight_sums * scales
    weights_fit_int8 = int(weights.min()) in CHAR.interval and int(weights.max()) in CHAR.interval
    arithmetic = Arithmetic(
        CHAR, 1 if weights_fit_int8 else 2, INT if sum_bounds.max() in INT.interval else LONG
    )
    return arithmetic, np.stack([offsets, scales], axis=1)
