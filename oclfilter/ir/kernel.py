"""Kernel variants: source, build options and launches, all computed without a device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from .dtypes import NDArray
from .launch import Launch, load_kernel_source
from .plan import Plan
from .target import Target

Defines = dict[str, object]  # only numbers and fixed identifiers: user text never reaches the compiler
Schedule = Mapping[str, int]
ScheduleSpace = dict[str, tuple[int, ...]]

EXACT_DIVISION_OPTION = "-cl-fp32-correctly-rounded-divide-sqrt"

# The enum in include/borders.cl. The other modes use 0: `crop` reads nothing outside the image, and the
# executor overwrites the border region of `undefined`.
_BORDER_CODES = {"constant": 1, "reflect": 2, "reflect101": 3, "wrap": 4}


class BufferLayout(NamedTuple):
    """An image's position in a buffer. `pitch` and `offset` count samples."""

    height: int
    width: int
    pitch: int
    offset: int = 0


class LaunchGeometry(NamedTuple):
    inputs: tuple[BufferLayout, ...]  # all of the same height and width
    output: BufferLayout
    anchor_y: int  # the window of output row y starts at input row y - anchor_y

    @property
    def input(self) -> BufferLayout:
        return self.inputs[0]


class KernelVariant(ABC):
    """One implementation of an operation or a layer, with a schedule that the tuner can vary."""

    name: ClassVar[str]  # printed by -v
    schedule: Schedule

    @property
    @abstractmethod
    def source_files(self) -> tuple[str, ...]:
        """Paths under kernels/, in the order of concatenation."""

    @property
    @abstractmethod
    def schedule_space(self) -> ScheduleSpace:
        """The values that the tuner tries for each schedule entry."""

    @abstractmethod
    def get_default_schedule(self) -> Schedule: ...

    @abstractmethod
    def get_defines(self) -> Defines: ...

    @abstractmethod
    def with_schedule(self, schedule: Schedule) -> Self: ...

    @property
    def is_valid(self) -> bool:
        """Whether the variant can run with its schedule."""
        return True

    @property
    def source(self) -> str:
        return "\n".join(map(load_kernel_source, self.source_files))

    @cached_property
    def build_options(self) -> list[str]:
        return to_build_options(self.get_defines())

    @property
    def tuning_key(self) -> tuple[object, ...]:
        """Everything besides the device that a tuning result depends on."""
        return self.source, self.build_options


class ImageKernel[PlanType: Plan](KernelVariant):
    """A variant that runs a plan. Neither the variant nor its schedule changes an exact plan's output.

    Its kernels' buffer arguments are the inputs, the output, the constants and the scratch buffer.
    """

    def __init__(self, plan: PlanType, target: Target, schedule: Schedule | None = None) -> None:
        self.plan = plan
        self.channel_count = plan.channel_count
        self.target = target
        self.schedule = schedule or self.get_default_schedule()

    @abstractmethod
    def get_launches(self, geometry: LaunchGeometry) -> list[Launch]: ...

    def get_constants(self) -> NDArray:
        """Returns the content of the `constants` buffer, such as weights."""
        return np.zeros(1)

    @property
    def cycles_per_sample(self) -> float:
        """An estimate for one CPU core. Every variant of the CPU family implements it."""
        raise NotImplementedError

    def with_schedule(self, schedule: Schedule) -> Self:
        return type(self)(self.plan, self.target, schedule)

    @property
    def needs_exact_division(self) -> bool:
        return self.plan.output_type.ctype.is_float

    @cached_property
    def build_options(self) -> list[str]:
        options = to_build_options(self.get_defines())
        if self.needs_exact_division and self.target.has_exact_division:
            options.append(EXACT_DIVISION_OPTION)
        return options

    def get_scalars(self, geometry: LaunchGeometry, *variant_scalars: int) -> tuple[np.generic, ...]:
        """Returns the scalars of IMAGE_PARAMETERS in include/types.cl, followed by `variant_scalars`."""
        input, output = geometry.input, geometry.output
        return (
            *map(np.int64, (input.offset, output.offset)),
            *map(np.int32, (*input[:3], *output[:3], geometry.anchor_y)),
            *self.get_border_scalars(),
            *map(np.int32, variant_scalars),
        )

    def get_border_scalars(self) -> tuple[np.generic, np.generic]:
        """Returns the arguments `border_mode` and `border_value`."""
        border_value = self.plan.input_type.dtype.type(self.plan.options.border_value)
        return np.int32(_BORDER_CODES.get(self.plan.border, 0)), border_value


def to_build_options(defines: Mapping[str, object]) -> list[str]:
    return [f"-D{name}={value}" for name, value in defines.items()]
