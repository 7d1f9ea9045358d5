"""GPU convolution as an implicit GEMM (a tiled matrix product), for layers with many channels and filters."""

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.kernel import Defines, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...utils.integers import ceil_div
from .base import ForwardVariant, LayerVariant, pad_axis, split_axis
from .split_reduction import ReductionGrid, SplitReductionGradient

# In outputs per compute unit.
_SMALL_LAYER_THRESHOLD, _LARGE_LAYER_THRESHOLD = 2048, 20_000


class _ImplicitGemmVariant(LayerVariant):
    """Each tile size in the schedule sets the macro of the same name in implicit_gemm.cl."""

    name = "implicit-gemm"
    can_pack_rows = False

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "filter_block": (4, 8),
            "column_block": (4, 8),
            "items_y": (4, 8, 16),
            "items_x": (8, 16, 32),
            "tile_depth": (8, 16),
        }

    def get_defines(self) -> Defines:
        tile_sizes: Defines = {
            key.upper(): self.schedule[key] for key in ("column_block", "items_y", "items_x", "tile_depth")
        }
        return super().get_defines() | tile_sizes | {"LOCAL_SIZE": self.local_size}

    @property
    def is_valid(self) -> bool:
        return self.problem.is_regular and self.local_size <= self.target.max_local_size

    @property
    def local_size(self) -> int:
        return self.schedule["items_y"] * self.schedule["items_x"]

    def count_tiles(self, column_count: int) -> int:
        """Returns the number of work-group tiles in the products of all groups, each `column_count` wide."""
        schedule = self.schedule
        tiles_y = ceil_div(self.problem.filter_count, schedule["items_y"] * schedule["filter_block"])
        tiles_x = ceil_div(column_count, schedule["items_x"] * schedule["column_block"])
        return self.problem.group_count * tiles_y * tiles_x


class ImplicitGemmForward(_ImplicitGemmVariant, ForwardVariant):
    variant_files = "work_group.cl", "implicit_gemm.cl", "implicit_gemm_forward.cl"

    def get_default_schedule(self) -> Schedule:
        """Uses smaller tiles for smaller layers, so that each compute unit gets several."""
        problem = self.problem
        output_count = problem.position_count * problem.group_count * problem.filter_count
        outputs_per_unit = output_count // self.target.compute_units
        if outputs_per_unit < _SMALL_LAYER_THRESHOLD or self.arithmetic.sum_type.bits > 32:
            return {"filter_block": 4, "column_block": 4, "items_y": 8, "items_x": 16, "tile_depth": 16}
        is_large = outputs_per_unit > _LARGE_LAYER_THRESHOLD
        items_y = 16 if problem.filter_count % 128 == 0 and not is_large else 8
        return {
            "filter_block": 8 if problem.filter_count > 32 else 4,
            "column_block": 8 if is_large else 4,
            "items_y": items_y,
            "items_x": 128 // items_y,
            "tile_depth": 16 if self.arithmetic.weight_word_count == 1 else 8,
        }

    def pack_weights(self, weights: NDArray) -> NDArray:
        """Returns the layer's weights as [group][filter tile][term][filter][uint]."""
        words, tile_depth = self.pack_weight_words(weights), self.schedule["tile_depth"]
        channel_words_per_tap = 1 if self.channel_word_count % tile_depth else tile_depth
        tap_major = np.moveaxis(split_axis(words, 2, channel_words_per_tap), 3, -2)
        terms = pad_axis(tap_major.reshape(*words.shape[:2], -1, words.shape[-1]), 2, tile_depth)
        return split_axis(terms, 1, self.schedule["items_y"] * self.filter_block).swapaxes(2, 3).ravel()

    @property
    def launch(self) -> Launch:
        global_size = self.count_tiles(self.problem.position_count) * self.local_size
        return Launch("conv_forward", global_size, self.local_size, (), 0)


class ImplicitGemmGradient(_ImplicitGemmVariant, SplitReductionGradient):
    variant_files = "work_group.cl", "implicit_gemm.cl", "implicit_gemm_gradient.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return super().schedule_space | {"waves": (2, 4, 6, 8, 12)}

    def get_default_schedule(self) -> Schedule:
        return {
            "filter_block": 8 if self.problem.filter_count > 32 else 4,
            "column_block": 8,
            "items_y": 8,
            "items_x": 16 if self.weights_per_filter > 1024 else 8,
            "tile_depth": 16,
            "waves": 6,
        }

    @property
    def terms_per_iteration(self) -> int:
        return self.schedule["tile_depth"]

    @property
    def grid(self) -> ReductionGrid:
        return ReductionGrid(
            self.local_size,
            self.count_tiles(self.weights_per_filter),
            ceil_div(self.problem.position_count, self.schedule["tile_depth"]),
        )
