"""The device base class, and the NumPy device. Importing this module does not load OpenCL."""

from ..errors import DeviceError
from ..utils.integers import ceil_div, round_up
from ..utils.system import get_cpu_count

MAX_RETAINED_BUFFER_BYTES = 128 << 20  # an idle stream that has a larger buffer is released
# With fewer threads, host copies are slower than PCIe; more would wait for the GIL.
TRANSFER_THREAD_COUNT = min(8, get_cpu_count())
# Smaller transfers are bound by driver latency, and larger ones pin memory for no gain.
_MIN_TRANSFER_BYTES, _MAX_TRANSFER_BYTES = 2 << 20, 8 << 20


class Device:
    def __init__(self, name: str) -> None:
        self.name = name


class BuildError(DeviceError):
    """The device's compiler rejected a program."""


REFERENCE = Device("reference")


def count_transfers(byte_count: int) -> int:
    """Returns the number of transfers to split an array into, so that copies and kernels overlap."""
    max_count, min_count = (
        ceil_div(byte_count, _MIN_TRANSFER_BYTES),
        ceil_div(byte_count, _MAX_TRANSFER_BYTES),
    )
    return min(max_count, round_up(min_count, TRANSFER_THREAD_COUNT))  # an equal number for each thread
