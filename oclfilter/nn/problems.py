"""Lowers a layer to `ConvProblem`s: instances of the 3-D grouped correlation that the kernels implement.

A transposed convolution, which is also the input gradient, uses a polyphase decomposition. All output
positions of one phase (position modulo stride) use the same subset of taps, so no inserted zero is ever
multiplied. Either each phase is a separate problem, or one problem fuses several phases. Fused phases count
as additional filters, so they share their input loads.
"""

import math
from itertools import chain, product
from typing import NamedTuple

import numpy as np

from ..ir.dtypes import NDArray
from ..utils.integers import ceil_div
from .geometry import Axis, Dimensions, Layer, compute_pitches

DEEP_FILTER_THRESHOLD = 16  # filters per group at which additional filters barely improve throughput

# Limits on fusing phases that have different tap counts.
_MAX_FUSED_PHASES = 16  # one work-item accumulates all of them
_MAX_FUSED_TAPS = 150  # summed over the phases; taps are unrolled, and more take seconds to compile
_MAX_TAP_MASK_BITS = 63

_MISSING_TAP = -1


class AxisPhases(NamedTuple):
    """The phases that a problem computes along one axis.

    `tap_indices[phase][tap]` is the layer's tap index for that tap of `axis`, or `_MISSING_TAP`. Together
    the phases write `position_count` output positions, starting at `first_position`.
    """

    axis: Axis
    tap_indices: tuple[tuple[int, ...], ...]
    first_position: int
    position_count: int

    @classmethod
    def from_axis(cls, axis: Axis) -> "AxisPhases":
        """Returns a single phase that uses every tap of `axis` in order."""
        return cls(axis, (tuple(range(axis.tap_count)),), 0, axis.output_size)

    @property
    def phase_count(self) -> int:
        return len(self.tap_indices)

    @property
    def missing_tap_mask(self) -> int:
        """A bit mask over the flattened `tap_indices`, with a bit set for each missing tap."""
        return sum(1 << bit for bit, tap in enumerate(chain(*self.tap_indices)) if tap == _MISSING_TAP)

    @property
    def is_regular(self) -> bool:
        """Whether all phases have the same tap count and the same number of output positions."""
        return not self.missing_tap_mask and self.position_count % self.phase_count == 0


class ConvProblem(NamedTuple):
    """One grouped correlation over the axes (z, y, x), which is one kernel launch.

    `channel_count` and `filter_count` are per group. The pitches are ordered as in `compute_pitches`.
    `input_length` is the element count of the input, and `output_start` is the offset of the first output.
    """

    batch_size: int
    group_count: int
    channel_count: int
    filter_count: int
    phases: tuple[AxisPhases, ...]
    input_pitches: Dimensions
    output_pitches: Dimensions
    input_length: int
    channels_last: bool
    is_transposed: bool = False
    output_start: int = 0
    is_batch_last: bool = False

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(phases.axis for phases in self.phases)

    @property
    def window_shape(self) -> Dimensions:
        return tuple(axis.tap_count for axis in self.axes)

    @property
    def output_sizes(self) -> Dimensions:
        return tuple(axis.output_size for axis in self.axes)

    @property
    def position_count(self) -> int:
        """The number of outputs per filter, over the batch."""
        return self.batch_size * math.prod(self.output_sizes)

    @property
    def phase_counts(self) -> Dimensions:
        return tuple(phases.phase_count for phases in self.phases)

    @property
    def is_regular(self) -> bool:
        return all(phases.is_regular for phases in self.phases)

    @property
    def is_empty(self) -> bool:
        """Whether the input is empty, so that the problem only writes the bias."""
        return not self.axes[-1].input_size

    def with_batch_last(self) -> "ConvProblem":
        """Returns an equivalent problem with the batch as x. Requires no z axis and no fused phases."""

        def reorder_pitches(pitches: Dimensions) -> Dimensions:
            image_pitch, channel_pitch, _, y_pitch, x_pitch = pitches
            return self.batch_size * image_pitch, channel_pitch, y_pitch, x_pitch, image_pitch

        return self._replace(
            batch_size=1,
            phases=(*self.phases[1:], AxisPhases.from_axis(Axis(self.batch_size))),
            input_pitches=reorder_pitches(self.input_pitches),
            output_pitches=reorder_pitches(self.output_pitches),
            is_batch_last=True,
        )

    def select_weights(self, weights: NDArray) -> NDArray:
        """Returns this problem's part of the layer's `weights` as [group][filter][channel][z][y][x]."""
        shape = self.group_count, self.filter_count, self.channel_count, *self.window_shape
        if self.is_empty:
            return np.zeros(shape, weights.dtype)
        if not self.is_transposed:
            return weights.reshape(shape)
        kernel_shape = (*weights.shape[2:], 1) if self.is_batch_last else weights.shape[2:]
        grouped = weights.reshape(self.group_count, self.channel_count, -1, *(1, 1, *kernel_shape)[-3:])
        if any(phases.missing_tap_mask for phases in self.phases):
            grouped = np.pad(grouped, [(0, 0)] * 3 + [(0, 1)] * 3)  # `_MISSING_TAP` indexes these zeros
        for axis in (2, 1, 0):
            grouped = grouped.take(self.phases[axis].tap_indices, 3 + axis)
        # Each spatial axis is split into (phase, tap). The phase axes merge into the filter axis.
        return grouped.transpose(0, 2, 3, 5, 7, 1, 4, 6, 8).reshape(shape)


def make_forward_problem(layer: Layer) -> ConvProblem:
    problem = ConvProblem(
        batch_size=layer.batch_size,
        group_count=layer.group_count,
        channel_count=layer.channel_count // layer.group_count,
        filter_count=layer.filter_count // layer.group_count,
        phases=tuple(map(AxisPhases.from_axis, layer.axes)),
        input_pitches=compute_pitches(layer.input_shape, layer.channels_last),
        output_pitches=compute_pitches(layer.output_shape, layer.channels_last),
        input_length=math.prod(layer.input_shape),
        channels_last=layer.channels_last,
    )
    return _expand_to_three_axes(problem)


def make_transposed_problems(layer: Layer) -> list[ConvProblem]:
    """Returns the problems, in launch order, that map `layer.output_shape` to `layer.input_shape`."""
    template = ConvProblem(
        batch_size=layer.batch_size,
        group_count=layer.group_count,
        channel_count=layer.filter_count // layer.group_count,
        filter_count=layer.channel_count // layer.group_count,
        phases=(),
        input_pitches=compute_pitches(layer.output_shape, layer.channels_last),
        output_pitches=compute_pitches(layer.input_shape, layer.channels_last),
        input_length=math.prod(layer.output_shape),
        channels_last=layer.channels_last,
        is_transposed=True,
    )
    problems = []
    phases_by_axis = [_split_phases(axis) for axis in layer.axes]
    if any(
        len(phases) < min(axis.stride, axis.input_size)
        for phases, axis in zip(phases_by_axis, layer.axes, strict=True)
    ):
        # Some phases have no taps, so a problem with an empty input first fills the output with the bias.
        empty_axes = [Axis(input_size=0).fit_pad_end(axis.input_size) for axis in layer.axes]
        problems.append(
            template._replace(channel_count=1, phases=tuple(map(AxisPhases.from_axis, empty_axes)))
        )
    elif fused_phases := _fuse_phases(layer.axes[-2:], template.filter_count):
        phases_by_axis[-2:] = [[phases] for phases in fused_phases]

    spatial_pitches = template.output_pitches[2:]
    strided_pitches = (
        *template.output_pitches[:2],
        *(pitch * axis.stride for pitch, axis in zip(spatial_pitches, layer.axes, strict=True)),
    )
    for combination in product(*phases_by_axis):
        output_start = sum(
            phases.first_position * pitch for phases, pitch in zip(combination, spatial_pitches, strict=True)
        )
        problems.append(
            template._replace(
                filter_count=template.filter_count * math.prod(phases.phase_count for phases in combination),
                phases=combination,
                output_pitches=strided_pitches,
                output_start=output_start,
            )
        )
    return list(map(_expand_to_three_axes, problems))


def _split_phases(axis: Axis) -> list[AxisPhases]:
    """Returns one `AxisPhases` for each phase of the transposed `axis` that has taps and output positions."""
    divisor = math.gcd(axis.stride, axis.dilation)
    tap_step = axis.stride // divisor
    single_phases = []
    for last_tap in range(max(0, axis.tap_count - tap_step), axis.tap_count):
        pad_begin, first_position = divmod(last_tap * axis.dilation - axis.pad_begin, axis.stride)
        if position_count := len(range(first_position, axis.input_size, axis.stride)):
            tap_indices = tuple(range(last_tap, -1, -tap_step))
            phase_axis = Axis(
                axis.output_size, len(tap_indices), dilation=axis.dilation // divisor, pad_begin=pad_begin
            ).fit_pad_end(position_count)
            single_phases.append(AxisPhases(phase_axis, (tap_indices,), first_position, position_count))
    return single_phases


def _fuse_phases(axes: tuple[Axis, ...], filter_count: int) -> list[AxisPhases]:
    """Returns the fused phases of each of `axes`, or an empty list if separate problems are preferable."""
    if any(axis.dilation > 1 or axis.input_size < axis.stride for axis in axes):
        return []
    fused_phases = [_fuse_axis_phases(axis) for axis in axes]
    if all(phases.is_regular for phases in fused_phases):
        return fused_phases
    phase_count = math.prod(axis.stride for axis in axes)
    taps_per_phase = math.prod(phases.axis.tap_count for phases in fused_phases)
    is_within_limits = (
        phase_count <= _MAX_FUSED_PHASES
        and phase_count * taps_per_phase <= _MAX_FUSED_TAPS
        and all(phases.phase_count * phases.axis.tap_count <= _MAX_TAP_MASK_BITS for phases in fused_phases)
    )
    return fused_phases if is_within_limits and filter_count < DEEP_FILTER_THRESHOLD else []


def _fuse_axis_phases(axis: Axis) -> AxisPhases:
    """Aligns all phases of the transposed `axis` to one window, padding them with missing taps."""
    single_phases = sorted(_split_phases(axis), key=lambda phase: phase.first_position)
    pad_begin = max(phase.axis.pad_begin for phase in single_phases)
    aligned_taps = [
        (_MISSING_TAP,) * (pad_begin - phase.axis.pad_begin) + phase.tap_indices[0] for phase in single_phases
    ]
    tap_count = max(map(len, aligned_taps))
    tap_indices = tuple(taps + (_MISSING_TAP,) * (tap_count - len(taps)) for taps in aligned_taps)
    positions_per_phase = ceil_div(axis.input_size, axis.stride)
    fused_axis = Axis(axis.output_size, tap_count, pad_begin=pad_begin).fit_pad_end(positions_per_phase)
    return AxisPhases(fused_axis, tap_indices, 0, axis.input_size)


def _expand_to_three_axes(problem: ConvProblem) -> ConvProblem:
    """Adds the missing leading axes. A 1-D problem uses the batch as y, because tiles span several rows."""

    def move_batch_pitch_to_y(pitches: Dimensions) -> Dimensions:
        image_pitch, channel_pitch, x_pitch = pitches
        return problem.batch_size * image_pitch, channel_pitch, image_pitch, x_pitch

    def insert_z_pitch(pitches: Dimensions) -> Dimensions:
        return *pitches[:2], 0, *pitches[2:]

    if len(problem.phases) == 1:
        problem = problem._replace(
            batch_size=1,
            phases=(AxisPhases.from_axis(Axis(problem.batch_size)), *problem.phases),
            input_pitches=move_batch_pitch_to_y(problem.input_pitches),
            output_pitches=move_batch_pitch_to_y(problem.output_pitches),
        )
    if len(problem.phases) == 2:
        problem = problem._replace(
            phases=(AxisPhases.from_axis(Axis()), *problem.phases),
            input_pitches=insert_z_pitch(problem.input_pitches),
            output_pitches=insert_z_pitch(problem.output_pitches),
        )
    return problem
