"""Per-file state passed to codecs: options, warnings, size limits and the caller's callbacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..ir.dtypes import NDArray
from .options import FileOptions

CAMERA_RAW_MESSAGE = "camera RAW cannot be read; export it as TIFF or JPEG"

_STREAMING_THRESHOLD_BYTES = 16 << 20  # decoded size above which an image is streamed
_STREAMING_MEMORY_BYTES = 256 << 20  # for the strips in flight, allowing for rows of large tiles
_IN_MEMORY_COPY_COUNT = 4  # encoded input, decoded input, filtered output, encoded output


class UnsupportedImageError(Exception):
    """A valid image that cannot be read or written as requested. The message has a cause and a hint."""


@dataclass(frozen=True)
class CodecContext:
    options: FileOptions = field(default_factory=FileOptions)
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set of messages
    # An accelerated PNG row filter. Takes the input bytes (height, width, bytes per pixel) and the output
    # array, and returns whether it filled the output.
    png_row_filter: Callable[[NDArray, NDArray], bool] = lambda input_bytes, output: False
    thread_count: int = 0  # worker threads available in addition to the calling thread
    can_stream: bool = False  # whether the encoder accepts `LazyRows`
    # Takes the job's estimated memory use, and may block until that much is available.
    reserve_memory: Callable[[int], None] = lambda byte_count: None
    # Takes the size of the samples written since the last call, and may raise to cancel the job.
    report_progress: Callable[[int], None] = lambda byte_count: None

    def add_warning(self, message: str) -> None:
        # Frames repeat the same warning, possibly from several threads; a dict deduplicates atomically.
        self.warnings[message] = None

    def check_size(self, width: int, height: int, frame_count: int = 1, bytes_per_pixel: int = 4) -> None:
        """Validates the declared size and reserves memory. Call this before allocating pixels."""
        size_description = f"{width}x{height} pixels{f' in {frame_count} frames' if frame_count != 1 else ''}"
        if min(width, height, frame_count) < 1:
            raise ValueError(f"invalid image size: {size_description}")
        self.check_pixel_count(width * height * frame_count, size_description, bytes_per_pixel)

    def check_pixel_count(self, pixel_count: int, size_description: str, bytes_per_pixel: int = 4) -> None:
        """Enforces the pixel limit and reserves memory for processing `pixel_count` pixels in memory."""
        if pixel_count > self.options.pixel_limit:
            raise self.create_pixel_limit_error(size_description)
        self.reserve_memory(_IN_MEMORY_COPY_COUNT * pixel_count * bytes_per_pixel)

    def should_stream(self, pixel_count: int, bytes_per_pixel: int) -> bool:
        """Returns whether to decode a streamable image in strips, and if so reserves memory for them."""
        # Streaming bypasses the default pixel limit, but not an explicit --max-pixels.
        is_allowed = pixel_count <= (self.options.max_pixels or pixel_count)
        if self.can_stream and is_allowed and pixel_count * bytes_per_pixel > _STREAMING_THRESHOLD_BYTES:
            self.reserve_memory(_STREAMING_MEMORY_BYTES)
            return True
        return False

    def create_pixel_limit_error(self, size_description: str) -> UnsupportedImageError:
        limit = self.options.max_pixels or "2^30"
        return UnsupportedImageError(
            f"image size ({size_description}) exceeds the limit of {limit} pixels; raise it with --max-pixels"
        )

    def select_frames[Item](self, frames: Sequence[Item]) -> list[Item]:
        """Returns the item selected by --frame, or all items if the option is not set."""
        index = self.options.frame
        if index is None:
            return list(frames)
        if index >= len(frames):
            valid_range = f"0 to {len(frames) - 1}" if len(frames) > 1 else "0"
            raise UnsupportedImageError(
                f"--frame {index} is out of range: frame count is {len(frames)}; use --frame {valid_range}"
            )
        return [frames[index]]
