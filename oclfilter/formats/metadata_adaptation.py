"""Adapts a frame's metadata to the output format."""

from dataclasses import replace

from .context import CodecContext
from .frame import Frame
from .metadata import exif
from .metadata.icc import are_chunks_srgb, build_profile_from_chunks, is_srgb
from .metadata.ifd import Ifd
from .metadata.model import NO_METADATA, Metadata, encode_comment
from .registry import Format

_PLACEHOLDER_DPI = (72, 96)  # the defaults that programs write when the resolution is unknown


def adapt_metadata(frame: Frame, format: Format, context: CodecContext) -> Frame:
    """Updates the image size in EXIF and XMP, and warns once about metadata that `format` cannot store."""
    if frame.metadata is NO_METADATA:
        return frame
    if context.options.strip:
        return replace(frame, metadata=NO_METADATA)
    metadata, size = frame.metadata, frame.size
    chunks = metadata.color_chunks
    chunks_define_color_space = chunks and not metadata.profile and not are_chunks_srgb(chunks)
    needs_profile = chunks_define_color_space and "color chunks" not in format.metadata_kinds
    if needs_profile and "ICC profile" in format.metadata_kinds:
        metadata = replace(metadata, profile=build_profile_from_chunks(chunks, frame.color_model == "gray"))
    dpi = metadata.resolution and metadata.resolution.dpi
    # A true value means that losing the item requires a warning.
    significant_items = {
        "ICC profile": "ICC profile" not in format.metadata_kinds
        and metadata.profile
        and not is_srgb(metadata.profile),
        "EXIF": metadata.exif.exclude_tags(exif.TRIVIAL_TAGS),
        "XMP": metadata.xmp,
        "IPTC": metadata.iptc,
        "resolution": dpi and not all(round(density) in _PLACEHOLDER_DPI for density in dpi),
        "text": metadata.text,
        "TIFF tags": metadata.tiff_tags.exclude_tags(exif.TRIVIAL_TAGS),
        "stack description": metadata.has_stack_description,
        "gamma and primaries (colors may change)": needs_profile and not metadata.profile,
    }
    unsupported_names = [
        name for name, value in significant_items.items() if value and name not in format.metadata_kinds
    ]
    if unsupported_names:
        context.add_warning(f"{format.name} cannot store this metadata: {', '.join(unsupported_names)}")
    if metadata.xmp and "XMP" in format.metadata_kinds:
        from .metadata.xmp import replace_image_size

        metadata = replace(metadata, xmp=replace_image_size(metadata.xmp, size))
    return replace(frame, metadata=replace(metadata, exif=exif.replace_image_size(metadata.exif, size)))


def build_combined_exif(metadata: Metadata) -> Ifd:
    """Returns the EXIF tags plus the resolution and text, for formats that can store those only in EXIF."""
    ifd = exif.append_comment(metadata.exif, encode_comment(metadata.text))
    return exif.replace_resolution(ifd, metadata.resolution) if metadata.resolution else ifd
