"""Filters a Pillow image as a file is filtered."""

from functools import partial

from PIL import Image

from ..errors import UsageError
from ..execution.pipeline import Pipeline
from ..formats.pillow_images import transform_pillow_image
from .frames import filter_frame


def filter_pillow_image(pipeline: Pipeline, image: Image.Image, out: object = None) -> Image.Image:
    if out is not None:
        raise UsageError("out: filtering a Pillow image returns a new image; omit `out`, or filter an array")
    return transform_pillow_image(image, partial(filter_frame, pipeline))
