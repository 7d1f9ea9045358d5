"""Correlation with a large dense matrix on a GPU, by overlap-save FFT."""

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.kernel import Defines, LaunchGeometry, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...utils.integers import ceil_div, split_range
from .fft import MAX_FFT_SIZE, build_fft_constants, compute_spectrum, get_recompute_defines
from .kernel import CorrelationKernel

# These must match gpu_fft.cl.
LOCAL_SIZE = 128
_RADIX = 16
_FFT_SIZE = MAX_FFT_SIZE

_COMPLEX_BYTES = 16
_KERNEL_NAMES = ("fft_columns", "fft_filter_rows", "inverse_fft_columns")


class GpuFft(CorrelationKernel):
    """Transforms blocks of the image in batches. A block takes 1 MB of scratch memory per channel.

    The schedule entry `batch_megabytes` is the scratch memory for one batch.
    """

    name = "fft"
    min_bits = 32

    @property
    def variant_files(self) -> tuple[str, ...]:
        return ("correlation/gpu_fft.cl",)

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {"batch_megabytes": (32, 64, 128)}

    def get_default_schedule(self) -> Schedule:
        return {"batch_megabytes": 64}

    def get_variant_defines(self) -> Defines:
        return get_recompute_defines(self.plan) | {"VECTOR_WIDTH": 1}

    def get_constants(self) -> NDArray:
        spectrum = compute_spectrum(self.plan, (_FFT_SIZE, _FFT_SIZE))
        return build_fft_constants(self.plan, spectrum.ravel().view(np.float64))

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        output = geometry.output
        tile_height, tile_width = (_FFT_SIZE - window_length + 1 for window_length in self.plan.window_shape)
        block_count = ceil_div(output.height, 2 * tile_height) * ceil_div(output.width, tile_width)
        batches = split_range(block_count, ceil_div(self.schedule["batch_megabytes"], self.channel_count))
        row_samples = _FFT_SIZE * self.channel_count
        block_bytes = (_FFT_SIZE + 1) * row_samples * _COMPLEX_BYTES
        return [
            Launch(
                kernel_name,
                (batch.stop - batch.start) * row_samples * _RADIX,
                LOCAL_SIZE,
                self.get_scalars(geometry, batch.start),
                batches[0].stop * block_bytes,
            )
            for batch in batches
            for kernel_name in _KERNEL_NAMES
        ]
