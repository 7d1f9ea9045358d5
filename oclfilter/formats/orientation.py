"""Application of the EXIF orientation, so that filters operate on the image as it is displayed."""

from dataclasses import replace

from ..ir.dtypes import NDArray
from ..ir.lazy_rows import ImageData
from ..utils.array_copy import copy_array
from .frame import Frame
from .metadata.exif import FLIP_X_ORIENTATIONS, FLIP_Y_ORIENTATIONS, TRANSPOSED_ORIENTATIONS
from .strips import flip_vertically, map_rows

_NORMAL, _FLIP_X = 1, 2  # values of the EXIF Orientation tag


def apply_orientation(frame: Frame) -> Frame:
    """Transposes and flips the samples, and resets the orientation in the metadata."""
    orientation, resolution = frame.metadata.orientation, frame.metadata.resolution
    if orientation == _NORMAL:
        return frame
    if orientation in TRANSPOSED_ORIENTATIONS:
        samples: ImageData = _reorient_pixels(frame.pixels, orientation)
        resolution = resolution and resolution._replace(x=resolution.y, y=resolution.x)
    else:
        samples = flip_vertically(frame.samples) if orientation in FLIP_Y_ORIENTATIONS else frame.samples
        if orientation in FLIP_X_ORIENTATIONS:
            samples = map_rows(samples, lambda pixels: _reorient_pixels(pixels, _FLIP_X))
    metadata = replace(frame.metadata, orientation=_NORMAL, resolution=resolution)
    return replace(frame, samples=samples, metadata=metadata)


def _reorient_pixels(pixels: NDArray, orientation: int) -> NDArray:
    view = pixels.swapaxes(0, 1) if orientation in TRANSPOSED_ORIENTATIONS else pixels
    return copy_array(apply_flips(view, orientation))


def apply_flips(pixels: NDArray, orientation: int) -> NDArray:
    """Returns a view with the flips of `orientation` applied. Any transposition must be applied first."""
    step_y = -1 if orientation in FLIP_Y_ORIENTATIONS else 1
    step_x = -1 if orientation in FLIP_X_ORIENTATIONS else 1
    return pixels[::step_y, ::step_x]
