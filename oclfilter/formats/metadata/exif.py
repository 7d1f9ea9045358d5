"""EXIF: parsing, serialization, thumbnail removal, and the tags that must match the output image."""

import io
import math
from fractions import Fraction

from ...utils.integers import limit_ratio
from .ifd import ASCII, EXIF, GPS, LONG, RATIONAL, SHORT, Ifd, IfdFile, pack_tiff_header
from .model import INCH, NO_UNIT, Resolution, make_resolution
from .thumbnails import has_embedded_image

PREFIX = b"Exif\0\0"
DESCRIPTION, ORIENTATION, X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT = 270, 274, 282, 283, 296
XMP, IPTC, PROFILE = 700, 33723, 34675
# Orientation values by the operations that display them. The transposition comes before the flips.
TRANSPOSED_ORIENTATIONS, FLIP_X_ORIENTATIONS, FLIP_Y_ORIENTATIONS = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)

# Tags that can contain or point to an image: MakerNote, Photoshop resources and layers, DNGPrivateData,
# Padding (which can contain stale data), and the offsets and lengths of strips, tiles, SubIFDs and JPEG data.
THUMBNAIL_TAGS = {37500, 34377, 37724, 50740, 59932, 273, 279, 324, 325, 330, 513, 514}
# Tags that are valid in both a TIFF page and EXIF: names, dates, copyright, color primaries, ratings, and the
# Windows XP* text tags.
SHARED_TAGS = {*range(269, 273), 285, 301, 305, 306, 315, 316, 318, 319, 18246, 18249, 33432}
SHARED_TAGS |= {*range(40091, 40096), EXIF, GPS, ORIENTATION, XMP, IPTC, PROFILE}
RESOLUTION_TAGS = {X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT}
# Tags that are dropped without a warning. 297, 305 and 531 are PageNumber, Software and YCbCrPositioning.
TRIVIAL_TAGS = {ORIENTATION, *RESOLUTION_TAGS, 297, 305, 531}
# ImageWidth and ImageLength in the top-level IFD; PixelXDimension and PixelYDimension in the EXIF IFD.
_SIZE_TAGS_BY_PARENT = {0: (256, 257), EXIF: (40962, 40963)}
_VALID_UNITS = range(1, 6)  # cameras add millimeters and micrometers to the three standard units
_MAX_LONG = (1 << 32) - 1


def parse_exif(block: bytes) -> tuple[Ifd, bool]:
    """Returns IFD0 and whether the block is malformed. IFD1 contains only the thumbnail and is not read."""
    try:
        file = IfdFile(io.BytesIO(block.removeprefix(PREFIX).removeprefix(PREFIX)))
        return file.read_ifd(file.read_pointer(file.first_pointer_offset), THUMBNAIL_TAGS), file.is_malformed
    except (KeyError, EOFError):
        return Ifd(), True


def serialize_exif(exif: Ifd) -> bytes:
    if not exif:
        return b""
    block = io.BytesIO(pack_tiff_header(exif.byte_order))
    file = IfdFile(block)
    file.append_ifd(exif, file.first_pointer_offset)
    return block.getvalue()


def remove_thumbnails(exif: Ifd) -> Ifd:
    tags = {code: tag for code, tag in exif.tags.items() if not has_embedded_image(tag.data)}
    children = {code: remove_thumbnails(child) for code, child in exif.children.items()}
    return Ifd(exif.byte_order, tags, children)


def get_resolution(exif: Ifd) -> Resolution | None:
    # Some writers store a single number instead of a rational, so the denominator defaults to 1.
    ratios = [(*exif.get_numbers(code), 1)[:2] for code in (X_RESOLUTION, Y_RESOLUTION)]
    if not all(len(ratio) == 2 and ratio[1] and math.isfinite(sum(ratio)) for ratio in ratios):
        return None
    x, y = (Fraction(ratio[0]) / Fraction(ratio[1]) for ratio in ratios)
    unit = (*exif.get_numbers(RESOLUTION_UNIT), INCH)[0]
    return make_resolution(x, y, int(unit) if unit in _VALID_UNITS else NO_UNIT)


def replace_resolution(exif: Ifd, resolution: Resolution) -> Ifd:
    for code, density in ((X_RESOLUTION, resolution.x), (Y_RESOLUTION, resolution.y)):
        exif = exif.replace_numbers(code, RATIONAL, *limit_ratio(density, _MAX_LONG))
    return exif.replace_numbers(RESOLUTION_UNIT, SHORT, resolution.unit)


def replace_image_size(exif: Ifd, size: tuple[int, int], parent_code: int = 0) -> Ifd:
    """Sets the existing width and height tags to `size`. Absent tags are not added."""
    for code, dimension in zip(_SIZE_TAGS_BY_PARENT.get(parent_code, ()), size, strict=False):
        if exif.get_numbers(code) not in ((), (dimension,)):
            exif = exif.replace_numbers(code, LONG, dimension)
    children = {code: replace_image_size(child, size, code) for code, child in exif.children.items()}
    return Ifd(exif.byte_order, exif.tags, children)


def append_comment(exif: Ifd, comment: bytes) -> Ifd:
    """Appends `comment` to ImageDescription, for formats that have no other text field."""
    if not comment:
        return exif
    description = exif.get_bytes(DESCRIPTION).rstrip(b"\0 ")
    unique_lines = dict.fromkeys(filter(None, (description, comment.replace(b"\0", b""))))
    return exif.replace_tag(DESCRIPTION, ASCII, b"\n".join(unique_lines) + b"\0")
