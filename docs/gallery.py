"""Generates gallery.jpg, the README's sample of every filter. Usage: `python docs/gallery.py`."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import oclfilter
from oclfilter.filters.registry import list_filter_names
from oclfilter.utils.integers import ceil_div

DOCS_DIRECTORY = Path(__file__).parent
CROP_BOX = 160, 150, 370, 290  # left, top, right and bottom in the sample image
COLUMN_COUNT, GAP, CAPTION_HEIGHT = 5, 6, 20

# Arguments that make the effect visible at this size. Other filters use their defaults.
ARGUMENTS_BY_FILTER = {
    "bilateral": "sigma=5,sigma_range=90",
    "blur": "sigma=3",
    "box": "size=9",
    "motion": "length=21,angle=30",
    "unsharp": "sigma=2,amount=2",
    "scharr": "scale=4",
    "log": "scale=0.5",
    "dog": "sigma=1,sigma2=4",
    "median": "size=9",
    "erode": "size=5",
    "dilate": "size=5",
    "threshold": "size=15,bias=5",
    "sobel5-x": "scale=12",
    "sobel5-y": "scale=12",
    "sobel7-x": "scale=160",
    "sobel7-y": "scale=160",
    "scharr-x": "scale=4",
    "scharr-y": "scale=4",
}
CHAINS = [
    ["median:size=5", "sobel"],
    ["dilate:size=7", "erode:size=7"],
]


def render_gallery():
    scene = Image.open(DOCS_DIRECTORY.parent / "sample_images/scene.png").convert("RGB")
    names = dict.fromkeys(("identity", *list_filter_names()))
    chains = [
        [f"{name}:{ARGUMENTS_BY_FILTER[name]}" if name in ARGUMENTS_BY_FILTER else name] for name in names
    ]
    chains += CHAINS
    tile_width, tile_height = scene.crop(CROP_BOX).size
    cell_width, cell_height = tile_width + GAP, tile_height + CAPTION_HEIGHT + GAP
    row_count = ceil_div(len(chains), COLUMN_COUNT)
    gallery = Image.new("RGB", (COLUMN_COUNT * cell_width + GAP, row_count * cell_height + GAP), "white")
    draw, font = ImageDraw.Draw(gallery), ImageFont.load_default(13)
    for index, steps in enumerate(chains):
        row, column = divmod(index, COLUMN_COUNT)
        left, top = GAP + column * cell_width, GAP + row * cell_height
        gallery.paste(oclfilter.apply(scene, steps).crop(CROP_BOX), (left, top))
        draw.text((left, top + tile_height + 3), ", then ".join(steps), "black", font)
    return gallery


if __name__ == "__main__":
    render_gallery().save(DOCS_DIRECTORY / "gallery.jpg", quality=85, subsampling=0, optimize=True)
