"""Device selection, and systems on which OpenCL is missing or fails."""

import json
from pathlib import Path

import pytest

import oclfilter
from oclfilter.runtime import discovery
from oclfilter.runtime.device import REFERENCE
from oclfilter.runtime.discovery import find_device, list_opencl_devices
from oclfilter.runtime.opencl.device import OpenCLDevice
from support.oracle import assert_matches_oracle, make_random_image
from support.sample_files import assert_blurred

NO_DRIVER_ENVIRONMENT = {"OCL_ICD_VENDORS": "/no/such/directory", "OCL_ICD_FILENAMES": None}


class OutOfMemoryGpu(OpenCLDevice):
    """A mock GPU that is listed as available, but fails when it is used."""

    def __init__(self):
        super().__init__(find_device("cpu").cl_device, kernel_family="gpu")
        self.name = self.type = "gpu"

    def lock_device(self):
        raise oclfilter.DeviceError("gpu failed (out of memory)", "try another --device")


def test_find_device_by_type_index_name_or_environment_variable(monkeypatch):
    cpu = find_device("CPU")
    assert find_device(list_opencl_devices().index(cpu)) is find_device(cpu.name[2:].upper()) is cpu
    monkeypatch.setenv("OCLFILTER_DEVICE", "reference")
    assert (find_device(None), find_device("auto"), find_device("cpu")) == (REFERENCE, None, cpu)
    with pytest.raises(oclfilter.DeviceError, match="no device matches 99"):
        find_device(99)


def test_devices_command_lists_every_selectable_device(run_cli):
    entries = json.loads(run_cli("devices", "--json")[1])
    expected_names = [*(device.name for device in list_opencl_devices()), "reference"]
    assert [entry["name"] for entry in entries] == expected_names
    assert find_device("cpu").name in run_cli("devices")[1]


@pytest.mark.expects_fallback
def test_device_failure_falls_back_unless_the_device_was_requested(monkeypatch, caplog):
    failing_device = OutOfMemoryGpu()
    monkeypatch.setattr(discovery, "_discover_devices", lambda: [failing_device])
    image = make_random_image((5, 5))
    assert_matches_oracle(oclfilter.apply(image, [[1, 2]]), image, [[1, 2]])
    assert "gpu failed (out of memory)" in caplog.text
    with pytest.raises(oclfilter.DeviceError, match="out of memory"):
        oclfilter.apply(image, [[1, 2]], device="gpu")


@pytest.mark.expects_fallback
def test_missing_driver_warns_once_and_fails_only_a_requested_device(spawn_cli):
    Path("copy.png").write_bytes(Path("in.png").read_bytes())
    status, _, (warning,) = spawn_cli("blur", "in.png", "copy.png", "out", **NO_DRIVER_ENVIRONMENT)
    assert status == 0
    assert "no OpenCL driver was found; install" in warning
    Path("out/in.png").rename("out.png")
    assert_blurred()

    status, _, errors = spawn_cli("blur", "in.png", "cpu.png", "--device", "cpu", **NO_DRIVER_ENVIRONMENT)
    assert (status, len(errors)) == (1, 1)
    assert not Path("cpu.png").exists()
    assert "-DSCALE=256" in spawn_cli("show", "blur", **NO_DRIVER_ENVIRONMENT)[1]


def test_unwritable_home_still_uses_opencl_and_leaves_no_temporary_files(spawn_cli, working_directory):
    Path("tmp").mkdir()
    environment = {
        "HOME": working_directory / "in.png" / "home",  # cannot be created, because in.png is a file
        "XDG_CACHE_HOME": None,
        "POCL_CACHE_DIR": None,
        "TMPDIR": working_directory / "tmp",
    }
    assert spawn_cli("blur", "in.png", "out.png", "--device", "cpu", **environment) == (0, "", [])
    assert_blurred()
    assert not list(Path("tmp").iterdir())


@pytest.mark.expects_fallback
def test_forked_child_computes_correct_output_without_hanging(spawn_cli):
    code = """
import os, numpy, oclfilter
image = numpy.indices((20, 10, 3), "u1")[1] ** 3
expected = oclfilter.apply(image, "blur")
if os.fork() == 0:
    print((oclfilter.apply(image, "blur") == expected).all(), flush=True)
    os._exit(0)
os.wait()
"""
    _, stdout, stderr_lines = spawn_cli(code=code)
    assert stdout == "True\n"
    # stderr also has Python's warning about forking a multi-threaded process.
    assert sum("does not survive a fork" in line for line in stderr_lines) == 1
