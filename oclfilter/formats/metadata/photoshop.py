"""Photoshop image resource blocks. Only the IPTC resource is preserved; the others can contain thumbnails.

A resource is "8BIM", a 16-bit ID, a Pascal string name, a 32-bit data length and the data. The name and the
data are each padded to an even length.
"""

IPTC_RESOURCE = 0x0404


def extract_iptc(resources: bytes) -> bytes:
    """Returns the data of the IPTC resource, or b"" if there is none."""
    offset = 0
    while resources.startswith(b"8BIM", offset) and offset + 12 <= len(resources):
        resource_id = int.from_bytes(resources[offset + 4 : offset + 6])
        padded_name_length = (resources[offset + 6] + 2) & ~1
        offset += 6 + padded_name_length + 4
        length = int.from_bytes(resources[offset - 4 : offset])
        if resource_id == IPTC_RESOURCE:
            return resources[offset : offset + length]
        offset += length + length % 2
    return b""


def pack_iptc_resource(iptc: bytes) -> bytes:
    return b"8BIM" + IPTC_RESOURCE.to_bytes(2) + b"\0\0" + len(iptc).to_bytes(4) + iptc + bytes(len(iptc) % 2)
