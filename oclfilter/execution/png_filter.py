"""Runs the PNG row filter kernel, `png_filter.cl`, on an OpenCL CPU device."""

from functools import partial
from typing import Any

import numpy as np

from ..errors import DeviceError
from ..ir.dtypes import NDArray
from ..ir.launch import Launch, load_kernel_source
from ..runtime.device import REFERENCE, Device
from ..runtime.discovery import list_opencl_devices
from ..utils.integers import ceil_div
from .fallback_warnings import warn_fallback

_BYTES_PER_WORK_ITEM = 1 << 18


def run_png_row_filter(requested_device: Device | None, input_bytes: NDArray, output: NDArray) -> bool:
    """Fills `output` with PNG-filtered rows. Returns False if the caller must use NumPy instead.

    Both arrays are contiguous uint8: `input_bytes` has shape (height, width, bytes per pixel), and `output`
    has shape (height, 1 + row bytes). The kernel is not used if `requested_device` is the reference device.
    """
    if requested_device is REFERENCE:
        return False
    height, width, bytes_per_pixel = input_bytes.shape
    for device in list_opencl_devices():
        # On a GPU, the transfers cost more than they save.
        if device.type == "cpu" and not device.unavailable_reason:
            arguments = tuple(np.array([height, width * bytes_per_pixel, bytes_per_pixel], np.int64))
            work_item_count = ceil_div(input_bytes.size, _BYTES_PER_WORK_ITEM)
            launch = Launch("filter_png_rows", work_item_count, 1, arguments, 0)
            try:
                with device.lock_device():
                    program = device.get_program(device.context, load_kernel_source("png_filter.cl"))
                device.run_untiled(partial(_enqueue_kernel, program, launch), [input_bytes], [output])
                return True
            except DeviceError as error:
                warn_fallback(error, "falling back to the next device for the PNG row filter")
    return False


def _enqueue_kernel(program: Any, launch: Launch, stream: Any, *buffers: Any) -> Any:
    return stream.launch_kernel(program, launch, buffers)
