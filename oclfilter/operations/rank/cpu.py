"""The CPU kernel variants for minimum, median and maximum filters: the options of rank/cpu_*.cl."""

import math

import numpy as np

from ...codegen.conversion import get_premultiplied_type
from ...codegen.cpu_rows import CpuRowKernel, LineBufferSpec
from ...ir.dtypes import F32, U8, NDArray
from ...ir.kernel import Defines, Schedule, ScheduleSpace
from ...ir.target import Target
from .kernel import RankKernel, get_key_type
from .plan import RankPlan
from .sorting_networks import get_median_defines

# Window size limits of the unrolled networks. Larger ones build slowly, and for min and max also run slowly.
_MAX_MEDIAN_NETWORK_SIZE = 9
_MAX_ALPHA_MEDIAN_NETWORK_SIZE = 5
_MAX_MIN_MAX_NETWORK_SIZE = 7
_REGISTER_BITS = 256


def select_cpu_variant(plan: RankPlan, target: Target) -> RankKernel:
    if plan.alpha:
        return CpuGenericRank(plan, target)
    if plan.window_size <= (_MAX_MEDIAN_NETWORK_SIZE if plan.rank == "median" else _MAX_MIN_MAX_NETWORK_SIZE):
        return CpuSortingNetwork(plan, target)
    if plan.rank != "median":
        return CpuVanHerkMinMax(plan, target)
    return (CpuHistogramMedian if plan.input_type is U8 else CpuGenericRank)(plan, target)


class _CpuRankKernel(RankKernel, CpuRowKernel[RankPlan]):
    @property
    def _has_median_network(self) -> bool:
        max_size = _MAX_ALPHA_MEDIAN_NETWORK_SIZE if self.plan.alpha else _MAX_MEDIAN_NETWORK_SIZE
        return self.plan.rank == "median" and self.plan.window_size <= max_size

    @property
    def _key_bytes(self) -> int:
        return get_key_type(self.plan).dtype.itemsize

    def _make_key_line_spec(self, scratch_line_count: int) -> LineBufferSpec:
        """Integer samples are their own keys, so only f32 input needs converted lines."""
        is_raw = self.plan.input_type is not F32
        return LineBufferSpec(get_key_type(self.plan), is_raw, scratch_line_count * self._key_bytes)

    @property
    def schedule_space(self) -> ScheduleSpace:
        return super().schedule_space | ({"vector_width": (8, 16, 32)} if self.target.features else {})

    def get_default_schedule(self) -> Schedule:
        if not self.target.features:
            vector_width = 16
        elif self._has_median_network:  # a network uses every register, so each wire must fit in one
            vector_width = max(8, _REGISTER_BITS // get_key_type(self.plan).bits)
        else:
            vector_width = 32
        return {**super().get_default_schedule(), "vector_width": vector_width}

    def get_algorithm_defines(self) -> Defines:
        return get_median_defines(self.plan.window_size) if self._has_median_network else {}


class CpuSortingNetwork(_CpuRankKernel):
    """Ranks small windows with unrolled comparisons, sharing each reduced column between windows."""

    name = "sorting-network"
    algorithm_files = ("rank/cpu_sorting_network.cl",)

    @property
    def cycles_per_sample(self) -> float:
        operation_count = self.plan.window_size**3 / 3 if self._has_median_network else self.plan.window_size
        return operation_count * self._key_bytes / 32

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        return self._make_key_line_spec(self.plan.window_size if self._has_median_network else 1)


class CpuVanHerkMinMax(_CpuRankKernel):
    """Computes the minimum or maximum of large windows with the van Herk/Gil-Werman algorithm."""

    name = "van-herk"
    algorithm_files = ("rank/cpu_van_herk.cl",)

    @property
    def cycles_per_sample(self) -> float:
        return self._key_bytes / 2

    @property
    def strip_overhead_rows(self) -> float:
        return self.plan.window_size / 2

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        return self._make_key_line_spec(self.plan.window_size + 2)


class CpuHistogramMedian(_CpuRankKernel):
    """Computes the median of large windows of u8 with Perreault-Hebert column histograms."""

    name = "histogram"
    algorithm_files = ("rank/cpu_histogram.cl",)
    starts_with_vertical_pass = False
    cycles_per_sample = 40

    @property
    def strip_overhead_rows(self) -> float:
        return self.plan.window_size / 3

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        return self._make_key_line_spec(1 + 256)  # the median, and one byte per histogram bin

    def get_constants(self) -> NDArray:
        """A unit step, whose slices are the cumulative histograms of single samples."""
        return np.repeat(np.array([0, 1], np.int8), 256)


class CpuGenericRank(_CpuRankKernel):
    """Ranks each window independently. It handles alpha, and large medians of types other than u8."""

    name = "generic-rank"
    algorithm_files = "rank/cpu_generic_rank.cl", "rank/generic_rank.cl"
    starts_with_vertical_pass = False

    @property
    def cycles_per_sample(self) -> float:
        if self._has_median_network:
            operations_per_tap = self.plan.window_size
        else:
            operations_per_tap = 12 if self.plan.rank == "median" else 1
        return operations_per_tap * math.prod(self.plan.window_shape) * self._key_bytes / 32

    @property
    def line_buffer_spec(self) -> LineBufferSpec:
        if self.plan.alpha:
            return LineBufferSpec(get_premultiplied_type(self.plan), is_raw=False)
        return self._make_key_line_spec(0)
