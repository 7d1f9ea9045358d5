"""Parses and serializes the XML of XMP and OME metadata."""

from collections.abc import Iterable
from typing import Any, NoReturn
from xml.dom.minidom import Document, Element, parseString
from xml.parsers.expat import ExpatError, ParserCreate

XML_ERRORS = (ExpatError, ValueError, LookupError)  # LookupError also covers an unknown encoding

_MAX_NESTING_DEPTH = 100  # minidom traverses the tree recursively


def parse_xml(xml: bytes) -> Document:
    """Parses untrusted XML. Raises one of `XML_ERRORS` if it is malformed or exceeds a limit."""

    def reject_doctype(*declaration: object) -> NoReturn:
        raise ValueError("XML DOCTYPE is not allowed: entity expansion is unbounded")

    parser = ParserCreate()
    parser.StartDoctypeDeclHandler = reject_doctype
    parser.Parse(xml, True)
    document = parseString(xml)
    nodes_at_depth: list[Any] = [document]
    for _ in range(_MAX_NESTING_DEPTH):
        nodes_at_depth = [child for node in nodes_at_depth for child in node.childNodes]
    if nodes_at_depth:
        raise ValueError(f"XML nesting depth exceeds {_MAX_NESTING_DEPTH}")
    return document


def remove_nodes(nodes: Iterable[Any]) -> None:
    """Removes `nodes` in linear time. minidom's `removeChild` searches the siblings for every node."""
    node_set = set(nodes)
    for parent in {node.parentNode for node in node_set}:
        parent.childNodes[:] = [child for child in parent.childNodes if child not in node_set]


def serialize_xml(node: Document | Element) -> bytes:
    """Returns `node` as UTF-8, with tabs and line breaks in attribute values escaped.

    minidom writes them literally, and a parser would normalize them to spaces.
    """
    placeholders = str.maketrans("\t\n\r", "\1\2\3")  # these control characters cannot occur in XML
    for element in node.getElementsByTagName("*"):
        for attribute in element.attributes.values():
            attribute.value = attribute.value.translate(placeholders)
    return node.toxml("UTF-8").replace(b"\1", b"&#9;").replace(b"\2", b"&#10;").replace(b"\3", b"&#13;")
