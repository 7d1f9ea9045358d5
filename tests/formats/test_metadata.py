"""Descriptive metadata is preserved, and embedded thumbnails of the unfiltered input are removed."""

import base64
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin, TiffImagePlugin

from support.sample_files import (
    ADOBE_RGB,
    convert_file,
    encode_image,
    insert_jpeg_segments,
    make_test_image,
    make_xmp,
    open_image,
)

pytestmark = pytest.mark.usefixtures("working_directory")

METADATA_SUFFIXES = ["jpg", "png", "tif", "webp", "avif"]  # formats with EXIF, XMP and ICC profiles
THUMBNAIL = insert_jpeg_segments(encode_image(make_test_image(8, 8), "JPEG"), (0xFE, b"UNFILTERED"))
THUMBNAIL_BASE64 = base64.b64encode(THUMBNAIL).decode()
IPTC_CAPTION = b"\x1c\x02\x78\x00\x07caption"
XMP_TITLE = "<dc:title>Été</dc:title>"


def make_camera_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 1
    exif[ExifTags.Base.Copyright] = "© Zoë".encode()
    exposure_tags = {
        ExifTags.Base.ExposureBiasValue: TiffImagePlugin.IFDRational(-1, 3),
        ExifTags.Base.ISOSpeed: 200,
    }
    exif.get_ifd(ExifTags.IFD.Exif).update(exposure_tags)
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    return exif


def make_photoshop_resource(resource_id, data):
    return b"8BIM" + struct.pack(">H2xI", resource_id, len(data)) + data + bytes(len(data) % 2)


def write_jpeg_with_thumbnails(path="in.jpg"):
    """Writes a JPEG with metadata, and a thumbnail in every location that cameras and editors use."""
    exif = make_camera_exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote] = b"UNFILTERED"
    exif[0xC7FF] = THUMBNAIL  # an unassigned tag code
    block = bytearray(exif.tobytes()[6:])
    # Append IFD1 with the standard EXIF thumbnail, and point IFD0 to it.
    struct.pack_into(">I", block, 10 + 12 * int.from_bytes(block[8:10]), len(block))
    block += struct.pack(">HHHIIHHII4x", 2, 513, 4, 1, len(block) + 30, 514, 4, 1, len(THUMBNAIL)) + THUMBNAIL
    packet = make_xmp(
        f'hdrgm:Version="1.0" custom:Data="{THUMBNAIL_BASE64}"',
        f"{XMP_TITLE}<xmp:Thumbnails><rdf:li><img:image>{THUMBNAIL_BASE64}</img:image></rdf:li>"
        f"</xmp:Thumbnails><!--{THUMBNAIL_BASE64}-->",
    )
    resources = make_photoshop_resource(0x40C, bytes(28) + THUMBNAIL)
    resources += make_photoshop_resource(0x404, IPTC_CAPTION + b"\x1c\x02\xca\x00\x0aUNFILTERED")
    jpeg = encode_image(
        make_test_image(), "JPEG", icc_profile=ADOBE_RGB, dpi=(300, 300), comment="a comment", xmp=packet
    )
    segments = [
        (0xE1, b"Exif\0\0" + block),
        (0xE0, b"JFXX\0\x10" + THUMBNAIL),
        (0xE2, b"FPXR\0" + THUMBNAIL),
        (0xED, b"Photoshop 3.0\0" + resources),
    ]
    Path(path).write_bytes(insert_jpeg_segments(jpeg, *segments) + THUMBNAIL)
    assert open_image(path).getexif().get_ifd(ExifTags.IFD.IFD1)[514] == len(THUMBNAIL)


def assert_no_thumbnail(content):
    for signature in (
        b"UNFILTERED",
        THUMBNAIL_BASE64[:24].encode(),
        THUMBNAIL[:12].hex().encode(),
        b"hdrgm:Version",
        b"Thumbnails",
    ):
        assert signature not in content


@pytest.mark.parametrize("second_suffix", METADATA_SUFFIXES)
@pytest.mark.parametrize("first_suffix", [*METADATA_SUFFIXES, "jp2"])
def test_two_conversions_preserve_metadata_and_remove_thumbnails(first_suffix, second_suffix):
    first_path, second_path = f"first.{first_suffix}", f"second.{second_suffix}"
    write_jpeg_with_thumbnails()
    assert_no_thumbnail(convert_file("in.jpg", first_path).read_bytes())
    content = convert_file(first_path, second_path).read_bytes()
    output = open_image(second_path)
    exif = output.getexif()
    assert output.info["icc_profile"] == ADOBE_RGB
    assert XMP_TITLE.encode() in output.info["xmp"]
    assert exif[ExifTags.Base.Copyright].encode("latin-1").decode() == "© Zoë"
    assert exif.get_ifd(ExifTags.IFD.Exif) == make_camera_exif().get_ifd(ExifTags.IFD.Exif)
    assert exif.get_ifd(ExifTags.IFD.GPSInfo) == {ExifTags.GPS.GPSLatitudeRef: "N"}
    if "dpi" in output.info:
        dpi = output.info["dpi"][0]
    else:
        is_per_centimeter = exif[ExifTags.Base.ResolutionUnit] == 3
        dpi = exif[ExifTags.Base.XResolution] * (2.54 if is_per_centimeter else 1)
    assert float(dpi) == pytest.approx(300, abs=0.01)
    assert b"a comment" in content
    if second_suffix in ("jpg", "tif") and first_suffix in ("jpg", "png", "tif"):
        assert IptcImagePlugin.getiptcinfo(output) == {(2, 120): b"caption"}


@pytest.mark.parametrize("suffix", [*METADATA_SUFFIXES, "gif", "ppm"])
def test_strip_option_removes_all_metadata_without_warning(suffix, caplog):
    write_jpeg_with_thumbnails()
    content = convert_file("in.jpg", f"out.{suffix}", strip=True).read_bytes()
    for signature in (b"Zo", b"dc:title", b"a comment", b"caption", b"acsp", b"iCCP"):
        assert signature not in content
    assert open_image(f"out.{suffix}").info.get("dpi", (1, 1)) == (1, 1)
    assert "cannot store this metadata" not in caplog.text


def test_warning_lists_unsupported_metadata(caplog):
    write_jpeg_with_thumbnails()
    convert_file("in.jpg", "out.npy")
    assert caplog.messages == [
        "in.jpg: NPY cannot store this metadata: ICC profile, EXIF, XMP, IPTC, resolution, text"
    ]


def test_thumbnails_in_png_text_are_removed():
    exif = make_camera_exif().tobytes() + THUMBNAIL
    resource = make_photoshop_resource(0x40C, THUMBNAIL)
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n")
    png_info.add_text("Raw profile type 8bim", f"\n8bim\n       1\n{resource.hex()}\n")
    png_info.add_text("exif:MakerNote", "85, 78")
    png_info.add_text("Preview", f"data:image/jpeg;base64,{THUMBNAIL_BASE64}")
    png_info.add(b"prVW", THUMBNAIL)
    open_image("in.png").save("tagged.png", pnginfo=png_info)
    assert_no_thumbnail(convert_file("tagged.png", "out.png").read_bytes())
    assert open_image("out.png").text == {}
    assert ExifTags.Base.Copyright in open_image("out.png").getexif()


def test_photoshop_layers_and_resources_are_removed_from_tiff():
    resources = make_photoshop_resource(0x40C, THUMBNAIL) + make_photoshop_resource(0x404, IPTC_CAPTION)
    extra_tags = [(34377, 1, None, resources, True), (37724, 7, None, b"layers UNFILTERED", True)]
    tifffile.imwrite("in.tif", make_test_image(), extratags=extra_tags)
    assert_no_thumbnail(convert_file("in.tif", "out.tif").read_bytes())
    assert IptcImagePlugin.getiptcinfo(open_image("out.tif")) == {(2, 120): b"caption"}


def test_unmodified_xmp_is_byte_identical():
    packet = make_xmp("tiff:Orientation='1'", XMP_TITLE) + b"   "
    open_image("in.png").save("in.webp", xmp=packet)
    assert open_image(convert_file("in.webp", "out.jpg")).info["xmp"] == packet


def test_large_xmp_round_trips_through_jpeg_extended_xmp():
    history = "<custom:History>" + "a step; " * 20_000 + "</custom:History>"
    open_image("in.png").save("in.webp", xmp=make_xmp(body=XMP_TITLE + history))
    assert XMP_TITLE.encode() in open_image(convert_file("in.webp", "out.jpg")).info["xmp"]
    merged_packet = open_image(convert_file("out.jpg", "round_trip.webp")).info["xmp"]
    assert (merged_packet.count(history.encode()), merged_packet.count(XMP_TITLE.encode())) == (1, 1)
    assert b"HasExtended" not in merged_packet


@pytest.mark.parametrize(
    ("block_name", "block"), [("exif", b"Exif\0\0nonsense"), ("xmp", b"<open " + THUMBNAIL_BASE64.encode())]
)
def test_malformed_metadata_causes_only_a_warning(block_name, block, caplog):
    open_image("in.png").save("malformed.webp", lossless=True, **{block_name: block})
    assert_no_thumbnail(convert_file("malformed.webp", "out.png").read_bytes())
    np.testing.assert_array_equal(np.asarray(open_image("out.png")), np.asarray(open_image("in.png")))
    assert f"{block_name.upper()} is malformed" in caplog.text


def test_orientation_is_applied_to_face_regions():
    namespaces = (
        'xmlns:rs="http://www.metadataworkinggroup.com/schemas/regions/" '
        'xmlns:a="http://ns.adobe.com/xmp/sType/Area#"'
    )
    region = f'<rs:Area {namespaces} a:x="0.1" a:y="0.25" a:w="0.05" a:h="0.3"/>'
    open_image("in.png").save("in.webp", xmp=make_xmp('tiff:Orientation="6"', region))
    packet = open_image(convert_file("in.webp", "out.webp")).info["xmp"]
    assert b'a:x="0.750000" a:y="0.1" a:w="0.3" a:h="0.05"' in packet


def test_text_that_only_mentions_image_signatures_is_preserved():
    comment = b"converted from GIF89a by way of a data:image/png address"
    open_image("in.png").save("in.jpg", comment=comment)
    assert open_image(convert_file("in.jpg", "out.jpg")).info["comment"] == comment
