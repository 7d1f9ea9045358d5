"""Writes one sample file for each common format and encoding."""

from pathlib import Path

import numpy as np
import tifffile
from imagecodecs import png_encode
from PIL import ExifTags, Image

from .inputs import make_random_mosaic

DEFAULT_IMAGE_SIZE = 2503, 1601
ANIMATION_FRAME_COUNT = 40


def _make_pillow_writer(pixels, mode=None, **options):
    return lambda path: Image.fromarray(pixels).convert(mode).save(path, **options)


def _make_tiff_writer(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def _make_animation_writer(frames, **options):
    first, *others = map(Image.fromarray, frames)
    return lambda path: first.save(path, save_all=True, append_images=others, duration=40, **options)


def write_samples(size):
    """Writes the files to the working directory, and returns their names."""
    rgb = make_random_mosaic(*size or DEFAULT_IMAGE_SIZE)
    height, width, _ = rgb.shape
    gray = np.asarray(Image.fromarray(rgb).convert("L"))
    rgb16 = rgb * np.uint16(256) + np.random.default_rng(0).integers(0, 64, rgb.shape, np.uint16)
    frames = [
        rgb[index : index + height // 5, 2 * index : 2 * index + width // 5]
        for index in range(ANIMATION_FRAME_COUNT)
    ]
    rotated_exif = Image.Exif()
    rotated_exif[ExifTags.Base.Orientation] = 6  # rotate 90 degrees clockwise
    writers = {
        "gray.png": _make_pillow_writer(gray),
        "palette.png": _make_pillow_writer(rgb, "P"),
        "alpha.png": _make_pillow_writer(np.dstack([rgb, gray[:, ::-1]])),
        "16-bit.png": lambda path: Path(path).write_bytes(png_encode(rgb16, 1)),
        "tall.png": _make_pillow_writer(np.resize(rgb, (height * width // 23, 23, 3))),
        "wide.png": _make_pillow_writer(np.resize(rgb, (23, height * width // 23, 3))),
        "animated.png": _make_animation_writer(frames),
        "photo.jpg": _make_pillow_writer(rgb, quality=92),
        "rotated.jpg": _make_pillow_writer(rgb, quality=92, exif=rotated_exif),
        "progressive.jpg": _make_pillow_writer(rgb, quality=92, progressive=True),
        "cmyk.jpg": _make_pillow_writer(rgb, "CMYK", quality=92),
        "lossy.webp": _make_pillow_writer(rgb, quality=92),
        "lossless.webp": _make_pillow_writer(rgb, lossless=True, method=0),
        "animated.webp": _make_animation_writer(frames, quality=92),
        "still.gif": _make_pillow_writer(rgb),
        "animated.gif": _make_animation_writer(frames),
        "plain.tif": _make_tiff_writer(rgb),
        "lzw.tif": _make_tiff_writer(rgb, compression="lzw", predictor=True),
        "tiled-zip.tif": _make_tiff_writer(rgb16, compression="zlib", tile=(256, 256)),
        "float.tif": _make_tiff_writer(gray / np.float32(255)),
        "planar.tif": _make_tiff_writer(rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        "stack.tif": _make_tiff_writer(np.resize(rgb16, (height * width // 8192, 128, 128))),
        "photo.bmp": _make_pillow_writer(rgb),
        "photo.ppm": _make_pillow_writer(rgb),
        "photo.avif": _make_pillow_writer(rgb, quality=92, speed=9),
        "7-channel.npy": lambda path: np.save(path, np.dstack([rgb, rgb, gray])),
    }
    for file_name, write_file in writers.items():
        write_file(file_name)
    return list(writers)
