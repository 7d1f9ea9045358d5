"""Base classes of the convolution kernel variants: source, build options, launch and weight layout.

A variant needs no device. kernels/nn/layer.cl defines the terms used here: word, slice and tap block.
"""

import math
from abc import abstractmethod
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ...ir.dtypes import NDArray
from ...ir.kernel import Defines, KernelVariant, Schedule
from ...ir.launch import Launch
from ...ir.target import Target
from ...utils.integers import ceil_div, round_up
from ..geometry import Axis
from ..problems import ConvProblem
from ..quantization import Arithmetic

MAX_UNROLLED_TAPS = 12
_COMMON_FILES = "include/types.cl", "nn/layer.cl", "nn/blocked_sum.cl"


class LayerVariant(KernelVariant):
    """One kernel implementation of a `ConvProblem`, with a schedule.

    The variant and its schedule affect only the run time and the order of summation. Every schedule has
    the entry `filter_block`: the number of filters that a work-item accumulates together.
    """

    variant_files: ClassVar[tuple[str, ...]]  # in kernels/nn/
    can_pack_rows: ClassVar[bool] = False

    def __init__(
        self, problem: ConvProblem, arithmetic: Arithmetic, target: Target, schedule: Schedule | None = None
    ) -> None:
        self.problem = problem
        self.arithmetic = arithmetic
        self.target = target
        self.schedule = schedule or self.get_default_schedule()

    @property
    @abstractmethod
    def launch(self) -> Launch:
        """The kernel launch. Its `scalars` are the arguments that follow `geometry_argument`."""

    @property
    def is_default_candidate(self) -> bool:
        """Whether the variant is expected to be fast enough to select without tuning."""
        return True

    def with_schedule(self, schedule: Schedule) -> Self:
        return type(self)(self.problem, self.arithmetic, self.target, schedule)

    @property
    def source_files(self) -> tuple[str, ...]:
        return *_COMMON_FILES, *(f"nn/{name}" for name in self.variant_files)

    @property
    def tuning_key(self) -> tuple[object, ...]:
        """Includes the tensor sizes, because they determine a tile's occupancy."""
        return *super().tuning_key, self.problem

    def get_defines(self) -> Defines:
        """Returns the macros that layer.cl needs. Each subclass extends the result of `super()`."""
        problem, arithmetic = self.problem, self.arithmetic
        defines: Defines = {
            "GROUP_COUNT": problem.group_count,
            "CHANNEL_COUNT": problem.channel_count,
            "FILTER_COUNT": problem.filter_count,
        }
        for axis_name, axis in zip("ZYX", problem.axes, strict=True):
            defines[f"TAPS_{axis_name}"] = axis.tap_count
            defines[f"STRIDE_{axis_name}"] = axis.stride
            defines[f"DILATION_{axis_name}"] = axis.dilation if axis.tap_count > 1 else 1
        for axis_name, phases in zip("YX", problem.phases[1:], strict=True):
            defines[f"PHASE_COUNT_{axis_name}"] = phases.phase_count
            defines[f"MISSING_TAP_MASK_{axis_name}"] = phases.missing_tap_mask
        z_axis = problem.axes[0]
        is_2d = z_axis.input_size == z_axis.tap_count == 1 and z_axis.pad_begin == z_axis.pad_end == 0
        return defines | {
            "FILTER_BLOCK": self.filter_block,
            "IS_2D": int(is_2d),
            "INPUT_PITCH_X": problem.input_pitches[-1],
            "OUTPUT_PITCH_X": problem.output_pitches[-1],
            "CHANNELS_LAST": int(problem.channels_last),
            "SAMPLE_TYPE": arithmetic.sample_type.name,
            "SAMPLES_PER_WORD": arithmetic.samples_per_word,
            "PACKS_ROWS": int(self.rows_per_word > 1),
            "WEIGHT_WORD_COUNT": arithmetic.weight_word_count,
            "SUM_TYPE": arithmetic.sum_type.name,
            "PORTABLE": int(not self.target.features),
            "VECTOR_WIDTH": 1,
        }

    @property
    def geometry_argument(self) -> np.void:
        """The `LayerGeometry` struct of layer.cl."""
        problem = self.problem
        return pack_int_struct(
            *problem.input_pitches[:-1],
            *problem.output_pitches[:-1],
            *(axis.input_size for axis in problem.axes),
            *problem.output_sizes,
            *(axis.pad_begin for axis in problem.axes),
            *(phases.position_count for phases in problem.phases),
            problem.batch_size,
            problem.input_length,
            problem.output_start,
        )

    @property
    def filter_block(self) -> int:
        return round_up(self.schedule["filter_block"], self.filter_block_multiple)

    @property
    def filter_block_multiple(self) -> int:
        """Phases with different taps must share a filter block, so their taps are known at build time."""
        has_missing_taps = any(phases.missing_tap_mask for phases in self.problem.phases)
        return math.prod(self.problem.phase_counts) if has_missing_taps else 1

    @property
    def rows_per_word(self) -> int:
        """A word packs vertically adjacent int8 taps instead of channels if that takes fewer words."""
        samples_per_word = self.arithmetic.samples_per_word
        channel_count, window_height = self.problem.channel_count, self.problem.window_shape[1]
        row_packed_words = channel_count * ceil_div(window_height, samples_per_word)
        channel_packed_words = ceil_div(channel_count, samples_per_word) * window_height
        return samples_per_word if self.can_pack_rows and row_packed_words < channel_packed_words else 1

    @property
    def channel_word_count(self) -> int:
        return ceil_div(self.problem.channel_count * self.rows_per_word, self.arithmetic.samples_per_word)

    @property
    def tap_words_y(self) -> int:
        """The number of words in one column of the window."""
        return ceil_div(self.problem.window_shape[1], self.rows_per_word)

    @property
    def packed_y_axis(self) -> Axis:
        """The vertical axis with one tap for each word."""
        y_axis = self.problem.axes[1]
        return y_axis._replace(tap_count=self.tap_words_y, dilation=y_axis.dilation * self.rows_per_word)


class ForwardVariant(LayerVariant):
    """Computes the output of a `ConvProblem`."""

    can_pack_rows = True

    @property
    def tap_block(self) -> int:
        """The number of consecutive words of a window column that the kernel unrolls."""
        return compute_balanced_size(self.tap_words_y, MAX_UNROLLED_TAPS // self.rows_per_word)

    @property
    def tap_block_words(self) -> int:
        """The number of uints that hold the weights of one tap block for one filter block."""
        return round_up(self.tap_block * self.filter_block * self.arithmetic.weight_word_count, 4)

    def get_tap_block_defines(self, tile_rows: int, max_unrolled_multiplies: int) -> Defines:
        """Returns the macros of the loop over a slice's tap blocks.

        That loop is unrolled if it has at most `max_unrolled_multiplies`, or if a phase has missing taps.
        """
        tap_block_count = self.problem.window_shape[2] * ceil_div(self.tap_words_y, self.tap_block)
        multiply_count = tap_block_count * self.tap_block * self.filter_block * tile_rows
        is_unrolled = self.filter_block_multiple > 1 or multiply_count <= max_unrolled_multiplies
        return {
            "TILE_ROWS": tile_rows,
            "TAP_BLOCK": self.tap_block,
            "TAP_BLOCK_WORDS": self.tap_block_words,
            "TAP_LOOP_UNROLL": tap_block_count if is_unrolled else 1,
        }

    def pack_weights(self, weights: NDArray) -> NDArray:
        """Returns the layer's weights in the kernel's layout, as uints whose count is a multiple of 4.

        The default layout is [group][filter block][slice][i][tap block][tap word][filter][uint].
        """
        words = self.pack_weight_words(weights)
        blocks = split_axis(split_axis(words, 4, self.tap_block), 1, self.filter_block)
        tap_blocks = blocks.transpose(0, 1, 3, 4, 7, 5, 6, 2, 8)
        return pad_axis(tap_blocks.reshape(-1, math.prod(tap_blocks.shape[-3:])), 1, 4).ravel()

    def pack_weight_words(self, weights: NDArray) -> NDArray:
        """Returns the layer's weights as [group][filter][channel word][k][tap word][i][uint]."""
        axis = 4 if self.rows_per_word > 1 else 2
        grouped = split_axis(self.problem.select_weights(weights), axis, self.arithmetic.samples_per_word)
        return self.arithmetic.pack_words(np.moveaxis(grouped, axis + 1, -1))


class GradientVariant(LayerVariant):
    """Computes partial weight and bias gradients, which the kernel `reduce_partial_gradients` adds up."""

    @property
    @abstractmethod
    def split_count(self) -> int:
        """The number of partial gradients. Each covers one split: a disjoint set of output positions."""

    @cached_property
    def weights_per_filter(self) -> int:
        return self.problem.channel_count * math.prod(self.problem.window_shape)


def pack_int_struct(*values: int) -> np.void:
    """Returns a kernel argument for a struct whose fields are all ints."""
    return np.void(np.array(values, np.int32).tobytes())


def compute_balanced_size(count: int, max_size: int) -> int:
    """Returns the smallest size that divides `count` into as few parts as `max_size` does."""
    return ceil_div(count, ceil_div(count, max(max_size, 1)))


def pad_axis(array: NDArray, axis: int, multiple: int) -> NDArray:
    """Appends zeros along `axis` until its length is divisible by `multiple`."""
    if not (pad_length := -array.shape[axis] % multiple):
        return array
    zeros = np.zeros((*array.shape[:axis], pad_length, *array.shape[axis + 1 :]), array.dtype)
    return np.concatenate([array, zeros], axis)


def split_axis(array: NDArray, axis: int, inner_size: int) -> NDArray:
    """Zero-pads `axis` and reshapes it into two axes, the second of length `inner_size`."""
    padded = pad_axis(array, axis, inner_size)
    return padded.reshape(*array.shape[:axis], -1, inner_size, *array.shape[axis + 1 :])
