"""CPU convolution variants: register tiling over input that is packed one cache block at a time."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...ir.kernel import Defines, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...ir.target import Target
from ...utils.integers import ceil_div, round_up
from ..geometry import Axis
from ..problems import AxisPhases, ConvProblem
from ..quantization import Arithmetic
from .base import ForwardVariant, GradientVariant, LayerVariant, compute_balanced_size, pack_int_struct

# With a larger dilation, each tap gets its own packed row, and the samples between taps are not copied.
_MAX_DENSE_DILATION = 8
# The cost model treats every output taller than the threshold as this nominal height, so they share a build.
_TALL_OUTPUT_THRESHOLD, _NOMINAL_OUTPUT_HEIGHT = 16, 168
# Multiplies per input and per output sample that amortize a scalar gather and scatter.
_MIN_MULTIPLIES_PER_GATHER = 256
_MAX_BLOCK_COLUMNS = 1024
_MIN_MULTIPLIES_PER_PARTITION = 1 << 20  # fewer take less time than waking a thread
# A layer whose input and output together are larger uses software prefetch and non-temporal stores.
_STREAMING_THRESHOLD_BYTES = 24 << 20
# Enough vectors to amortize the horizontal sums of a gradient's cache block, and few enough for the L1 cache.
_GRADIENT_BLOCK_VECTORS = 128
_MAX_BLOCKS_PER_SPLIT = 256  # a longer float sum loses precision


class BlockShape(NamedTuple):
    """The `BlockShape` struct of cpu_packing.cl: the maximum size of a cache block and its packed input."""

    plane_count: int
    row_count: int
    column_count: int
    packed_row_count: int
    pitch: int


def select_vector_axis(problem: ConvProblem, target: Target) -> ConvProblem:
    """Returns `problem` vectorized over the batch if its rows fill vectors poorly and its sums are long."""
    vector_width = _get_vector_width(target)
    row_utilization, batch_utilization = (
        size / round_up(size, vector_width) for size in (problem.output_sizes[2], problem.batch_size)
    )
    can_move_batch_axis = (
        problem.phases[0] == AxisPhases.from_axis(Axis())
        and max(problem.phase_counts) == 1
        and not problem.is_empty
    )
    multiplies_per_sample = min(problem.channel_count, problem.filter_count) * math.prod(problem.window_shape)
    if (
        can_move_batch_axis
        and multiplies_per_sample >= _MIN_MULTIPLIES_PER_GATHER
        and batch_utilization > 1.4 * row_utilization
    ):
        return problem.with_batch_last()
    return problem


def _get_vector_width(target: Target) -> int:
    return 16 if "avx512" in target.features else 8


def _is_sparse(axis: Axis) -> bool:
    """Whether adjacent windows share few samples along `axis`."""
    return axis.stride >= axis.tap_count or axis.dilation > _MAX_DENSE_DILATION


class _CpuPackedVariant(LayerVariant):
    """Packs the input of each cache block into scratch memory: see cpu_packing.cl.

    In the schedule, `cache_kib` limits the size of the packed input, and `partitions_per_core` limits the
    number of work-items.
    """

    name = "cpu-packed"

    @property
    def vector_width(self) -> int:
        return _get_vector_width(self.target)

    @property
    def register_count(self) -> int:
        return 2 * self.vector_width

    @property
    def cache_words(self) -> int:
        return self.schedule["cache_kib"] << 8

    @property
    def max_partition_count(self) -> int:
        problem = self.problem
        output_count = problem.position_count * problem.group_count * problem.filter_count
        multiply_count = output_count * problem.channel_count * math.prod(problem.window_shape)
        return min(
            self.schedule["partitions_per_core"] * self.target.compute_units,
            ceil_div(multiply_count, _MIN_MULTIPLIES_PER_PARTITION),
        )

    def get_defines(self) -> Defines:
        return super().get_defines() | {
            "VECTOR_WIDTH": self.vector_width,
            "VNNI": int(self.vector_width == 16 and "vnni" in self.target.features),
            "SPARSE_Y": int(_is_sparse(self.packed_y_axis)),
            "SPARSE_X": int(_is_sparse(self.problem.axes[2])),
        }

    def make_block_shape(self, plane_count: int, row_count: int, column_count: int) -> BlockShape:
        y_axis, x_axis = self.packed_y_axis, self.problem.axes[2]
        packed_row_count = (
            row_count * y_axis.tap_count if _is_sparse(y_axis) else y_axis.compute_span(row_count)
        )
        halo_x = 0 if _is_sparse(x_axis) else (x_axis.compute_span(1) - 1) // x_axis.stride
        pitch = round_up(column_count + halo_x, self.vector_width)
        return BlockShape(plane_count, row_count, column_count, packed_row_count, pitch)

    def count_packed_words(self, shape: BlockShape) -> int:
        """Returns the size of a cache block's packed input for one channel word."""
        x_axis = self.problem.axes[2]
        phase_count = x_axis.tap_count if _is_sparse(x_axis) else x_axis.stride
        slice_count = shape.plane_count * self.problem.window_shape[0]
        return slice_count * shape.packed_row_count * phase_count * shape.pitch

    def count_cache_blocks(self, shape: BlockShape) -> int:
        depth, height, width = self.problem.output_sizes
        return math.prod(map(ceil_div, (self.problem.batch_size * depth, height, width), shape[:3]))

    def select_block_columns(self, max_columns: int) -> int:
        """Returns a balanced block width: a multiple of the vector width, or the full output width."""
        width, vector_width = self.problem.output_sizes[2], self.vector_width
        vector_count = compute_balanced_size(ceil_div(width, vector_width), max_columns // vector_width)
        return min(width, vector_width * vector_count)

    def make_launch(
        self, kernel_name: str, partition_count: int, shape: BlockShape, scratch_words: int, *int_args: int
    ) -> Launch:
        """Returns a launch with one work-item and at least `scratch_words` of scratch for each partition."""
        # The last vector load of a packed row may read past its end.
        partition_words = round_up(scratch_words + 2 * self.vector_width, 1024)
        scalars = pack_int_struct(*shape), np.int64(partition_words), *map(np.int32, int_args)
        return Launch(kernel_name, partition_count, 1, scalars, 4 * partition_count * partition_words)


class CpuForward(_CpuPackedVariant, ForwardVariant):
    """Accumulates a register tile of `filter_block` filters by `tile_rows` output rows by one vector."""

    variant_files = "cpu_packing.cl", "cpu_prefetch.cl", "cpu_forward.cl"

    def __init__(
        self, problem: ConvProblem, arithmetic: Arithmetic, target: Target, schedule: Schedule | None = None
    ) -> None:
        if arithmetic.samples_per_word > 1 and not {"avx512", "vnni"} <= target.features:
            # Without VNNI, x86's only byte multiply (vpmaddubsw) saturates, so use 16-bit weights.
            arithmetic = arithmetic._replace(weight_word_count=2)
        super().__init__(problem, arithmetic, target, schedule)

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "filter_block": (2, 4, 6, 8, 12),
            "tile_rows": (2, 3, 4, 5, 7),
            "cache_kib": (32, 128, 512),
            "partitions_per_core": (1, 4, 16),
        }

    def get_default_schedule(self) -> Schedule:
        """Selects the tile that fits in registers and wastes the fewest cycles on loads and unused sums."""
        filter_count, height = self.problem.filter_count, self.problem.output_sizes[1]
        if height > _TALL_OUTPUT_THRESHOLD:
            height = _NOMINAL_OUTPUT_HEIGHT
        # With 16-bit weights, each input word takes two registers, and its byte mask takes one.
        registers_per_word, mask_registers = (2, 1) if self.arithmetic.weight_word_count > 1 else (1, 0)
        registers_per_sum = self.arithmetic.sum_type.bits // 32

        def fits_registers(filter_block: int, tile_rows: int) -> bool:
            sum_registers = filter_block * tile_rows * registers_per_sum
            operand_registers = (tile_rows + 1) * registers_per_word + mask_registers
            reserved_registers = 1 if tile_rows > 1 else 0
            return sum_registers + operand_registers + reserved_registers <= self.register_count

        def estimate_cycles(tile: tuple[int, int]) -> float:
            filter_block, tile_rows = tile
            cycles_per_tile = max(filter_block * tile_rows + 1, 8) + (filter_block + 2 * tile_rows) / 4
            return ceil_div(filter_count, filter_block) * ceil_div(height, tile_rows) * cycles_per_tile

        multiple = self.filter_block_multiple
        tiles = [
            (filter_block, tile_rows)
            for filter_block in range(multiple, 25, multiple)
            for tile_rows in range(1, 15)
            if fits_registers(filter_block, tile_rows)
        ]
        filter_block, tile_rows = min(tiles, key=estimate_cycles, default=(multiple, 1))
        return {
            "filter_block": filter_block,
            "tile_rows": tile_rows,
            "cache_kib": 384,
            "partitions_per_core": 4,
        }

    def get_defines(self) -> Defines:
        tap_block_defines = self.get_tap_block_defines(self.schedule["tile_rows"], max_unrolled_multiplies=0)
        return super().get_defines() | tap_block_defines

    @cached_property
    def launch(self) -> Launch:
        problem, shape = self.problem, self._select_block_shape()
        partition_count = min(self.max_partition_count, self.count_cache_blocks(shape) * problem.group_count)
        scratch_words = self.channel_word_count * self.count_packed_words(shape)
        output_count = problem.position_count * problem.group_count * problem.filter_count
        total_bytes = (problem.input_length + output_count) * self.arithmetic.sample_type.dtype.itemsize
        exceeds_cache = total_bytes > _STREAMING_THRESHOLD_BYTES
        return self.make_launch("conv_forward", partition_count, shape, scratch_words, exceeds_cache)

    def _select_block_shape(self) -> BlockShape:
        """Returns the cache block that fits `cache_kib` and balances the load over the cores best."""
        problem, tile_rows, height = self.problem, self.schedule["tile_rows"], self.problem.output_sizes[1]
        tiles_y = ceil_div(height, tile_rows)

        def count_working_set_words(row_count: int, column_count: int) -> int:
            shape = self.make_block_shape(1, row_count, column_count)
            input_words = self.channel_word_count * self.count_packed_words(shape)
            if not problem.channels_last:
                return input_words
            # Interleaved channels share cache lines, so the input and output of every group must stay cached.
            return problem.group_count * (input_words + problem.filter_count * row_count * column_count)

        column_count = self.select_block_columns(_MAX_BLOCK_COLUMNS)
        window_height = 1 if _is_sparse(self.packed_y_axis) else self.packed_y_axis.compute_span(1)
        min_row_count = tile_rows * min(tiles_y, ceil_div(2 * window_height, tile_rows))
        while (
            column_count > self.vector_width
            and count_working_set_words(min_row_count, column_count) > self.cache_words
        ):
            column_count = self.select_block_columns(round_up(column_count // 2, self.vector_width))

        first_tile_words = count_working_set_words(tile_rows, column_count)
        extra_tile_words = count_working_set_words(2 * tile_rows, column_count) - first_tile_words
        max_tiles_per_block = min(1 + (self.cache_words - first_tile_words) // extra_tile_words, tiles_y)
        full_height_shape = self.make_block_shape(1, height, column_count)
        strip_count = problem.group_count * self.count_cache_blocks(full_height_shape)
        core_count = min(self.max_partition_count, self.target.compute_units)

        def estimate_makespan(tiles_per_block: int) -> int:
            """Returns the busiest core's time, if starting a cache block costs a quarter of a tile row."""
            block_count = strip_count * ceil_div(tiles_y, tiles_per_block)
            return ceil_div(block_count, core_count) * (4 * tiles_per_block + 1)

        tiles_per_block = min(range(1, max(1, max_tiles_per_block) + 1), key=estimate_makespan)
        return self.make_block_shape(1, tile_rows * tiles_per_block, column_count)


class CpuGradient(_CpuPackedVariant, GradientVariant):
    """Accumulates a register tile of `filter_block` filters by `weight_block` weights of each."""

    variant_files = "cpu_packing.cl", "cpu_prefetch.cl", "cpu_gradient.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "filter_block": (2, 3, 4, 6),
            "weight_block": (3, 4, 6, 9),
            "cache_kib": (64, 128, 512),
            "partitions_per_core": (1, 4, 16),
        }

    def get_default_schedule(self) -> Schedule:
        """Reserves one register for a tap's samples, and leaves one free or PoCL 7.2 spills the sums."""
        filter_block = compute_balanced_size(self.problem.filter_count, self.register_count // 16 + 2)
        max_weight_block = min(9, (self.register_count - 2) // filter_block - 1)
        return {
            "filter_block": filter_block,
            "weight_block": compute_balanced_size(self.weights_per_filter, max_weight_block),
            "cache_kib": 256,
            "partitions_per_core": 4,
        }

    def get_defines(self) -> Defines:
        return super().get_defines() | {"WEIGHT_BLOCK": self.schedule["weight_block"]}

    @cached_property
    def split_count(self) -> int:
        block_count = self.count_cache_blocks(self._block_shape)
        splits_for_parallelism = ceil_div(self.max_partition_count, self._tasks_per_split)
        splits_for_precision = ceil_div(block_count, _MAX_BLOCKS_PER_SPLIT)
        return min(block_count, max(splits_for_parallelism, splits_for_precision))

    @cached_property
    def launch(self) -> Launch:
        shape, channel_block, vector_width = self._block_shape, self._channel_block, self.vector_width
        vector_count = shape.plane_count * shape.row_count * ceil_div(shape.column_count, vector_width)
        # Each vector position has a gradient for each filter, and one input offset: see cpu_gradient.cl.
        gradient_words = vector_count * (self.schedule["filter_block"] * vector_width + 1) + vector_width
        scratch_words = gradient_words + channel_block * self.count_packed_words(shape)
        partition_count = min(self.max_partition_count, self.split_count * self._tasks_per_split)
        return self.make_launch(
            "conv_weight_gradient", partition_count, shape, scratch_words, self.split_count, channel_block
        )

    @cached_property
    def _block_shape(self) -> BlockShape:
        depth, height, _ = self.problem.output_sizes
        column_count = self.select_block_columns(
            self.vector_width * _GRADIENT_BLOCK_VECTORS // min(height, 4)
        )
        vectors_per_row = ceil_div(column_count, self.vector_width)
        row_count = compute_balanced_size(height, _GRADIENT_BLOCK_VECTORS // vectors_per_row)
        max_plane_count = _GRADIENT_BLOCK_VECTORS // (vectors_per_row * row_count)
        plane_count = compute_balanced_size(self.problem.batch_size * depth, max_plane_count)
        return self.make_block_shape(plane_count, row_count, column_count)

    @property
    def _channel_block(self) -> int:
        """The number of channels that are packed together."""
        max_channel_count = self.cache_words // self.count_packed_words(self._block_shape)
        return compute_balanced_size(self.problem.channel_count, max_channel_count)

    @property
    def _tasks_per_split(self) -> int:
        return self.problem.group_count * ceil_div(self.problem.channel_count, self._channel_block)
