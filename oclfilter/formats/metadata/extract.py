"""Converts the raw metadata blocks of an input file to a `Metadata` that is safe to write to the output."""

import re
from collections.abc import Sequence

from ..context import CodecContext
from . import exif as exif_tags
from .ifd import SHORT, Ifd
from .model import NO_METADATA, Metadata, Resolution, TextEntry
from .photoshop import extract_iptc
from .thumbnails import has_embedded_image, remove_iptc_thumbnails

XMP_KEY = "XML:com.adobe.xmp"
_RAW_PROFILE_PREFIX = "Raw profile type "
# Text keys of the blocks that PNG stores as text, and of ImageMagick's copies of tags that become stale.
_DROPPED_KEY_PATTERN = re.compile(
    r"xml:com.adobe.xmp|raw profile|exif$|"
    r"(exif|tiff):.*(thumbnail|makernote|orientation|dimension|image(width|length))",
    re.IGNORECASE,
)
_MALFORMED_WARNING = "{} is malformed; the unreadable part is dropped"


def extract_metadata(
    context: CodecContext,
    *,
    profile: bytes | None = None,
    exif: bytes | Ifd | None = None,
    xmp: bytes | None = None,
    xmp_extension: bytes = b"",
    iptc: bytes = b"",
    resolution: Resolution | None = None,
    text: Sequence[TextEntry] = (),
) -> Metadata:
    """Parses the blocks, including those nested in `exif` or `text`, and removes their thumbnails.

    Malformed metadata causes a warning, never an error.
    """
    if not (profile or exif or xmp or iptc or text):
        return Metadata(resolution=resolution) if resolution else NO_METADATA
    text_blocks = _decode_text_blocks(text, context)
    exif = exif or text_blocks.get("exif") or text_blocks.get("app1")
    xmp = xmp or text_blocks.get("xmp")
    profile = profile or text_blocks.get("icc") or text_blocks.get("icm")
    text_iptc = text_blocks.get("iptc", b"")  # raw IPTC, or Photoshop resources that contain it
    iptc = iptc or extract_iptc(text_blocks.get("8bim") or text_iptc) or text_iptc
    if not isinstance(exif, Ifd):
        exif, is_malformed = exif_tags.parse_exif(exif) if exif else (Ifd(), False)
        if is_malformed:
            context.add_warning(_MALFORMED_WARNING.format("EXIF"))
    packet, xmp_orientation = _extract_xmp(xmp or exif.get_bytes(exif_tags.XMP), xmp_extension, context)
    stored_orientation = (*exif.get_numbers(exif_tags.ORIENTATION), xmp_orientation)[0]
    orientation = int(stored_orientation) if stored_orientation and stored_orientation in range(1, 9) else 1
    if packet and orientation != 1:
        from .xmp import orient_regions

        packet = orient_regions(packet, orientation)
    return Metadata(
        profile=profile or exif.get_bytes(exif_tags.PROFILE),
        exif=_sanitize_exif(exif, orientation),
        xmp=packet,
        iptc=remove_iptc_thumbnails(iptc or exif.get_bytes(exif_tags.IPTC)),
        resolution=resolution or exif_tags.get_resolution(exif),
        text=tuple(
            entry
            for entry in text
            if not (_DROPPED_KEY_PATTERN.match(entry.key) or has_embedded_image(entry.value))
        ),
        orientation=orientation,
    )


def _sanitize_exif(exif: Ifd, orientation: int) -> Ifd:
    """Removes thumbnails and nested blocks, and describes the image as it is after applying `orientation`."""
    exif = exif_tags.remove_thumbnails(exif.exclude_tags((exif_tags.XMP, exif_tags.IPTC, exif_tags.PROFILE)))
    if exif_tags.ORIENTATION in exif.tags:
        exif = exif.replace_numbers(exif_tags.ORIENTATION, SHORT, 1)
    if orientation in exif_tags.TRANSPOSED_ORIENTATIONS and (resolution := exif_tags.get_resolution(exif)):
        exif = exif_tags.replace_resolution(exif, resolution._replace(x=resolution.y, y=resolution.x))
    return exif


def _decode_text_blocks(text: Sequence[TextEntry], context: CodecContext) -> dict[str, bytes]:
    """Returns the binary metadata blocks that are stored as text entries, by lowercase block name."""
    blocks = {}
    for key, value, _ in text:
        if key == XMP_KEY:
            blocks["xmp"] = value.encode(errors="surrogateescape")
        elif key.startswith(_RAW_PROFILE_PREFIX):  # ImageMagick's layout: name, length, hexadecimal data
            block_name = key.removeprefix(_RAW_PROFILE_PREFIX).lower()
            try:
                blocks[block_name] = bytes.fromhex(value.split(maxsplit=2)[2])
            except (ValueError, IndexError):
                context.add_warning(_MALFORMED_WARNING.format(f"text {key!r}"))
    return blocks


def _extract_xmp(packet: bytes, extension: bytes, context: CodecContext) -> tuple[bytes, int | None]:
    """Returns the sanitized packet and its stored orientation. On error, retries without `extension`."""
    if not packet.strip(b"\0 \n"):
        return b"", None
    from .xml import XML_ERRORS
    from .xmp import sanitize_packet

    try:
        return sanitize_packet(packet, extension)
    except XML_ERRORS:
        context.add_warning(_MALFORMED_WARNING.format("XMP"))
        return _extract_xmp(packet, b"", context) if extension else (b"", None)
