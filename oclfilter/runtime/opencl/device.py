"""An OpenCL device: its capabilities, its program cache and its streams."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import pyopencl as cl

from ...errors import OTHER_DEVICE_HINT, DeviceError, summarize_error
from ...ir.dtypes import NDArray
from ...ir.launch import load_kernel_source
from ...ir.target import DeviceType, Feature, Target
from ...utils.system import can_start_python, read_cpu_flags
from ..device import MAX_RETAINED_BUFFER_BYTES, BuildError, Device
from .cache_directory import get_kernel_cache_directory
from .pocl import is_bundled_platform
from .pocl_probe import probe_pocl
from .program import Program
from .program_cache import POCL_PLATFORM_NAME
from .signals import defer_signals, preserve_signal_handlers
from .stream import EnqueueFunction, Stream, create_constant_buffer
from .stream_pool import StreamPool

_PROGRAM_CACHE_SIZE = 128
_USER_STREAM_CACHE_SIZE = 8  # one for each user queue, with its scratch buffer
_MIN_COMPUTE_CAPABILITIES: dict[Feature, tuple[int, int]] = {
    "ptx": (6, 1),
    "mma": (8, 0),
    "packed_compare": (9, 0),
}


class _DeviceLock:
    """A class, because `contextlib.contextmanager` would add microseconds to every call."""

    def __init__(self, handle_error: Callable[[Exception], DeviceError]) -> None:
        self._lock, self._handle_error = threading.Lock(), handle_error

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error and isinstance(error, cl.Error | OSError):
                raise self._handle_error(error) from error
        finally:
            self._lock.release()


class OpenCLDevice(Device):
    """Thread-safe: builds are serialized, and so are calls that need transfers.

    `kernel_family` and `is_portable` override the detected target, so that any device can test any kernel.
    """

    create_constant_buffer = staticmethod(create_constant_buffer)

    def __init__(
        self, cl_device: cl.Device, kernel_family: DeviceType | None = None, is_portable: bool = False
    ) -> None:
        super().__init__(cl_device.name.strip())
        self.cl_device = cl_device
        self.driver = f"{cl_device.platform.name.strip()} {cl_device.driver_version.strip()}"
        self.type: DeviceType = "cpu" if cl_device.type & cl.device_type.CPU else "gpu"
        self.is_pocl_cpu = self.type == "cpu" and cl_device.platform.name == POCL_PLATFORM_NAME
        self.is_bundled_pocl = self.is_pocl_cpu and is_bundled_platform(cl_device.platform.int_ptr)
        self.is_system_pocl = self.is_pocl_cpu and not self.is_bundled_pocl
        self.is_superseded = False  # if so, `auto` uses it only after the other devices have failed
        kernel_family = kernel_family or self.type
        self.target = Target(
            cl_device.max_compute_units,
            cl_device.max_work_group_size,
            frozenset(() if is_portable else self._detect_features(kernel_family)),
            has_doubles="cl_khr_fp64" in cl_device.extensions,
            kernel_family=kernel_family,
            has_exact_division=bool(
                cl_device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
            ),
        )
        self.identity = self.name, self.driver, cl_device.max_compute_units
        self.startup_seconds = 0.0
        self.max_buffer_bytes = cl_device.max_mem_alloc_size
        self.memory_bytes = cl_device.global_mem_size
        self.get_user_stream = lru_cache(maxsize=_USER_STREAM_CACHE_SIZE)(Stream)
        self._build_program = lru_cache(maxsize=_PROGRAM_CACHE_SIZE)(Program)
        self._idle_streams: list[Stream] = []
        self._owner_pid = os.getpid()
        self._lock = _DeviceLock(self._handle_locked_error)

    @cached_property
    def context(self) -> cl.Context:
        start_time = time.perf_counter()
        with defer_signals():
            context = cl.Context([self.cl_device])
        self.startup_seconds = time.perf_counter() - start_time
        return context

    @property
    def has_context(self) -> bool:
        return "context" in vars(self)

    @cached_property
    def probed_target(self) -> Target:
        """`target`, plus AVX-512 if the compiler targets it. This costs a build, so only layers use it."""
        if "clang" in self.target.features:
            program = self.get_program(self.context, load_kernel_source("include/target_probe.cl"))
            if "has_avx512" in program.get_kernel_names():
                return self.target._replace(features=self.target.features | {"avx512"})
        return self.target

    @cached_property
    def stream_pool(self) -> StreamPool:
        """Use it under `lock_device`."""
        return StreamPool(self.context)

    @property
    def unavailable_reason(self) -> str | None:
        """Why using this device would hang or abort the process; None if it is usable."""
        if os.getpid() != self._owner_pid:
            return 'OpenCL does not survive a fork; start processes with the "spawn" method'
        return self._probe_error

    def get_program(self, context: cl.Context, source: str, options: Sequence[str] = ()) -> Program:
        # Without -w, older PoCL versions print vector ABI warnings for inlined calls to stderr.
        program = self._build_program(context, source, (*options, "-w"))
        if program.build_error:
            raise BuildError(
                f"{self.name} cannot build this filter ({program.build_error})", OTHER_DEVICE_HINT
            )
        return program

    def create_stream(self) -> Stream:
        return Stream(cl.CommandQueue(self.context))

    def lock_device(self) -> "_DeviceLock":
        """Returns a context manager that holds the device's lock and raises driver errors as DeviceError."""
        self._check_available()
        return self._lock

    def run_untiled(
        self, enqueue: EnqueueFunction, inputs: Sequence[NDArray], outputs: Sequence[NDArray]
    ) -> None:
        """Runs kernels on contiguous host arrays, and waits. A CPU accesses the arrays without a copy.

        Calls may overlap, because with busy threads most of a call is spent waiting for the driver's thread.
        """
        self._check_available()
        try:
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = self.create_stream()
            if self.type == "cpu":
                input_buffers = stream.wrap_host_arrays(inputs, is_writable=False)
                output_buffers = stream.wrap_host_arrays(outputs, is_writable=True)
                try:
                    event = enqueue(stream, *input_buffers, *output_buffers)
                    if self.is_pocl_cpu:
                        event.wait()
                    else:  # another driver may write to a copy of the arrays
                        stream.download_arrays(outputs, output_buffers)
                except BaseException:
                    stream.queue.finish()  # even after Ctrl-C, the kernel must not outlive the arrays
                    raise
            else:
                self._run_with_transfers(stream, enqueue, inputs, outputs)
            if stream.peak_buffer_bytes <= MAX_RETAINED_BUFFER_BYTES:
                self._idle_streams.append(stream)
        except (cl.Error, OSError) as error:
            raise self._translate_error(error) from error

    def _run_with_transfers(
        self, stream: Stream, enqueue: EnqueueFunction, inputs: Sequence[NDArray], outputs: Sequence[NDArray]
    ) -> None:
        input_buffers, output_buffers = (
            stream.get_buffers("input", inputs),
            stream.get_buffers("output", outputs),
        )
        with self.lock_device():
            for array, buffer in zip(inputs, input_buffers, strict=True):
                self.stream_pool.transfer_array(stream.queue, array, buffer, "upload")
        enqueue(stream, *input_buffers, *output_buffers)
        with self.lock_device():
            for array, buffer in zip(outputs, output_buffers, strict=True):
                self.stream_pool.transfer_array(stream.queue, array, buffer, "download")

    def _check_available(self) -> None:
        if self.unavailable_reason:
            raise DeviceError(f"{self.name} cannot be used: {self.unavailable_reason}")

    def _handle_locked_error(self, error: Exception) -> DeviceError:
        """Releases the buffers, as one whose deferred allocation failed must not be reused."""
        vars(self).pop("stream_pool", None)
        self.get_user_stream.cache_clear()
        return self._translate_error(error)

    def _translate_error(self, error: Exception) -> DeviceError:
        return DeviceError(f"{self.name} failed ({summarize_error(error)})", OTHER_DEVICE_HINT)

    def _detect_features(self, kernel_family: DeviceType) -> Iterator[Feature]:
        if kernel_family == "cpu" and self.is_pocl_cpu:
            yield "clang"
            if "avx512_vnni" in read_cpu_flags():  # no PoCL target has it: see HAS_VNNI in include/types.cl
                yield "vnni"
        if kernel_family == "gpu" and "cl_nv_device_attribute_query" in self.cl_device.extensions:
            capability = (
                self.cl_device.compute_capability_major_nv,
                self.cl_device.compute_capability_minor_nv,
            )
            yield from (
                feature for feature, minimum in _MIN_COMPUTE_CAPABILITIES.items() if capability >= minimum
            )

    @cached_property
    def _probe_error(self) -> str | None:
        if not self.is_pocl_cpu:
            return None
        if not (cache_directory := get_kernel_cache_directory()):
            return "PoCL has no directory to write kernels to; set POCL_CACHE_DIR to a writable directory"
        if self.is_bundled_pocl:
            return None
        if not can_start_python():
            return "a system PoCL is first probed in a child process, and this program cannot start Python"
        # Virtual machines report one name for many processors. The version has the model that PoCL detected.
        return probe_pocl(
            self.cl_device.platform.version, f"{self.name} {self.cl_device.version}", cache_directory
        )


@defer_signals()
@preserve_signal_handlers()
def enumerate_devices() -> list[OpenCLDevice]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return []
    devices: list[OpenCLDevice] = []
    # The ICD loader may list one driver twice.
    for platform in {(platform.name, platform.version): platform for platform in platforms}.values():
        with suppress(cl.Error):  # a driver whose hardware is absent
            usable = [
                device for device in platform.get_devices() if device.available and device.compiler_available
            ]
            devices += map(OpenCLDevice, usable)
    return devices
