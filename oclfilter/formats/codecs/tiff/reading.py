"""Reads the pages of a TIFF as frames."""

import logging
import re
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ....ir.dtypes import AlphaMode, NDArray
from ....ir.lazy_rows import ImageData, LazyRows
from ....utils.warning_capture import capture_log
from ...bit_depth import convert_to_common_dtype
from ...context import CodecContext, UnsupportedImageError
from ...frame import COLOR_CHANNEL_COUNTS, ColorModel, Frame, SourceEncoding
from ...metadata import exif
from ...metadata.ifd import Ifd, IfdFile
from ...strips import map_rows
from . import stacks, tags
from .decoding import PageDecoder
from .layout import PageLayout
from .pages import Plane, check_page_sizes, find_planes, format_tag_value
from .samples import has_smooth_colormap, normalize_samples

_COLOR_MODEL_BY_PHOTOMETRIC: dict[int, ColorModel] = {
    PHOTOMETRIC.MINISWHITE: "gray",
    PHOTOMETRIC.MINISBLACK: "gray",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.PALETTE: "RGB",
    PHOTOMETRIC.YCBCR: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "Lab",
    PHOTOMETRIC.ICCLAB: "Lab",
}
_ALPHA_MODE_BY_EXTRA_SAMPLE: dict[int, AlphaMode] = {
    EXTRASAMPLE.ASSOCALPHA: "premultiplied",
    EXTRASAMPLE.UNASSALPHA: "straight",
}
# Reads these variants as ordinary TIFFs. Otherwise tifffile would open the other files of a dataset.
_DISABLED_VARIANT_FLAGS = {"is_ome": False, "is_mmstack": False, "is_ndtiff": False, "is_scanimage": False}


def read_frames(file: BinaryIO, context: CodecContext) -> list[Frame]:
    with (
        capture_log("tifffile") as log_records,
        tifffile.TiffFile(file, name="", **_DISABLED_VARIANT_FLAGS) as tiff,
    ):
        all_planes = find_planes(tiff, context)
        planes = context.select_frames(all_planes) if all_planes else []
        should_stream = check_page_sizes(planes, context)
        if not planes or any(map(_is_corruption_record, log_records)):
            raise ValueError("a tag or a page cannot be read")

        ifd_file, decoder = IfdFile(file), PageDecoder(tiff, file, context.thread_count)
        # ImageJ and OME describe the entire file on its first page, which --frame may not select.
        first_ifd = ifd_file.read_ifd(tiff.pages.first.offset, tags.SKIPPED_TAGS)
        file_description = first_ifd.get_bytes(exif.DESCRIPTION)
        stack_format = stacks.detect_stack_format(file_description)
        page_indices = [plane.page.index for plane in planes]
        frames: list[Frame] = []
        for plane in planes:
            ifd = ifd_file.read_ifd(plane.page.offset, tags.SKIPPED_TAGS)
            if plane.depth_index and frames:
                ifd = ifd.select_tags({exif.ORIENTATION, *exif.RESOLUTION_TAGS, *tags.COLORANT_TAGS})
            page_description = ifd.get_bytes(exif.DESCRIPTION)
            use_file_description = stack_format in ("ImageJ", "OME") and not frames
            description = file_description if use_file_description else page_description
            stack_description = stacks.restrict_description(description, page_indices, plane.page, context)
            if stacks.detect_stack_format(page_description):
                ifd = ifd.exclude_tags({exif.DESCRIPTION})
            frames.append(
                _read_frame(plane, ifd, stack_description, stack_format, decoder, should_stream, context)
            )
        if ifd_file.is_malformed:
            context.add_warning("malformed TIFF tags are dropped")
    converted_samples = convert_to_common_dtype([frame.samples for frame in frames], context)
    return [replace(frame, samples=samples) for frame, samples in zip(frames, converted_samples, strict=True)]


def _is_corruption_record(record: logging.LogRecord) -> bool:
    """tifffile logs an unreadable tag or page and skips it. Only an unknown private tag is safe to skip."""
    match = re.search(r"TiffTag (\d+) @", record.getMessage())
    return record.levelno >= logging.ERROR and not (match and tags.is_unknown_private_tag(int(match[1])))


def _read_frame(
    plane: Plane,
    ifd: Ifd,
    stack_description: bytes,
    stack_format: stacks.StackFormat | None,
    decoder: PageDecoder,
    should_stream: bool,
    context: CodecContext,
) -> Frame:
    page = plane.page
    photometric = _get_photometric(page)
    # With a display LUT, the samples are intensities rather than palette indices.
    has_display_lut = photometric == PHOTOMETRIC.PALETTE and (
        stack_format == "OME" or (stack_format == "ImageJ" and has_smooth_colormap(page))
    )
    color_model = "gray" if has_display_lut else _COLOR_MODEL_BY_PHOTOMETRIC[photometric]
    alpha_mode, alpha_index = _find_alpha_channel(page)

    def convert_pixels(pixels: NDArray) -> NDArray:
        if alpha_index is not None:
            pixels = np.dstack([np.delete(pixels, alpha_index, axis=2), pixels[..., alpha_index]])
        return pixels if has_display_lut else normalize_samples(pixels, page, photometric, alpha_mode)

    stored_rows = decoder.open_rows(page, plane.depth_index)
    samples = map_rows(stored_rows if should_stream else stored_rows[:], convert_pixels)
    frame_alpha_mode = alpha_mode
    if plane.mask_page is not None and not alpha_mode:
        samples = _append_mask_as_alpha(samples, decoder.open_rows(plane.mask_page, 0))
        frame_alpha_mode = "straight"

    is_indexed = photometric == PHOTOMETRIC.PALETTE and not has_display_lut
    is_expanded = page.bitspersample not in (8, 16, 32, 64) or is_indexed
    jpeg_quality = decoder.estimate_jpeg_quality(page) if page.compression == COMPRESSION.JPEG else None
    layout = PageLayout(
        photometric=PHOTOMETRIC.MINISBLACK if is_expanded else photometric,
        compression=page.compression,
        has_predictor=page.predictor != 1,
        jpeg_quality=jpeg_quality,
        subsampling=page.subsampling,
        tile_shape=(page.tilelength, page.tilewidth) if page.is_tiled else None,
        is_planar=page.planarconfig == tifffile.PLANARCONFIG.SEPARATE,
        alpha_index=None if is_expanded else alpha_index,
        is_bigtiff=page.parent.is_bigtiff,
        byte_order=ifd.byte_order,
        shape=(page.imagelength, page.imagewidth, page.samplesperpixel),
        dtype_name=page.dtype.name,
        stack_description=stack_description,
        colorant_tags=ifd.select_tags(() if is_expanded else tags.COLORANT_TAGS),
    )
    metadata = replace(
        tags.extract_page_metadata(ifd, context), has_stack_description=stack_format in ("ImageJ", "OME")
    )
    is_lossy = bool(jpeg_quality) or page.compression == COMPRESSION.OJPEG
    frame = Frame(samples, color_model, frame_alpha_mode, metadata, SourceEncoding("TIFF", is_lossy, layout))
    is_alpha_in_color_channels = alpha_index is not None and alpha_index < COLOR_CHANNEL_COUNTS[color_model]
    if frame.extra_channel_count < 0 or is_alpha_in_color_channels:
        raise UnsupportedImageError(
            f"too few samples for {color_model}: SamplesPerPixel is {page.samplesperpixel} with "
            f"{len(page.extrasamples)} ExtraSamples; export the file as gray, RGB or CMYK"
        )
    return frame


def _get_photometric(page: Any) -> int:
    """Returns the validated PhotometricInterpretation, or infers it if the tag is missing."""
    if tags.PHOTOMETRIC_INTERPRETATION not in page.tags:
        # tifffile defaults to MINISWHITE, which is correct only for bilevel (fax) images.
        is_rgb = page.samplesperpixel - len(page.extrasamples) == 3
        gray_photometric = PHOTOMETRIC.MINISWHITE if page.bitspersample == 1 else PHOTOMETRIC.MINISBLACK
        return int(PHOTOMETRIC.RGB if is_rgb else gray_photometric)
    if page.photometric not in _COLOR_MODEL_BY_PHOTOMETRIC:
        raise UnsupportedImageError(
            f"unsupported PhotometricInterpretation {format_tag_value(page.photometric)}; "
            "export the file as gray, RGB, CMYK or Lab"
        )
    if page.photometric == PHOTOMETRIC.PALETTE:
        if np.size(page.colormap) < 6:
            raise ValueError("ColorMap is missing or has fewer than 2 colors")
        if page.dtype.itemsize > 2:
            raise ValueError(f"BitsPerSample of a palette image must be at most 16, got {page.bitspersample}")
    return int(page.photometric)


def _append_mask_as_alpha(samples: ImageData, mask: LazyRows) -> ImageData:
    opaque_value = samples.dtype.type(1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max)
    shape = *samples.shape[:2], samples.shape[2] + 1
    output = LazyRows(
        shape, samples.dtype, lambda rows: np.dstack([samples[rows], (mask[rows] != 0) * opaque_value])
    )
    return output if isinstance(samples, LazyRows) else output[:]


def _find_alpha_channel(page: Any) -> tuple[AlphaMode | None, int | None]:
    """Returns the alpha mode and the channel index. The index is None if alpha is absent or last."""
    for index, extra_sample in enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples)):
        if alpha_mode := _ALPHA_MODE_BY_EXTRA_SAMPLE.get(extra_sample):
            return alpha_mode, None if index == page.samplesperpixel - 1 else index
    return None, None
