"""The format-independent metadata of a frame."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from .ifd import Ifd

NO_UNIT, INCH, CENTIMETER = 1, 2, 3  # values of the TIFF and EXIF ResolutionUnit tag


class Resolution(NamedTuple):
    """Pixels per unit."""

    x: Fraction
    y: Fraction
    unit: int

    @property
    def dpi(self) -> tuple[float, float] | None:
        units_per_inch = {INCH: Fraction(1), CENTIMETER: Fraction("2.54")}.get(self.unit)
        return (float(self.x * units_per_inch), float(self.y * units_per_inch)) if units_per_inch else None


def make_resolution(x: float | Fraction, y: float | Fraction, unit: int) -> Resolution | None:
    """Returns None for the placeholder values that files store when the resolution is unknown."""
    if not all(1e-9 < density < 4e9 for density in (x, y)) or (x, y, unit) == (1, 1, NO_UNIT):
        return None
    x, y = (density if isinstance(density, Fraction) else Fraction(float(density)) for density in (x, y))
    return Resolution(x, y, unit)


class TextEntry(NamedTuple):
    key: str
    value: str  # invalid UTF-8 round-trips through the "surrogateescape" error handler
    language: bytes = b"\0"  # PNG iTXt fields: language tag, NUL, translated keyword


@dataclass(frozen=True)
class Metadata:
    """Readers create it with `extract_metadata`, so it has no thumbnails and EXIF and XMP orientation 1."""

    profile: bytes = b""  # ICC
    exif: Ifd = field(default_factory=Ifd)
    xmp: bytes = b""
    iptc: bytes = b""
    resolution: Resolution | None = None
    text: tuple[TextEntry, ...] = ()
    color_chunks: dict[bytes, bytes] = field(default_factory=dict)  # PNG color space chunks, by chunk type
    tiff_tags: Ifd = field(default_factory=Ifd)  # TIFF tags that are not valid in EXIF
    has_stack_description: bool = False  # the file has ImageJ or OME axes, pixel size or LUTs
    orientation: int = 1  # the EXIF orientation that has yet to be applied to the pixels


# Compared by identity as a fast path. Most small images have no metadata, and processing an empty instance
# would take 10% of their time.
NO_METADATA = Metadata()


def decode_comment(comment: bytes) -> tuple[TextEntry, ...]:
    return (TextEntry("Comment", comment.decode(errors="surrogateescape")),) if comment else ()


def encode_comment(entries: tuple[TextEntry, ...]) -> bytes:
    """Joins `entries` into one comment, for formats without key-value text."""
    lines = (value if key == "Comment" else f"{key}: {value}" for key, value, _ in entries)
    return "\n".join(lines).encode(errors="surrogateescape")
