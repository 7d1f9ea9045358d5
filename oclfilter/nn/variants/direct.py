"""GPU direct convolution from global memory, for layers with few channels or few filters."""

import math

from ...ir.kernel import Defines, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...utils.integers import ceil_div, round_up
from .base import MAX_UNROLLED_TAPS, ForwardVariant, LayerVariant, compute_balanced_size
from .split_reduction import ReductionGrid, SplitReductionGradient

_MAX_REGISTER_SUMS = 128  # per work-item
_MAX_UNROLLED_MULTIPLIES = 512
_MIN_INTERLEAVED_GROUPS = 8  # one float from each fills a 32-byte memory sector


class _DirectVariant(LayerVariant):
    """Each work-item handles `filter_block` filters for a thread tile of `tile_rows` outputs in a column."""

    name = "direct"

    @property
    def tile_rows(self) -> int:
        return min(self.schedule["tile_rows"], self.problem.output_sizes[1])

    @property
    def thread_tile_count(self) -> int:
        height = self.problem.output_sizes[1]
        return self.problem.position_count // height * ceil_div(height, self.tile_rows)

    @property
    def filter_block_count(self) -> int:
        """The number of filter blocks in all groups."""
        return self.problem.group_count * ceil_div(self.problem.filter_count, self.filter_block)

    def select_tile_rows(self, max_tile_rows: int) -> int:
        """Balances the tiles of a short output. Tall outputs waste little, and share one build instead."""
        height = self.problem.output_sizes[1]
        return max_tile_rows if height > 8 * max_tile_rows else compute_balanced_size(height, max_tile_rows)

    def get_defines(self) -> Defines:
        return super().get_defines() | {
            "LOCAL_SIZE": self.schedule["local_size"],
            "TILE_ROWS": self.tile_rows,
        }


class DirectForward(_DirectVariant, ForwardVariant):
    variant_files = "work_group.cl", "thread_tile.cl", "thread_tile_sums.cl", "direct_forward.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "filter_block": (1, 2, 4, 8, 16),
            "tile_rows": (1, 2, 4, 7, 8, 14, 16),
            "local_size": self.target.local_sizes,
        }

    def get_default_schedule(self) -> Schedule:
        """Starts with a large tile, and halves it until there are enough work-items to occupy the device."""
        problem = self.problem
        filter_block = round_up(compute_balanced_size(problem.filter_count, 16), self.filter_block_multiple)
        tile_rows = min(16, _MAX_REGISTER_SUMS // 2 * 32 // self.arithmetic.sum_type.bits // filter_block)
        output_count = problem.position_count * problem.group_count * problem.filter_count
        min_work_items = self.target.full_occupancy_work_items // 4
        while filter_block * tile_rows > 4 and output_count < min_work_items * filter_block * tile_rows:
            if 2 * tile_rows > filter_block:
                tile_rows //= 2
            else:
                filter_block = ceil_div(filter_block, 2)
        return {
            "filter_block": filter_block,
            "tile_rows": self.select_tile_rows(tile_rows),
            "local_size": self.target.default_local_size,
        }

    def get_defines(self) -> Defines:
        return super().get_defines() | self.get_tap_block_defines(self.tile_rows, _MAX_UNROLLED_MULTIPLIES)

    @property
    def launch(self) -> Launch:
        local_size = self.schedule["local_size"]
        global_size = self.filter_block_count * round_up(self.thread_tile_count, local_size)
        return Launch("conv_forward", global_size, local_size, (), 0)


class DirectGradient(_DirectVariant, SplitReductionGradient):
    """Each work-item accumulates a patch of the window that is `patch_width` taps wide."""

    variant_files = "work_group.cl", "thread_tile.cl", "direct_gradient.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "filter_block": (1, 2, 4, 8, 16),
            "patch_width": (1, 2, 3, 4),
            "tile_rows": (2, 4, 8, 14),
            "local_size": self.target.local_sizes,
            "waves": (2, 4, 8, 16, 32),
        }

    def get_default_schedule(self) -> Schedule:
        patch_width = compute_balanced_size(self.problem.window_shape[2], 3)
        max_filter_block = min(8, _MAX_REGISTER_SUMS // (self._patch_height * patch_width + 1))
        filter_block = compute_balanced_size(self.problem.filter_count, max_filter_block)
        return {
            "filter_block": filter_block,
            "patch_width": patch_width,
            "tile_rows": self.select_tile_rows(8 if filter_block <= 4 else 4),
            "local_size": self.target.default_local_size,
            "waves": 8,
        }

    def get_defines(self) -> Defines:
        return super().get_defines() | {
            "TAP_BLOCK": self._patch_height,
            "PATCH_WIDTH": self.schedule["patch_width"],
            "ONE_SPLIT_PER_ITEM": int(self._has_one_split_per_item),
        }

    @property
    def terms_per_iteration(self) -> int:
        return self.tile_rows

    @property
    def grid(self) -> ReductionGrid:
        local_size = self.schedule["local_size"]
        patch_shape = 1, self._patch_height, self.schedule["patch_width"]
        patches_per_window = math.prod(map(ceil_div, self.problem.window_shape, patch_shape))
        patch_count = self.filter_block_count * self.problem.channel_count * patches_per_window
        if self._has_one_split_per_item:
            return ReductionGrid(local_size, patch_count / local_size, self.thread_tile_count)
        return ReductionGrid(local_size, patch_count, ceil_div(self.thread_tile_count, local_size))

    @property
    def _has_one_split_per_item(self) -> bool:
        return self.problem.channels_last and self.problem.group_count >= _MIN_INTERLEAVED_GROUPS

    @property
    def _patch_height(self) -> int:
        return compute_balanced_size(self.problem.window_shape[1], MAX_UNROLLED_TAPS)
