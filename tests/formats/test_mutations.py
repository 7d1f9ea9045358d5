"""Seeded mutation fuzzing of the parsers that random corruption of an image file rarely reaches."""

import io
import json
import re
import zlib
from contextlib import suppress
from random import Random

import numpy as np
import pytest

import oclfilter
from oclfilter.nn.weights import read_weights
from support.file_builders import (
    GRAY_IMAGE,
    encode_npy,
    make_exif,
    make_xmp_chunk,
    write_input,
    write_png_with_chunks,
)
from support.sample_files import ADOBE_RGB, convert_file, decode_file, make_xmp

pytestmark = pytest.mark.usefixtures("working_directory")

BOUNDARY_VALUES = b"0 -1 0.5 1e60 1e-320 9223372036854775807 NaN null true [] {} 65536".split()


@pytest.fixture
def generate_mutations(request):
    """Returns a generator function that replaces numbers with boundary values and overwrites random bytes."""

    def generate(original, case_multiplier=1):
        rng = Random(original)
        for _ in range(case_multiplier * request.config.getoption("cases")):
            content = bytearray(original)
            for _ in range(rng.randint(1, 3)):
                number_spans = [match.span() for match in re.finditer(rb"\d+", content)]
                if number_spans and rng.random() < 0.5:
                    content[slice(*rng.choice(number_spans))] = rng.choice(BOUNDARY_VALUES)
                else:
                    content[rng.randrange(len(content))] = rng.choice([*range(13), 255, *original[:20]])
            yield bytes(content)

    return generate


@pytest.mark.parametrize(
    "spec",
    [
        {"matrix": [[1, 2], [3.5, 4]], "scale": 16, "offset": "50%", "signed": True},
        {"row": [1, 4], "column": [1, 2], "offset": 3},
        {"steps": [{"filter": "blur", "sigma": 1}, {"matrix": [1, 2], "width": 2}, "box:size=3x2"]},
        "unsharp:sigma=1,amount=2,threshold=3,scale=4,offset=5",
    ],
)
def test_mutated_filter_spec_runs_or_raises_usage_error(spec, generate_mutations):
    for content in generate_mutations((spec if isinstance(spec, str) else json.dumps(spec)).encode(), 4):
        for image in (GRAY_IMAGE, GRAY_IMAGE.astype("f4")):
            with suppress(oclfilter.UsageError):
                assert oclfilter.apply(image, content.decode("latin-1"), device="reference").shape == (4, 5)


def test_mutated_weights_file_loads_or_raises_matrix_error(generate_mutations):
    weights = np.ones((2, 1, 3, 3))
    np.savez(npz_file := io.BytesIO(), weights=weights, bias=np.ones(2))
    for content in (*generate_mutations(npz_file.getvalue()), *generate_mutations(encode_npy(weights), 4)):
        with suppress(oclfilter.MatrixError):
            assert read_weights(write_input(content))[0].dtype == np.float32


# For each metadata type: a function that wraps a payload in a PNG chunk, and a valid payload.
METADATA_CASES = {
    "EXIF": (
        lambda payload: (b"eXIf", payload),
        make_exif((270, 2, 2, b"a"), (282, 5, 1, b"\x08"), (283, 5, 1, b"\x08"), (34665, 4, 1, b"\x08"))[:62],
    ),
    "XMP": (
        make_xmp_chunk,
        make_xmp('tiff:Orientation="2" tiff:ImageWidth="9"', "<xmp:Thumbnails>1</xmp:Thumbnails>"),
    ),
    "ICC": (lambda payload: (b"iCCP", b"a\0\0" + zlib.compress(payload)), ADOBE_RGB),
    "Photoshop": (
        lambda payload: (b"tEXt", b"Raw profile type 8bim\0\n8bim\n0\n" + payload.hex().encode()),
        b"8BIM\4\4\0\0\0\0\0\x08\x1c\2\5\0\3abc",
    ),
    "text": (lambda payload: (b"iTXt", payload), b"Title\0\0\0de\0Titel\0text"),
    "gamma": (lambda payload: (b"gAMA", payload), (100_000).to_bytes(4)),
}


@pytest.mark.parametrize("metadata_type", METADATA_CASES)
def test_mutated_metadata_does_not_prevent_conversion(metadata_type, generate_mutations):
    """The chunk CRCs are valid, so the mutations reach the metadata parsers."""
    make_chunk, original = METADATA_CASES[metadata_type]
    for index, payload in enumerate(generate_mutations(original)):
        suffix = ("png", "jpg", "tif", "webp", "gif")[index % 5]
        output_path = convert_file(write_png_with_chunks(make_chunk(payload)), f"out.{suffix}")
        assert decode_file(output_path).shape[:2] in ((4, 5), (5, 4))
