"""The in-memory image model shared by all codecs. A file decodes to a list of frames."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal, NamedTuple

from ..ir.dtypes import SAMPLE_TYPE_BY_DTYPE, AlphaMode, NDArray, SampleType
from ..ir.lazy_rows import ImageData, LazyRows
from .metadata.model import NO_METADATA, Metadata
from .strips import map_rows

ColorModel = Literal["gray", "RGB", "CMYK", "Lab"]

COLOR_CHANNEL_COUNTS: dict[ColorModel, int] = {"gray": 1, "RGB": 3, "CMYK": 4, "Lab": 3}


class Timing(NamedTuple):
    duration_ms: Fraction
    play_count: int  # of the entire animation; 0 loops indefinitely


class SourceEncoding(NamedTuple):
    """The encoding of the input file, which the encoder reuses for the output where it can."""

    format_name: str = ""
    is_lossy: bool = False
    details: object = None  # codec-specific; opaque to other modules


class MetadataUpdate(NamedTuple):
    """Side effects of a filter that invalidate the input's metadata or encoding parameters."""

    crop_left: int = 0  # columns removed
    crop_top: int = 0  # rows removed
    is_rescaled: bool = False  # the sample values have different units
    is_mask: bool = False  # the image is binary, so it should be compressed losslessly
    has_fewer_channels: bool = False  # the colors were reduced to gray


@dataclass(frozen=True)
class Frame:
    """A still image, an animation frame or a page, with its metadata."""

    samples: ImageData  # (height, width, channels); channel order is color, extra, alpha
    color_model: ColorModel
    alpha: AlphaMode | None = None
    metadata: Metadata = NO_METADATA
    source_encoding: SourceEncoding = field(default_factory=SourceEncoding)
    timing: Timing | None = None  # None for a still image or a page
    metadata_update: MetadataUpdate = field(default_factory=MetadataUpdate)

    @property
    def pixels(self) -> NDArray:
        """The samples as an in-memory array. Reads every row if `samples` is lazy."""
        return self.samples[:]

    def map_pixels(self, transform: Callable[["Frame"], "Frame"]) -> "Frame":
        """Applies a per-pixel `transform`, lazily if `samples` is a `LazyRows`."""
        if not isinstance(self.samples, LazyRows):
            return transform(self)
        samples = map_rows(self.samples, lambda pixels: transform(replace(self, samples=pixels)).pixels)
        return replace(transform(replace(self, samples=self.samples.dummy_pixel)), samples=samples)

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        return self.samples.shape[1], self.samples.shape[0]

    @property
    def sample_type(self) -> SampleType:
        return SAMPLE_TYPE_BY_DTYPE[self.samples.dtype]

    @property
    def extra_channel_count(self) -> int:
        """The number of channels that are neither color nor alpha."""
        count: int = self.samples.shape[2] - COLOR_CHANNEL_COUNTS[self.color_model] - bool(self.alpha)
        return count

    @property
    def pixel_description(self) -> str:
        """The pixel format as shown in messages, such as "u8 RGB with alpha"."""
        channels = f"in {self.samples.shape[2]} channels" if self.extra_channel_count else self.color_model
        return f"{self.sample_type.name} {channels}{' with alpha' if self.alpha else ''}"


def infer_color_model(pixels: ImageData) -> tuple[ColorModel, AlphaMode | None]:
    """Interprets 1 to 4 channels as gray, gray with alpha, RGB and RGBA."""
    channel_count = pixels.shape[2]
    return "gray" if channel_count < 3 else "RGB", None if channel_count % 2 else "straight"
