"""Windows ICO codec, using Pillow. Each icon size is a page, in descending order of size."""

from typing import BinaryIO

import numpy as np
from PIL.IcoImagePlugin import IcoImageFile

from ...utils.warning_capture import suppress_warnings
from ..context import CodecContext
from ..frame import Frame, SourceEncoding
from ..registry import Format
from . import pillow


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    frames, pixel_count = [], 0
    with suppress_warnings(), pillow.open_image(file, context, ("ICO",)) as icon:
        assert isinstance(icon, IcoImageFile)
        entries = sorted(enumerate(icon.ico.entry), key=lambda pair: (pair[1].dim, pair[1].color_depth))
        index_by_size = {entry.dim: index for index, entry in entries}
        if len(index_by_size) < len(entries):
            context.add_warning(
                "ICO has several images of the same size; only the one with the highest color depth is kept"
            )
        for index in context.select_frames([*reversed(index_by_size.values())]):
            image = icon.ico.frame(index)
            # The limit applies to the total, because every entry may reference the same large image.
            pixel_count += image.width * image.height
            context.check_pixel_count(pixel_count, f"at least {pixel_count} pixels in all pages")
            pixels = np.asarray(image.convert("RGBA"))
            frames.append(Frame(pixels, "RGB", "straight", source_encoding=SourceEncoding("ICO")))
    return frames


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    images = [pillow.convert_to_image(frame) for frame in frames]
    images[0].save(file, "ICO", sizes=[image.size for image in images], append_images=images[1:])
