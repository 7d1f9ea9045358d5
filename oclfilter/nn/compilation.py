"""Selects a kernel variant for each `ConvProblem` on a device, and compiles it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..execution.compilation import build_with_fallback, cache_until_tuned, select_tuned_variant
from ..ir.target import Target
from .geometry import Layer
from .problems import DEEP_FILTER_THRESHOLD, ConvProblem, make_forward_problem, make_transposed_problems
from .quantization import FLOAT_ARITHMETIC, Arithmetic
from .variants.base import ForwardVariant, GradientVariant, LayerVariant
from .variants.cpu import CpuForward, CpuGradient, select_vector_axis
from .variants.direct import DirectForward, DirectGradient
from .variants.implicit_gemm import ImplicitGemmForward, ImplicitGemmGradient
from .variants.local_memory import LocalMemoryForward, LocalMemoryGradient

if TYPE_CHECKING:
    from ..runtime.opencl.device import OpenCLDevice


_GEMM_CHANNEL_THRESHOLD = 8  # per group; below it, local-memory tiles are faster than the GEMM's gathers
_MIN_GEMM_TERMS = 32  # per sum; below it, the GEMM's prologue and epilogue dominate its run time


class CompiledVariant[Variant: LayerVariant]:
    """A kernel variant that is compiled for one OpenCL context and ready to launch."""

    def __init__(self, device: "OpenCLDevice", context: Any, variant: Variant) -> None:
        self.variant = variant
        self.program = device.get_program(context, variant.source, variant.build_options)
        self.launch = variant.launch._replace(scalars=(variant.geometry_argument, *variant.launch.scalars))
        tap_indices = [phases.tap_indices for phases in variant.problem.phases]
        # Variants with equal keys share one packed copy of the weights.
        self.weight_layout_key = repr((variant.build_options, tap_indices, variant.problem.is_empty))
        # Index buffer for `pack_weights` in weight_passes.cl, created on first use.
        self.gather_indices: Any = None


def list_forward_variants(
    problem: ConvProblem, arithmetic: Arithmetic, target: Target
) -> list[ForwardVariant]:
    """Returns the supported variants, with the default first."""
    if target.kernel_family == "cpu":
        return [CpuForward(select_vector_axis(problem, target), arithmetic, target)]
    return _rank_gpu_variants(
        DirectForward(problem, arithmetic, target),
        LocalMemoryForward(problem, arithmetic, target),
        ImplicitGemmForward(problem, arithmetic, target),
        min_gemm_filters=2 * DEEP_FILTER_THRESHOLD,
    )


def list_gradient_variants(problem: ConvProblem, target: Target) -> list[GradientVariant]:
    """Returns the supported variants for the weight and bias gradients, with the default first."""
    if target.kernel_family == "cpu":
        return [CpuGradient(select_vector_axis(problem, target), FLOAT_ARITHMETIC, target)]
    return _rank_gpu_variants(
        DirectGradient(problem, FLOAT_ARITHMETIC, target),
        LocalMemoryGradient(problem, FLOAT_ARITHMETIC, target),
        ImplicitGemmGradient(problem, FLOAT_ARITHMETIC, target),
        min_gemm_filters=DEEP_FILTER_THRESHOLD,
    )


def _rank_gpu_variants[Variant: LayerVariant](
    direct: Variant, local_memory: Variant, gemm: Variant, min_gemm_filters: int
) -> list[Variant]:
    """Ranks the supported variants, best first. Below `min_gemm_filters`, GEMM tiles are mostly padding."""
    problem = direct.problem
    term_count = problem.channel_count * math.prod(problem.window_shape)
    is_gemm_efficient = problem.filter_count >= min_gemm_filters and term_count >= _MIN_GEMM_TERMS
    preferred = []
    if is_gemm_efficient and problem.channel_count >= _GEMM_CHANNEL_THRESHOLD:
        preferred.append(gemm)
    if local_memory.is_default_candidate:
        preferred.append(local_memory)
    if is_gemm_efficient:
        preferred.append(gemm)
    ranking = dict.fromkeys([*preferred, direct, local_memory, gemm])
    return [variant for variant in ranking if variant.is_valid]


def make_problems(layer: Layer, is_transposed: bool) -> list[ConvProblem]:
    return make_transposed_problems(layer) if is_transposed else [make_forward_problem(layer)]


@cache_until_tuned
def compile_forward_variants(
    device: "OpenCLDevice", context: Any, layer: Layer, is_transposed: bool, arithmetic: Arithmetic
) -> list[CompiledVariant[ForwardVariant]]:
    """Returns one compiled variant for each problem of `layer`, in launch order."""
    return [
        _compile_variant(device, context, partial(list_forward_variants, problem, arithmetic))
        for problem in make_problems(layer, is_transposed)
    ]


@cache_until_tuned
def compile_gradient_variant(
    device: "OpenCLDevice", context: Any, layer: Layer
) -> CompiledVariant[GradientVariant]:
    problem = make_forward_problem(layer)
    return _compile_variant(device, context, partial(list_gradient_variants, problem))


def _compile_variant[Variant: LayerVariant](
    device: "OpenCLDevice", context: Any, list_variants: Callable[[Target], Sequence[Variant]]
) -> CompiledVariant[Variant]:
    def compile_for_target(target: Target) -> CompiledVariant[Variant]:
        return CompiledVariant(device, context, select_tuned_variant(device, list_variants(target)))

    return build_with_fallback(compile_for_target, device.probed_target)
