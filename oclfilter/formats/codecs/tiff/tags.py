"""Selects the tags that are copied to the output, and updates those that depend on a crop or a rescale."""

import struct
from dataclasses import replace
from itertools import accumulate, islice, pairwise

from tifffile import TIFF

from ...context import CodecContext
from ...frame import Frame
from ...metadata import exif
from ...metadata.extract import extract_metadata
from ...metadata.ifd import ASCII, BYTE, DOUBLE, LONG, Ifd
from ...metadata.model import Metadata
from ...metadata.photoshop import extract_iptc
from ...metadata.thumbnails import has_embedded_image

PHOTOMETRIC_INTERPRETATION, _COLOR_MAP, _TRANSFER_FUNCTION, _DOT_RANGE = 262, 320, 301, 336
_PHOTOSHOP_RESOURCES = 34377
_IMAGEJ_BYTE_COUNTS, _IMAGEJ_METADATA = 50838, 50839
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_MODEL_PIXEL_SCALE, _MODEL_TIEPOINT, _MODEL_TRANSFORMATION, _RPC_COEFFICIENTS = 33550, 33922, 34264, 50844
_MIN_PRIVATE_TAG = 32768

# Sample encoding, data layout and value range. The writer regenerates these tags, or they become invalid.
STORAGE_TAGS = {*range(254, 267), 273, *range(277, 282), 284, *range(288, 294), 317, *range(320, 329), 330}
STORAGE_TAGS |= {*range(338, 343), 347, *range(512, 522), *range(529, 533), *range(32995, 32999), 50674}
# The reader does not load these.
SKIPPED_TAGS = (STORAGE_TAGS | exif.THUMBNAIL_TAGS) - {_COLOR_MAP, _PHOTOSHOP_RESOURCES}
# These are harmless in EXIF, but on a page they identify a MetaMorph STK, Zeiss LSM, DNG or ImageJ file.
VARIANT_MARKER_TAGS = {33628, 34412, 50706, _IMAGEJ_BYTE_COUNTS, _IMAGEJ_METADATA}
COLORANT_TAGS = {_COLOR_MAP, 332, 333, 334}  # with InkSet, InkNames and NumberOfInks
_IMAGEJ_TAGS = {_IMAGEJ_BYTE_COUNTS, _IMAGEJ_METADATA}  # labels, display ranges and LUTs
_GEOREFERENCING_TAGS = {_MODEL_PIXEL_SCALE, _MODEL_TIEPOINT, _MODEL_TRANSFORMATION, _RPC_COEFFICIENTS}
# An unknown tag may be an offset into the input file, so only ASCII tags and these are copied. The numbers
# are XPosition, YPosition, PageNumber, GeoKeyDirectory and GeoDoubleParams.
_COPIED_TAGS = {286, 287, 297, 34735, 34736, _DOT_RANGE, *_GEOREFERENCING_TAGS, *_IMAGEJ_TAGS}
_HANDLED_TAGS = STORAGE_TAGS | COLORANT_TAGS | exif.SHARED_TAGS | exif.RESOLUTION_TAGS | exif.THUMBNAIL_TAGS
# These refer to the input's sample values, so a rescale invalidates them. GDAL_METADATA holds statistics.
_SCALE_DEPENDENT_TAGS = {_TRANSFER_FUNCTION, _DOT_RANGE, _GDAL_METADATA, _GDAL_NODATA}


def is_unknown_private_tag(code: int) -> bool:
    return code >= _MIN_PRIVATE_TAG and code not in _HANDLED_TAGS | _COPIED_TAGS


def extract_page_metadata(ifd: Ifd, context: CodecContext) -> Metadata:
    metadata = extract_metadata(
        context,
        exif=ifd.select_tags(exif.SHARED_TAGS),
        iptc=ifd.get_bytes(exif.IPTC) or extract_iptc(ifd.get_bytes(_PHOTOSHOP_RESOURCES)),
        resolution=exif.get_resolution(ifd),
    )
    unhandled_ifd = ifd.exclude_tags(_HANDLED_TAGS)
    copied_ifd = unhandled_ifd.select_tags(
        {code for code, tag in unhandled_ifd.tags.items() if code in _COPIED_TAGS or tag.type == ASCII}
    )
    if metadata.orientation != 1:  # GIS software ignores Orientation, so these describe the unrotated image
        copied_ifd = copied_ifd.exclude_tags(_GEOREFERENCING_TAGS)
    if (dropped_codes := unhandled_ifd.exclude_tags(copied_ifd.tags).codes) and not context.options.strip:
        names = ", ".join(TIFF.TAGS.get(code, str(code)) for code in dropped_codes)
        context.add_warning(f"TIFF tags are dropped: {names}")
    nodata_value = copied_ifd.get_bytes(_GDAL_NODATA).strip(b"\0 ").decode("latin-1")
    if nodata_value.lower() not in ("", "nan"):
        context.add_warning(f"pixels with the no-data value {nodata_value} are filtered as ordinary data")
    copied_ifd = _remove_imagej_blocks(copied_ifd, ())
    thumbnail_codes = {code for code, tag in copied_ifd.tags.items() if has_embedded_image(tag.data)}
    return replace(metadata, tiff_tags=copied_ifd.exclude_tags(thumbnail_codes))


def update_tags(ifd: Ifd, frame: Frame, has_all_planes: bool) -> Ifd:
    """Updates `ifd` for the output `frame`. `has_all_planes` is False if --frame selected a single plane."""
    update = frame.metadata_update
    if update.is_rescaled:
        ifd = _remove_imagej_blocks(ifd.exclude_tags(_SCALE_DEPENDENT_TAGS), (b"rang",))
    if not has_all_planes:  # labels, display ranges and LUTs have one entry per plane or channel
        ifd = _remove_imagej_blocks(ifd, (b"labl", b"rang", b"luts"))
    return _shift_georeferencing(ifd, update.crop_left, update.crop_top)


def _remove_imagej_blocks(ifd: Ifd, block_types: tuple[bytes, ...]) -> Ifd:
    """Removes the ImageJ metadata blocks of `block_types`, and of any type that has an embedded image.

    IJMetadata contains a header followed by the blocks, and IJMetadataByteCounts contains their lengths.
    The header is a 4-byte signature followed by (block type, block count) pairs.
    """
    lengths = ifd.get_numbers(_IMAGEJ_BYTE_COUNTS)
    are_lengths_valid = all(0 <= length < 1 << 32 for length in lengths)
    offsets = accumulate(map(int, lengths), initial=0) if are_lengths_valid else ()
    content = ifd.get_bytes(_IMAGEJ_METADATA)
    header, *blocks = [content[start:end] for start, end in pairwise(offsets)] or [b""]
    if len(header) % 8 != 4:
        return ifd.exclude_tags(_IMAGEJ_TAGS)
    output_blocks, block_iterator = [header[:4]], iter(blocks)  # output_blocks[0] is the new header
    for block_type, block_count in struct.iter_unpack(ifd.byte_order + "II", header[4:]):
        group = list(islice(block_iterator, block_count))
        if block_type.to_bytes(4) not in block_types and not any(map(has_embedded_image, group)):
            output_blocks[0] += struct.pack(ifd.byte_order + "II", block_type, len(group))
            output_blocks += group
    if len(output_blocks) == 1:
        return ifd.exclude_tags(_IMAGEJ_TAGS)
    ifd = ifd.replace_numbers(_IMAGEJ_BYTE_COUNTS, LONG, *map(len, output_blocks))
    return ifd.replace_tag(_IMAGEJ_METADATA, BYTE, b"".join(output_blocks))


def _shift_georeferencing(ifd: Ifd, left: int, top: int) -> Ifd:
    """Preserves a GeoTIFF's map coordinates when `left` columns and `top` rows are cropped."""
    if points := list(ifd.get_numbers(_MODEL_TIEPOINT)):  # raster (I, J, K) and model (X, Y, Z) per point
        points[0::6], points[1::6] = [x - left for x in points[0::6]], [y - top for y in points[1::6]]
        ifd = ifd.replace_numbers(_MODEL_TIEPOINT, DOUBLE, *points)
    if len(matrix := list(ifd.get_numbers(_MODEL_TRANSFORMATION))) == 16:
        matrix[3::4] = [
            matrix[row + 3] + matrix[row] * left + matrix[row + 1] * top for row in range(0, 16, 4)
        ]
        ifd = ifd.replace_numbers(_MODEL_TRANSFORMATION, DOUBLE, *matrix)
    if len(rpc := ifd.get_numbers(_RPC_COEFFICIENTS)) > 3:  # ERR_BIAS, ERR_RAND, LINE_OFF, SAMP_OFF, ...
        ifd = ifd.replace_numbers(_RPC_COEFFICIENTS, DOUBLE, *rpc[:2], rpc[2] - top, rpc[3] - left, *rpc[4:])
    return ifd
