"""The PoCL that `pocl-binary-distribution` bundles. It links kernels in-process, and so needs no probe."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path


class _SymbolInfo(ctypes.Structure):
    """`Dl_info` of dlfcn.h."""

    _fields_ = ("library_path", ctypes.c_char_p), ("unused", ctypes.c_void_p * 3)


def find_bundled_icd() -> Path | None:
    """Returns the path of the ICD file, which the wheel installs beside its library in pyopencl/.libs."""
    package = find_spec("pyopencl")
    if package and package.origin and (path := Path(package.origin).with_name(".libs") / "pocl.icd").exists():
        return path
    return None


def is_bundled_platform(platform_address: int) -> bool:
    """Returns whether the `cl_platform_id` at `platform_address` belongs to the bundled library.

    Version strings do not distinguish builds, but a PoCL platform is a static object, which dladdr resolves.
    """
    if sys.platform != "linux" or not (icd_path := find_bundled_icd()):
        return False
    info = _SymbolInfo()
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(platform_address), ctypes.byref(info)):
        return False
    return Path(os.fsdecode(info.library_path)).parent.resolve() == icd_path.parent.resolve()
