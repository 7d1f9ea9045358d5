"""Detects images embedded in metadata. They show the unfiltered input, so they must not reach the output."""

import re
import struct

# File signatures. Binary: JPEG, PNG and GIF. Base64: those three, TIFF, WebP and JPEG 2000, or any image data
# URI. Hexadecimal: JPEG and PNG.
_IMAGE_SIGNATURE_PATTERN = re.compile(
    rb"\xff\xd8\xff[\xc0-\xfe].{60}|\x89PNG\r\n|GIF8[79]a.{0,6}[^ -~]"
    rb"|(/9j/|iVBORw0KGg|R0lGOD|SUkqA|TU0AK|UklGR|AAAADGpQ)[\w+/\s]{40}|data:image/[\w+]+[;,]\S{40}"
    rb"|(?i:ffd8ff[c-f]|89504e47)[0-9A-Fa-f\s]{60}",
    re.DOTALL,
)
_IPTC_TEXT_RECORDS = (1, 2)  # the envelope and application records
_IPTC_IMAGE_DATASETS = (125, 200, 201, 202)  # Rasterized Caption; ObjectData Preview format, version and data


def has_embedded_image(value: bytes | str) -> bool:
    if isinstance(value, str):  # binary data was decoded as Latin-1, or as UTF-8 with surrogate escapes
        candidates = {value.encode("latin-1", "ignore"), value.encode(errors="surrogateescape")}
        return any(map(has_embedded_image, candidates))
    # Removing the NUL bytes exposes signatures in UTF-16 text.
    return any(map(_IMAGE_SIGNATURE_PATTERN.search, {value, value.replace(b"\0", b"")}))


def remove_iptc_thumbnails(iptc: bytes) -> bytes:
    """Returns only the text datasets of an IPTC IIM block.

    A dataset is 0x1C, a record number, a dataset number, a 16-bit length and the data. If the top bit of the
    length is set, the other bits give the size of an extended length field.
    """
    datasets, start = [], 0
    while iptc[start : start + 1] == b"\x1c" and start + 5 <= len(iptc):
        record_number, dataset_number, length = struct.unpack_from(">xBBH", iptc, start)
        end = start + 5 + length % 0x8000
        if length >= 0x8000:
            end += int.from_bytes(iptc[start + 5 : end])
        is_text = record_number in _IPTC_TEXT_RECORDS and dataset_number not in _IPTC_IMAGE_DATASETS
        if is_text and end <= len(iptc):
            datasets.append(iptc[start:end])
        start = end
    return b"".join(dataset for dataset in datasets if not has_embedded_image(dataset))
