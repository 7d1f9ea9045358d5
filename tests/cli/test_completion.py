"""Shell completion, through click's protocol and in each installed shell with the documented setup."""

import os
import re
import select
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from oclfilter.cli.main import run_command
from oclfilter.filters.registry import list_filter_names
from oclfilter.formats.registry import PIXEL_FORMATS
from support.paths import REPOSITORY_ROOT

COMMAND_DOCS = (REPOSITORY_ROOT / "docs/command.md").read_text("utf-8")
FILE_COMPLETION = "<files>"  # placeholder for click's instruction to complete file names


def make_completion_environment(line):
    """Returns the variables that bash sets to request completions for the last word of `line`."""
    return {
        "_OCLFILTER_COMPLETE": "bash_complete",
        "COMP_WORDS": f"oclfilter {line}",
        "COMP_CWORD": str(len(line.split(" "))),
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", ["custom", "chain", "layer", "list", "show", "devices", "tune", *list_filter_names()]),
        ("sh", ["show", "sharpen"]),
        ("blur --si", ["--sigma"]),
        ("sharpen --si", []),
        ("blur --sigma ", []),
        ("blur a b --border re", ["replicate", "reflect", "reflect101"]),
        ("blur --depth u", ["u8", "u16"]),
        ("blur --depth invalid --rounding e", ["even"]),
        ("blur --format ti", ["tif", "tiff"]),
        ("blur --device ", ["auto", "gpu", "cpu", "reference"]),
        ("threshold --method ", ["mean"]),
        ("blur --raw ", []),
        ("blur --raw 64x48:", [f"64x48:{name}" for name in PIXEL_FORMATS]),
        ("blur - - --raw 64x48 :", list(PIXEL_FORMATS)),
        ("blur --raw 64x48 : rgba", ["rgba"]),
        ("blur --raw 64x48 : rgba ", [FILE_COMPLETION]),
        ("blur ", [FILE_COMPLETION]),
        ("blur in.png -f ", [FILE_COMPLETION]),
        ("blur --report ", [FILE_COMPLETION]),
        ("blur --files-from ", [FILE_COMPLETION]),
        ("custom --matrix ", [FILE_COMPLETION]),
        ("chain --step median --step ", list(list_filter_names())),
        ("chain --step ./", [FILE_COMPLETION]),
        ("layer --weights ", [FILE_COMPLETION]),
        ("layer --format ", ["npy", "tif"]),
        ("layer --pads ", ["same"]),
        ("layer --layout ", ["nchw", "nhwc"]),
        ("show med", ["median"]),
        ("show k", [FILE_COMPLETION]),
        ("show blur ", []),
        ("tune blur uns", ["unsharp"]),
        ("tune --device r", []),
        ("blurr --si", []),
    ],
)
def test_completion_lists_expected_candidates(monkeypatch, capfd, line, expected):
    for name, value in make_completion_environment(line).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match="0"):
        run_command([])
    stdout, stderr = capfd.readouterr()
    actual = [
        FILE_COMPLETION if item.startswith("file,") else item.removeprefix("plain,")
        for item in stdout.split()
    ]
    assert (actual, stderr) == (expected, "")


@pytest.mark.parametrize("line", ["", "blur --device "])
def test_completion_does_not_import_large_libraries(spawn_cli, line):
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr, flush=True)); "
        "from oclfilter.__main__ import main; main()"
    )
    _, stdout, (modules,) = spawn_cli(code=code, **make_completion_environment(line))
    assert "plain," in stdout
    assert not {"numpy", "pyopencl", "PIL"} & set(modules.split())


@pytest.mark.parametrize("arguments", ["--help", "blur in.png out.png --device reference"])
def test_regular_commands_do_not_import_completion(spawn_cli, arguments):
    code = (
        "import sys; from oclfilter.cli.main import run_command; "
        "run_command(); print(*sys.modules, file=sys.stderr)"
    )
    _, _, (modules,) = spawn_cli(*arguments.split(), code=code)
    assert "completion" not in modules


NO_CONFIG_FLAG_BY_SHELL = {"bash": "--norc", "zsh": "--no-rcs", "fish": "--no-config"}
EXEC_WITH_CONTROLLING_TTY = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
EXPECTED_LINE_BY_KEYSTROKES = {
    "edge-e\ti\tphot\t": "edge-enhance in.png photos",
    "blur photos/my\t": "blur photos/my cat.png",
    "blur --bord\t": "blur --border",
    "blur --border wr\t--raw 4x4:rgb4\t": "blur --border wrap --raw 4x4:rgb48le",
    "chain --step uns\t--step ke\t": "chain --step unsharp --step kernel.json",
}


@pytest.mark.parametrize("shell", NO_CONFIG_FLAG_BY_SHELL)
def test_documented_setup_enables_completion_in_shell(working_directory, shell):
    pty = pytest.importorskip("pty")
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    Path("photos").mkdir()
    Path("photos/my cat.png").touch()
    Path("kernel.json").touch()
    input_lines = ["autoload compinit; compinit -uD"] if shell == "zsh" else []
    input_lines.append(re.search(rf"^(.*={shell}_source .*?) +#", COMMAND_DOCS, re.MULTILINE)[1])
    # Ctrl-A moves to the start of the line, where `echo` records the completed command instead of running it.
    input_lines += [f"oclfilter {keystrokes}\x01echo >>lines " for keystrokes in EXPECTED_LINE_BY_KEYSTROKES]
    environment = {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "HOME": str(working_directory),
        "TERM": "dumb",
        "PYTHONPATH": os.getenv("PYTHONPATH", ""),
    }
    master_fd, slave_fd = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", EXEC_WITH_CONTROLLING_TTY, shell, NO_CONFIG_FLAG_BY_SHELL[shell], "-i"],
        env=environment,
        **dict.fromkeys(("stdin", "stdout", "stderr"), slave_fd),
    ) as process:
        try:
            os.write(master_fd, "\n".join([*input_lines, "echo DONE | tr A-Z a-z\n"]).encode())
            terminal_output = b""
            while b"done" not in terminal_output and select.select([master_fd], [], [], 30)[0]:
                terminal_output += os.read(master_fd, 4096)
        finally:
            process.kill()
            os.close(master_fd)
            os.close(slave_fd)
    actual = [line.rstrip("/") for line in Path("lines").read_text().splitlines()]
    assert actual == [f"oclfilter {line}" for line in EXPECTED_LINE_BY_KEYSTROKES.values()]
