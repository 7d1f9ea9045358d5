"""Exact, fast image filters on any OpenCL device."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import BatchError, DeviceError, Error, FileError, MatrixError, UsageError

if TYPE_CHECKING:
    from .api import Filter, apply
    from .batch.process import process

__version__ = "0.1.0"
__all__ = [
    "BatchError",
    "DeviceError",
    "Error",
    "FileError",
    "Filter",
    "MatrixError",
    "UsageError",
    "apply",
    "process",
]

# These modules import NumPy, which takes longer to import than `oclfilter --help` takes to run.
_LAZY_IMPORTS = {"Filter": ".api", "apply": ".api", "process": ".batch.process"}


def __getattr__(name: str) -> object:
    if name == "nn":
        return import_module(".nn", __name__)
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_LAZY_IMPORTS[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__", "nn"]
