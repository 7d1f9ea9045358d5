"""GPU convolution tiled in local memory, for layers with a large window and few channels or few filters."""

import math
from abc import abstractmethod

from ...ir.kernel import Defines, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...utils.integers import ceil_div, round_up
from .base import MAX_UNROLLED_TAPS, ForwardVariant, LayerVariant, compute_balanced_size
from .split_reduction import ReductionGrid, SplitReductionGradient

_MAX_LOCAL_MEMORY_WORDS = 8 << 10  # 32 KiB, the minimum that OpenCL 1.2 guarantees
_WARP_SIZE = 32
_MIN_MULTIPLIES_PER_SAMPLE = 40  # fewer do not amortize the copy to local memory
_MIN_TILE_UTILIZATION = 0.7  # the fraction of the tiles' area that lies inside the output
_MAX_PRELOADED_ROWS = 48  # that a work-item holds in registers before storing them to local memory
_MAX_UNROLLED_MULTIPLIES = 1536  # more overflow the instruction cache


class _LocalMemoryVariant(LayerVariant):
    """A work-group's tile consists of `items_x` by `items_y` thread tiles of `tile_rows` outputs.

    The work-group has `filter_subgroups` subgroups, each of which handles `filter_block` filters.
    """

    name = "local-memory"

    @property
    @abstractmethod
    def local_size(self) -> int: ...

    @property
    @abstractmethod
    def local_memory_words(self) -> int: ...

    @property
    def is_valid(self) -> bool:
        input_height, input_width = self.input_tile_shape
        return (
            input_width <= self.local_size <= self.target.max_local_size
            and input_height <= self.local_size // input_width * _MAX_PRELOADED_ROWS
            and self.local_memory_words <= _MAX_LOCAL_MEMORY_WORDS
        )

    @property
    def is_default_candidate(self) -> bool:
        multiplies_per_sample = self.problem.filter_count * math.prod(self.problem.window_shape[1:])
        utilization = self.problem.position_count / (self.tile_count * math.prod(self.tile_shape))
        benefits_from_tiling = multiplies_per_sample >= _MIN_MULTIPLIES_PER_SAMPLE or self.uses_full_row_tiles
        return benefits_from_tiling and utilization >= _MIN_TILE_UTILIZATION

    @property
    def uses_full_row_tiles(self) -> bool:
        return False

    @property
    def tile_shape(self) -> tuple[int, int]:
        """The height and width of a work-group's output tile."""
        return self.schedule["items_y"] * self.schedule["tile_rows"], self.schedule["items_x"]

    @property
    def tile_count(self) -> int:
        tiles_per_image = math.prod(map(ceil_div, self.problem.output_sizes, (1, *self.tile_shape)))
        return self.problem.batch_size * tiles_per_image

    @property
    def input_tile_shape(self) -> tuple[int, int]:
        """The height and width of the input that one output tile reads, including its halo."""
        height, width = self.tile_shape
        return self.packed_y_axis.compute_span(height), self.problem.axes[2].compute_span(width)

    @property
    def input_tile_words(self) -> int:
        """The local memory that the input tile of one slice takes."""
        input_height, input_width = self.input_tile_shape
        return input_height * round_up(input_width, self.problem.axes[2].stride)

    @property
    def filter_tile_count(self) -> int:
        """The number of work-groups that cover the filters of all groups."""
        filters_per_tile = self.schedule["filter_subgroups"] * self.filter_block
        return self.problem.group_count * ceil_div(self.problem.filter_count, filters_per_tile)

    def get_defines(self) -> Defines:
        tile_sizes: Defines = {
            key.upper(): self.schedule[key] for key in ("tile_rows", "items_x", "items_y", "filter_subgroups")
        }
        return super().get_defines() | tile_sizes | {"TAP_BLOCK": 1, "LOCAL_SIZE": self.local_size}


class LocalMemoryForward(_LocalMemoryVariant, ForwardVariant):
    variant_files = (
        "work_group.cl",
        "thread_tile.cl",
        "thread_tile_sums.cl",
        "local_memory.cl",
        "local_memory_forward.cl",
    )

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "filter_block": (1, 4, 8, 16),
            "tile_rows": (4, 7, 8, 16),
            "filter_subgroups": (1, 2, 4),
            "items_x": (16, 32, 64),
            "items_y": (1, 2, 4, 8),
        }

    def get_default_schedule(self) -> Schedule:
        if self.uses_full_row_tiles:
            return {
                "filter_block": 1,
                "tile_rows": compute_balanced_size(ceil_div(self.problem.output_sizes[1], 4), 8),
                "filter_subgroups": 1,
                "items_x": 2 * _WARP_SIZE,
                "items_y": 4,
            }
        filter_count = self.problem.filter_count
        balanced_block = compute_balanced_size(filter_count, 12 if filter_count <= 12 else 8)
        filter_block = round_up(balanced_block, self.filter_block_multiple)
        subgroup_count = compute_balanced_size(ceil_div(filter_count, filter_block), 4)
        tile_rows = 16 if filter_block <= 4 else 8 if filter_block <= 8 else 4
        items_x = 16 if subgroup_count == 4 or tile_rows == 4 else 32
        return {
            "filter_block": filter_block,
            "tile_rows": tile_rows,
            "filter_subgroups": subgroup_count,
            "items_x": items_x,
            "items_y": 4 if tile_rows == 4 and subgroup_count == 1 else 128 // (items_x * subgroup_count),
        }

    @property
    def uses_full_row_tiles(self) -> bool:
        """A depthwise layer is memory-bound, so it is fastest when each tile is contiguous in memory."""
        problem = self.problem
        is_depthwise = problem.filter_count == problem.channel_count == 1
        is_planar_float = self.arithmetic.samples_per_word == 1 and not problem.channels_last
        return is_depthwise and is_planar_float and _WARP_SIZE < problem.output_sizes[2] <= 2 * _WARP_SIZE

    @property
    def local_size(self) -> int:
        return self.schedule["items_x"] * self.schedule["items_y"] * self.schedule["filter_subgroups"]

    @property
    def local_memory_words(self) -> int:
        tap_block_count = self.problem.window_shape[2] * ceil_div(self.tap_words_y, self.tap_block)
        weight_words = self.schedule["filter_subgroups"] * (tap_block_count * self.tap_block_words + 4)
        return self.input_tile_words + weight_words + 4

    def get_defines(self) -> Defines:
        tap_block_defines = self.get_tap_block_defines(self.schedule["tile_rows"], _MAX_UNROLLED_MULTIPLIES)
        return super().get_defines() | tap_block_defines

    @property
    def launch(self) -> Launch:
        global_size = self.tile_count * self.filter_tile_count * self.local_size
        return Launch("conv_forward", global_size, self.local_size, (), 0)


class LocalMemoryGradient(_LocalMemoryVariant, SplitReductionGradient):
    """Each work-item accumulates one window column of one slice, for one of `splits_per_group` splits."""

    variant_files = "work_group.cl", "thread_tile.cl", "local_memory.cl", "local_memory_gradient.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "tile_rows": (4, 8),
            "items_x": (8, 16, 32),
            "items_y": (1, 2),
            "filter_block": (4, 8, 16),
            "filter_subgroups": (1, 2, 4, 8),
            "splits_per_group": (1, 2, 4, 8, 16),
            "waves": (2, 3, 4, 6, 8),
        }

    def get_default_schedule(self) -> Schedule:
        filter_count = self.problem.filter_count
        filter_block = 4 * compute_balanced_size(ceil_div(filter_count, 4), 2 if filter_count > 16 else 1)
        subgroup_count = compute_balanced_size(ceil_div(filter_count, filter_block), 8)
        filters_per_tile = subgroup_count * filter_block
        items_x = 8 if filters_per_tile > 32 else 16 if filters_per_tile > 16 else 32
        log2_split_count = max(0, int(math.log2(192 / (subgroup_count * self._items_per_split))))
        return {
            "tile_rows": 8,
            "items_x": items_x,
            "items_y": 1,
            "filter_block": filter_block,
            "filter_subgroups": subgroup_count,
            "splits_per_group": min(items_x, 1 << log2_split_count),
            "waves": 4 if filter_block > 4 else 12,
        }

    @property
    def is_valid(self) -> bool:
        _, output_height, output_width = self.problem.output_sizes
        tile_height, tile_width = self.tile_shape
        return (
            super().is_valid
            and output_height >= tile_height
            and output_width >= tile_width
            and self.problem.window_shape[1] <= 2 * MAX_UNROLLED_TAPS
        )

    @property
    def local_size(self) -> int:
        items_per_subgroup = self._items_per_split * self.schedule["splits_per_group"]
        return round_up(items_per_subgroup * self.schedule["filter_subgroups"], _WARP_SIZE)

    @property
    def local_memory_words(self) -> int:
        filters_per_tile = self.schedule["filter_subgroups"] * self.filter_block
        gradient_words = filters_per_tile * (math.prod(self.tile_shape) + 1)
        slice_pitch = round_up(self.input_tile_words, 32) + 11  # SLICE_PITCH in local_memory_gradient.cl
        return (self._slice_block + 1) * slice_pitch + gradient_words + 4

    def get_defines(self) -> Defines:
        return super().get_defines() | {
            "SLICE_BLOCK": self._slice_block,
            "SPLITS_PER_GROUP": self.schedule["splits_per_group"],
        }

    @property
    def terms_per_iteration(self) -> int:
        return math.prod(self.tile_shape) // self.schedule["splits_per_group"]

    @property
    def grid(self) -> ReductionGrid:
        groups_per_range = self.filter_tile_count * ceil_div(self._slice_count, self._slice_block)
        return ReductionGrid(self.local_size, groups_per_range, self.tile_count)

    @property
    def split_count(self) -> int:
        return self.range_count * self.schedule["splits_per_group"]

    @property
    def _slice_count(self) -> int:
        return self.problem.channel_count * self.problem.window_shape[0]

    @property
    def _slice_block(self) -> int:
        """The number of slices that are in local memory at the same time."""
        return compute_balanced_size(self._slice_count, 4)

    @property
    def _items_per_split(self) -> int:
        """In each subgroup: one work-item for each window column of each slice, and one for the bias."""
        return self._slice_block * self.problem.window_shape[2] + 1
