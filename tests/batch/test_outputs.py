"""Outputs are written atomically, and existing files are overwritten only on request."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from oclfilter.utils import atomic_write

ORIGINAL_CONTENT = b"original"


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.fixture(params=["anonymous", "named"])
def temporary_file_kind(request, monkeypatch):
    """Only Linux has anonymous files (O_TMPFILE); other systems write to a hidden, named temporary file."""
    if request.param == "named":
        monkeypatch.setattr(atomic_write, "_open_anonymous_file", lambda directory: None)


def test_existing_output_requires_overwrite_flag(run_cli):
    Path("out.png").write_bytes(ORIGINAL_CONTENT)
    assert run_cli("blur", "in.png", "out.png") == (
        1,
        "",
        ["oclfilter: out.png: already exists; add -f to replace it"],
    )
    assert Path("out.png").read_bytes() == ORIGINAL_CONTENT
    assert run_cli("blur", "in.png", "out.png", "-f") == (0, "", [])
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_file_can_be_filtered_in_place(run_cli):
    run_cli("blur", "in.png", "out.png")
    assert run_cli("blur", "in.png", "in.png", "-f")[0] == 0
    assert Path("in.png").read_bytes() == Path("out.png").read_bytes()


@pytest.mark.parametrize(("answer", "expected_status"), [(b"y\n", 0), (b"\n", 1)])
def test_terminal_prompts_before_overwriting(working_directory, answer, expected_status):
    Path("out.png").write_bytes(ORIGINAL_CONTENT)
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, answer)
    command = [sys.executable, "-m", "oclfilter", "blur", "in.png", "out.png", "--device", "reference"]
    assert subprocess.run(command, stdin=slave_fd, stderr=slave_fd, timeout=60).returncode == expected_status
    assert b"out.png exists. Replace it?" in os.read(master_fd, 1000)
    assert (Path("out.png").read_bytes() == ORIGINAL_CONTENT) == bool(expected_status)
    os.close(master_fd)
    os.close(slave_fd)


@pytest.mark.parametrize(("answers", "preserved_count"), [(b"all\n", 0), (b"y\nnone\n", 2), (b"\nY\nn\n", 2)])
def test_overwrite_prompt_accepts_all_and_none(working_directory, answers, preserved_count):
    for name in ("a.png", "b.png", "c.png"):
        os.link("in.png", name)
    Path("in.png").rename("in")
    master_fd, slave_fd = pty.openpty()
    os.write(master_fd, answers)
    command = [sys.executable, "-m", "oclfilter", "blur", ".", ".", "--device", "reference"]
    subprocess.run(command, stdin=slave_fd, stderr=slave_fd, timeout=60, check=True)
    assert Path("in").stat().st_nlink == 1 + preserved_count  # overwriting a file breaks its hard link
    os.close(master_fd)
    os.close(slave_fd)


def test_new_file_mode_respects_umask(run_cli, temporary_file_kind):
    previous_umask = os.umask(0o027)
    try:
        assert run_cli("blur", "in.png", "out.png")[0] == 0
    finally:
        os.umask(previous_umask)
    assert Path("out.png").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", ["two words", "été 日本", "-dash", "a" * 251, os.fsdecode(b"latin\xe9")])
def test_unusual_file_names_are_supported(run_cli, name):
    Path("in.png").rename(f"{name}.png")
    assert run_cli("blur", "--", f"{name}.png", f"{name}.tif") == (0, "", [])
    assert Path(f"{name}.tif").exists()


def write_with_concurrent_writer(path, overwrite):
    with atomic_write.open_atomic_output(path, overwrite=overwrite) as file:
        file.write(b"atomic")
        Path(path).write_bytes(b"concurrent")


def test_concurrently_created_output_is_preserved_without_overwrite(working_directory, temporary_file_kind):
    with pytest.raises(FileExistsError):
        write_with_concurrent_writer(Path("out.png"), overwrite=False)
    assert Path("out.png").read_bytes() == b"concurrent"
    assert list_file_names(working_directory) == ["in.png", "out.png"]


def test_concurrently_created_output_is_replaced_with_overwrite(working_directory, temporary_file_kind):
    write_with_concurrent_writer("out.png", overwrite=True)
    assert Path("out.png").read_bytes() == b"atomic"
    assert list_file_names(working_directory) == ["in.png", "out.png"]


def test_overwrite_preserves_mode_and_symlink(run_cli, temporary_file_kind):
    Path("private.png").touch(0o600)
    Path("link.png").symlink_to("private.png")
    assert run_cli("blur", "in.png", "link.png", "-f")[0] == 0
    assert Path("link.png").is_symlink()
    assert Path("private.png").stat().st_size > 0
    assert Path("private.png").stat().st_mode & 0o777 == 0o600


def test_fifo_is_not_overwritten(run_cli):
    os.mkfifo("pipe.png")
    status, _, (line,) = run_cli("blur", "in.png", "pipe.png", "-f")
    assert (status, Path("pipe.png").is_fifo()) == (1, True)
    assert "not a regular file" in line


@pytest.mark.parametrize(
    "output_path", ["out.png", "out.jpg", "out.bmp", "out.tif", "out.npy", "out.gif", "out.webp", "out.ppm"]
)
def test_full_disk_preserves_existing_output(spawn_cli, working_directory, output_path):
    Path(output_path).write_bytes(ORIGINAL_CONTENT)
    code = (
        "import resource; from oclfilter.cli.main import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700)); main()"
    )
    status, _, (line,) = spawn_cli(
        "identity", "in.png", output_path, "-f", "--device", "reference", code=code, PYTHONDONTWRITEBYTECODE=1
    )
    assert status == 1
    assert line.startswith(f"oclfilter: {output_path}: cannot write the file")
    assert Path(output_path).read_bytes() == ORIGINAL_CONTENT
    assert list_file_names(working_directory) == ["in.png", output_path]


@pytest.mark.parametrize(
    ("signal_name", "expected_status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -signal.SIGKILL)]
)
def test_signal_during_write_preserves_existing_output(
    spawn_cli, working_directory, signal_name, expected_status
):
    Path("out.png").write_bytes(ORIGINAL_CONTENT)
    code = f"""
import signal
from oclfilter.cli.main import main
from oclfilter.formats.codecs.png import codec

def write_and_raise_signal(frames, file, *args):
    file.write(b"partial")
    file.flush()
    signal.raise_signal(signal.{signal_name})

signal.signal(signal.SIGINT, signal.default_int_handler)
codec.write_frames = write_and_raise_signal
main()
"""
    status, _, lines = spawn_cli("blur", "in.png", "out.png", "-f", code=code)
    assert status == expected_status
    assert "Traceback" not in "".join(lines)
    assert Path("out.png").read_bytes() == ORIGINAL_CONTENT
    assert list_file_names(working_directory) == ["in.png", "out.png"]
