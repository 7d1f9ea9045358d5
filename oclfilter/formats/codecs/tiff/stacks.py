"""Updates the ImageDescription in which ImageJ, OME or tifffile defines the axes of an image stack."""

import json
import math
import re
from typing import Any, Literal

from ...context import CodecContext, UnsupportedImageError
from ...frame import Frame
from ...metadata.thumbnails import has_embedded_image
from . import ome
from .layout import PageLayout

StackFormat = Literal["ImageJ", "OME", "shaped"]  # "shaped" is tifffile's name for its JSON description

_IMAGEJ_AXIS_PATTERN = re.compile(rb"(images|channels|slices|frames|hyperstack|mode|order)=")
_IMAGEJ_INTENSITY_PATTERN = re.compile(rb"(min|max|cf|c\d+|vunit)=")  # display range and value calibration
_MAX_AXIS_COUNT = 64  # NumPy's limit


def detect_stack_format(description: bytes) -> StackFormat | None:
    if description.startswith((b"ImageJ=", b"SCIFIO=")):
        return "ImageJ"
    if re.search(rb"</(\w+:)?OME>", description):
        return "OME"
    if re.match(rb'\{(.*, )?"shape": ?\[[\d, ]+\]', description) and _parse_shaped_description(description):
        return "shaped"
    return None


def restrict_description(
    description: bytes, page_indices: list[int], page: Any, context: CodecContext
) -> bytes:
    """Returns the stack description for `page`, restricted to `page_indices` and without thumbnails.

    Returns b"" if `description` is not a stack description.
    """
    stack_format, description = detect_stack_format(description), description.rstrip(b"\0")
    has_all_planes = context.options.frame is None
    if stack_format == "OME":
        return ome.restrict_description(description, page_indices, context)
    if stack_format == "ImageJ":
        return b"".join(
            line
            for line in description.splitlines(keepends=True)
            if (has_all_planes or not _IMAGEJ_AXIS_PATTERN.match(line)) and not has_embedded_image(line)
        )
    if not stack_format:
        return b""
    # tifffile can store any axes as pages: for example, (Y, X, C) as one page per Y.
    axes = str(_parse_shaped_description(description).get("axes", ""))
    if {*"YX"} <= {*axes} and not re.search(r"YX.?$" if page.samplesperpixel > 1 else r"YXS?$", axes):
        raise UnsupportedImageError(
            f"pages are not YX image planes: the axes are {axes}; save the file with Y and X last"
        )
    return description if has_all_planes else b""


def update_description(layout: PageLayout, index: int, frames: list[Frame], strip_metadata: bool) -> bytes:
    """Returns the stack description for output page `index`, or b"". `strip_metadata` leaves only axes."""
    stack_format, frame = detect_stack_format(layout.stack_description), frames[index]
    if stack_format == "OME":
        return ome.update_description(layout.stack_description, frames, strip_metadata)
    if stack_format == "ImageJ":
        version_line, *lines = layout.stack_description.splitlines(keepends=True)
        if frame.metadata_update.is_rescaled:
            lines = [line for line in lines if not _IMAGEJ_INTENSITY_PATTERN.match(line)]
        if strip_metadata:
            lines = [line for line in lines if _IMAGEJ_AXIS_PATTERN.match(line)]
        return version_line + b"".join(lines)
    return _update_shaped_description(layout, frame, strip_metadata) if stack_format else b""


def _parse_shaped_description(description: bytes) -> dict[str, Any]:
    """Returns the JSON object, or {} if it is malformed or has no valid "shape"."""
    try:
        fields: dict[str, Any] = json.loads(description.rstrip(b"\0"))
    except (ValueError, RecursionError):
        return {}
    shape = fields.get("shape")
    is_valid = isinstance(shape, list) and len(shape) <= _MAX_AXIS_COUNT and {*map(type, shape)} == {int}
    return fields if is_valid else {}


def _update_shaped_description(layout: PageLayout, frame: Frame, strip_metadata: bool) -> bytes:
    fields = _parse_shaped_description(layout.stack_description)
    shape, interleaved_channels = fields["shape"], 1 if layout.is_planar else layout.shape[2]
    y_axis_candidates = (
        axis
        for axis in range(len(shape))
        if tuple(shape[axis : axis + 2]) == layout.shape[:2]
        and math.prod(shape[axis + 2 :]) == interleaved_channels
    )
    y_axis = next(y_axis_candidates, None)
    channel_count, input_channel_count = frame.samples.shape[2], layout.shape[2]
    if y_axis is None or channel_count > input_channel_count:
        return b""
    shape[y_axis : y_axis + 2] = frame.samples.shape[:2]
    if channel_count < input_channel_count:
        sample_axis = y_axis - 1 if layout.is_planar else y_axis + 2
        if shape[sample_axis : sample_axis + 1] != [input_channel_count]:
            return b""
        shape[sample_axis] = channel_count
        if channel_count == 1:
            del shape[sample_axis]
            if isinstance(axes := fields.get("axes"), str):
                fields["axes"] = axes[:sample_axis] + axes[sample_axis + 1 :]
    keys = ("shape", "axes") if strip_metadata else fields.keys() - {"truncated", "volumetric"}
    return json.dumps(
        {key: value for key, value in fields.items() if key in keys and not has_embedded_image(str(value))}
    ).encode()
