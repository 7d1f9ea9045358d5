"""The TIFF codec, built on tifffile. Pillow truncates 16-bit color and cannot read signed or float color."""

from .reading import read_frames
from .writing import write_frames

__all__ = ["read_frames", "write_frames"]
