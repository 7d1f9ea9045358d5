"""XMP: thumbnail removal, and the properties that must match the output image.

A packet that needs no change is not serialized again, so its bytes are preserved.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from hashlib import md5
from xml.dom import XMLNS_NAMESPACE
from xml.dom.minidom import Attr, Comment, Document, Element

from .exif import FLIP_X_ORIENTATIONS, FLIP_Y_ORIENTATIONS, TRANSPOSED_ORIENTATIONS
from .thumbnails import has_embedded_image
from .xml import parse_xml, remove_nodes, serialize_xml

PropertyName = tuple[str | None, str | None]  # namespace URI and local name
PropertyNode = Element | Attr

_ADOBE_URI, _GOOGLE_URI = "http://ns.adobe.com/", "http://ns.google.com/photos/1.0/"
_RDF_NS = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_TIFF_NS, _EXIF_NS, _NOTE_NS = f"{_ADOBE_URI}tiff/1.0/", f"{_ADOBE_URI}exif/1.0/", f"{_ADOBE_URI}xmp/note/"
_REGIONS_NS = "http://www.metadataworkinggroup.com/schemas/regions/"
_AREA_NS, _DIMENSIONS_NS = f"{_ADOBE_URI}xmp/sType/Area#", f"{_ADOBE_URI}xap/1.0/sType/Dimensions#"
_ORIENTATION, _HAS_EXTENDED_XMP = (_TIFF_NS, "Orientation"), (_NOTE_NS, "HasExtendedXMP")
_TRANSPOSED_FIELDS = {"x": "y", "y": "x", "w": "h", "h": "w"}
# Embedded images, and references to the gain maps, depth maps and videos that are appended to a JPEG.
_THUMBNAIL_NAMESPACES = (
    f"{_ADOBE_URI}xap/1.0/g/img/",
    f"{_ADOBE_URI}hdr-gain-map/",
    "http://ns.apple.com/HDRGainMap/",
    *(f"{_GOOGLE_URI}{name}/" for name in ("image", "depthmap", "container", "audio", "dd")),
)
_THUMBNAIL_NAME_PREFIXES = (
    "Thumbnails",
    "MotionPhoto",
    "MicroVideo",
    "MakerNote",
    "HdrPlusMakernote",
    "hdrp_makernote",
)
_MAX_NODE_COUNT = 1 << 18  # a DOM node takes 1 KB, and a small PNG chunk can decompress to millions of nodes
_EXTENSION_REFERENCE_BYTES = 128  # reserved in the main packet for the HasExtendedXMP property


def sanitize_packet(packet: bytes, extension: bytes = b"") -> tuple[bytes, int | None]:
    """Merges the JPEG ExtendedXMP `extension` into `packet`, removes thumbnails, and sets Orientation to 1.

    Returns the new packet, and the previous orientation if it was changed.
    """
    node_count = sum(map((packet + extension).count, (b"<", b"=")))  # an upper bound
    if node_count > _MAX_NODE_COUNT:
        raise ValueError(f"XMP node count must be at most {_MAX_NODE_COUNT}, got {node_count}")
    is_utf16 = b"\0" in packet.strip(b"\0")
    if is_utf16:  # a NUL byte at either end can be half of a code unit
        packet = packet.rstrip(b"\0")
        packet += bytes(len(packet) % 2)
    else:
        packet = packet.strip(b"\0")
    document = parse_xml(packet)
    if extension:
        root = document.getElementsByTagNameNS(_RDF_NS, "RDF")[0]
        for description in _get_descriptions(parse_xml(extension)):
            _declare_namespaces(description)
            root.appendChild(document.importNode(description, True))
    parents: list[Document | Element] = [document, *document.getElementsByTagName("*")]
    dropped_comments = [
        node
        for parent in parents
        for node in parent.childNodes
        if isinstance(node, Comment) and has_embedded_image(node.data)
    ]
    remove_nodes(dropped_comments)
    dropped_properties = [
        node
        for node in _get_descendant_properties(document)
        if _is_thumbnail(node) or _get_name(node) == _HAS_EXTENDED_XMP
    ]
    _remove_properties(dropped_properties)
    old_values = _update_properties(_get_descendant_properties(document), {_ORIENTATION: "1"})
    orientation = old_values.get(_ORIENTATION, "")
    if dropped_properties or dropped_comments or old_values or extension or is_utf16:
        packet = _serialize_packet(document)
    return packet, int(orientation) if orientation.isdecimal() else None


def replace_image_size(packet: bytes, size: tuple[int, int]) -> bytes:
    """Sets the existing width and height properties to `size`. Absent properties are not added."""
    width, height = map(str, size)
    values: dict[PropertyName, str] = {
        (_TIFF_NS, "ImageWidth"): width,
        (_TIFF_NS, "ImageLength"): height,
        (_EXIF_NS, "PixelXDimension"): width,
        (_EXIF_NS, "PixelYDimension"): height,
    }
    document = parse_xml(packet)
    old_values = _update_properties(_get_descendant_properties(document), values)
    return _serialize_packet(document) if old_values else packet


def orient_regions(packet: bytes, orientation: int) -> bytes:
    """Applies the EXIF `orientation` to Metadata Working Group regions, such as face tags.

    A region is a center and a size, normalized to the width and height of the stored (unrotated) image.
    """
    document, is_modified = parse_xml(packet), False
    for element in document.getElementsByTagName("*"):
        if not (element.namespaceURI or "").startswith((_RDF_NS, _REGIONS_NS)):
            continue
        properties = {_get_name(node): _get_value(node).strip() for node in _iter_child_properties(element)}
        values: dict[PropertyName, str] = {
            (namespace, field): value
            for (namespace, field), value in properties.items()
            if namespace in (_AREA_NS, _DIMENSIONS_NS) and field in _TRANSPOSED_FIELDS
        }
        if orientation in TRANSPOSED_ORIENTATIONS:
            values = {
                (namespace, _TRANSPOSED_FIELDS[field or ""]): value
                for (namespace, field), value in values.items()
            }
        for axis, flip_orientations in (("x", FLIP_X_ORIENTATIONS), ("y", FLIP_Y_ORIENTATIONS)):
            name = _AREA_NS, axis
            if orientation in flip_orientations and re.fullmatch(r"[01](\.\d*)?", values.get(name, "")):
                values[name] = f"{1 - float(values[name]):.6f}"
        is_modified |= bool(_update_properties(_iter_child_properties(element), values))
    return _serialize_packet(document) if is_modified else packet


def split_packet(packet: bytes, max_length: int) -> tuple[bytes, bytes, bytes]:
    """Moves the largest properties to a JPEG ExtendedXMP document until `packet` fits `max_length`.

    Returns the main packet, the extension, and the extension's GUID. The main packet can still be too long.
    """
    if len(packet) <= max_length:
        return packet, b"", b""
    main_document, extension_document = parse_xml(packet), parse_xml(packet)
    if not _get_descriptions(main_document):
        return _serialize_packet(main_document), b"", b""
    main_nodes, extension_nodes = (
        [node for description in _get_descriptions(document) for node in _iter_child_properties(description)]
        for document in (main_document, extension_document)
    )
    node_pairs = sorted(zip(main_nodes, extension_nodes, strict=True), key=lambda pair: -_get_length(pair[0]))
    excess_length = len(_serialize_packet(main_document)) + _EXTENSION_REFERENCE_BYTES - max_length
    duplicates = []
    for main_node, extension_node in node_pairs:
        duplicates.append(main_node if excess_length > 0 else extension_node)
        excess_length -= _get_length(main_node)
    _remove_properties(duplicates)
    extension = _serialize_document(extension_document)
    guid = md5(extension, usedforsecurity=False).hexdigest().upper()
    first_description = _get_descriptions(main_document)[0]
    first_description.setAttribute("xmlns:xmpNote", _NOTE_NS)
    first_description.setAttribute("xmpNote:HasExtendedXMP", guid)
    return _serialize_packet(main_document), extension, guid.encode()


def _declare_namespaces(description: Element) -> None:
    """Declares on `description` every namespace that it uses, so that it is valid without its ancestors."""
    for node in [description, *_get_descendant_properties(description), *_iter_child_properties(description)]:
        attribute_name = f"xmlns:{node.prefix}" if node.prefix else "xmlns"
        if node.namespaceURI and node.prefix != "xml" and not description.hasAttribute(attribute_name):
            description.setAttributeNS(XMLNS_NAMESPACE, attribute_name, node.namespaceURI)


def _serialize_document(document: Document) -> bytes:
    assert document.documentElement
    return serialize_xml(document.documentElement)


def _serialize_packet(document: Document) -> bytes:
    header = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>\n'.encode()
    return header + _serialize_document(document) + b'\n<?xpacket end="w"?>'


def _get_descriptions(document: Document) -> list[Element]:
    """Returns the children of rdf:RDF, which are normally rdf:Description elements."""
    roots = document.getElementsByTagNameNS(_RDF_NS, "RDF")
    return [node for root in roots for node in root.childNodes if isinstance(node, Element)]


def _iter_child_properties(element: Element) -> Iterator[PropertyNode]:
    attributes = element.attributes.values()
    yield from (node for node in attributes if node.namespaceURI not in (XMLNS_NAMESPACE, _RDF_NS))
    yield from (node for node in element.childNodes if isinstance(node, Element))


def _get_descendant_properties(parent: Document | Element) -> list[PropertyNode]:
    """Returns the properties of every element below `parent`."""
    return [node for element in parent.getElementsByTagName("*") for node in _iter_child_properties(element)]


def _get_name(node: PropertyNode) -> PropertyName:
    return node.namespaceURI, node.localName


def _get_value(node: PropertyNode) -> str:
    if isinstance(node, Attr):
        return node.value
    return "".join(child.nodeValue or "" for child in node.childNodes)


def _get_length(node: PropertyNode) -> int:
    return len(node.value if isinstance(node, Attr) else node.toxml())


def _is_thumbnail(node: PropertyNode) -> bool:
    values = [_get_value(node)]
    if not isinstance(node, Attr):
        values.append(node.getAttributeNS(_RDF_NS, "resource"))
    return (
        (node.namespaceURI or "").startswith(_THUMBNAIL_NAMESPACES)
        or (node.localName or "").startswith(_THUMBNAIL_NAME_PREFIXES)
        or any(map(has_embedded_image, values))
    )


def _remove_properties(nodes: list[PropertyNode]) -> None:
    remove_nodes(node for node in nodes if isinstance(node, Element))
    for node in nodes:
        if isinstance(node, Attr) and node.ownerElement:
            node.ownerElement.removeAttributeNode(node)


def _update_properties(
    nodes: Iterable[PropertyNode], values: Mapping[PropertyName, str]
) -> dict[PropertyName, str]:
    """Assigns `values` to the matching non-empty `nodes`. Returns the old values of those that changed."""
    old_values = {}
    for node in list(nodes):
        name, old_value = _get_name(node), _get_value(node).strip()
        if old_value and values.get(name, old_value) != old_value:
            old_values[name] = old_value
            if isinstance(node, Attr):
                node.value = values[name]
            else:
                node.childNodes[:] = [Document().createTextNode(values[name])]
    return old_values
