"""The devices that tests run on."""

from functools import cache

from oclfilter.runtime.device import REFERENCE
from oclfilter.runtime.discovery import find_device, list_opencl_devices

GPU_DEVICE_NAMES = ["gpu"] if any(device.type == "gpu" for device in list_opencl_devices()) else []
# The portable devices run the OpenCL C 1.2 form of the CPU's and of the GPU's kernels, both on the CPU.
KERNEL_DEVICE_NAMES = ["cpu", "portable-cpu", "portable-gpu", *GPU_DEVICE_NAMES]


@cache
def get_test_device(name):
    """Raises, which fails the test, if there is no OpenCL device."""
    if name == "reference":
        return REFERENCE
    if not name.startswith("portable-"):
        return find_device(name)
    cpu = find_device("cpu")
    return type(cpu)(cpu.cl_device, kernel_family=name.removeprefix("portable-"), is_portable=True)
