"""The CPU and memory resources of this process, and process-wide settings for the command-line program."""

import gc
import math
import os
import sys
from contextlib import suppress
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # mallopt parameters, from malloc.h

_is_cli_process = False


@cache
def get_cpu_count() -> int:
    """Returns the number of usable cores. A container sees every host core, so its cgroup quota applies."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpu_limit = _read_cgroup_limit("cpu.max")  # quota and period, in microseconds
    return min(count, math.ceil(cpu_limit[0] / cpu_limit[1])) if cpu_limit else count


@cache
def get_memory_bytes() -> int:
    """Returns the physical memory size or the cgroup memory limit, whichever is smaller."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8 << 30
    return min([physical, *_read_cgroup_limit("memory.max")])


def _read_cgroup_limit(file_name: str) -> list[int]:
    with suppress(OSError, ValueError), open(f"/sys/fs/cgroup/{file_name}", "rb") as file:
        return [int(field) for field in file.read().split()]  # "max" (unlimited) raises ValueError
    return []


@cache
def read_cpu_flags() -> frozenset[str]:
    """Returns the x86 feature flags that Linux has enabled, or an empty set on any other system."""
    with suppress(OSError), open("/proc/cpuinfo", "rb") as file:
        return frozenset(next((line for line in file if line.startswith(b"flags")), b"").decode().split()[2:])
    return frozenset()


def can_start_python() -> bool:
    """Returns False if Python is embedded (no sys.executable) or frozen (sys.executable is the program)."""
    return bool(sys.executable) and not getattr(sys, "frozen", False)


def resolve_device_request(request: object) -> object:
    """Returns `request`, normalized. None defaults to OCLFILTER_DEVICE, and then to "auto"."""
    if request is None:
        request = os.environ.get("OCLFILTER_DEVICE") or "auto"
    return request.strip().lower() if isinstance(request, str) else request


def is_cli_process() -> bool:
    return _is_cli_process


def raise_gc_threshold() -> None:
    """Imports allocate tens of thousands of objects and no garbage, so collecting then only costs time."""
    gc.set_threshold(100_000)


def configure_cli_process() -> None:
    """Applies process-wide settings for the CLI and its workers. Call it before importing NumPy.

    The library never calls this function, because the settings would affect the host application.
    """
    global _is_cli_process
    _is_cli_process = True
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle OpenBLAS threads busy-wait for 0.1 s
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # see runtime/opencl/program_cache.py
    sys.setswitchinterval(0.0002)  # a codec thread needs the GIL between calls while another thread imports
    raise_gc_threshold()
    if sys.platform == "linux":
        import ctypes

        # By default glibc would unmap each strip's buffer, and the kernel would zero new pages for the next.
        with suppress(AttributeError):
            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 << 20)
