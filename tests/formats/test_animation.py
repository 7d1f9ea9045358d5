"""Animations preserve their frames, frame durations and play count."""

import struct
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import oclfilter
from support.oracle import compute_expected_with_alpha, make_random_image
from support.sample_files import (
    BLUR,
    convert_file,
    decode_file,
    encode_image,
    make_png,
    make_png_chunk,
    open_image,
    read_frames,
    zero_transparent_pixels,
)

pytestmark = pytest.mark.usefixtures("working_directory")

ANIMATION_SUFFIXES = ["gif", "png", "webp"]
DURATIONS_MS = [40, 250, 10, 1000]


def write_animation(path, play_count):
    """Writes a square that moves over a transparent background, and returns the frames."""
    frames = np.zeros((4, 10, 13, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[2:6, 1 + 2 * index : 5 + 2 * index] = (200, 60 * index, 0, 255)
    first_image, *other_images = map(Image.fromarray, frames)
    save_options = {"lossless": True, "loop": play_count}
    if path.endswith("gif"):  # GIF's loop count excludes the first play
        save_options = {"disposal": 2} | ({} if play_count == 1 else {"loop": max(0, play_count - 1)})
    first_image.save(path, save_all=True, append_images=other_images, duration=DURATIONS_MS, **save_options)
    return frames


def read_play_count(path):
    loop_count = open_image(path).info.get("loop")
    if not path.endswith("gif"):
        return loop_count
    return 1 if loop_count is None else loop_count and loop_count + 1


def read_durations(path):
    return read_frames(path)[1]


@pytest.mark.parametrize("play_count", [0, 1, 3])
@pytest.mark.parametrize("output_suffix", ANIMATION_SUFFIXES)
@pytest.mark.parametrize("input_suffix", ANIMATION_SUFFIXES)
def test_conversion_preserves_frames_and_timing(input_suffix, output_suffix, play_count, caplog):
    input_path, output_path = f"animation.{input_suffix}", f"out.{output_suffix}"
    expected = write_animation(input_path, play_count)
    actual, durations = read_frames(convert_file(input_path, output_path))
    np.testing.assert_array_equal(actual, expected)
    assert (durations, read_play_count(output_path), caplog.messages) == (DURATIONS_MS, play_count, [])


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_frames_are_filtered_independently(suffix):
    frames = write_animation("animation.gif", 0)
    actual, _ = read_frames(convert_file("animation.gif", f"out.{suffix}", BLUR))
    expected = np.array([compute_expected_with_alpha(frame, BLUR) for frame in frames])
    np.testing.assert_array_equal(actual, zero_transparent_pixels(expected))


@pytest.mark.parametrize("suffix", ANIMATION_SUFFIXES)
def test_identical_output_frames_are_not_merged(suffix):
    write_animation("animation.png", 0)
    output_path = convert_file("animation.png", f"out.{suffix}", [[0]], alpha="independent", offset=255)
    assert read_durations(output_path) == DURATIONS_MS


def test_gif_is_not_quantized_if_each_subframe_fits_a_local_palette(caplog):
    frames = np.repeat(make_random_image((1, 10, 60, 3)) // 2, 3, axis=0)
    frames[:, :, 20:] = 0
    frames[1:, :, 20:40] = make_random_image((10, 20, 3), seed=1)
    frames[2, :, 40:] = make_random_image((10, 20, 3), seed=2)
    np.save("frames.npy", frames)
    actual, _ = read_frames(convert_file("frames.npy", "out.gif"))
    np.testing.assert_array_equal(actual[..., :3], frames)
    assert caplog.messages == ["frames.npy: the pages are written as an animation, at 100 ms per frame"]


def test_gif_transparency_can_start_after_an_opaque_first_frame():
    def make_frame_blocks(color, width, disposal_method):
        """Returns a graphic control extension and a solid `width` x 1 image with a local palette."""
        gif = encode_image(np.array([[color] * width], "u1"), "GIF")
        palette_size_code = gif[10] & 7
        start = gif.index(b",", 13 + (6 << palette_size_code))
        graphic_control = b"!\xf9\4" + bytes([disposal_method << 2, 1, 0, 0, 0])
        descriptor = gif[start : start + 9] + bytes([0x80 | palette_size_code])
        palette, lzw_data = gif[13:start], gif[start + 10 : -1]
        return graphic_control + descriptor + palette + lzw_data

    red_frame, blue_frame = make_frame_blocks((255, 0, 0), 2, 2), make_frame_blocks((0, 0, 255), 1, 1)
    Path("in.gif").write_bytes(b"GIF89a\2\0\1\0\0\0\0" + red_frame + blue_frame + b";")
    assert decode_file("in.gif").tolist() == [[[[255, 0, 0, 255]] * 2], [[[0, 0, 255, 255], [0, 0, 0, 0]]]]


def test_16_bit_apng_supports_blending_disposal_and_fractional_delays():
    def make_fctl(sequence_number, width, dispose_op, blend_op):
        fields = sequence_number, width, 1, 0, 0, 1, 30, dispose_op, blend_op
        return make_png_chunk(b"fcTL", struct.pack(">5I2H2B", *fields))

    def make_fdat(sequence_number, *samples):
        data = zlib.compress(struct.pack(">x2H", *samples))
        return make_png_chunk(b"fdAT", sequence_number.to_bytes(4) + data)

    chunks_before = make_png_chunk(b"acTL", struct.pack(">II", 3, 0)) + make_fctl(0, 2, 0, 0)
    chunks_after = make_fctl(1, 1, 2, 1) + make_fdat(2, 60001, 13107)
    chunks_after += make_fctl(3, 1, 0, 1) + make_fdat(4, 5, 0)
    row = struct.pack(">x4H", 1, 65535, 2, 9)
    Path("in.png").write_bytes(make_png(2, 1, 16, 4, row, chunks_before, chunks_after))
    expected = [[[[1, 65535], [2, 9]]], [[[12001, 65535], [2, 9]]], [[[1, 65535], [2, 9]]]]
    assert decode_file("in.png").tolist() == expected
    assert decode_file(convert_file("in.png", "out.png")).tolist() == expected
    durations = [Fraction(duration).limit_denominator(9) for duration in read_durations("out.png")]
    assert durations == [Fraction(100, 3)] * 3
    assert read_durations(convert_file("in.png", "out.gif")) == [30, 40, 30]


@pytest.mark.parametrize("suffix", ["jpg", "bmp", "ppm"])
def test_single_frame_format_requires_the_frame_option(suffix):
    frames = write_animation("animation.webp", 0)
    with pytest.raises(oclfilter.FileError, match=r"4 frames.*--frame N \(0 to 3\)"):
        convert_file("animation.webp", f"out.{suffix}")
    with pytest.raises(oclfilter.FileError, match=r"--frame 4 is out of range.*use --frame 0 to 3"):
        convert_file("animation.webp", f"out.{suffix}", frame=4)
    np.testing.assert_array_equal(zero_transparent_pixels(decode_file("animation.webp", frame=2)), frames[2])
    assert open_image(convert_file("animation.webp", f"out.{suffix}", frame=2)).size == (13, 10)


def test_frames_convert_to_tiff_pages_but_pages_do_not_convert_to_png(caplog):
    frames = write_animation("animation.png", 0)
    np.testing.assert_array_equal(tifffile.imread(convert_file("animation.png", "out.tif")), frames)
    assert "without their timing" in caplog.text
    with pytest.raises(oclfilter.FileError, match=r"4 pages; use \.tif or \.npy"):
        convert_file("out.tif", "out.png")


def test_avif_preserves_frame_durations():
    write_animation("animation.png", 0)
    convert_file("animation.png", "animation.avif")
    assert read_durations(convert_file("animation.avif", "out.png")) == DURATIONS_MS


def test_gif_output_limits_60_fps_to_50_fps():
    first_image, *other_images = (Image.new("L", (2, 2), value) for value in range(4))
    first_image.save("60fps.png", save_all=True, append_images=other_images, duration=1000 / 60)
    assert read_durations(convert_file("60fps.png", "out.gif")) == [20] * 4


@pytest.mark.parametrize(
    ("repeat_flag", "track_duration_ms", "expected_play_count"),
    [(1, 2**64 - 1, 0), (1, 3 * sum(DURATIONS_MS), 3), (0, sum(DURATIONS_MS), 1)],
)
def test_avif_play_count_is_read_from_the_track(repeat_flag, track_duration_ms, expected_play_count):
    write_animation("animation.png", 0)
    content = bytearray(convert_file("animation.png", "animation.avif").read_bytes())
    struct.pack_into(">Q", content, content.index(b"tkhd\1") + 32, track_duration_ms)
    content[content.index(b"elst") + 7] = repeat_flag
    Path("animation.avif").write_bytes(content)
    assert read_play_count(str(convert_file("animation.avif", "out.webp"))) == expected_play_count
