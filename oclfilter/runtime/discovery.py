"""Enumerates the OpenCL devices, and resolves a --device value to one of them."""

import os
import threading
from functools import cache
from typing import TYPE_CHECKING, cast

from ..errors import DeviceError, UsageError
from ..utils.system import is_cli_process, resolve_device_request
from .device import REFERENCE, Device
from .opencl.pocl import find_bundled_icd
from .opencl.pocl_probe import has_probe_passed

if TYPE_CHECKING:
    from .opencl.device import OpenCLDevice

NO_DRIVER_MESSAGE = (
    "no OpenCL driver was found; install your GPU's, or PoCL (Debian: apt install pocl-opencl-icd)"
)
_SYSTEM_POCL_ICD = "/etc/OpenCL/vendors/pocl.icd"
_discovery_lock = threading.Lock()


def list_opencl_devices() -> list["OpenCLDevice"]:
    """GPUs come first, then the bundled PoCL. A device's index is its position in this list."""
    with _discovery_lock:
        return _discover_devices()


@cache
def _discover_devices() -> list["OpenCLDevice"]:
    from .opencl.cache_directory import get_kernel_cache_directory

    if cache_directory := get_kernel_cache_directory():
        os.environ["POCL_CACHE_DIR"] = str(cache_directory)
    # Drivers cache builds themselves. pyopencl's own cache only adds a database that can fail or race.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    # Without affinity, PoCL's threads often wake on one core, which doubles the time of a short kernel.
    # PoCL pins them to the first cores, regardless of this process's affinity mask.
    if hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0) == set(range(os.cpu_count() or 0)):
        os.environ.setdefault("POCL_AFFINITY", "1")
    else:
        os.environ.pop("POCL_AFFINITY", None)  # a parent process with more cores may have set it
    try:
        from .opencl.device import enumerate_devices
    except (ImportError, OSError):  # on Windows, pyopencl does not load without a driver
        return []
    devices = enumerate_devices()
    has_bundled_pocl = any(device.is_bundled_pocl for device in devices)
    for device in devices:
        if device.is_system_pocl:
            device.is_superseded = has_bundled_pocl
            # PoCL 5.0 aborts on inline assembly if it compiles for an unspecified work-group size.
            os.environ.pop("POCL_WORK_GROUP_SPECIALIZATION", None)
    return sorted(devices, key=lambda device: (device.type != "gpu", not device.is_bundled_pocl))


def restrict_icd_to_pocl() -> None:
    """Keeps the ICD loader from loading GPU drivers, which takes 0.2 s. Must precede any OpenCL call."""
    from .opencl.cache_directory import get_kernel_cache_directory

    if not (is_cli_process() and (cache_directory := get_kernel_cache_directory())):
        return
    if "OCL_ICD_VENDORS" not in os.environ and (bundled_icd := find_bundled_icd()):
        os.environ["OCL_ICD_VENDORS"] = str(bundled_icd)
        os.environ.pop("OCL_ICD_FILENAMES", None)
    elif not has_probe_passed(cache_directory):
        return
    elif libraries := os.environ.get("OCL_ICD_FILENAMES"):
        pocl_libraries = os.pathsep.join(path for path in libraries.split(os.pathsep) if "pocl" in path)
        os.environ["OCL_ICD_FILENAMES"] = pocl_libraries or libraries
    elif os.path.exists(_SYSTEM_POCL_ICD):
        os.environ.setdefault("OCL_ICD_VENDORS", _SYSTEM_POCL_ICD)


def find_device(request: object) -> Device | None:
    """Returns the device that `request`, or else OCLFILTER_DEVICE, names; None for `auto`."""
    request = resolve_device_request(request)
    if isinstance(request, Device):
        return request
    if isinstance(request, bool) or not isinstance(request, str | int) or request == "":
        raise UsageError(f"device: expected auto, gpu, cpu, reference, an index or a name, got {request!r}")
    query = str(request)
    if query in ("auto", "reference"):
        return REFERENCE if query == "reference" else None
    matches = [
        device for index, device in enumerate(list_opencl_devices()) if _is_match(query, index, device)
    ]
    for device in matches:
        if not device.unavailable_reason:
            return device
    origin = " (from OCLFILTER_DEVICE)" if request == resolve_device_request(None) else ""
    if matches:
        raise DeviceError(f"device {request!r}{origin} cannot be used: {matches[0].unavailable_reason}")
    hint = "`oclfilter devices` lists them" if list_opencl_devices() else NO_DRIVER_MESSAGE
    raise DeviceError(f"no device matches {request!r}{origin}", hint)


def _is_match(query: str, index: int, device: "OpenCLDevice") -> bool:
    if query in ("cpu", "gpu"):
        return query == device.type
    if query.isdecimal() and len(query) <= 2:  # a longer number is part of a name, such as 4090
        return int(query) == index
    return query in device.name.lower() or query in device.driver.lower()


def list_usable_devices(request: object) -> list["OpenCLDevice"]:
    """Returns the OpenCL device that `request` names, or for `auto` all that are available."""
    requested_device = find_device(request)
    if requested_device is REFERENCE:
        raise UsageError(f"device: {REFERENCE.name} is not an OpenCL device; name one, or omit the option")
    if requested_device:
        return [cast("OpenCLDevice", requested_device)]
    devices = [
        device for device in list_opencl_devices() if not (device.is_superseded or device.unavailable_reason)
    ]
    if not devices:
        raise DeviceError(explain_missing_device())
    return devices


def explain_missing_device() -> str:
    reasons = (device.unavailable_reason for device in list_opencl_devices())
    return next(filter(None, reasons), NO_DRIVER_MESSAGE)
