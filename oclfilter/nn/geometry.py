"""Tensor shapes of a convolution layer. `Axis` is the only definition of the output size formula."""

import math
from typing import NamedTuple

Dimensions = tuple[int, ...]

MAX_TENSOR_ELEMENTS = (1 << 31) - 1  # per launch, because the kernels index tensors with 32-bit ints


class Axis(NamedTuple):
    """Geometry of one spatial axis.

    Output `n` reads the input positions `n * stride + tap * dilation - pad_begin` for each `tap` in
    `range(tap_count)`. A negative pad crops the input.
    """

    input_size: int = 1
    tap_count: int = 1
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0
    pad_end: int = 0

    def compute_span(self, output_size: int) -> int:
        """Returns the length of the padded input range that `output_size` consecutive outputs read."""
        return (output_size - 1) * self.stride + (self.tap_count - 1) * self.dilation + 1

    @property
    def output_size(self) -> int:
        return (self.pad_begin + self.input_size + self.pad_end - self.compute_span(1)) // self.stride + 1

    def fit_pad_end(self, output_size: int) -> "Axis":
        """Returns a copy with the smallest `pad_end` that produces `output_size` outputs."""
        return self._replace(pad_end=self.compute_span(output_size) - self.pad_begin - self.input_size)

    def fit_input_size(self, output_size: int) -> "Axis":
        """Returns a copy with the smallest `input_size` that produces `output_size` outputs."""
        return self._replace(input_size=self.compute_span(output_size) - self.pad_begin - self.pad_end)

    def slice_output(self, output_slice: slice) -> tuple[slice, "Axis"]:
        """Returns the non-empty input slice that `output_slice` reads, and the axis restricted to both."""
        output_size = output_slice.stop - output_slice.start
        unclamped_start = output_slice.start * self.stride - self.pad_begin
        start = min(max(unclamped_start, 0), self.input_size - 1)
        stop = max(min(unclamped_start + self.compute_span(output_size), self.input_size), start + 1)
        sliced_axis = self._replace(input_size=stop - start, pad_begin=start - unclamped_start)
        return slice(start, stop), sliced_axis.fit_pad_end(output_size)


class Layer(NamedTuple):
    """Geometry of a layer for one input shape. `channel_count` and `filter_count` include all groups."""

    batch_size: int
    channel_count: int
    filter_count: int
    group_count: int
    axes: tuple[Axis, ...]
    channels_last: bool = False

    @property
    def input_shape(self) -> Dimensions:
        return self._make_shape(self.channel_count, [axis.input_size for axis in self.axes])

    @property
    def output_shape(self) -> Dimensions:
        return self._make_shape(self.filter_count, [axis.output_size for axis in self.axes])

    @property
    def weights_shape(self) -> Dimensions:
        channels_per_group = self.channel_count // self.group_count
        return self.filter_count, channels_per_group, *(axis.tap_count for axis in self.axes)

    @property
    def columns_shape(self) -> Dimensions:
        """The output shape of im2col."""
        column_length = self.channel_count * math.prod(axis.tap_count for axis in self.axes)
        return self._make_shape(column_length, [math.prod(axis.output_size for axis in self.axes)])

    @property
    def multiply_count(self) -> int:
        return math.prod(self.output_shape) * math.prod(self.weights_shape[1:])

    def slice_output(self, output_slice: slice) -> tuple[slice, "Layer"]:
        """Applies `Axis.slice_output` to the first spatial axis."""
        input_slice, sliced_axis = self.axes[0].slice_output(output_slice)
        return input_slice, self._replace(axes=(sliced_axis, *self.axes[1:]))

    def _make_shape(self, channel_count: int, spatial_shape: list[int]) -> Dimensions:
        if self.channels_last:
            return self.batch_size, *spatial_shape, channel_count
        return self.batch_size, channel_count, *spatial_shape


def compute_pitches(shape: Dimensions, channels_last: bool) -> Dimensions:
    """Returns the element pitches of a contiguous tensor as (image, channel, *spatial) in either layout."""
    pitches = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (pitches[0], pitches[-1], *pitches[1:-1]) if channels_last else tuple(pitches)
