"""Filtering of in-memory Pillow images, with the same orientation and metadata handling as files."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from PIL import Image

from ..errors import FileError, UsageError, summarize_error
from ..utils.warning_capture import suppress_warnings
from .codecs import pillow
from .context import CodecContext, UnsupportedImageError
from .frame import Frame
from .metadata.exif import ORIENTATION
from .metadata_adaptation import adapt_metadata
from .orientation import apply_orientation
from .registry import FORMAT_BY_SUFFIX

log = logging.getLogger(__name__)

# Playback and display settings. They contain no image data, so they can be copied unchanged.
_COPIED_INFO_KEYS = ("duration", "loop", "gamma", "chromaticity", "srgb", "aspect")


def transform_pillow_image(
    image: Image.Image, transform: Callable[[Frame, CodecContext], Frame]
) -> Image.Image:
    """Applies `transform` to the current frame of `image` and returns a new image.

    The EXIF orientation is applied first. Metadata is preserved, except for embedded thumbnails.
    """
    context = CodecContext()
    try:
        image.load()
    except Exception as error:  # Pillow raises AssertionError for a closed file
        cause = summarize_error(error)
        raise FileError(f"image: Pillow cannot load the image ({cause}); open it again") from error
    metadata = pillow.read_metadata(image, context)
    with suppress(Exception), suppress_warnings():  # read_metadata has already warned about malformed EXIF
        # The caller may have changed the orientation through getexif() after opening the file.
        if not isinstance(image.info.get("exif"), Image.Exif):
            orientation = image.getexif().get(ORIENTATION, 1)
            metadata = replace(metadata, orientation=orientation if orientation in range(1, 9) else 1)
    frame = transform(apply_orientation(pillow.convert_to_frame(image, metadata)), context)
    try:
        output = pillow.convert_to_image(frame)
    except UnsupportedImageError as error:
        raise UsageError(f"image: {error}") from None
    output.info = {key: image.info[key] for key in _COPIED_INFO_KEYS if key in image.info}
    output.info |= pillow.build_info(adapt_metadata(frame, FORMAT_BY_SUFFIX["png"], context).metadata)
    # Pillow's key is "comment" for JPEG and GIF, but "Comment" for PNG.
    if "comment" in image.info and "Comment" in output.info:
        output.info["comment"] = output.info.pop("Comment").encode(errors="surrogateescape")
    for warning in context.warnings:
        log.warning("image: %s", warning)
    return output.copy() if output.readonly else output  # an image that shares an array's buffer is read-only
