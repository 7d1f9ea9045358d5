"""Writes frames as a TIFF: first the pixel data of all pages, then their IFDs."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ....ir.dtypes import U8, U16, NDArray
from ....ir.lazy_rows import ImageData
from ....utils.integers import round_up
from ...context import CodecContext
from ...frame import COLOR_CHANNEL_COUNTS, Frame
from ...metadata import exif
from ...metadata.ifd import ASCII, BYTE, SHORT, UNDEFINED, Ifd, IfdFile, pack_tiff_header
from ...metadata_adaptation import build_combined_exif
from ...registry import Format
from ...strips import map_rows
from . import stacks, tags
from .encoding import PageEncoder, write_pixel_data
from .layout import PageLayout
from .samples import convert_photometric

_PHOTOMETRIC_BY_COLOR_MODEL: dict[str, int] = {
    "gray": PHOTOMETRIC.MINISBLACK,
    "RGB": PHOTOMETRIC.RGB,
    "CMYK": PHOTOMETRIC.SEPARATED,
    "Lab": PHOTOMETRIC.CIELAB,
}
_DEFLATE = COMPRESSION.ADOBE_DEFLATE
_PREDICTOR_CODECS = (COMPRESSION.LZW, _DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.LZMA, COMPRESSION.ZSTD)
# These support every sample type and channel count.
_GENERIC_CODECS = (COMPRESSION.NONE, COMPRESSION.PACKBITS, COMPRESSION.LERC, *_PREDICTOR_CODECS)
# Maps an image codec to its supported sample types and the arguments that make it lossless.
_IMAGE_CODECS: dict[int, tuple[tuple[str, ...], dict[str, Any]]] = {
    COMPRESSION.JPEG: (("u8",), {}),
    COMPRESSION.WEBP: (("u8",), {"lossless": True}),
    COMPRESSION.PNG: (("u8", "u16"), {}),
    COMPRESSION.JPEG2000: (("u8", "u16"), {"reversible": True}),
    COMPRESSION.JPEGXL: (("u8", "u16"), {"lossless": True}),
}
_BIGTIFF_THRESHOLD_BYTES = (1 << 32) - (1 << 26)  # classic TIFF's 4 GiB limit, minus a margin for the IFDs
_MAX_LZW_EXPANSION = 1.5  # on random data
_TILE_ALIGNMENT = 16  # TileWidth and TileLength must be multiples of this


def write_frames(frames: list[Frame], file: BinaryIO, format: Format, context: CodecContext) -> None:
    layouts = [_get_layout(frame) for frame in frames]
    # Tag values are copied as raw bytes, so the output uses their byte order.
    byte_order = layouts[0].byte_order or frames[0].metadata.exif.byte_order
    expansion = _MAX_LZW_EXPANSION if any(layout.compression == COMPRESSION.LZW for layout in layouts) else 1
    max_data_bytes = sum(frame.samples.nbytes for frame in frames) * expansion
    is_bigtiff = layouts[0].is_bigtiff or max_data_bytes > _BIGTIFF_THRESHOLD_BYTES
    file.write(pack_tiff_header(byte_order, is_bigtiff))
    encoders = []
    for frame, layout in zip(frames, layouts, strict=True):
        samples, write_options = _prepare_samples(frame, layout)
        write_options |= _select_compression(frame, layout, context) | {"byteorder": byte_order}
        encoders.append(PageEncoder(samples, write_options))
    storage_ifds = write_pixel_data(encoders, is_bigtiff, file, context)
    ifd_file = IfdFile(file)
    pointer_offset = ifd_file.first_pointer_offset
    for index, (frame, layout) in enumerate(zip(frames, layouts, strict=True)):
        stack_description = stacks.update_description(layout, index, frames, context.options.strip)
        ifd = next(storage_ifds) | _build_metadata_tags(frame, layout, stack_description, byte_order, context)
        pointer_offset = ifd_file.append_ifd(ifd, pointer_offset)


def _get_layout(frame: Frame) -> PageLayout:
    details = frame.source_encoding.details
    layout = details if isinstance(details, PageLayout) else PageLayout()
    if frame.metadata_update.has_fewer_channels:
        return replace(layout, photometric=PHOTOMETRIC.MINISBLACK, alpha_index=None, colorant_tags=Ifd())
    return layout


def _prepare_samples(frame: Frame, layout: PageLayout) -> tuple[ImageData, dict[str, Any]]:
    """Returns the samples in the input page's representation, and the tifffile options that describe it."""
    photometric = _PHOTOMETRIC_BY_COLOR_MODEL[frame.color_model]
    # Only unsigned samples are inverted, so MINISWHITE is preserved if both sides are unsigned or neither is.
    is_input_unsigned = layout.dtype_name in ("uint8", "uint16")
    is_output_unsigned = frame.sample_type in (U8, U16)
    if (layout.photometric == PHOTOMETRIC.MINISWHITE and is_input_unsigned == is_output_unsigned) or (
        layout.photometric == PHOTOMETRIC.ICCLAB and frame.color_model == "Lab"
    ):
        photometric = layout.photometric
    channels = frame.samples.shape[2]
    alpha_index = layout.alpha_index or channels - 1

    def convert_pixels(pixels: NDArray) -> NDArray:
        pixels = convert_photometric(pixels, photometric, frame.alpha)
        if layout.alpha_index:
            return np.insert(pixels[..., :-1], alpha_index, pixels[..., -1], axis=2)
        return pixels

    extra_samples = [EXTRASAMPLE.UNSPECIFIED] * frame.extra_channel_count
    if frame.alpha:
        alpha_type = EXTRASAMPLE.UNASSALPHA if frame.alpha == "straight" else EXTRASAMPLE.ASSOCALPHA
        extra_samples.insert(alpha_index - COLOR_CHANNEL_COUNTS[frame.color_model], alpha_type)
    tile_shape = layout.tile_shape and tuple(round_up(size, _TILE_ALIGNMENT) for size in layout.tile_shape)
    write_options: dict[str, Any] = {
        "photometric": photometric,
        "extrasamples": extra_samples or None,
        "tile": tile_shape,
    }
    if channels > 1:
        write_options["planarconfig"] = "separate" if layout.is_planar else "contig"
    return map_rows(frame.samples, convert_pixels), write_options


def _select_compression(frame: Frame, layout: PageLayout, context: CodecContext) -> dict[str, Any]:
    """Returns the tifffile options for --compression if it is set, and otherwise for the input's codec."""
    level, codec = context.options.compression, layout.compression
    if level is not None:
        deflate_options = {"compression": _DEFLATE, "compressionargs": {"level": level}, "predictor": True}
        return deflate_options if level else {"compression": COMPRESSION.NONE}
    if codec in _GENERIC_CODECS:
        return {"compression": codec, "predictor": layout.has_predictor and codec in _PREDICTOR_CODECS}
    if codec == COMPRESSION.JPEG and frame.metadata_update.is_mask and not context.options.quality:
        return {"compression": _DEFLATE}
    sample_types, codec_arguments = _IMAGE_CODECS.get(codec, ((), {}))
    has_supported_channels = (
        frame.color_model in ("gray", "RGB") and not frame.extra_channel_count and not layout.is_planar
    )
    is_jpeg = codec == COMPRESSION.JPEG
    if (
        frame.sample_type.name not in sample_types
        or not has_supported_channels
        or (is_jpeg and (frame.alpha or not layout.jpeg_quality))
    ):
        context.add_warning(
            f"the input's {COMPRESSION(codec).name} compression is not supported for this "
            f"{frame.pixel_description} output, so Deflate is used"
        )
        return {"compression": _DEFLATE, "predictor": True}
    if not is_jpeg:
        return {"compression": codec, "compressionargs": dict(codec_arguments)}
    codec_arguments = {"level": context.options.quality or layout.jpeg_quality}
    if layout.photometric == PHOTOMETRIC.RGB:
        codec_arguments["outcolorspace"] = "rgb"
    subsampling = (layout.subsampling or (2, 2)) if layout.photometric == PHOTOMETRIC.YCBCR else (1, 1)
    subsampling = subsampling if subsampling in ((2, 1), (2, 2)) else (1, 1)
    return {"compression": codec, "compressionargs": codec_arguments, "subsampling": subsampling}


def _build_metadata_tags(
    frame: Frame, layout: PageLayout, stack_description: bytes, byte_order: str, context: CodecContext
) -> Ifd:
    metadata = frame.metadata
    exif_ifd = Ifd(byte_order) | metadata.exif.exclude_tags(tags.STORAGE_TAGS | tags.VARIANT_MARKER_TAGS)
    ifd = build_combined_exif(replace(metadata, exif=exif_ifd)) | metadata.tiff_tags
    ifd = tags.update_tags(ifd, frame, has_all_planes=context.options.frame is None) | layout.colorant_tags
    payloads = {
        exif.DESCRIPTION: (ASCII, stack_description and stack_description + b"\0"),
        exif.XMP: (BYTE, metadata.xmp),
        exif.IPTC: (UNDEFINED, metadata.iptc),
        exif.PROFILE: (UNDEFINED, metadata.profile),
    }
    for code, (field_type, data) in payloads.items():
        if data:
            ifd = ifd.replace_tag(code, field_type, data)
    if layout.photometric == PHOTOMETRIC.PALETTE and frame.samples.dtype.name == layout.dtype_name:
        return ifd.replace_numbers(tags.PHOTOMETRIC_INTERPRETATION, SHORT, PHOTOMETRIC.PALETTE)
    return ifd
