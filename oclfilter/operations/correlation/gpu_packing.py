"""Packs the first pass's weights for the dp4a, dp2a and mma instructions in `gpu_tiled_row_dot.cl`."""

from typing import NamedTuple

import numpy as np

from ...ir.dtypes import CHAR, SHORT, U8, CType, NDArray
from ...ir.kernel import Defines
from ...utils.integers import ceil_div
from .matrix import flatten_weights
from .plan import CorrelationPlan


class PackedWeights(NamedTuple):
    words: NDArray  # uint32, of shape (matrix rows, phases, sample words, weight words per sample word)
    mma_pair_count: int  # the pairs of lanes that use tensor cores

    @property
    def defines(self) -> Defines:
        _, phase_count, window_words, weight_words = self.words.shape
        return {
            "PACKED_WEIGHTS": ",".join(map(hex, self.words.ravel().tolist())),
            "PHASE_COUNT": phase_count,
            "WINDOW_WORDS": window_words,
            "WEIGHT_WORDS": weight_words,
            "MMA_PAIR_COUNT": self.mma_pair_count,
        }


def select_weight_type(plan: CorrelationPlan) -> CType | None:
    """Returns the type of the packed weights, or None if `plan` cannot use packed dot products."""
    if (
        plan.float_type
        or plan.alpha == "straight"
        or plan.get_sum_types()[0].bits > 32
        or plan.channel_count > 4
    ):
        return None
    for weight_type in (CHAR, SHORT) if plan.input_type is U8 else (CHAR,):
        if all(weight in weight_type.interval for weight in flatten_weights(plan.passes[0])):
            return weight_type
    return None


def pack_weights(plan: CorrelationPlan, weight_type: CType, mma_pair_count: int) -> PackedWeights:
    """Returns one copy of the first pass's weights per phase, shifted right by the phase index."""
    weights, window_width = plan.passes[0], plan.window_shape[1]
    samples_per_word = 4 // plan.input_type.dtype.itemsize
    # Adjacent pixels share their sample words if that needs no extra word. An mma pair always shares them.
    phase_count = 2 if mma_pair_count else (1, 2, 2, 4)[-window_width % samples_per_word]
    word_count = ceil_div(window_width + phase_count - 1, samples_per_word)
    shifted = np.zeros((len(weights), phase_count, word_count * samples_per_word), weight_type.dtype)
    for phase in range(phase_count):
        shifted[:, phase, phase : phase + window_width] = weights
    packed = np.zeros((len(weights), phase_count, word_count, 4), weight_type.dtype)
    packed[..., :samples_per_word] = shifted.reshape(*packed.shape[:3], samples_per_word)
    return PackedWeights(packed.view("<u4"), mma_pair_count)
