"""Finds the full-resolution image planes of a TIFF, and validates their sizes and segment tables."""

import math
from collections.abc import Iterable
from itertools import compress
from operator import add
from typing import Any, NamedTuple

from tifffile import COMPRESSION, PHOTOMETRIC

from ....utils.integers import ceil_div
from ...context import CAMERA_RAW_MESSAGE, CodecContext, UnsupportedImageError
from ...metadata.exif import ORIENTATION, TRANSPOSED_ORIENTATIONS

_MAX_SAMPLES_PER_PIXEL = 0xFFFF
_MAX_TAG_VALUE_CHARACTERS = 40  # in an error message
_CR2_SIGNATURE, _CR2_SIGNATURE_OFFSET = b"CR\x02", 8  # Canon RAW


class Plane(NamedTuple):
    """One two-dimensional image. The pages are `tifffile.TiffPage` objects."""

    page: Any
    depth_index: int  # the index within a volumetric page or a single-IFD stack
    mask_page: Any = None


def find_planes(tiff: Any, context: CodecContext) -> list[Plane]:
    tiff.filehandle.seek(_CR2_SIGNATURE_OFFSET)
    is_canon_raw = tiff.filehandle.read(len(_CR2_SIGNATURE)) == _CR2_SIGNATURE
    full_pages: list[Any] = []
    reduced_pages: list[Any] = []
    for parent in _read_page_chain(tiff.pages):
        pages = [parent, *_read_page_chain(parent.pages or ())]
        is_canon_raw &= _CR2_SIGNATURE_OFFSET not in parent.dataoffsets  # pixel data can match the signature
        if is_canon_raw or any(page.is_dng or page.photometric == PHOTOMETRIC.CFA for page in pages):
            raise UnsupportedImageError(CAMERA_RAW_MESSAGE)
        # A SubIFD that is smaller than its parent is a pyramid level, even without the reduced-image flag.
        full_width = max((page.imagewidth for page in pages if not page.is_reduced), default=0)
        for page in pages:
            (reduced_pages if page.is_reduced or page.imagewidth < full_width else full_pages).append(page)
    if full_pages and not all(page.is_mask for page in reduced_pages):
        context.add_warning(
            "reduced-resolution pages (pyramid levels or thumbnails) show the unfiltered image "
            "and are dropped"
        )

    planes: list[Plane] = []
    for page in full_pages or reduced_pages:
        if page.is_mask and planes and planes[-1].page.shaped[2:4] == page.shaped[2:4]:
            planes[-1] = planes[-1]._replace(mask_page=page)
            continue
        plane_count = _count_planes(tiff, page, is_only_page=len(full_pages) == 1)
        if plane_count > tiff.filehandle.size:
            raise EOFError(f"plane count {plane_count} exceeds the file size of {tiff.filehandle.size} bytes")
        planes += (Plane(page, index) for index in range(plane_count))
    return planes


def _read_page_chain(chain: Any) -> list[Any]:
    """Reads a linked list of IFDs. tifffile would follow a cycle forever, and stops at some invalid IFDs."""
    pages_by_offset = {}
    for index, page in enumerate(chain):
        if page.offset in pages_by_offset:
            raise ValueError(f"IFD chain has a cycle at offset {page.offset}")
        page = pages_by_offset[page.offset] = page.aspage()
        dimensions = *page.shaped, page.tiledepth, page.tilelength, page.tilewidth
        if not all(isinstance(dimension, int) for dimension in dimensions):
            raise ValueError(f"the dimensions of page {index} are not integers")
        if page.samplesperpixel > _MAX_SAMPLES_PER_PIXEL:
            raise ValueError(
                f"SamplesPerPixel must be at most {_MAX_SAMPLES_PER_PIXEL}, got {page.samplesperpixel}"
            )
    if len(pages_by_offset) < len(chain):
        raise ValueError(f"page {len(pages_by_offset)} cannot be read")
    return [*pages_by_offset.values()]


def _count_planes(tiff: Any, page: Any, is_only_page: bool) -> int:
    """Returns the number of planes in a page, including those of a single-IFD stack.

    ImageJ (above 4 GB), MetaMorph and tifffile may write an IFD for the first plane only, and store the other
    planes contiguously after it. tifffile calls this a truncated series.
    """
    may_be_stack = '"truncated"' in page.description or (is_only_page and (page.is_imagej or page.is_stk))
    if page.imagedepth != 1 or not may_be_stack:
        return int(page.imagedepth)
    stacks = (
        series for series in tiff.series if series.is_truncated and series.keyframe.offset == page.offset
    )
    return next((series.size // page.size for series in stacks), 1)


def check_page_sizes(planes: list[Plane], context: CodecContext) -> bool:
    """Validates the pages of `planes` against the pixel limit and the file size. Returns True to stream."""
    pages = {plane.page.offset: plane.page for plane in planes}.values()
    pixel_count = sum(page.imagewidth * page.imagelength for page, *_ in planes)
    for page in pages:
        if page.dtype is None:
            raise UnsupportedImageError(
                f"unsupported SampleFormat {format_tag_value(page.sampleformat)} "
                f"with BitsPerSample {format_tag_value(page.bitspersample)}; "
                "export the file with 8, 16 or 32 bits"
            )
    bytes_per_pixel = max((page.samplesperpixel * page.dtype.itemsize for page in pages), default=1)
    # Each output row of a transposed page depends on every stored row.
    is_transposed = any(page.tags.valueof(ORIENTATION) in TRANSPOSED_ORIENTATIONS for page in pages)
    can_stream = not (is_transposed or any(map(requires_libtiff, pages)))
    should_stream = can_stream and context.should_stream(pixel_count, bytes_per_pixel)
    for page in pages:
        row_count = _get_min_decodable_rows(page) if should_stream else page.imagelength
        context.check_size(page.imagewidth, row_count, 1, bytes_per_pixel)
        _check_segments(page, context)
    if not should_stream:
        context.check_pixel_count(
            pixel_count, f"{pixel_count} pixels in {len(planes)} pages", bytes_per_pixel
        )
    # Decompression bomb check: a small file must not be able to fill the memory or the disk.
    if (unstored_count := _count_unstored_pixels(pages)) > context.options.pixel_limit:
        raise context.create_pixel_limit_error(f"{unstored_count} sparse or duplicate pixels")
    return should_stream


def _count_unstored_pixels(pages: Iterable[Any]) -> int:
    """Counts the pixels in segments that are omitted or reuse an offset. Four channels count as one pixel."""
    unique_offsets = {0}  # offset 0 marks an omitted segment
    pixel_count = 0
    for page in pages:
        previous_count = len(unique_offsets)
        unique_offsets.update(compress(page.dataoffsets, page.databytecounts))
        unstored_fraction = 1 - (len(unique_offsets) - previous_count) / len(page.dataoffsets)
        page_pixels = page.imagewidth * page.imagelength * page.imagedepth
        pixel_count += int(unstored_fraction * page_pixels) * ceil_div(page.samplesperpixel, 4)
    return pixel_count


def _check_segments(page: Any, context: CodecContext) -> None:
    if page.is_tiled:  # a tile is decoded in full, even if most of it is outside the image
        context.check_size(page.tilewidth, page.tilelength, page.tiledepth)
    offsets, byte_counts, segment_count = page.dataoffsets, page.databytecounts, math.prod(page.chunked)
    if not len(byte_counts) == len(offsets) >= segment_count:
        raise EOFError(
            f"expected {segment_count} strips or tiles, "
            f"got {len(offsets)} offsets and {len(byte_counts)} byte counts"
        )
    if (end := max(map(add, offsets, byte_counts))) > (file_size := page.parent.filehandle.size):
        raise EOFError(f"strip or tile data ends at byte {end}, but the file size is {file_size}")
    if 0 in byte_counts or 0 in offsets:
        context.add_warning("sparse TIFF: omitted strips or tiles are filled with 0 or the no-data value")


def _get_min_decodable_rows(page: Any) -> int:
    return 1 if is_raw_array(page) else int(min(page.imagelength, page.tilelength or page.rowsperstrip))


def is_raw_array(page: Any) -> bool:
    """Returns whether the page's samples are stored as one contiguous array that needs no decoding."""
    return bool(page.is_final and 0 not in page.databytecounts and 0 not in page.dataoffsets)


def requires_libtiff(page: Any) -> bool:
    """Returns True for encodings that tifffile cannot decode, and for float LERC, whose NaNs it zeroes."""
    if page.compression == COMPRESSION.JPEG:
        return page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and bool(page.shaped[0] == 3)
    is_float_lerc = page.compression == COMPRESSION.LERC and page.dtype.kind == "f"
    return bool(
        is_float_lerc or page.compression == COMPRESSION.OJPEG or page.photometric == PHOTOMETRIC.YCBCR
    )


def format_tag_value(value: object) -> str:
    """Returns one short line for an error message. A corrupt tag can hold any number of values."""
    text = " ".join(str(value).split())
    return text if len(text) <= _MAX_TAG_VALUE_CHARACTERS else f"{text[:_MAX_TAG_VALUE_CHARACTERS]}..."
