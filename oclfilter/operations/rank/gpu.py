"""The GPU variants of the rank filters: minimum, median and maximum."""

from ...codegen.gpu_columns import BATCH_ROW_CHOICES, GpuColumnKernel
from ...codegen.gpu_tiles import GpuTileKernel, LaneCost, list_vector_widths
from ...ir.dtypes import F32, U8, CType
from ...ir.kernel import Defines, LaunchGeometry, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...ir.target import Target
from ...utils.integers import ceil_div, round_up
from .kernel import RankKernel, get_key_type
from .plan import RankPlan
from .sorting_networks import get_median_defines

_MAX_GENERIC_NETWORK_SIZE = 5  # the generic kernel builds slowly with the network of a larger window
_MAX_U8_NETWORK_SIZE = 7  # the sorting network for a larger u8 median saves less time than its build takes


def select_gpu_variant(plan: RankPlan, target: Target) -> RankKernel:
    if plan.alpha:
        return GpuGenericRank(plan, target)
    if plan.rank == "median" and plan.input_type is U8 and plan.window_size > _MAX_U8_NETWORK_SIZE:
        return GpuHistogramMedian(plan, target)
    if GpuSortingNetwork.is_suitable(plan, target):
        return GpuSortingNetwork(plan, target)
    return (GpuGenericRank if plan.rank == "median" else GpuVanHerkMinMax)(plan, target)


class GpuSortingNetwork(RankKernel, GpuTileKernel[RankPlan]):
    """Register tiling for small windows: a sorting network for the median, a reduction for min and max."""

    name = "sorting-network"

    @staticmethod
    def get_vector_widths(plan: RankPlan, target: Target) -> tuple[int, ...]:
        window_size, value_words = plan.window_size, plan.get_sum_types(32)[-1].bits // 32
        registers_per_row = window_size if plan.rank == "median" else value_words
        lanes_per_key = 2 if _can_pack_keys(plan, target) else 1
        cost = LaneCost(
            register_count=window_size * registers_per_row / lanes_per_key,
            instruction_count=_estimate_comparisons(plan) * value_words / lanes_per_key,
        )
        return list_vector_widths(plan, cost)

    @property
    def tile_files(self) -> tuple[str, ...]:
        return ("rank/gpu_sorting_network.cl",)

    def get_tile_defines(self) -> Defines:
        network_defines = get_median_defines(self.plan.window_size) if self.plan.rank == "median" else {}
        return network_defines | {"PACKED_KEYS": int(_can_pack_keys(self.plan, self.target))}

    @property
    def operations_per_sample(self) -> int:
        return _estimate_comparisons(self.plan)


def _can_pack_keys(plan: RankPlan, target: Target) -> bool:
    """Returns whether two 16-bit keys can share a register. Portable kernels use `short2` for this."""
    has_packed_min_max = "packed_compare" in target.features or not target.features
    return has_packed_min_max and plan.skips_conversion and plan.input_type is not F32


def _estimate_comparisons(plan: RankPlan) -> int:
    """Returns the approximate number of min and max operations per output sample."""
    window_size = plan.window_size
    return 4 * window_size**3 // 5 if plan.rank == "median" else 2 * window_size


class GpuVanHerkMinMax(RankKernel, GpuColumnKernel[RankPlan]):
    """Minimum and maximum of large windows, by a van Herk/Gil-Werman pass along each axis."""

    name = "van-herk"
    column_file = "rank/gpu_van_herk.cl"

    @property
    def value_type(self) -> CType:
        return get_key_type(self.plan, self.min_bits)

    @property
    def intermediate_type(self) -> CType:
        return get_key_type(self.plan)

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {"batch_rows": tuple(rows for rows in BATCH_ROW_CHOICES if rows <= self.plan.window_size)}


class GpuHistogramMedian(RankKernel):
    """Large u8 medians, by Huang's sliding histogram.

    Schedule entries:
        local_size: work-items per work-group.
        strip_windows: the height of a strip, in multiples of the window size.
    """

    name = "histogram"
    min_bits = 32

    @property
    def variant_files(self) -> tuple[str, ...]:
        return ("rank/gpu_histogram.cl",)

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {"local_size": (min(32, self.target.max_local_size),), "strip_windows": (1, 2, 4, 8)}

    def get_default_schedule(self) -> Schedule:
        return {
            "local_size": self.schedule_space["local_size"][0],
            "strip_windows": 4 if self.plan.window_size < 30 else 2,
        }

    def get_variant_defines(self) -> Defines:
        return {"VECTOR_WIDTH": 1, "LOCAL_SIZE": self.schedule["local_size"]}

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        output, local_size = geometry.output, self.schedule["local_size"]
        strip_rows = self.schedule["strip_windows"] * self.plan.window_size
        global_size = round_up(
            ceil_div(output.height, strip_rows) * output.width * self.channel_count, local_size
        )
        return [
            Launch("histogram_median", global_size, local_size, self.get_scalars(geometry, strip_rows), 0)
        ]


class GpuGenericRank(RankKernel):
    """Any rank filter, including those with alpha. Each work-item computes one output sample."""

    name = "generic-rank"
    min_bits = 32

    @property
    def variant_files(self) -> tuple[str, ...]:
        return "rank/gpu_generic_window.cl", "rank/generic_rank.cl", "rank/gpu_generic.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {"local_size": self.target.local_sizes}

    def get_default_schedule(self) -> Schedule:
        return {"local_size": self.target.default_local_size}

    def get_variant_defines(self) -> Defines:
        window_size = self.plan.window_size
        uses_network = self.plan.rank == "median" and window_size <= _MAX_GENERIC_NETWORK_SIZE
        return {"VECTOR_WIDTH": 1} | (get_median_defines(window_size) if uses_network else {})

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        output, local_size = geometry.output, self.schedule["local_size"]
        global_size = round_up(output.height * output.width * self.channel_count, local_size)
        return [Launch("generic_rank", global_size, local_size, self.get_scalars(geometry), 0)]
