"""The base class of the GPU variants for large windows, which use the loop nest `stencil/gpu_columns.cl`."""

from abc import abstractmethod
from typing import ClassVar

from ..ir.dtypes import CType
from ..ir.kernel import Defines, LaunchGeometry, Schedule, ScheduleSpace
from ..ir.launch import Launch
from ..ir.reduction import ReductionPlan
from ..utils.integers import ceil_div, round_up
from .reduction_kernel import ReductionKernel

BATCH_ROW_CHOICES = (2, 4, 8, 16)
_MAX_PACKED_CHANNELS = 4


class GpuColumnKernel[PlanType: ReductionPlan](ReductionKernel[PlanType]):
    """Each work-item filters one column. A separable filter takes a second pass over the transposed image.

    The schedule entry `batch_rows` is the number of consecutive outputs that share their loads.
    """

    min_bits = 32
    column_file: ClassVar[str]  # the kernel file that defines `filter_column`
    has_state: ClassVar[bool] = False  # whether `filter_column` keeps a running value between calls

    @property
    @abstractmethod
    def value_type(self) -> CType:
        """The type in which a pass computes."""

    @property
    @abstractmethod
    def intermediate_type(self) -> CType:
        """The type of the intermediate image between the two passes."""

    @property
    def plane_count(self) -> int:
        """The number of values that a pass computes per sample: TERM_COUNT in the kernel."""
        return 1

    @property
    def variant_files(self) -> tuple[str, ...]:
        return "stencil/gpu_columns_load.cl", self.column_file, "stencil/gpu_columns.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {"batch_rows": BATCH_ROW_CHOICES}

    def get_default_schedule(self) -> Schedule:
        return {"batch_rows": max(self.schedule_space["batch_rows"]) if self.value_type.bits <= 32 else 8}

    def get_variant_defines(self) -> Defines:
        return {
            "VECTOR_WIDTH": 1,
            "LOCAL_SIZE": self._local_size,
            "HAS_STATE": int(self.has_state),
            "PACKED_CHANNELS": self._packed_channels,
            "BLOCK_ROWS": self._block_rows,
            "BATCH_ROWS": self.schedule["batch_rows"],
            "VALUE_TYPE": self.value_type.name,
            "INTERMEDIATE_TYPE": self.intermediate_type.name,
        }

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        width, height = geometry.output.width, geometry.output.height
        window_height, window_width = self.plan.window_shape
        if not self.plan.is_separable:
            return [self._make_launch("vertical_pass", geometry, width, height, window_height, 0)]
        padded_width = geometry.input.width + 1  # the extra column holds the constant border
        intermediate_samples = padded_width * height * self.channel_count * self.plane_count
        scratch_bytes = intermediate_samples * self.intermediate_type.dtype.itemsize
        return [
            self._make_launch("vertical_pass", geometry, padded_width, height, window_height, scratch_bytes),
            self._make_launch("horizontal_pass", geometry, height, width, window_width, scratch_bytes),
        ]

    def _make_launch(
        self,
        kernel_name: str,
        geometry: LaunchGeometry,
        pixel_count: int,
        row_count: int,
        window_length: int,
        scratch_bytes: int,
    ) -> Launch:
        """Returns the launch of a pass that computes `row_count` rows of `pixel_count` pixels."""
        column_count = round_up(pixel_count * self.channel_count, self._local_size)
        strip_rows = self._block_rows
        if self.has_state:  # longer strips amortize the full window that initializes the state
            occupancy_rows = column_count * row_count // self.target.full_occupancy_work_items
            min_strip_rows = max(window_length // 4, min(4 * window_length, occupancy_rows), 1)
            strip_rows = round_up(min_strip_rows, self._block_rows)
        global_size = column_count * ceil_div(row_count, strip_rows)
        scalars = self.get_scalars(geometry, strip_rows)
        return Launch(kernel_name, global_size, self._local_size, scalars, scratch_bytes)

    @property
    def _packed_channels(self) -> int:
        return self.channel_count if self.channel_count <= _MAX_PACKED_CHANNELS else 1

    @property
    def _block_rows(self) -> int:
        """The height of the block in local memory. With `_local_size`, it keeps the block under 18 KB."""
        fits_one_word = self.value_type.bits * self.plane_count <= 32
        return 32 if fits_one_word and self.target.max_local_size >= 128 else 16

    @property
    def _local_size(self) -> int:
        return self._block_rows * (_MAX_PACKED_CHANNELS // self._packed_channels * self._packed_channels)
