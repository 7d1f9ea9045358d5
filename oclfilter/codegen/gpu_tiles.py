"""The base class of the GPU variants for small windows, which use the loop nest in `stencil/gpu_tiles.cl`."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..ir.dtypes import F32, U8, NDArray
from ..ir.kernel import Defines, LaunchGeometry, Schedule, ScheduleSpace
from ..ir.launch import Launch
from ..ir.reduction import ReductionPlan
from ..ir.target import Target
from ..utils.integers import ceil_div, round_up
from .reduction_kernel import ReductionKernel

WARP_SIZE = 32
BORDER_BATCH_ROWS = 8  # must match stencil/gpu_tiles_border.cl
MAX_REGISTERS = 176  # for the tile and the loaded rows; NVIDIA's limit is 255 per work-item
MAX_ROW_INSTRUCTIONS = 1300  # in the unrolled code for one tile row, which determines the build time
# A work-item processes the full window width, so two passes are faster for a larger separable window.
MAX_SEPARABLE_SIZE = 21
STRIP_ROW_CHOICES = (2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)


class LaneCost(NamedTuple):
    """The cost of one lane (column) of a tile. It is fractional if two lanes share a register."""

    register_count: float
    instruction_count: float  # per row


def list_vector_widths(plan: ReductionPlan, cost: LaneCost) -> tuple[int, ...]:
    """Returns the tile widths, in samples, within the register and instruction limits, widest first."""
    input_bytes, output_bytes = plan.input_type.dtype.itemsize, plan.output_type.dtype.itemsize
    return tuple(
        width
        for width in (chunk_bytes // output_bytes for chunk_bytes in (16, 8, 4))
        if width * cost.register_count + _count_window_samples(plan, width) * input_bytes // 2
        <= MAX_REGISTERS
        and width * cost.instruction_count <= MAX_ROW_INSTRUCTIONS
        and not (plan.alpha and width < plan.channel_count)
    )


def _count_window_samples(plan: ReductionPlan, vector_width: int) -> int:
    """Returns the number of samples in an input row that `vector_width` adjacent outputs depend on."""
    return vector_width + (plan.window_shape[1] - 1) * plan.channel_count


class GpuTileKernel[PlanType: ReductionPlan](ReductionKernel[PlanType]):
    """Register tiling: each work-item keeps a tile in registers and iterates over the rows of a strip.

    Schedule entries:
        local_size: work-items per work-group.
        vector_width: output samples per work-item and row.
        tensor_cores: 1 to use the `mma` instruction.
        preload_rows: input rows whose loads are in flight.
        prefetch_rows: cache prefetch distance, in rows after the preloaded rows.
        load_words: 32-bit words per load.
        strip_rows: maximum output rows per work-item.
    """

    min_bits = 32

    @classmethod
    def is_suitable(cls, plan: PlanType, target: Target) -> bool:
        prefers_two_passes = plan.is_separable and max(plan.window_shape) > MAX_SEPARABLE_SIZE
        return not prefers_two_passes and bool(cls.get_vector_widths(plan, target))

    @staticmethod
    @abstractmethod
    def get_vector_widths(plan: PlanType, target: Target) -> tuple[int, ...]:
        """Returns the valid values of `vector_width`, widest first; empty if the window is too large."""

    @property
    @abstractmethod
    def tile_files(self) -> tuple[str, ...]:
        """The kernel files that define `Tile` and its functions."""

    @abstractmethod
    def get_tile_defines(self) -> Defines:
        """Returns the macros that `tile_files` need."""

    @property
    @abstractmethod
    def operations_per_sample(self) -> int:
        """The number of multiplications or comparisons per output sample."""

    @property
    def strip_cost_divisor(self) -> int:
        """The arithmetic cost of a tile row that justifies one more strip row per halo row."""
        return 33

    @property
    def default_vector_width(self) -> int:
        return self.vector_widths[0]

    @property
    def supports_tensor_cores(self) -> bool:
        return False

    @property
    def prefers_tensor_cores(self) -> bool:
        return False

    @cached_property
    def vector_widths(self) -> tuple[int, ...]:
        return self.get_vector_widths(self.plan, self.target)

    @property
    def variant_files(self) -> tuple[str, ...]:
        return (
            "include/ptx.cl",
            "stencil/gpu_tiles_io.cl",
            *self.tile_files,
            "stencil/gpu_tiles_border.cl",
            "stencil/gpu_tiles.cl",
        )

    @cached_property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "local_size": self.target.local_sizes,
            "vector_width": self.vector_widths,
            "tensor_cores": (0, 1) if self.supports_tensor_cores else (0,),
            "preload_rows": (1, 2),
            "prefetch_rows": (1, 2, 4),
            "load_words": (1, 2, 4),
            "strip_rows": STRIP_ROW_CHOICES,
        }

    def get_default_schedule(self) -> Schedule:
        vector_width, uses_tensor_cores = self.default_vector_width, self.prefers_tensor_cores
        row_operations = vector_width * self.operations_per_sample
        max_strip_rows = self._estimate_strip_rows(row_operations)
        strip_rows = max(rows for rows in STRIP_ROW_CHOICES if rows <= max_strip_rows)
        alignment_bytes = self._get_alignment_samples(vector_width) * self._input_sample_bytes
        preloads_two_rows = self.plan.window_shape[0] > 3 and row_operations <= 256 and alignment_bytes < 16
        return {
            "local_size": self.target.default_local_size,
            "vector_width": vector_width,
            "tensor_cores": int(uses_tensor_cores),
            "preload_rows": 2 if preloads_two_rows else 1,
            "prefetch_rows": 4 if self.plan.input_type is U8 and 6 < strip_rows <= 16 else 2,
            "load_words": 1 if uses_tensor_cores else 4 if alignment_bytes >= 8 else 2,
            "strip_rows": strip_rows,
        }

    def _estimate_strip_rows(self, row_operations: int) -> float:
        """Returns the strip height that balances locality and redundant work. The constants fit an H100.

        Short strips give the highest memory bandwidth, because concurrent work-items access nearby rows.
        However, each strip recomputes its halo rows, which slows a compute-bound kernel.
        """
        halo_rows = self.plan.window_shape[0] - 1
        if self.plan.input_type is F32 and self.channel_count in (1, 4) and row_operations <= 100:
            return max(4, 2 * halo_rows, row_operations / 14)
        if halo_rows > 4:
            return max(64, 8 * halo_rows)
        row_cost = row_operations * min(2, self._input_sample_bytes)
        return max(4, halo_rows * max(3, row_cost / self.strip_cost_divisor))

    def get_variant_defines(self) -> Defines:
        schedule = self.schedule
        return self.get_tile_defines() | {
            "VECTOR_WIDTH": 1,  # the shared functions are scalar; the tile is an unrolled loop over lanes
            "LOCAL_SIZE": schedule["local_size"],
            "ALIGNMENT_SAMPLES": self._get_alignment_samples(schedule["vector_width"]),
            "TILE_WIDTH": schedule["vector_width"],
            "PRELOAD_ROWS": schedule["preload_rows"],
            "PREFETCH_ROWS": schedule["prefetch_rows"],
            "LOAD_WORDS": schedule["load_words"],
            "LOAD_COUNT": self._loaded_row_samples // self._samples_per_load,
            "TENSOR_CORES": int("mma" in self.target.features),
        }

    def get_constants(self) -> NDArray:
        """One loaded row of the constant border, as 32-bit words."""
        return np.resize(self.plan.border_pixel, self._loaded_row_samples).view(np.uint32)

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        input_layout, output_layout = geometry.input, geometry.output
        vector_width, local_size = self.schedule["vector_width"], self.schedule["local_size"]
        window_height, loaded_samples = self.plan.window_shape[0], self._loaded_row_samples
        chunk_count = ceil_div(output_layout.width * self.channel_count, vector_width)
        is_output_aligned = (output_layout.pitch | output_layout.offset) % vector_width == 0
        overlap = int("ptx" in self.target.features and not is_output_aligned)

        occupancy_rows = chunk_count * output_layout.height // self.target.full_occupancy_work_items
        strip_rows = min(
            self.schedule["strip_rows"], max(window_height, occupancy_rows), output_layout.height
        )
        # The kernel's row loop is unrolled by `preload_rows`, and has no remainder loop.
        strip_rows += -(strip_rows + window_height - 1) % self.schedule["preload_rows"]
        strip_count = ceil_div(output_layout.height, strip_rows)
        tile_count = (chunk_count + overlap) * strip_count

        # The loads of an interior chunk stay inside the input row, even after rounding down for alignment.
        anchor_samples = self.plan.anchor[1] * self.channel_count
        max_interior_x = input_layout.width * self.channel_count + anchor_samples - loaded_samples
        interior_start = round_up(anchor_samples + self._samples_per_load - 1, vector_width)
        interior_end = max(interior_start, round_up(max_interior_x + 1, vector_width))

        window_samples = _count_window_samples(self.plan, vector_width)
        gap_start = interior_start - vector_width + window_samples
        gap_length = max(0, interior_end - gap_start)
        border_pitch = round_up(
            chunk_count * vector_width + loaded_samples - gap_length,
            max(self._samples_per_load, self._get_alignment_samples(vector_width)),
        )
        border_rows = (strip_count + 1) * strip_rows + window_height + BORDER_BATCH_ROWS

        global_size = round_up(ceil_div(tile_count, WARP_SIZE - overlap) * WARP_SIZE, local_size)
        tile_arguments = tile_count, strip_rows, overlap
        border_arguments = interior_start, interior_end, border_pitch, gap_start, gap_length
        scalars = self.get_scalars(geometry, *tile_arguments, *border_arguments)
        scratch_bytes = border_rows * border_pitch * self._input_sample_bytes
        return [Launch("filter_tiles", global_size, local_size, scalars, scratch_bytes)]

    def _get_alignment_samples(self, vector_width: int) -> int:
        """Returns a sample count that divides the buffer offset of every window and every chunk."""
        return math.gcd(vector_width, self.channel_count if self.target.is_pixel_aligned else 1)

    @property
    def _input_sample_bytes(self) -> int:
        return self.plan.input_type.dtype.itemsize

    @property
    def _samples_per_load(self) -> int:
        return 4 * self.schedule["load_words"] // self._input_sample_bytes

    @property
    def _loaded_row_samples(self) -> int:
        """The number of samples that a work-item loads per row, including padding for alignment."""
        vector_width = self.schedule["vector_width"]
        max_misalignment = max(0, self._samples_per_load - self._get_alignment_samples(vector_width))
        window_samples = _count_window_samples(self.plan, vector_width)
        return round_up(window_samples + max_misalignment, self._samples_per_load)
