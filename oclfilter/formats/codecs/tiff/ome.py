"""Updates OME-XML. Each Image element has one Pixels element, whose TiffData elements map planes to pages."""

import re
from xml.dom.minidom import Document, Element

from ...context import CodecContext
from ...frame import Frame
from ...metadata.thumbnails import has_embedded_image
from ...metadata.xml import XML_ERRORS, parse_xml, remove_nodes, serialize_xml

_PIXEL_TYPES = {"u8": "uint8", "u16": "uint16", "s16": "int16", "f32": "float"}
# --strip preserves only the elements and attributes that are needed to map pages to planes.
_STRUCTURAL_ELEMENTS = ("OME", "Image", "Pixels", "Channel", "TiffData", "UUID", "BinaryOnly")
_STRUCTURAL_ATTRIBUTE_PATTERN = re.compile(
    r"xmlns|xsi:|ID|UUID|FileName|MetadataFile|Size|First|IFD|PlaneCount|Type|DimensionOrder|BigEndian|"
    r"Interleaved|Samples"
)


def restrict_description(xml: bytes, page_indices: list[int], context: CodecContext) -> bytes:
    """Returns the XML for a file that contains only the input pages `page_indices`, without thumbnails."""
    try:
        document = parse_xml(xml)
        # Validate every IFD attribute here, where an error drops the description instead of failing the file.
        _get_first_page_index(document)
        remove_nodes(
            _find_elements(document, "Thumbnail")
            + [element for element in _find_elements(document) if has_embedded_image(_get_text(element))]
        )
        file_uuid = document.documentElement and document.documentElement.getAttribute("UUID")
        uuid_elements = _find_elements(document, "UUID")
        is_single_file = all(_get_text(element).strip() == file_uuid for element in uuid_elements)
        if is_single_file:  # UUID elements name the input file; without them, readers use the output file
            remove_nodes(uuid_elements)
        if context.options.frame is not None:
            _reduce_to_single_plane(document, page_indices[0] if is_single_file else None)
        elif is_single_file:
            _renumber_pages(document, page_indices)
        else:
            context.add_warning(
                "the input is part of a multi-file OME dataset; "
                "filter all its files into one directory without renaming them"
            )
    except XML_ERRORS:
        context.add_warning("OME-XML description is malformed and is dropped")
        return b""
    return serialize_xml(document)


def update_description(xml: bytes, frames: list[Frame], strip_metadata: bool) -> bytes:
    """Returns the XML with the size and sample type of the output `frames`."""
    document = parse_xml(xml)
    for pixels in _find_elements(document, "Pixels"):
        frame = frames[min(_get_first_page_index(pixels), len(frames) - 1)]
        pixel_type = _PIXEL_TYPES[frame.sample_type.name]
        if frame.metadata_update.is_rescaled or pixels.getAttribute("Type") != pixel_type:
            pixels.setAttribute("SignificantBits", str(frame.sample_type.ctype.bits))
        for name, value in zip(("SizeX", "SizeY", "Type"), (*frame.size, pixel_type), strict=True):
            pixels.setAttribute(name, str(value))
        if frame.metadata_update.has_fewer_channels:
            _set_samples_per_pixel(pixels, frame.samples.shape[2])
    if strip_metadata:
        remove_nodes(
            element for element in _find_elements(document) if element.localName not in _STRUCTURAL_ELEMENTS
        )
        for element in _find_elements(document):
            for name, _ in element.attributes.items():  # minidom returns a copy
                if not _STRUCTURAL_ATTRIBUTE_PATTERN.match(name):
                    element.removeAttribute(name)
    return serialize_xml(document)


def _set_samples_per_pixel(pixels: Element, sample_count: int) -> None:
    """SizeC counts the samples of all Channel elements together."""
    channels = _find_elements(pixels, "Channel")
    for channel in channels:
        channel.setAttribute("SamplesPerPixel", str(sample_count))
    pixels.setAttribute("SizeC", str(max(1, len(channels)) * sample_count))


def _renumber_pages(document: Document, page_indices: list[int]) -> None:
    """Maps IFD attributes from input to output page indices, and removes the images of dropped pages."""
    output_indices = {page_index: index for index, page_index in reversed(list(enumerate(page_indices)))}
    images = [image for image in _find_elements(document, "Image") if _find_elements(image, "TiffData")]
    remove_nodes(image for image in images if _get_first_page_index(image) not in output_indices)
    for tiff_data in _find_elements(document, "TiffData"):
        page_index = _get_page_index(tiff_data)
        if page_index != output_indices.get(page_index, page_index):
            tiff_data.setAttribute("IFD", str(output_indices[page_index]))


def _reduce_to_single_plane(document: Document, page_index: int | None) -> None:
    """Retains only the Image element that contains `page_index`, which has the physical pixel size."""
    images = sorted(_find_elements(document, "Image"), key=_get_first_page_index)
    candidates = [
        image for image in images if page_index is not None and _get_first_page_index(image) <= page_index
    ]
    selected_images = candidates[-1:] or images[:1]
    remove_nodes(image for image in images if image not in selected_images)
    for pixels in _find_elements(document, "Pixels"):
        channels = _find_elements(pixels, "Channel")
        samples_per_pixel = (channels[0].getAttribute("SamplesPerPixel") if channels else "") or "1"
        remove_nodes(_find_elements(pixels, "Channel", "Plane", "TiffData"))
        for name, value in (("SizeZ", "1"), ("SizeT", "1"), ("SizeC", samples_per_pixel)):
            pixels.setAttribute(name, value)
        prefix = f"{pixels.prefix}:" if pixels.prefix else ""
        channel = pixels.appendChild(document.createElement(f"{prefix}Channel"))
        channel.setAttribute("ID", "Channel:0:0")
        channel.setAttribute("SamplesPerPixel", samples_per_pixel)
        pixels.appendChild(document.createElement(f"{prefix}TiffData"))


def _get_first_page_index(parent: Document | Element) -> int:
    page_index = min(map(_get_page_index, _find_elements(parent, "TiffData")), default=0)
    if page_index < 0:
        raise ValueError(f"TiffData IFD must not be negative, got {page_index}")
    return page_index


def _get_page_index(tiff_data: Element) -> int:
    return int(tiff_data.getAttribute("IFD") or 0)


def _find_elements(parent: Document | Element, *names: str) -> list[Element]:
    """Returns the descendants whose local name is in `names`, or all descendants if `names` is empty."""
    return [
        element for element in parent.getElementsByTagName("*") if not names or element.localName in names
    ]


def _get_text(element: Element) -> str:
    return "".join(node.nodeValue or "" for node in element.childNodes)
