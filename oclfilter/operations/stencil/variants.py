"""The generic stencil's CPU and GPU kernel variants."""

import math
from abc import abstractmethod

import numpy as np

from ...codegen.conversion import CONVERSION_FILES, get_image_defines
from ...ir.dtypes import CType, NDArray
from ...ir.kernel import Defines, ImageKernel, LaunchGeometry, Schedule, ScheduleSpace
from ...ir.launch import Launch
from ...utils.integers import ceil_div, round_up
from .plan import StencilPlan, get_float_ratio

_OPERATIONS_PER_CYCLE = 12
_MIN_PARTITION_OPERATIONS = 1 << 17  # less work does not amortize waking a thread
_MAX_SCRATCH_BYTES = 1 << 30
_MAX_LOCAL_BYTES = 32 << 10  # the minimum that OpenCL 1.2 guarantees
_GPU_TILE_WIDTH = 32  # one warp


class _StencilKernel(ImageKernel[StencilPlan]):
    loop_nest_file: str
    needs_exact_division = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.plan.name

    @property
    @abstractmethod
    def tile_width(self) -> int: ...

    @property
    @abstractmethod
    def line_pitch(self) -> int:
        """The values in one staged line."""

    @property
    def source_files(self) -> tuple[str, ...]:
        return *CONVERSION_FILES, "stencil/generic.cl", self.loop_nest_file, self.plan.source_file

    @property
    def work_type(self) -> CType:
        assert self.plan.float_type
        return self.plan.float_type

    @property
    def staged_value_count(self) -> int:
        """The size of a tile with its halo."""
        row_count = self.schedule["tile_height"] + self.plan.window_shape[0] - 1
        return row_count * len(self.plan.inputs) * self.channel_count * self.line_pitch

    def get_defines(self) -> Defines:
        plan = self.plan
        constants = {"OFFSET": float(plan.offset), "LN_2": math.log(2)}
        for prefix, conversion in (
            ("", (plan.gain, plan.shift)),
            ("UNFILTERED_", plan.unfiltered_conversion),
        ):
            names = f"{prefix}GAIN", f"{prefix}SHIFT", f"{prefix}SCALE"
            constants |= zip(names, get_float_ratio(*conversion), strict=True)
        return {
            **get_image_defines(plan, self.target),
            **{name: self.work_type.format_literal(value) for name, value in constants.items()},
            "DATA_TYPE": self.work_type.name,
            "WORK_TYPE": self.work_type.name,
            "PIXEL_FUNCTION": plan.pixel_function,
            "FLOAT_INPUT": int(plan.input_type.ctype.is_float),
            "INPUT_COUNT": len(plan.inputs),
            "OUTPUT_CHANNELS": plan.output.channel_count,
            "OPAQUE": plan.input_type.max_value,
            "OUTPUT_OPAQUE": plan.output_type.max_value,
            "CLAMP_TO_ALPHA": int(plan.clamps_to_alpha and plan.alpha == "premultiplied"),
            "HALO_TOP": plan.halo.before[0],
            "HALO_LEFT": plan.halo.before[1],
            "TILE_WIDTH": self.tile_width,
            "TILE_HEIGHT": self.schedule["tile_height"],
            "LINE_PITCH": self.line_pitch,
        }

    def get_constants(self) -> NDArray:
        return np.array(self.plan.parameters or [0], self.work_type.dtype)  # a buffer cannot be empty

    def get_stencil_scalars(self, geometry: LaunchGeometry) -> tuple[np.generic, ...]:
        """Returns the scalars of STENCIL_PARAMETERS."""
        inputs, output, anchor_y = geometry
        return (
            *(scalar for layout in inputs for scalar in (np.int64(layout.offset), np.int32(layout.pitch))),
            np.int64(output.offset),
            *map(np.int32, (*inputs[0][:2], *output[:3], anchor_y)),
            *self.get_border_scalars(),
        )

    def count_tiles(self, geometry: LaunchGeometry) -> int:
        output = geometry.output
        return ceil_div(output.height, self.schedule["tile_height"]) * ceil_div(output.width, self.tile_width)


class CpuStencil(_StencilKernel):
    """Schedule entries: `vector_width` in pixels, the tile's size, and work-items per core."""

    loop_nest_file = "stencil/generic_cpu.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {
            "vector_width": (8, 16, 32) if self.target.features else (8, 16),
            "tile_width": (128, 256, 512, 1024),
            "tile_height": (8, 32, 128),
            "partitions_per_core": (1, 4, 16),
        }

    def get_default_schedule(self) -> Schedule:
        is_pointwise = self.plan.window_shape == (1, 1)
        tile_width, tile_height = (1024, 8) if is_pointwise else (256, 32)
        return {
            "vector_width": 16,
            "tile_width": tile_width,
            "tile_height": tile_height,
            "partitions_per_core": 4,
        }

    @property
    def tile_width(self) -> int:
        return self.schedule["tile_width"]

    @property
    def line_pitch(self) -> int:
        return round_up(self.tile_width + self.plan.window_shape[1] - 1, 16)

    @property
    def cycles_per_sample(self) -> float:
        return 1 + self.plan.cost_per_sample / _OPERATIONS_PER_CYCLE

    def get_defines(self) -> Defines:
        return super().get_defines() | {"VECTOR_WIDTH": self.schedule["vector_width"]}

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        scratch_stride = self.staged_value_count + self.plan.output.channel_count * self.tile_width
        partition_bytes = scratch_stride * self.work_type.dtype.itemsize
        sample_count = geometry.output.height * geometry.output.width * self.channel_count
        partition_count = min(
            self.schedule["partitions_per_core"] * self.target.compute_units,
            self.count_tiles(geometry),
            ceil_div(sample_count * self.plan.cost_per_sample, _MIN_PARTITION_OPERATIONS),
            max(1, _MAX_SCRATCH_BYTES // partition_bytes),
        )
        scalars = *self.get_stencil_scalars(geometry), np.int64(scratch_stride)
        return [Launch("filter_stencil", partition_count, 1, scalars, partition_count * partition_bytes)]


class GpuStencil(_StencilKernel):
    """Schedule entries: the work-group's `local_size`, and its tile's height."""

    loop_nest_file = "stencil/generic_gpu.cl"

    @property
    def schedule_space(self) -> ScheduleSpace:
        return {"local_size": self.target.local_sizes, "tile_height": (8, 16, 32)}

    def get_default_schedule(self) -> Schedule:
        return {"local_size": max(self.target.local_sizes), "tile_height": 16}

    @property
    def tile_width(self) -> int:
        return _GPU_TILE_WIDTH

    @property
    def line_pitch(self) -> int:
        return self.tile_width + self.plan.window_shape[1] - 1

    def get_defines(self) -> Defines:
        fits_local_memory = self.staged_value_count * self.work_type.dtype.itemsize <= _MAX_LOCAL_BYTES
        return super().get_defines() | {
            "VECTOR_WIDTH": 1,
            "LOCAL_SIZE": self.schedule["local_size"],
            "USE_LOCAL_MEMORY": int(fits_local_memory and self.plan.window_shape != (1, 1)),
        }

    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]:
        local_size, scalars = self.schedule["local_size"], self.get_stencil_scalars(geometry)
        return [Launch("filter_stencil", self.count_tiles(geometry) * local_size, local_size, scalars, 0)]
