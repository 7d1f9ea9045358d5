"""Sample types, integer intervals and OpenCL C scalar types."""

from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import MatrixError

NDArray = np.ndarray[Any, np.dtype[Any]]
AlphaMode = Literal["straight", "premultiplied"]


class Interval(NamedTuple):
    """The closed integer interval [low, high], for range analysis."""

    low: int
    high: int

    def __contains__(self, value: Any) -> bool:
        return bool(self.low <= value <= self.high)

    def contains(self, other: "Interval") -> bool:
        return other.low in self and other.high in self

    def scale(self, factor: int) -> "Interval":
        return Interval(*sorted((self.low * factor, self.high * factor)))

    def shift(self, low: int, high: int | None = None) -> "Interval":
        """Adds the constant `low`, or the interval [low, high]."""
        return Interval(self.low + low, self.high + (low if high is None else high))

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)


class CType(NamedTuple):
    name: str
    dtype: np.dtype[Any]

    @property
    def bits(self) -> int:
        return self.dtype.itemsize * 8

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def interval(self) -> Interval:
        limits = np.iinfo(self.dtype)
        return Interval(limits.min, limits.max)

    def format_literal(self, value: float) -> str:
        """Returns `value` as an OpenCL C literal. Integers wrap around as the type's arithmetic does."""
        if self.is_float:
            return f"{self.dtype.type(value)}" + ("f" if self.bits == 32 else "")
        wrapped = (int(value) - self.interval.low) % (1 << self.bits) + self.interval.low
        return f"{wrapped}UL" if wrapped >> 63 == 1 else str(wrapped)


CHAR = CType("char", np.dtype("i1"))
UCHAR = CType("uchar", np.dtype("u1"))
SHORT = CType("short", np.dtype("i2"))
USHORT = CType("ushort", np.dtype("u2"))
INT = CType("int", np.dtype("i4"))
UINT = CType("uint", np.dtype("u4"))
LONG = CType("long", np.dtype("i8"))
ULONG = CType("ulong", np.dtype("u8"))
FLOAT = CType("float", np.dtype("f4"))
DOUBLE = CType("double", np.dtype("f8"))

SIGNED = {16: SHORT, 32: INT, 64: LONG}
UNSIGNED = {16: USHORT, 32: UINT, 64: ULONG}


def find_narrowest_type(*intervals: Interval, min_bits: int = 16) -> CType:
    """Returns the narrowest integer type that contains all `intervals`. Enforces the 63-bit limit."""
    for ctype in (USHORT, SHORT, INT, UINT, LONG):
        if ctype.bits >= min_bits and all(map(ctype.interval.contains, intervals)):
            return ctype
    bit_count = max(interval.magnitude for interval in intervals).bit_length()
    raise MatrixError(
        f"the matrix's sums or its scale need {bit_count} bits, which exceeds the limit of 63 bits; "
        "use smaller numbers"
    )


class SampleType(NamedTuple):
    """A value of --depth. `max_value` is full scale: white, and opaque alpha."""

    name: str
    ctype: CType
    max_value: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.ctype.dtype


U8 = SampleType("u8", UCHAR, 255)
S16 = SampleType("s16", SHORT, 32767)
U16 = SampleType("u16", USHORT, 65535)
F32 = SampleType("f32", FLOAT, 1)

SAMPLE_TYPE_BY_NAME = {sample_type.name: sample_type for sample_type in (U8, S16, U16, F32)}
SAMPLE_TYPE_BY_DTYPE = {sample_type.dtype: sample_type for sample_type in SAMPLE_TYPE_BY_NAME.values()}


class ArraySpec(NamedTuple):
    """The pixel format of an image. It has no width or height, so one kernel build serves every size."""

    sample_type: SampleType
    channel_count: int
    alpha: AlphaMode | None = None  # if set, the last channel is alpha
    # The value of white, if an earlier step converted the samples to s16 or f32 without rescaling them.
    inherited_white: int | None = None

    @property
    def white(self) -> int:
        return self.inherited_white or self.sample_type.max_value

    @property
    def color_count(self) -> int:
        return self.channel_count - 1 if self.alpha else self.channel_count
