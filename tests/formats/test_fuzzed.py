"""Regression tests for inputs found by fuzzing."""

import io
import re
import struct
import zlib
from xml.dom.minidom import parseString

import numpy as np
import pytest
import tifffile
from PIL import Image

import oclfilter
from oclfilter.batch.planning import read_path_list
from oclfilter.nn.weights import read_weights
from support.file_builders import (
    GRAY_IMAGE,
    encode_npy,
    encode_tiff,
    make_exif,
    make_xmp_chunk,
    write_input,
    write_png_with_chunks,
)
from support.oracle import make_random_image
from support.sample_files import (
    convert_file,
    decode_file,
    encode_image,
    insert_jpeg_segments,
    make_png,
    make_xmp,
    open_image,
)

pytestmark = pytest.mark.usefixtures("working_directory")

RDF_NAMESPACE = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
XMP_SPLIT_WARNING = "XMP is dropped: .* cannot be split"


def make_ome_xml(tiff_data='<TiffData IFD="0"/>', name="a"):
    pixels = f'<Pixels Type="uint8" SizeX="5" SizeY="4">{tiff_data}</Pixels>'
    return f'<OME UUID="u"><Image Name="{name}">{pixels}</Image></OME>'


def get_ifd_entry_offset(content, code, page_index=0):
    """Returns the offset of a tag's IFD entry, which has its type at +2, count at +4 and value at +8."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        return file.pages[page_index].tags[code].offset


def round_trip_xmp(packet):
    """Converts a PNG that contains the XMP `packet`, and returns the output PNG's metadata."""
    return open_image(convert_file(write_png_with_chunks(make_xmp_chunk(packet)), "out.png")).info


@pytest.mark.parametrize(
    ("page_count", "cause"),
    [(1, "a page cannot be read"), (120, "IFD chain has a cycle")],  # tifffile itself detects the first
)
def test_cyclic_ifd_chain_is_rejected(page_count, cause):
    content = encode_tiff(np.array([GRAY_IMAGE] * page_count), photometric="minisblack")
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        struct.pack_into("<I", content, file.pages.next_page_offset, file.pages.first.offset)
    with pytest.raises(oclfilter.FileError, match=cause):
        decode_file(write_input(content))


def test_pixel_data_matching_the_cr2_signature_is_not_camera_raw():
    pixels = np.array([[list(b"CR\2")] * 2], "u1")
    np.testing.assert_array_equal(
        decode_file(convert_file(write_input(encode_npy(pixels)), "out.tif")), pixels
    )


@pytest.mark.parametrize("code", [273, 279])
def test_pixel_limit_counts_the_omitted_channels_of_a_sparse_tiff(code):
    content = encode_tiff(np.zeros((4, 5, 40), "u1"), photometric="minisblack", planarconfig="contig")
    assert decode_file(write_input(content), max_pixels=20).shape == (4, 5, 40)
    struct.pack_into("<I", content, get_ifd_entry_offset(content, code) + 8, 0)
    np.testing.assert_array_equal(decode_file(write_input(content), max_pixels=200), np.zeros((4, 5, 40)))
    with pytest.raises(oclfilter.FileError, match=r"sparse or duplicate pixels\) exceeds the limit of 199"):
        decode_file("input", max_pixels=199)


@pytest.mark.parametrize(
    ("code", "field_offset", "value", "cause"),
    [(258, 8, 32, "palette image must be at most 16, got 32"), (320, 4, 0, "ColorMap is missing")],
    ids=["32 bits", "empty"],
)
def test_invalid_tiff_palette_is_rejected(code, field_offset, value, cause):
    content = encode_tiff(colormap=np.zeros((3, 256), "u2"), compression="lzw")
    struct.pack_into("<I", content, get_ifd_entry_offset(content, code) + field_offset, value)
    with pytest.raises(oclfilter.FileError, match=cause):
        decode_file(write_input(content))


def test_invalid_tiff_page_is_not_treated_as_the_end_of_the_file():
    content = encode_tiff(np.array([GRAY_IMAGE] * 3), photometric="minisblack")
    struct.pack_into("<I", content, get_ifd_entry_offset(content, 258, page_index=1) + 4, 0)
    with pytest.raises(oclfilter.FileError, match="page 1 cannot be read"):
        decode_file(write_input(content))


@pytest.mark.parametrize(
    ("code", "field_offset", "value", "cause"),
    [
        (262, 8, b"\3\0", "ColorMap is missing"),
        (262, 4, b"\x30\0\0\0\x08", r"unsupported PhotometricInterpretation .{40}\.\.\.; export"),
        (256, 2, b"\7", "the dimensions of page 0 are not integers"),
        (277, 2, b"\4\0\1\0\0\0\0\0\0\x70", "SamplesPerPixel must be at most 65535, got 1879048192"),
        (279, 4, b"\1", "expected 2 strips or tiles, got 2 offsets and 1 byte counts"),
        (338, 4, b"\2\0\0\0\2\0\2\0", "too few samples for RGB"),
    ],
)
def test_error_identifies_inconsistent_tiff_tags(code, field_offset, value, cause):
    content = encode_tiff(
        make_random_image((4, 5, 4)), photometric="rgb", extrasamples=["unassalpha"], rowsperstrip=2
    )
    start = get_ifd_entry_offset(content, code) + field_offset
    content[start : start + len(value)] = value
    with pytest.raises(oclfilter.FileError, match=cause):
        decode_file(write_input(content))


@pytest.mark.parametrize(
    "write_options",
    [
        {"description": '{"a": {"b": 0, "shape": [4, 5]}, "shape": 1}'},
        {"description": '{"shape": [4, 5], "a": ' + "[" * 5000},
        {"description": make_ome_xml('<TiffData IFD="-9"/>').replace("Image", "Other")},
        {"description": make_ome_xml('<UUID>another</UUID><TiffData IFD="x"/>')},
        {"extratags": [(50838, 11, 1, np.nan, True)]},
        {"extratags": [(50838, 12, 1, np.inf, True)]},
    ],
)
def test_malformed_stack_description_does_not_prevent_decoding(write_options):
    output_path = convert_file(write_input(encode_tiff(**write_options)), "out.tif")
    np.testing.assert_array_equal(open_image(output_path), GRAY_IMAGE)


@pytest.mark.parametrize(
    ("entries", "dpi"),
    [
        ([(34665, 5, 1, b"\xc8")], None),
        ([(282, 11, 2, b"\xc8"), (283, 11, 2, b"\xc8")], None),
        ([(282, 3, 2, b"\5\0\1"), (283, 3, 2, b"\5\0\1"), (296, 11, 2, b"\xc8")], None),
        ([(282, 3, 2, b"\5\0\1"), (283, 3, 2, b"\5\0\1"), (296, 4, 1, b"\0\0\1")], None),
        ([(282, 3, 1, b"\xfe"), (283, 3, 1, b"\x7f")], (254, 127)),
    ],
)
def test_exif_tags_with_nonstandard_field_types_are_tolerated(entries, dpi):
    input_path = write_png_with_chunks((b"eXIf", make_exif(*entries)))
    np.testing.assert_array_equal(tifffile.imread(convert_file(input_path, "out.tif")), GRAY_IMAGE)
    assert open_image(convert_file(input_path, "out.png")).info.get("dpi") == dpi


@pytest.mark.parametrize("code", [33628, 34412, 50706, 50839])
def test_tiff_variant_marker_tags_are_not_copied_from_exif(code):
    input_path = write_png_with_chunks((b"eXIf", make_exif((315, 2, 3, b"me"), (code, 1, 4, b"\1\4\0\xff"))))
    np.testing.assert_array_equal(decode_file(convert_file(input_path, "out.tif")), GRAY_IMAGE)
    assert (open_image("out.tif").tag_v2[315], code in open_image("out.tif").tag_v2) == ("me", False)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_xmp_is_converted_to_utf8(encoding):
    packet = make_xmp('dc:title="é"').decode().encode(encoding)
    assert 'dc:title="é"'.encode() in round_trip_xmp(packet)["xmp"]


def test_extended_xmp_preserves_namespaces_declared_on_ancestors():
    extended_xmp = (
        f'<rdf:RDF {RDF_NAMESPACE} xmlns:ext="urn:ext"><rdf:Description ext:key="value"/></rdf:RDF>'.encode()
    )
    standard_segment = 0xE1, b"http://ns.adobe.com/xap/1.0/\0" + make_xmp()
    extended_segment = 0xE1, b"http://ns.adobe.com/xmp/extension/\0" + bytes(40) + extended_xmp
    content = insert_jpeg_segments(encode_image(GRAY_IMAGE, "JPEG"), standard_segment, extended_segment)
    output_image = open_image(convert_file(write_input(content), "out.png"))
    description = parseString(output_image.info["xmp"]).getElementsByTagName("rdf:Description")[1]
    assert description.getAttributeNS("urn:ext", "key") == "value"


def test_line_breaks_in_xml_attributes_are_preserved():
    packet = make_xmp('tiff:Orientation="3" dc:title="a&#xA;b&#x9;c"')
    document = parseString(round_trip_xmp(packet)["xmp"])
    assert document.getElementsByTagName("rdf:Description")[0].getAttribute("dc:title") == "a\nb\tc"
    input_path = write_input(encode_tiff(description=make_ome_xml(name="a&#xA;b")))
    document = parseString(open_image(convert_file(input_path, "out.tif")).tag_v2[270])
    assert document.getElementsByTagName("Image")[0].getAttribute("Name") == "a\nb"


def test_thumbnail_in_an_xml_comment_before_the_xmp_is_dropped():
    packet = b"<!-- /9j/" + b"A" * 60 + b" -->" + make_xmp('dc:title="preserved"')
    output_xmp = round_trip_xmp(packet)["xmp"]
    assert (b"/9j/" in output_xmp, b"preserved" in output_xmp) == (False, True)


@pytest.mark.parametrize(
    "make_packet",
    [
        lambda: make_xmp(body="<a/>" * 300_000),
        lambda: make_xmp(body="<a>" * 500 + "</a>" * 500),
        lambda: (
            b'<!DOCTYPE a [<!ENTITY b0 "<b/>">'
            + b"".join(b'<!ENTITY b%d "%b">' % (level + 1, b"&b%d;" % level * 10) for level in range(9))
            + b"]><a>&b9;</a>"
        ),
    ],
)
def test_xmp_that_would_exhaust_memory_or_the_stack_is_dropped(make_packet, caplog):
    assert "xmp" not in round_trip_xmp(make_packet())
    assert "XMP is malformed" in caplog.text


def test_many_xmp_thumbnails_are_removed_and_siblings_are_preserved():
    packet = make_xmp(body="<a/><xmp:Thumbnails/>" * 10_000)
    output_xmp = round_trip_xmp(packet)["xmp"]
    assert (output_xmp.count(b"<a/>"), b"Thumbnails" in output_xmp) == (10_000, False)


@pytest.mark.parametrize(
    ("make_chunk", "warning_pattern"),
    [
        (lambda: make_xmp_chunk(b"<a>" + b"x" * 70_000 + b"</a>"), XMP_SPLIT_WARNING),
        (lambda: make_xmp_chunk(make_xmp(body=f"<!--{'x' * 70_000}-->")), XMP_SPLIT_WARNING),
        (
            lambda: (b"iCCP", b"a\0\0" + zlib.compress(bytes(17 << 20), 1)),
            "ICC profile is dropped: .* 16 MB limit",
        ),
    ],
)
def test_metadata_exceeding_jpeg_limits_is_dropped_with_a_warning(make_chunk, warning_pattern, caplog):
    assert open_image(convert_file(write_png_with_chunks(make_chunk()), "out.jpg")).size == (5, 4)
    assert re.search(warning_pattern, caplog.text)


def test_truncated_itxt_chunk_is_dropped(caplog):
    input_path = write_png_with_chunks((b"iTXt", b"Title\0\0\0text"))
    assert b"iTXt" not in convert_file(input_path, "out.png").read_bytes()
    assert "iTXt chunk is malformed" in caplog.text


def test_gif_without_a_color_table_is_decoded_as_gray():
    content = encode_image(GRAY_IMAGE, "GIF", optimize=False)
    input_path = write_input(content[:10] + bytes(3) + content[13 + 768 :])
    assert (decode_file(input_path) == GRAY_IMAGE[..., None]).all()


@pytest.mark.parametrize(
    ("content", "samples"),
    [
        (b"P5\r\n2 1\r\n255\r\n\1\2", [1, 2]),
        (b"P5\r2 1\r255\r\n\2", [10, 2]),
        (b"P7\n#" + b"a" * 70_000 + b"\nWIDTH 1\nHEIGHT 1\nDEPTH 1\nMAXVAL 255\nENDHDR\n\7", [7]),
        (b"Pf 1 1 1\n\x40\0\0\0Pf 1 1 -1\n\0\0\x80\x3f", [2, 1]),
    ],
    ids=["CRLF", "CR", "long comment", "two PFM images"],
)
def test_pnm_header_edge_cases_are_decoded(content, samples):
    assert decode_file(write_input(content)).ravel().tolist() == samples


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"P7\nWIDTH 1\nHEIGHT 1\nMAXVAL 255\nENDHDR\na", "invalid PAM header"),
        (make_png(1, 1, 8, 3, b"\0\0"), "missing PLTE chunk"),
        (encode_npy(np.array([["abc"]])), "save a numeric array"),
        (encode_npy(GRAY_IMAGE).replace(b"}", b"("), "invalid NPY header"),
    ],
    ids=["pam", "png", "text in npy", "npy"],
)
def test_error_message_states_the_cause(content, cause):
    with pytest.raises(oclfilter.FileError, match=cause):
        decode_file(write_input(content))


@pytest.mark.filterwarnings("error")
def test_npy_written_by_python_2_emits_no_warning():
    input_path = write_input(encode_npy(GRAY_IMAGE).replace(b"(4, 5), }  ", b"(4L, 5L), }"))
    np.testing.assert_array_equal(decode_file(input_path), GRAY_IMAGE)
    np.testing.assert_array_equal(read_weights(input_path)[0], GRAY_IMAGE)


def test_empty_gif_frame_repeats_the_previous_frame():
    content = encode_image(GRAY_IMAGE, "GIF")[:-1] + b"," + bytes(9) + b"\2\0;"
    assert (decode_file(write_input(content)) == [GRAY_IMAGE[..., None]] * 2).all()


def test_pixel_limit_counts_every_image_of_an_ico():
    image = encode_image(make_random_image((16, 16)), "PNG")
    entries = [struct.pack("<2B4xH2I", size, size, 32, len(image), 38) for size in (16, 8)]
    with pytest.raises(oclfilter.FileError, match="exceeds the limit of 511"):
        decode_file(write_input(b"\0\0\1\0\2\0" + b"".join(entries) + image), max_pixels=511)


@pytest.mark.filterwarnings("error")
def test_pillow_pixel_limit_does_not_apply_to_jpeg(monkeypatch):
    content = encode_image(GRAY_IMAGE, "JPEG")
    expected = decode_file(write_input(content))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    np.testing.assert_array_equal(decode_file(write_input(content[:-2] + bytes(40) + content[-2:])), expected)
    assert decode_file(write_input(encode_tiff(compression="jpeg"))).shape == (4, 5)


def test_error_message_omits_internal_exception_text():
    with pytest.raises(
        oclfilter.FileError, match=r"^input: corrupt or truncated file; copy or export it again$"
    ):
        decode_file(write_png_with_chunks((b"acTL", b"\1")))


@pytest.mark.parametrize("names", [[".", "./a.png"], ["a", "b"], ["a"]])
def test_nul_terminated_path_list_is_not_detected_as_utf16(names):
    assert read_path_list(write_input("".join(f"{name}\0" for name in names).encode())) == names
    assert read_path_list(write_input("".join(f"{name}\r\n" for name in names).encode("utf-16-le"))) == names


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_zero_matrix_with_near_zero_scale_outputs_the_offset(device):
    matrix_spec = {"matrix": [[0]], "scale": 1e-15, "offset": 1}
    assert (oclfilter.apply(np.full((2, 2), 9, "u1"), matrix_spec, device=device) == 1).all()
