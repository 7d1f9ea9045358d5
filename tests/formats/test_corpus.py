"""Round trips of the public test files in the `--corpus` directory, checked with libvips and tifffile."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ImageSequence

from support.sample_files import convert_file, open_image

pytestmark = pytest.mark.usefixtures("working_directory")


def decode_with_libvips(path):
    import pyvips

    load_options = {"n": -1} if path.suffix in (".gif", ".webp") else {}  # all frames
    image = pyvips.Image.new_from_buffer(path.read_bytes(), "", **load_options)
    return image.autorot() if path.suffix == ".jpg" else image


def read_samples_and_properties(path):
    """Returns a list of sample arrays, and a list of properties such as ICC profiles and animation timing."""
    if path.suffix == ".tif":
        with tifffile.TiffFile(path) as tiff:
            pages = list(tiff.pages)
            properties = [(page.iccprofile, page.extrasamples, page.compression) for page in pages]
            return [page.asarray() for page in pages], properties
    if path.suffix == ".png" and (apng := open_image(path)).is_animated:  # libvips reads only the first frame
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(apng)]
        return [imagecodecs.apng_decode(path.read_bytes())], [apng.info["loop"], *durations]
    if path.suffix in (".pgm", ".ppm"):
        return [np.frombuffer(path.read_bytes(), np.uint8)], []
    if path.suffix == ".bmp":
        return [np.asarray(open_image(path))], []
    image = decode_with_libvips(path)
    properties = [
        image.get(name) if image.get_typeof(name) else None for name in ("icc-profile-data", "delay", "loop")
    ]
    return [image.numpy()], properties


def test_pngsuite_file_round_trips_exactly(pngsuite_file, caplog):
    output_path = convert_file(pngsuite_file, "out.png", device="cpu")
    assert caplog.messages == []
    actual, expected = decode_with_libvips(output_path).numpy(), decode_with_libvips(pngsuite_file).numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_round_trip_preserves_samples_and_properties(ordinary_file, caplog):
    expected_arrays, expected_properties = read_samples_and_properties(ordinary_file)
    output_path = convert_file(ordinary_file, f"out{ordinary_file.suffix}", device="cpu")
    actual_arrays, actual_properties = read_samples_and_properties(output_path)
    assert (actual_properties, caplog.messages) == (expected_properties, [])
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if ordinary_file.suffix == ".jpg":
            assert np.abs(actual.astype(int) - expected).mean() < 2
        else:
            np.testing.assert_array_equal(actual, expected)
