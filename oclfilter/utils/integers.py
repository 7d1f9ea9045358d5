"""Integer arithmetic for sizes and ranges."""

from fractions import Fraction

# Kernels index rows and row samples with 32-bit integers, which must also hold twice this length.
MAX_AXIS_LENGTH = 1 << 29


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def split_range(length: int, max_length: int) -> list[slice]:
    """Splits [0, length) into consecutive slices of at most `max_length`."""
    return [slice(start, min(start + max_length, length)) for start in range(0, length, max_length)]


def limit_ratio(value: Fraction, maximum: int) -> tuple[int, int]:
    """Approximates `value` by a numerator and a denominator of at most `maximum`. Needs value <= maximum."""
    if max(value.as_integer_ratio()) > maximum:
        value = value.limit_denominator(max(1, maximum // int(value + 1)))
    return value.as_integer_ratio()
