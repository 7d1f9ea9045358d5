"""Images and raw video frames on stdin, stdout and FIFOs, tested with real pipes."""

import io
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import oclfilter
from support.oracle import assert_matches_oracle, make_random_image
from support.sample_files import BLUR, convert_file

pytestmark = pytest.mark.usefixtures("working_directory")

COMMAND = [sys.executable, "-m", "oclfilter"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def run_with_pipes(arguments, stdin_bytes=b""):
    """Returns the exit status, the bytes of stdout and the lines of stderr."""
    result = subprocess.run(
        [*COMMAND, *arguments.split()], input=stdin_bytes, capture_output=True, timeout=60
    )
    return result.returncode, result.stdout, result.stderr.decode().splitlines()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_stdout_defaults_to_input_format(suffix):
    input_bytes = convert_file("in.png", f"input.{suffix}").read_bytes()
    expected = convert_file(f"input.{suffix}", f"out.{suffix}", "blur").read_bytes()
    assert run_with_pipes("blur - -", input_bytes) == (0, expected, [])


def test_format_option_applies_to_stdout():
    assert Image.open(io.BytesIO(run_with_pipes("blur in.png - --format jpg")[1])).format == "JPEG"


def test_truncated_input_writes_nothing_to_stdout():
    status, stdout, (line,) = run_with_pipes("blur - -", Path("in.png").read_bytes()[:500])
    assert (status, stdout) == (1, b"")
    assert line.startswith("oclfilter: stdin: corrupt or truncated file")


def test_image_is_not_written_to_terminal():
    master_fd, slave_fd = pty.openpty()
    result = subprocess.run(
        [*COMMAND, "blur", "in.png", "-"], stdout=slave_fd, stderr=subprocess.PIPE, timeout=60
    )
    os.close(master_fd)
    os.close(slave_fd)
    assert result.returncode == 2
    assert b"stdout is a terminal" in result.stderr


def test_dash_as_path_object_is_a_file():
    Path("in.png").rename("-")
    assert oclfilter.process(Path("-"), "out.png", "blur") == [Path("out.png")]


@pytest.mark.parametrize(
    ("pixel_format", "channel_count", "depth"),
    [("gray", 1, "u8"), ("rgb24", 3, "u8"), ("gray16le", 1, "u16"), ("rgb48le", 3, "u16")],
)
def test_raw_frames_are_filtered_independently(pixel_format, channel_count, depth):
    input_frames = make_random_image((3 * 9, 14, channel_count), depth).reshape(3, 9, 14, channel_count)
    input_frames.tofile("in.raw")
    convert_file("in.raw", "out.raw", BLUR, raw=f"14x9:{pixel_format}", border="wrap")
    output_frames = np.fromfile("out.raw", input_frames.dtype).reshape(input_frames.shape)
    for output_frame, input_frame in zip(output_frames, input_frames, strict=True):
        assert_matches_oracle(output_frame, input_frame, BLUR, border="wrap")


def test_rgba_frames_are_weighted_by_alpha():
    frame = make_random_image((9, 14, 4))
    frame.tofile("in.raw")
    actual = convert_file("in.raw", "out.raw", BLUR, raw="14x9:rgba").read_bytes()
    assert actual == oclfilter.Filter(BLUR, device="reference").with_alpha(frame).tobytes()


def test_raw_frames_are_flushed_individually_and_closed_stdout_exits_silently():
    frame = make_random_image((9, 14, 3))
    with subprocess.Popen([*COMMAND, "blur", "-", "-", "--raw", "14x9:rgb24"], bufsize=0, **PIPES) as child:
        for _ in range(2):
            child.stdin.write(frame.tobytes())
            assert child.stdout.read(frame.nbytes) == oclfilter.apply(frame, "blur").tobytes()
        child.stdout.close()
        child.stdin.write(frame.tobytes())
        assert (child.wait(60), child.stderr.read()) == (141, b"")


@pytest.mark.parametrize("arguments", ["blur in.png -", "list"])
def test_closed_stdout_exits_silently(arguments):
    with subprocess.Popen([*COMMAND, *arguments.split()], **PIPES) as child:
        child.stdout.close()
        assert (child.wait(60), child.stderr.read()) == (141, b"")


def test_truncated_last_frame_is_an_error():
    status, stdout, (line,) = run_with_pipes("identity - - --raw 4x2:gray", b"abcdefgh" + b"ijk")
    assert (status, stdout) == (1, b"abcdefgh")
    assert "frame 1 is truncated: expected 8 bytes, got 3" in line
    assert run_with_pipes("identity - out.raw --raw 4x2:gray", b"abcdefgh" + b"ijk")[0] == 1
    assert not Path("out.raw").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        ("in.png out --raw 1920x1080", 2, "expected WxH:FORMAT"),
        ("in.png out --raw 0x4:gray", 2, "expected WxH:FORMAT"),
        ("in.png out --raw 4x4:yuv420p", 2, "unsupported pixel format 'yuv420p'"),
        ("in.png out --raw 99999x99999:gray", 1, "limit of 2^30"),
        ("in.png out --raw 4x4:gray --format png", 2, "--raw takes"),
        ("missing out --raw 4x4:gray", 1, "missing: cannot read the file"),
        ("in.png out.png --raw 4x4:gray", 2, "--raw writes headerless frames"),
        ("- out/", 2, "stdin has no file name"),
        ("in.png - --report -", 2, "stdout is specified more than once"),
    ],
)
def test_invalid_arguments_print_one_line(run_cli, arguments, expected_status, expected_message):
    status, stdout, (line,) = run_cli("blur", *arguments.split())
    assert (status, stdout, os.listdir()) == (expected_status, "", ["in.png"])
    assert expected_message in line


def test_raw_frames_can_be_written_to_fifo():
    Path("in.raw").write_bytes(b"abcdefgh")
    os.mkfifo("pipe")
    with subprocess.Popen([*COMMAND, "identity", "in.raw", "pipe", "--raw", "4x2:gray"]):
        assert Path("pipe").read_bytes() == b"abcdefgh"


def test_empty_raw_input_prints_warning():
    expected_lines = ["oclfilter: stdin: input contains no frames"]
    assert run_with_pipes("blur - - --raw 4x2:gray") == (0, b"", expected_lines)
