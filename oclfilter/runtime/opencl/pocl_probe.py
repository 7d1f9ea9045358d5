"""Checks in a child process whether a system PoCL can run a kernel.

Unlike the bundled PoCL, a system PoCL links each kernel with the system's `ld`, libgcc and libc, and aborts
the process if linking fails. A successful probe is cached in a marker file until those files change.

The child process runs this file as a script, so it must not import from the package.
"""

import glob
import os
import shutil
import sys
import zlib
from contextlib import suppress
from pathlib import Path

_LINKER_INPUT_PATTERNS = ("/usr/lib*/gcc/*/*/libgcc*", "/usr/lib*/libc.so", "/usr/lib/*-linux-*/libc.so")
_MARKER_PREFIX = "works-"
_TIMEOUT_SECONDS = 120


def probe_pocl(platform_version: str, device_name: str, cache_directory: Path) -> str | None:
    """Returns the reason why the PoCL device is unusable, or None if it is usable."""
    linker = shutil.which("ld")
    toolchain = [linker, *sorted(path for pattern in _LINKER_INPUT_PATTERNS for path in glob.glob(pattern))]
    timestamps = [(path, os.path.getmtime(path)) for path in toolchain if path and os.path.exists(path)]
    key = f"{zlib.crc32(repr((platform_version, device_name, timestamps)).encode()):08x}"
    marker_path = cache_directory / f"{_MARKER_PREFIX}{key}"
    if marker_path.exists():
        return None
    if (error := _run_probe_process(platform_version, cache_directory)) is None:
        with suppress(OSError):
            marker_path.touch()
        return None
    if not linker or "link" in error or '"ld"' in error:
        return "PoCL cannot link kernels; install gcc (Debian: apt install gcc libc6-dev), with ld on PATH"
    return f"PoCL cannot run kernels here ({error}); install a newer one (Debian: pocl-opencl-icd)"


def has_probe_passed(cache_directory: Path) -> bool:
    """Returns whether a successful probe of any system PoCL is cached."""
    return any(name.startswith(_MARKER_PREFIX) for name in os.listdir(cache_directory))


def _run_probe_process(platform_version: str, cache_directory: Path) -> str | None:
    """Returns a one-line error message, or None on success."""
    import subprocess
    import tempfile

    search_path = os.pathsep.join(map(os.path.abspath, filter(None, sys.path)))

    try:
        # The probe gets an empty cache, because PoCL would not link a cached kernel again.
        with tempfile.TemporaryDirectory(dir=cache_directory) as empty_directory:
            process = subprocess.run(
                [sys.executable, "-P", __file__, platform_version],
                env=os.environ | {"POCL_CACHE_DIR": empty_directory, "PYTHONPATH": search_path},
                cwd=empty_directory,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    lines = process.stderr.strip().splitlines() or [f"status {process.returncode}"]
    return next((line for line in lines if "error:" in line), lines[-1]) if process.returncode else None


def _run_probe_kernel(platform_version: str) -> None:
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    import pyopencl as cl

    platform = next(platform for platform in cl.get_platforms() if platform.version == platform_version)
    queue = cl.CommandQueue(cl.Context(platform.get_devices(cl.device_type.CPU)[:1]))
    program = cl.Program(queue.context, "kernel void probe(global int *flag) { *flag = 1; }").build()
    program.probe(queue, (1,), (1,), cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, 4)).wait()


if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is a valid probe result: no core dump
    _run_probe_kernel(sys.argv[1])
