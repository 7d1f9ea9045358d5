"""Runs each row of docs/translations.md that states an error bound. `.ci/run` installs the other tools."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

from support.oracle import make_random_image
from support.paths import REPOSITORY_ROOT
from support.sample_files import make_test_image

PAGE_TEXT = (REPOSITORY_ROOT / "docs/translations.md").read_text("utf-8")
COMMAND_TEMPLATES = {
    "ImageMagick": "convert in.png {} expected.png",
    "vips": "vips {}",
    "ffmpeg": "ffmpeg -v error -i in.png -vf {} expected.png",
}
VERSION_OPTIONS = {"ImageMagick": "-version", "vips": "--version", "ffmpeg": "-version"}
# A qualifier after the error bound restricts it to the image's interior.
ROW_PATTERN = re.compile(r"^\| `(.*)` \| `(.*)` \| (?:same|within (\d+))(, [^|]+)? \|$", re.MULTILINE)
INTERIOR = np.s_[8:-8, 8:-8]
SECTIONS = dict(section.split("\n", 1) for section in PAGE_TEXT.split("\n## ")[1:])
TABLE_ROWS = [(tool, *row) for tool, section in SECTIONS.items() for row in ROW_PATTERN.findall(section)]


def run_external_command(tool, tool_call):
    """Filters in.png with `tool`. Skips the test if it is not installed."""
    command = COMMAND_TEMPLATES[tool].format(tool_call.replace("IN OUT", "in.png expected.png"))
    program, *arguments = shlex.split(command)
    if (
        not shutil.which(program)
        or subprocess.run([program, VERSION_OPTIONS[tool]], capture_output=True).returncode
    ):
        pytest.skip(f"{tool} is not installed")
    subprocess.run([program, *arguments], check=True)
    return Image.open("expected.png").convert("RGB")


def test_every_row_with_an_error_bound_is_parsed():
    assert len(TABLE_ROWS) == len(re.findall(r"\| (same|within)", PAGE_TEXT))
    assert {tool for tool, *_ in TABLE_ROWS} == {*COMMAND_TEMPLATES, "OpenCV", "Pillow"}


@pytest.mark.parametrize(
    ("tool", "tool_call", "arguments", "max_error", "qualifier"), TABLE_ROWS, ids=lambda text: text[:40]
)
def test_translation_is_within_its_error_bound(run_cli, tool, tool_call, arguments, max_error, qualifier):
    image = np.vstack([make_random_image((40, 64, 3)), make_test_image()])
    matrix = np.arange(1, 10).reshape(3, 3)
    Image.fromarray(image).save("in.png")
    Path("k.json").write_text(str(matrix.tolist()))
    np.savetxt("k.mat", matrix, "%d", header="3 3 45", comments="")
    if tool in COMMAND_TEMPLATES:
        expected = run_external_command(tool, tool_call)
    elif tool == "OpenCV":
        namespace = {**vars(pytest.importorskip("cv2")), "ones": np.ones, "image": image, "k": matrix}
        expected = eval(tool_call, namespace)
    else:
        expected = Image.fromarray(image).filter(eval(tool_call, vars(ImageFilter)))
    assert run_cli(*shlex.split(arguments), "in.png", "actual.png", "--device", "reference") == (0, "", [])
    errors = np.abs(np.asarray(expected, int) - np.asarray(Image.open("actual.png")))
    assert (errors[INTERIOR] if qualifier else errors).max() <= int(max_error or 0)
