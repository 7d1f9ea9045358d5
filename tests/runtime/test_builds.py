"""Fallbacks after build failures, and compiler targets that lack some of the processor's instruction sets."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from pyopencl.array import to_device

import oclfilter
from oclfilter import nn
from oclfilter.runtime.opencl import program
from oclfilter.runtime.opencl.device import OpenCLDevice
from support.devices import GPU_DEVICE_NAMES, get_test_device
from support.oracle import make_random_image
from support.paths import TESTS_DIRECTORY
from support.sample_files import assert_all_blurred, assert_blurred, write_thumbnails

MATRIX = [[3, -7, 11], [5, 40, 9], [1, 2, 30]]
# Preprocessor conditions for `inject_build_error`.
SPECIALIZED_KERNELS, ALL_KERNELS = "defined(PORTABLE) && !PORTABLE", "1"
# Simulates a Clang release that removes a builtin that the specialized CPU row kernels use.
MISSING_BUILTIN_ENVIRONMENT = {"PYOPENCL_BUILD_OPTIONS": "-D__builtin_prefetch=removed_builtin"}


@pytest.fixture(params=["cpu", *GPU_DEVICE_NAMES])
def isolated_device(request):
    """A device with an empty program cache, which no other test shares."""
    return OpenCLDevice(get_test_device(request.param).cl_device)


@pytest.fixture
def inject_build_error(monkeypatch):
    """A function that makes every build fail for which the preprocessor `condition` is true.

    It returns a list, to which the options of each attempted build are appended.
    """

    def patch_build(condition):
        original_build, attempts = program.load_or_build_program, []

        def build_with_error(context, source, options):
            attempts.append(options)
            return original_build(context, f"#if {condition}\n#error injected\n#endif\n{source}", options)

        monkeypatch.setattr(program, "load_or_build_program", build_with_error)
        return attempts

    return patch_build


def assert_portable_fallback_warnings(messages, device):
    assert messages
    for message in messages:
        assert message.startswith(f"{device.name} cannot build this filter (")
        assert re.search(r"error.*injected.*; using the portable kernel", message)


@pytest.mark.expects_fallback
@pytest.mark.parametrize(
    ("steps", "tolerance"),
    [(MATRIX, 0), ("median", 0), (["sharpen", "box"], 0), ("threshold", 0), ("bilateral:radius=2", 1)],
    ids=["matrix", "median", "chain", "threshold", "bilateral"],
)
def test_filter_falls_back_to_portable_kernel(isolated_device, inject_build_error, caplog, steps, tolerance):
    inject_build_error(SPECIALIZED_KERNELS)
    image = make_random_image((45, 70, 3))
    expected = oclfilter.apply(image, steps, device="reference")
    host_output = oclfilter.apply(image, steps, device=isolated_device)
    np.testing.assert_allclose(host_output, expected, rtol=0, atol=tolerance, strict=True)
    device_image = to_device(cl.CommandQueue(isolated_device.context), image)
    device_output = oclfilter.apply(device_image, steps, device=isolated_device).get()
    np.testing.assert_allclose(device_output, expected, rtol=0, atol=tolerance, strict=True)
    assert_portable_fallback_warnings(caplog.messages, isolated_device)


@pytest.mark.expects_fallback
def test_layer_falls_back_to_portable_kernels(isolated_device, inject_build_error, caplog):
    inject_build_error(SPECIALIZED_KERNELS)
    rng = np.random.default_rng(0)
    x, weights, output_gradient = (
        rng.integers(-9, 9, shape) for shape in ((2, 5, 9, 21), (6, 5, 3, 3), (2, 6, 7, 19))
    )

    def compute_outputs(device):
        conv = nn.Conv(np.float32(weights), device=device)
        quantized = nn.conv_int8(np.int8(x), np.int8(weights), scale=1, shift=3, device=device)
        return conv(np.float32(x)), *conv.backward(np.float32(x), np.float32(output_gradient)), quantized

    np.testing.assert_equal(compute_outputs(isolated_device), compute_outputs("reference"))
    assert_portable_fallback_warnings(caplog.messages, isolated_device)


@pytest.mark.expects_fallback
def test_failed_builds_raise_the_compiler_error_and_are_not_retried(isolated_device, inject_build_error):
    attempts = inject_build_error(ALL_KERNELS)
    for _ in range(2):
        with pytest.raises(
            oclfilter.DeviceError, match=r"^.* cannot build this filter \(.*error.*injected.*$"
        ):
            oclfilter.apply(make_random_image((5, 5)), "blur", device=isolated_device)
    assert ["-DPORTABLE=1" in options for options in attempts] == [False, True]


@pytest.mark.expects_fallback
def test_auto_device_falls_back_to_numpy_if_all_builds_fail(spawn_cli, working_directory):
    # Every kernel has a parameter named `output`, so this macro causes a syntax error.
    environment = {"PYOPENCL_BUILD_OPTIONS": "-Doutput=0", "POCL_CACHE_DIR": working_directory / "cache"}
    status, _, stderr_lines = spawn_cli("blur", "in.png", "out.png", **environment)
    warnings = [line for line in stderr_lines if line.startswith("oclfilter: ")]
    assert status == 0
    assert len(warnings) >= 2
    assert all(re.search(r"\(.*error.*\); falling back to the next device", line) for line in warnings)
    assert "PNG row filter" in warnings[-1]
    assert_blurred()


@pytest.mark.expects_fallback
def test_fallback_warning_has_first_error_and_verbose_prints_build_log(spawn_cli, working_directory):
    environment = MISSING_BUILTIN_ENVIRONMENT | {"POCL_CACHE_DIR": working_directory / "cache"}
    error_pattern = r"error: stencil/cpu_rows\w*\.cl:\d+"
    status, _, stderr_lines = spawn_cli("box", "in.png", "out.png", "--device", "cpu", **environment)
    (warning,) = (line for line in stderr_lines if line.startswith("oclfilter: "))
    assert status == 0
    assert re.search(rf"\({error_pattern}.*'removed_builtin'.*\); using the portable kernel", warning)

    status, _, stderr_lines = spawn_cli("box", "in.png", "log.png", "--device", "cpu", "-v", **environment)
    assert status == 0
    assert any(re.match(f"oclfilter: build log: {error_pattern}", line) for line in stderr_lines)
    device_name = get_test_device("cpu").name
    assert any(line.startswith(f"oclfilter: device {device_name}, kernel ") for line in stderr_lines)


@pytest.mark.expects_fallback
def test_batch_logs_worker_fallback_once(spawn_cli, working_directory):
    write_thumbnails("inputs", 200)
    environment = MISSING_BUILTIN_ENVIRONMENT | {"POCL_CACHE_DIR": working_directory / "cache"}
    status, _, stderr_lines = spawn_cli("blur", "inputs", "outputs", "-j", "2", **environment)
    assert status == 0
    assert sum("using the portable kernel" in line for line in stderr_lines) == 1
    assert_all_blurred("inputs", "outputs")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="sse2 and avx2 are x86 targets")
@pytest.mark.parametrize("kernel_library", ["sse2", "avx2"])
def test_instructions_missing_from_compiler_target_are_not_emitted(spawn_cli, kernel_library):
    """Mocks the VNNI CPU flag and forces an AVX-512 layer schedule. Emitting either would abort LLVM."""
    code = f"""
import numpy, oclfilter
from oclfilter.runtime.discovery import find_device
from oclfilter.runtime.opencl import device as opencl_device
opencl_device.read_cpu_flags = lambda: {{"avx512_vnni"}}
cpu = find_device("cpu")
print(*sorted(cpu.probed_target.features))
cpu.probed_target = cpu.probed_target._replace(features=cpu.probed_target.features | {{"avx512"}})
rng = numpy.random.default_rng(0)
image = rng.integers(0, 256, (40, 90, 3), "u1")
x, weights = (rng.integers(-128, 128, shape, "i1") for shape in ((1, 8, 9, 21), (6, 8, 3, 3)))
actual, expected = (
    [
        *(oclfilter.apply(image, step, device=device) for step in ({MATRIX}, "box", "median")),
        oclfilter.nn.conv(x.astype("f4"), weights.astype("f4"), device=device),
        oclfilter.nn.conv_int8(x, weights, scale=1, shift=10, device=device),
    ]
    for device in (cpu, "reference")
)
numpy.testing.assert_equal(actual, expected)
"""
    assert spawn_cli(code=code, POCL_KERNELLIB_NAME=kernel_library) == (0, "clang vnni\n", [])


@pytest.mark.expects_fallback
def test_fallback_guard_fails_tests_on_fallbacks_and_compiler_output(working_directory, monkeypatch):
    # The variable may contain options that only conftest.py defines.
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    Path("test_guarded.py").write_text("""
import logging, subprocess, sys
import pyopencl as cl
from oclfilter.runtime.discovery import find_device

def test_clean_build():
    cl.Program(find_device("cpu").context, "kernel void k(global int *p) { *p = 1; }").build()

def test_compiler_warning():
    cl.Program(find_device("cpu").context, "kernel void k(global int *p) { *p == 1; }").build()

def test_fallback_warning():
    logging.getLogger("oclfilter.execution").warning("using the portable kernel")

def test_subprocess_stderr():
    subprocess.run([sys.executable, "-c", "raise SystemExit('7 warnings generated.')"], capture_output=True)
""")
    arguments = [sys.executable, "-m", "pytest", "-p", "support.fallback_guard", "test_guarded.py"]
    arguments += ["-o", f"pythonpath={TESTS_DIRECTORY}"]
    report = subprocess.run(arguments, capture_output=True, text=True, timeout=120).stdout
    failed_tests = re.findall(r"FAILED \S+::(\w+)", report)
    assert failed_tests == ["test_compiler_warning", "test_fallback_warning", "test_subprocess_stderr"]
    assert "3 failed, 1 passed" in report
