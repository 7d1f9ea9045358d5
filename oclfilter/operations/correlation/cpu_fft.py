"""Overlap-save FFT correlation on the CPU: the options, constants and launch of correlation/cpu_fft.cl."""

import math

import numpy as np

from ...codegen.cpu_rows import LINE_BUFFER_FILES, PAGE_BYTES, TAIL_BUFFER_BYTES
from ...ir.dtypes import NDArray
from ...ir.kernel import Defines, LaunchGeometry, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...utils.integers import ceil_div
from .fft import (
    MAX_FFT_SIZE,
    build_fft_constants,
    compute_spectrum,
    get_recompute_defines,
    needs_recomputation,
)
from .kernel import CorrelationKernel

_VECTOR_WIDTH = 16


class CpuFft(CorrelationKernel):
    """Correlates with a large dense matrix.

    The schedule entries `block_rows` and `block_columns` are the FFT sizes.
    """

    name = "fft"
    min_bits = 32

    @property
    def cycles_per_sample(self) -> float:
        """The estimated CPU cycles per output sample."""
        return 11 * math.prod(
            fft_size / tile_size
            for fft_size, tile_size in zip(self._block_shape, self._tile_shape, strict=True)
        )

    @property
    def variant_files(self) -> tuple[str, ...]:
        return (
            *LINE_BUFFER_FILES,
            "correlation/cpu_fft_output.cl",
            "stencil/cpu_rows_store.cl",
            "correlation/cpu_fft_transform.cl",
            "correlation/cpu_fft_block.cl",
            "correlation/cpu_fft_recompute.cl",
            "correlation/cpu_fft.cl",
        )

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            name: tuple(fft_size for fft_size in (32, 64, 128, MAX_FFT_SIZE) if fft_size > window_size)
            for name, window_size in zip(("block_rows", "block_columns"), self.plan.window_shape, strict=True)
        }

    def get_default_schedule(self) -> Schedule:
        return {
            name: next((fft_size for fft_size in fft_sizes if fft_size >= 5 * window_size), MAX_FFT_SIZE)
            for (name, fft_sizes), window_size in zip(
                self.schedule_space.items(), self.plan.window_shape, strict=True
            )
        }

    def get_variant_defines(self) -> Defines:
        return get_recompute_defines(self.plan) | {
            "VECTOR_WIDTH": _VECTOR_WIDTH,
            "OPERAND_TYPE": "double",
            "OPERAND_BIAS": 0,
            "RAW_LINES": 0,
            "BLOCK_ROWS": self.schedule["block_rows"],
            "BLOCK_COLUMNS": self.schedule["block_columns"],
        }

    def get_constants(self) -> NDArray:
        block_shape = self._block_shape
        permutation = np.ix_(*map(_list_bit_reversed_indices, block_shape))
        spectrum = compute_spectrum(self.plan, block_shape)[permutation]
        # The kernel's axis order: group of four rows, column, real or imaginary part, row within the group.
        row_groups = np.array([spectrum.real, spectrum.imag]).reshape(2, -1, 4, block_shape[1])
        return build_fft_constants(self.plan, row_groups.transpose(1, 3, 0, 2))

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        output = geometry.output
        (block_rows, block_columns), (tile_height, tile_width) = self._block_shape, self._tile_shape
        block_count = ceil_div(output.height, 2 * tile_height) * ceil_div(output.width, tile_width)
        partition_count = min(self.target.compute_units, block_count)
        # Lines of doubles: the complex block with one padding row, four transposed rows, two line buffers.
        line_count = 2 * (block_rows + 1) + 2 * 4 + 2
        if needs_recomputation(self.plan):
            line_count += tile_height + block_rows  # a copy of the input
        line_bytes = 8 * (block_columns * self.channel_count + _VECTOR_WIDTH)
        scratch_pages = ceil_div(line_bytes * line_count + TAIL_BUFFER_BYTES, PAGE_BYTES)
        scalars = self.get_scalars(geometry, scratch_pages)
        scratch_bytes = partition_count * scratch_pages * PAGE_BYTES
        return [Launch("filter_fft", partition_count, 1, scalars, scratch_bytes)]

    @property
    def _block_shape(self) -> tuple[int, int]:
        return self.schedule["block_rows"], self.schedule["block_columns"]

    @property
    def _tile_shape(self) -> list[int]:
        """The height and width of each of a block's two output tiles."""
        return [
            fft_size - window_size + 1
            for fft_size, window_size in zip(self._block_shape, self.plan.window_shape, strict=True)
        ]


def _list_bit_reversed_indices(fft_size: int) -> list[int]:
    """Returns the bit-reversal permutation of range(fft_size)."""
    return [int(f"{index:0{fft_size.bit_length() - 1}b}"[::-1], 2) for index in range(fft_size)]
