"""The storage parameters of an input page, which the writer reuses for the output page."""

from dataclasses import dataclass, field

from tifffile import COMPRESSION, PHOTOMETRIC

from ...metadata.ifd import Ifd


@dataclass(frozen=True)
class PageLayout:
    """The defaults apply to a frame that was read from another format."""

    photometric: int = PHOTOMETRIC.MINISBLACK
    compression: int = COMPRESSION.NONE
    has_predictor: bool = False
    jpeg_quality: int | None = None  # None unless the page is lossy JPEG
    subsampling: tuple[int, int] | None = None
    tile_shape: tuple[int, int] | None = None  # (height, width)
    is_planar: bool = False
    alpha_index: int | None = None  # the channel index of alpha, unless it is the last channel
    is_bigtiff: bool = False
    byte_order: str | None = None
    shape: tuple[int, ...] = ()  # (height, width, samples per pixel), as stored
    dtype_name: str = ""
    stack_description: bytes = b""  # the ImageDescription that defines the axes of a stack
    colorant_tags: Ifd = field(default_factory=Ifd)  # the ColorMap and ink tags
