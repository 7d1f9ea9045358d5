"""The im2col and col2im operations, for any number of spatial axes."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

from ..ir.dtypes import NDArray
from ..ir.kernel import to_build_options
from ..ir.launch import Launch, load_kernel_source
from ..utils.integers import round_up
from . import reference
from .device_weights import DeviceTensor
from .geometry import Dimensions, Layer, compute_pitches
from .operations import LayerOperation
from .variants.base import MAX_UNROLLED_TAPS, pack_int_struct

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice
    from ..runtime.opencl.stream import Stream

_GPU_ITEMS_PER_ROW = 16  # with more, short rows would leave most work-items idle


class Im2col(LayerOperation):
    """Copies the window of each output position into one column of a matrix."""

    kernel_name: ClassVar[str] = "im2col"

    @staticmethod
    def get_output_shapes(layer: Layer) -> list[Dimensions]:
        return [layer.columns_shape]

    def count_multiplies(self, layer: Layer) -> int:
        """Counts each element of the column matrix as one multiply, for the cost model."""
        return math.prod(layer.columns_shape)

    def compute_reference(self, layer: Layer, *arrays: NDArray) -> None:
        reference.compute_im2col(layer, *arrays)

    def count_rows(self, layer: Layer) -> int:
        """Returns the number of rows along the last spatial axis that the kernel writes."""
        return math.prod(layer.columns_shape) // layer.axes[-1].output_size

    def enqueue_kernels(
        self, device: "OpenCLDevice", stream: "Stream", layer: Layer, *tensors: DeviceTensor
    ) -> Any:
        input_sizes, tap_counts, strides, dilations, pads, _ = zip(*layer.axes, strict=True)
        tensor_pitches = compute_pitches(layer.input_shape, layer.channels_last)
        image_pitch, element_pitch, position_pitch = compute_pitches(layer.columns_shape, layer.channels_last)
        if layer.channels_last:
            channel_pitch, tap_pitch = 1, layer.channel_count
        else:
            channel_pitch, tap_pitch = element_pitch * math.prod(tap_counts), element_pitch
        items_per_row = 1 if device.target.kernel_family == "cpu" else _GPU_ITEMS_PER_ROW

        axis_lists = {"TAP_COUNTS": tap_counts, "STRIDES": strides, "DILATIONS": dilations}
        defines = {name: ",".join(map(str, values)) for name, values in axis_lists.items()} | {
            "AXIS_COUNT": len(tap_counts),
            "TENSOR_PITCH_X": tensor_pitches[-1],
            "MATRIX_PITCH_X": position_pitch,
            "ITEMS_PER_ROW": items_per_row,
            "TAP_LOOP_UNROLL": min(tap_counts[-1], MAX_UNROLLED_TAPS),
            "VECTOR_WIDTH": 1,
            "PORTABLE": 1,
        }
        source = load_kernel_source("include/types.cl") + load_kernel_source("nn/im2col.cl")
        program = device.get_program(stream.context, source, to_build_options(defines))

        geometry = pack_int_struct(
            layer.batch_size,
            layer.channel_count,
            *tensor_pitches[:2],
            image_pitch,
            channel_pitch,
            tap_pitch,
            *input_sizes,
            *(axis.output_size for axis in layer.axes),
            *pads,
        )
        buffers, offsets = zip(*tensors, strict=True)
        local_size = device.target.default_local_size
        global_size = round_up(self.count_rows(layer) * items_per_row, local_size)
        launch = Launch(self.kernel_name, global_size, local_size, (*offsets, geometry), 0)
        return stream.launch_kernel(program, launch, buffers)


class Col2im(Im2col):
    """The adjoint of `Im2col`: adds each element of the column matrix to its input position."""

    kernel_name = "col2im"

    @staticmethod
    def get_output_shapes(layer: Layer) -> list[Dimensions]:
        return [layer.input_shape]

    def compute_reference(self, layer: Layer, *arrays: NDArray) -> None:
        reference.compute_col2im(layer, *arrays)

    def count_rows(self, layer: Layer) -> int:
        return math.prod(layer.input_shape) // layer.axes[-1].input_size
