"""The properties of a device that code generation may depend on."""

from typing import Literal, NamedTuple

DeviceType = Literal["cpu", "gpu"]

# clang: Clang's vector extensions and builtins. avx512, vnni: x86 instruction sets. ptx: NVIDIA's inline
# assembly. mma: its tensor cores. packed_compare: its minimum and maximum of two 16-bit values in a word.
Feature = Literal["clang", "avx512", "vnni", "ptx", "mma", "packed_compare"]


class Target(NamedTuple):
    """With no `features`, kernels use only OpenCL C 1.2."""

    compute_units: int = 1
    max_local_size: int = 1
    features: frozenset[Feature] = frozenset()
    has_doubles: bool = True
    is_pixel_aligned: bool = True  # every pitch and offset is a multiple of the channel count
    kernel_family: DeviceType = "cpu"
    has_exact_division: bool = False  # float division and square root can be correctly rounded

    @property
    def full_occupancy_work_items(self) -> int:
        """With fewer work-items, a GPU's compute units cannot hide memory latency."""
        return 1024 * self.compute_units

    @property
    def default_local_size(self) -> int:
        return min(128, self.max_local_size)

    @property
    def local_sizes(self) -> tuple[int, ...]:
        return tuple(sorted({min(size, self.max_local_size) for size in (64, 128, 256)}))
