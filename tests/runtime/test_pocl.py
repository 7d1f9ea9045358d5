"""The bundled PoCL, which links in-process, and a system PoCL, which runs the system's linker."""

import ctypes.util
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from oclfilter.runtime.opencl.pocl import find_bundled_icd
from support.sample_files import assert_all_blurred, assert_blurred, write_thumbnails

CPU_BLUR_ARGUMENTS = "blur", "in.png", "out.png", "--device", "cpu"
FAILING_LINKER_SCRIPT = "#!/bin/sh\necho 'ld: cannot find -lgcc' >&2; exit 1\n"
NO_INTERPRETER_SETUPS = {
    "embedded": "sys.executable = None",
    "frozen": f"sys.executable = '{sys.prefix}'; sys.frozen = True",
}

requires_bundled_pocl = pytest.mark.skipif(
    not find_bundled_icd(), reason="no PoCL is bundled on this platform"
)


@pytest.fixture
def system_pocl(working_directory):
    """Environment variables that make a system PoCL the only driver, with an empty kernel cache."""
    if not (library := ctypes.util.find_library("pocl")):
        pytest.skip("no system PoCL is installed")
    (icd_path := working_directory / "system.icd").write_text(library)
    return {
        "OCL_ICD_VENDORS": icd_path,
        "OCL_ICD_FILENAMES": None,
        "POCL_CACHE_DIR": working_directory / "cache",
    }


@pytest.fixture
def both_pocls(system_pocl):
    """Environment variables for both drivers. The ICD loader lists OCL_ICD_FILENAMES first."""
    return system_pocl | {"OCL_ICD_VENDORS": None, "OCL_ICD_FILENAMES": Path("system.icd").read_text()}


def install_linker(script):
    """Installs `script` as `ld`, and returns the environment variables that select it.

    Clang searches COMPILER_PATH before its installation directory.
    """
    Path("bin").mkdir()
    Path("bin/ld").write_text(script)
    Path("bin/ld").chmod(0o755)
    return {"PATH": os.path.abspath("bin"), "COMPILER_PATH": os.path.abspath("bin")}


def make_process_code(setup):
    return f"import sys, oclfilter; {setup}; oclfilter.process('in.png', 'out.png', 'blur', device='cpu')"


@requires_bundled_pocl
@pytest.mark.parametrize("setup", NO_INTERPRETER_SETUPS.values(), ids=NO_INTERPRETER_SETUPS)
def test_the_bundled_pocl_needs_no_linker_and_no_child_process(spawn_cli, working_directory, setup):
    environment = install_linker(FAILING_LINKER_SCRIPT) | {"POCL_CACHE_DIR": working_directory / "cache"}
    assert spawn_cli(code=make_process_code(setup), **environment) == (0, "", [])
    assert_blurred()


@requires_bundled_pocl
def test_the_bundled_pocl_is_listed_before_a_system_pocl(spawn_cli, both_pocls):
    devices = json.loads(spawn_cli("devices", "--json", **both_pocls)[1])
    bundled, system = (device["driver"] for device in devices if "Portable" in device["driver"])
    assert bundled.startswith("Portable Computing Language 7.")
    assert system != bundled


@requires_bundled_pocl
@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_superseded_pocl_is_neither_probed_nor_measured(spawn_cli, both_pocls, working_directory, device):
    code = f"""
import oclfilter
from oclfilter.execution import device_selection
from oclfilter.runtime.discovery import list_opencl_devices
device_selection.MEASUREMENT_THRESHOLD_MULTIPLIES = 0
oclfilter.process("in.png", "out.png", "blur", device="{device}")
pocl_devices = [device for device in list_opencl_devices() if device.is_pocl_cpu]
print([(device.is_bundled_pocl, device.has_context) for device in pocl_devices])
"""
    result = spawn_cli(code=code, XDG_CACHE_HOME=working_directory, **both_pocls)
    assert result == (0, "[(True, True), (False, False)]\n", [])
    assert not list(Path("cache").glob("works-*"))


@requires_bundled_pocl
def test_a_low_cost_command_loads_only_the_bundled_pocl(spawn_cli, both_pocls):
    code = """
from oclfilter.cli.main import run_command
from oclfilter.runtime.discovery import list_opencl_devices
from oclfilter.utils.system import configure_cli_process
configure_cli_process()
print(run_command(), [device.is_bundled_pocl for device in list_opencl_devices()])
"""
    assert spawn_cli("blur", "in.png", "out.png", code=code, **both_pocls) == (0, "0 [True]\n", [])


@pytest.mark.parametrize("driver", [pytest.param("bundled", marks=requires_bundled_pocl), "system"])
def test_batch_workers_use_the_single_threaded_device(spawn_cli, request, driver):
    environment = request.getfixturevalue("system_pocl") if driver == "system" else {}
    write_thumbnails("inputs", 200)
    status, _, lines = spawn_cli("blur", "inputs", "out", "-j", "2", "-v", **environment)
    device_names = [line.split()[2] for line in lines if line.startswith("oclfilter: device ")]
    assert (status, len(device_names)) == (0, 200)
    assert all(name.startswith(("cpu-minimal", "basic")) for name in device_names)
    assert_all_blurred("inputs", "out")


def test_a_system_pocl_compiles_only_for_the_launched_work_group_size(spawn_cli, system_pocl):
    """PoCL 5.0 would abort on this kernel's inline assembly. It names the unspecified size 0-0-0."""
    environment = system_pocl | {"POCL_WORK_GROUP_SPECIALIZATION": 0}
    assert spawn_cli("box", "in.png", "out.npy", "--device", "cpu", **environment) == (0, "", [])
    assert [path.name[:5] for path in Path("cache").glob("*/*/filter_rows/*")] == ["1-1-1"]


@pytest.mark.expects_fallback
def test_a_system_pocl_with_a_failing_linker_does_not_abort(spawn_cli, system_pocl):
    """The cache starts with a successful probe, which the change of linker must invalidate."""
    assert spawn_cli("blur", "in.png", "first.png", "--device", "cpu", **system_pocl) == (0, "", [])
    environment = system_pocl | install_linker(FAILING_LINKER_SCRIPT)
    status, _, (line,) = spawn_cli(*CPU_BLUR_ARGUMENTS, **environment)
    assert (status, "install gcc" in line) == (1, True)
    status, _, (line,) = spawn_cli("blur", "in.png", "out.png", **environment)
    assert (status, "using plain NumPy" in line) == (0, True)
    assert_blurred()


@pytest.mark.parametrize("setup", NO_INTERPRETER_SETUPS.values(), ids=NO_INTERPRETER_SETUPS)
def test_a_system_pocl_is_rejected_if_it_cannot_be_probed(spawn_cli, system_pocl, setup):
    assert "cannot start Python" in spawn_cli(code=make_process_code(setup), **system_pocl)[2][-1]


def test_sigint_while_a_system_pocl_links_a_kernel_exits_cleanly(spawn_cli, system_pocl):
    """A terminal sends SIGINT to the entire process group, including the linker."""
    linker_environment = install_linker(f"""#!{sys.executable}
import os, signal, sys
if os.path.exists("in.png"):  # the probe runs in another directory
    os.killpg(0, signal.SIGINT)
os.execv({shutil.which("ld")!r}, sys.argv)
""")
    code = """
import os, signal
from oclfilter.cli.main import main
os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""
    status, _, lines = spawn_cli(*CPU_BLUR_ARGUMENTS, code=code, **system_pocl, **linker_environment)
    assert (status, [line for line in lines if line]) == (130, ["oclfilter: interrupted"])
