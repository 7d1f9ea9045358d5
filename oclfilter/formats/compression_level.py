"""Selection of the default --compression level for the WebP and AVIF encoders."""

from ..ir.dtypes import NDArray
from .options import FileOptions

# On photographs, the encoders' default effort is 2 to 8 times slower than a low one and saves only 3 to 16%.
# On graphics (text and flat areas) it saves up to 80%.
_PHOTO_LEVEL = 1
_GRAPHICS_LEVEL = 6
_SAMPLED_ROW_COUNT = 64


def select_compression_level(pixels: NDArray, options: FileOptions) -> int:
    """Returns --compression if it is set, or else a level that depends on the image content.

    An image counts as graphics if at least half of the sampled pixels equal their left neighbor.
    """
    if options.compression is not None:
        return options.compression
    rows = pixels[:: max(1, len(pixels) // _SAMPLED_ROW_COUNT)]
    is_repeated = (rows[:, 1:] == rows[:, :-1]).all(axis=2)
    return _GRAPHICS_LEVEL if 2 * is_repeated.sum() >= is_repeated.size else _PHOTO_LEVEL
