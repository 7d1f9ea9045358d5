"""Parsing and validation of the file options, shared by the command line and the Python API."""

import operator
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ..errors import UsageError

MAX_PIXELS = 1 << 30
DEFAULT_QUALITY = 92

_INTEGER_RANGES = {"quality": (1, 100), "compression": (0, 9), "frame": (0, None), "max_pixels": (1, None)}


@dataclass(frozen=True)
class FileOptions:
    strip: bool = False  # whether to drop all metadata
    quality: int | None = None
    compression: int | None = None
    background: tuple[int, ...] | None = None  # 8-bit sRGB
    frame: int | None = None
    max_pixels: int | None = None

    @property
    def pixel_limit(self) -> int:
        """The maximum pixel count of a file that is decoded into memory rather than streamed."""
        return self.max_pixels or MAX_PIXELS


FILE_OPTION_NAMES = tuple(field.name for field in fields(FileOptions))


def parse_file_options(keywords: Mapping[str, object]) -> FileOptions:
    """Validates `keywords`. A value of None selects the default."""
    return FileOptions(
        **{name: _parse_option(name, value) for name, value in keywords.items() if value is not None}
    )


def _parse_option(name: str, value: Any) -> Any:
    if name == "strip":
        return bool(value)
    if name == "background":
        return _parse_background(value)
    # The error message states the default limit as 2^30, so that notation is accepted too.
    if name == "max_pixels" and (match := re.fullmatch(r"2\^(\d\d?)", str(value))):
        return 1 << int(match[1])
    return parse_integer(name, value, *_INTEGER_RANGES[name])


def parse_integer(name: str, value: Any, minimum: int, maximum: int | None) -> int:
    """Converts an integer or a decimal string, and checks it against the inclusive range."""
    try:
        number = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        number = minimum - 1
    if isinstance(value, bool) or not minimum <= number <= (maximum or number):
        valid_range = f"from {minimum} to {maximum}" if maximum else f"of at least {minimum}"
        label = name.replace("_", " ")
        raise UsageError(f"{label}: expected an integer {valid_range}, got {reprlib.repr(value)}")
    return number


def _parse_background(value: object) -> tuple[int, ...]:
    from PIL import ImageColor

    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value).replace(" ", "")
    if re.fullmatch("[0-9a-fA-F]{6}", text):  # the "#" is optional because it starts a shell comment
        text = f"#{text}"
    elif text[:1].isdecimal():
        text = f"rgb({text})"
    try:
        color = ImageColor.getrgb(text)
    except ValueError:
        color = (-1, -1, -1)
    if len(color) != 3 or not all(0 <= component <= 255 for component in color):
        raise UsageError(
            "background: expected an opaque color such as black, '#336699' or 51,102,153, "
            f"got {reprlib.repr(value)}"
        )
    return color
