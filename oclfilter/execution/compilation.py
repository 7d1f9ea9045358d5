"""Selects a tuned kernel variant and builds it, for image operations and for layers."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from ..errors import OTHER_DEVICE_HINT, DeviceError
from ..ir.kernel import ImageKernel, KernelVariant
from ..ir.target import Target
from ..ir.typed_graph import TypedNode
from ..runtime.device import BuildError
from . import tuning_cache
from .fallback_warnings import warn_fallback

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice

_CACHE_SIZE = 256
_cache_clear_functions: list[Callable[[], None]] = []


def cache_until_tuned[Function: Callable[..., Any]](function: Function) -> Function:
    """An LRU cache for results that depend on the tuning cache."""
    cached_function = lru_cache(maxsize=_CACHE_SIZE)(function)
    _cache_clear_functions.append(cached_function.cache_clear)
    return cast(Function, cached_function)


def clear_compiled_variants() -> None:
    for clear_cache in _cache_clear_functions:
        clear_cache()


def select_tuned_variant[Variant: KernelVariant](
    device: "OpenCLDevice", variants: Sequence[Variant]
) -> Variant:
    """Returns the stored winner among `variants`, or else the first of them, which is the default."""
    schedule = tuning_cache.load_entry(*_get_tuning_key(device, variants[0]))
    name = schedule.pop("variant", None)
    for variant in variants:
        if variant.name == name and _is_in_schedule_space(schedule, variant):
            tuned = variant.with_schedule(schedule)
            return tuned if tuned.is_valid else variants[0]
    return variants[0]


def save_tuned_variant(device: "OpenCLDevice", default: KernelVariant, best: KernelVariant) -> None:
    tuning_cache.save_entry({"variant": best.name, **best.schedule}, *_get_tuning_key(device, default))
    clear_compiled_variants()


def _get_tuning_key(device: "OpenCLDevice", default: KernelVariant) -> tuple[object, ...]:
    return "schedule", device.identity, default.tuning_key


def _is_in_schedule_space(schedule: dict[str, Any], variant: KernelVariant) -> bool:
    """Validates a stored schedule, whose values would become build options."""
    space = variant.schedule_space
    return schedule.keys() == variant.schedule.keys() and all(
        type(value) is int and value in (variant.schedule[name], *space.get(name, ()))
        for name, value in schedule.items()
    )


def build_with_fallback[Result](build: Callable[[Target], Result], target: Target) -> Result:
    """Returns `build(target)`, or the portable kernel's build if the compiler rejects that."""
    try:
        return build(target)
    except BuildError as error:
        if not target.features:
            raise
        portable = build(target._replace(features=frozenset()))
        warn_fallback(error, "using the portable kernel, which is slower")
        return portable


class CompiledImageKernel:
    """An image kernel that is ready to launch in one context."""

    def __init__(self, device: "OpenCLDevice", context: Any, variant: ImageKernel[Any]) -> None:
        if not variant.plan.is_supported_on(device.target):
            raise DeviceError(f"{device.name} lacks the float precision for this filter", OTHER_DEVICE_HINT)
        self.name = variant.name
        self.program = device.get_program(context, variant.source, variant.build_options)
        self.constants = device.create_constant_buffer(context, variant.get_constants())
        self.get_launches = lru_cache(maxsize=16)(variant.get_launches)


def select_node_variant(device: "OpenCLDevice", node: TypedNode, target: Target) -> ImageKernel[Any]:
    variant = node.operation.select_variant(node.plan, target)
    return select_tuned_variant(device, [variant]) if target.is_pixel_aligned else variant


@cache_until_tuned
def compile_node(
    device: "OpenCLDevice", context: Any, node: TypedNode, is_pixel_aligned: bool
) -> CompiledImageKernel:
    return build_with_fallback(
        lambda target: CompiledImageKernel(device, context, select_node_variant(device, node, target)),
        device.target._replace(is_pixel_aligned=is_pixel_aligned),
    )
