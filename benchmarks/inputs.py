"""Generates the input images and files."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache

import numpy as np
import tifffile
from PIL import Image, ImageDraw
from skimage import data

DTYPES = {"u8": np.uint8, "s16": np.int16, "u16": np.uint16, "f32": np.float32}
COLOR_MODELS = {1: "gray", 3: "RGB", 4: "RGBA"}  # by channel count
_TILE_SIZE = 256


@lru_cache(maxsize=1)
def make_tiled_photo(width, height, channel_count, depth="u8"):
    """Tiles three scikit-image photographs at their native resolution. Alpha is the mirrored luma."""
    rgb = np.hstack([photo[:300, :448] for photo in (data.astronaut(), data.coffee(), data.chelsea())])
    gray = np.asarray(Image.fromarray(rgb).convert("L"))
    tile = {1: gray, 3: rgb, 4: np.dstack([rgb, gray[:, ::-1]])}[channel_count]
    tile = {"u8": tile, "u16": tile * np.uint16(257), "f32": tile / np.float32(255)}[depth]
    padding = [(0, max(0, height - tile.shape[0])), (0, max(0, width - tile.shape[1])), (0, 0)]
    return np.ascontiguousarray(np.pad(tile, padding[: tile.ndim], "wrap")[:height, :width])


@cache
def _load_photos():
    return data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.immunohistochemistry()


def make_random_mosaic(width, height, seed=0):
    """Tiles random crops of photographs, so that Deflate finds no more matches than in a real photograph."""
    rng = np.random.default_rng(seed)
    pixels = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, _TILE_SIZE):
        for left in range(0, width, _TILE_SIZE):
            photo = np.rot90(_load_photos()[rng.integers(5)], rng.integers(4))
            y, x = (rng.integers(size - _TILE_SIZE) for size in photo.shape[:2])
            tile = pixels[top : top + _TILE_SIZE, left : left + _TILE_SIZE]
            tile[...] = photo[y : y + tile.shape[0], x : x + tile.shape[1]]
    return pixels


def make_screenshot(width, height):
    """Draws panels of text with a few icons."""
    rng = np.random.default_rng(0)
    image = Image.new("RGB", (width, height), "#dde1e6")
    draw, words = ImageDraw.Draw(image), np.__doc__.split()
    for left in range(20, width, 960):
        draw.rounded_rectangle((left, 20, left + 920, height - 20), 12, "white", "#8a9099")
        for top in range(40, height - 60, 34):
            line = " ".join(rng.choice(words, rng.integers(10)))[:70]
            draw.text((left + 70, top), line, rng.choice(["#111", "#111", "#1a56c4"]), font_size=22)
            if top % 5 == 0:
                image.paste(Image.fromarray(make_random_mosaic(32, 32, top + left)), (left + 20, top))
    return np.asarray(image)


def write_image_directory(directory, sizes, suffix, link_count=1, **save_options):
    """Writes one mosaic for each (width, height) in `sizes`, hard-linked under `link_count` names."""

    def write_image(index):
        path, *link_paths = (directory / f"{index:05}-{link}.{suffix}" for link in range(link_count))
        Image.fromarray(make_random_mosaic(*sizes[index], index)).save(path, **save_options)
        for link_path in link_paths:
            link_path.hardlink_to(path)

    directory.mkdir()
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_image, range(len(sizes))))


def write_large_tiff(path, width, height):
    """Writes an uncompressed RGB TIFF in strips, through a memory map."""
    strip = make_random_mosaic(width, 2 * _TILE_SIZE)
    pixels = tifffile.memmap(path, shape=(height, width, 3), dtype="u1", photometric="rgb", rowsperstrip=64)
    for top in range(0, height, len(strip)):
        pixels[top : top + len(strip)] = np.roll(strip, top, axis=1)[: height - top]
    pixels.flush()
