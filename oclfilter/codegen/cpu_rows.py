"""The base class of the CPU kernels that use the loop nest in stencil/cpu_rows.cl.

It sizes the tiles and the scratch memory, and partitions the tiles among the cores.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

from ..ir.dtypes import CType
from ..ir.kernel import Defines, LaunchGeometry, Schedule, ScheduleSpace
from ..ir.launch import Launch
from ..ir.reduction import ReductionPlan
from ..ir.target import Target
from ..utils.integers import ceil_div, round_up
from .reduction_kernel import ReductionKernel

PAGE_BYTES, TAIL_BUFFER_BYTES = 4096, 128  # must match stencil/cpu_rows_store.cl
# These precede an algorithm's own files.
LINE_BUFFER_FILES = (
    "include/x86_cache.cl",
    "stencil/cpu_rows_line_buffer.cl",
    "stencil/cpu_rows_interface.cl",
)

_MAX_SCRATCH_BYTES = 2 << 30  # with the largest windows, this leaves some cores of a many-core CPU idle
_STRIP_OVERHEAD_THRESHOLD_ROWS = 16
_MIN_WINDOWS_PER_TILE = 4  # horizontally, if the vertical pass also processes the tile's halo columns
_MIN_TILE_SAMPLES = 512  # in a narrower tile, the overhead at the ends of each row outweighs the cache hits
_MIN_PARTITION_CYCLES = 22_000


class LineBufferSpec(NamedTuple):
    """An algorithm's input line format (see stencil/cpu_rows_line_buffer.cl) and scratch requirement."""

    operand_type: CType
    is_raw: bool  # the lines hold unconverted input samples
    scratch_bytes_per_sample: int = 0  # summed over all the algorithm's scratch lines
    operand_bias: int = 0
    rows_per_group: int = 1


class CpuRowKernel[PlanType: ReductionPlan](ReductionKernel[PlanType]):
    """A kernel that filters tiles row by row. Each subclass supplies one algorithm.

    Schedule entries:
        vector_width: lanes per SIMD vector.
        tile_kilobytes: target size of a tile's line buffers.
        partitions_per_core: work-items per CPU core.
    """

    min_bits = 16
    starts_with_vertical_pass = True

    def __init__(self, plan: PlanType, target: Target, schedule: Schedule | None = None) -> None:
        # The vertical pass runs first and reads the input directly, so only one line of sums is stored.
        super().__init__(plan.columns_first, target, schedule)

    @property
    @abstractmethod
    def algorithm_files(self) -> tuple[str, ...]:
        """The source files that implement stencil/cpu_rows_interface.cl, in dependency order."""

    @property
    @abstractmethod
    def line_buffer_spec(self) -> LineBufferSpec: ...

    @property
    @abstractmethod
    def cycles_per_sample(self) -> float:
        """The estimated CPU cycles per output sample."""

    @property
    def strip_overhead_rows(self) -> float:
        """The cost of starting a strip, as an equivalent number of output rows."""
        return min(self.plan.window_shape[0], _STRIP_OVERHEAD_THRESHOLD_ROWS)

    def get_algorithm_defines(self) -> Defines:
        return {}

    @property
    def variant_files(self) -> tuple[str, ...]:
        return *LINE_BUFFER_FILES, *self.algorithm_files, "stencil/cpu_rows_store.cl", "stencil/cpu_rows.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "vector_width": (16, 32) if self.target.features else (16,),
            "tile_kilobytes": (32, 128, 512, 2048),
            "partitions_per_core": (1, 2, 4, 8, 16),
        }

    def get_default_schedule(self) -> Schedule:
        return {
            "vector_width": max(self.schedule_space["vector_width"]),
            "tile_kilobytes": 512,
            "partitions_per_core": 4,
        }

    def get_variant_defines(self) -> Defines:
        spec = self.line_buffer_spec
        return self.get_algorithm_defines() | {
            "VECTOR_WIDTH": self.schedule["vector_width"],
            "OPERAND_TYPE": spec.operand_type.name,
            "OPERAND_BIAS": spec.operand_bias,
            "ROWS_PER_GROUP": spec.rows_per_group,
            "RAW_LINES": int(spec.is_raw),
            "COLUMNS_FIRST": int(self.starts_with_vertical_pass),
            "VNNI": int("vnni" in self.target.features),
        }

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        output, (window_height, window_width), spec = (
            geometry.output,
            self.plan.window_shape,
            self.line_buffer_spec,
        )
        line_type = self.plan.input_type.ctype if spec.is_raw else spec.operand_type
        line_count = window_height + spec.rows_per_group - 1
        column_bytes = line_count * line_type.dtype.itemsize + spec.scratch_bytes_per_sample
        tile_samples = max((self.schedule["tile_kilobytes"] << 10) // column_bytes, _MIN_TILE_SAMPLES)
        if self.starts_with_vertical_pass:
            tile_samples = max(tile_samples, _MIN_WINDOWS_PER_TILE * window_width * self.channel_count)
        tiles_per_strip = ceil_div(output.width * self.channel_count, tile_samples)
        tile_width = round_up(ceil_div(output.width, tiles_per_strip), self.schedule["vector_width"])
        tiles_per_strip = ceil_div(output.width, tile_width)
        line_pitch = round_up((tile_width + window_width) * self.channel_count, 64) + 64
        scratch_pages = ceil_div(line_pitch * column_bytes + TAIL_BUFFER_BYTES, PAGE_BYTES)
        partition_bytes = scratch_pages * PAGE_BYTES

        cycles = output.height * output.width * self.channel_count * max(self.cycles_per_sample, 1 / 3)
        partition_count = min(
            self.schedule["partitions_per_core"] * self.target.compute_units,
            math.ceil(cycles / _MIN_PARTITION_CYCLES),
        )
        partition_count = max(1, min(partition_count, _MAX_SCRATCH_BYTES // partition_bytes))
        strip_count = self._compute_strip_count(output.height, tiles_per_strip, partition_count)
        partition_count = min(partition_count, tiles_per_strip * strip_count)
        strip_height = ceil_div(output.height, strip_count)
        scalars = self.get_scalars(geometry, scratch_pages, line_pitch, tile_width, strip_height)
        return [Launch("filter_rows", partition_count, 1, scalars, partition_count * partition_bytes)]

    def _compute_strip_count(self, height: int, tiles_per_strip: int, partition_count: int) -> int:
        """Returns the fewest strips that balance the partitions, because each strip has a startup cost.

        If that cost is high, the count only balances the cores, unless the total overhead is negligible.
        """
        core_count, overhead_rows = self.target.compute_units, self.strip_overhead_rows
        strip_count = min(
            partition_count // math.gcd(partition_count, tiles_per_strip),
            math.ceil(height / (2 * overhead_rows)),
        )
        if overhead_rows <= _STRIP_OVERHEAD_THRESHOLD_ROWS:
            return strip_count
        core_balanced_count = core_count // math.gcd(core_count, tiles_per_strip)
        return min(strip_count, max(core_balanced_count, int(height / (32 * overhead_rows))))
