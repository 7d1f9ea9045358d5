"""The constant buffer and the error bounds that the CPU and GPU FFT kernels share."""

import numpy as np

from ...ir.dtypes import F32, NDArray
from ...ir.kernel import Defines
from .plan import CorrelationPlan

MAX_FFT_SIZE = 256  # must match the kernels
MAX_CHANNELS = 64  # a block needs 1 MB per channel, or 2 MB with recomputation
RELATIVE_ERROR = 5e-13  # of a sum in doubles, relative to the largest sum that its block's samples could give
_FLOAT_TOLERANCE = 5e-6  # half of the documented tolerance


def can_use_fft(plan: CorrelationPlan) -> bool:
    """Returns whether `plan` is dense and the FFT is accurate enough for it.

    Rounding must recover integer sums exactly. Other errors must be far below one output unit, or be bounded
    by recomputation.
    """
    if not plan.float_type:
        is_accurate = plan.intervals[-1].magnitude * RELATIVE_ERROR < 1 / 4
    else:
        is_accurate = (
            needs_recomputation(plan) or plan.input_type.max_value * abs(plan.gain) * RELATIVE_ERROR < 1 / 64
        )
    return not plan.is_separable and is_accurate and plan.channel_count <= MAX_CHANNELS


def needs_recomputation(plan: CorrelationPlan) -> bool:
    """Returns whether small sums must be recomputed by direct correlation.

    With f32 input or output, the error must be small relative to the samples of each window.
    """
    return bool(plan.float_type) and F32 in (plan.input_type, plan.output_type)


def get_recompute_defines(plan: CorrelationPlan) -> Defines:
    return {
        "RECOMPUTE_SMALL_SUMS": int(needs_recomputation(plan)),
        "RECOMPUTE_THRESHOLD": plan.weight_l1_norm * RELATIVE_ERROR / _FLOAT_TOLERANCE,
    }


def build_fft_constants(plan: CorrelationPlan, packed_spectrum: NDArray) -> NDArray:
    """Concatenates the twiddle factors, `packed_spectrum` (doubles in the kernel's order) and the matrix."""
    twiddles = np.exp(-2j * np.pi * np.arange(MAX_FFT_SIZE) / MAX_FFT_SIZE)
    sections = [twiddles.view(np.float64), packed_spectrum, plan.passes[0]]
    return np.concatenate(sections, axis=None, dtype=np.float64)


def compute_spectrum(plan: CorrelationPlan, block_shape: tuple[int, int]) -> NDArray:
    """Returns the matrix's inverse DFT.

    That is the conjugate spectrum, as correlation requires, and it includes the 1/N normalization.
    """
    return np.fft.ifft2(np.array(plan.passes[0], np.float64), block_shape)
