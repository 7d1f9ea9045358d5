"""Selects the correlation variant for a plan. Variants are imported on first use, to keep startup fast."""

import math

from ...ir.target import Target
from .kernel import CorrelationKernel
from .plan import CorrelationPlan

_CPU_BOX_TAP_THRESHOLD = 16  # up to this tap count, direct summation is faster than running sums
_CPU_FFT_TAP_THRESHOLD = 100  # up to this tap count, direct summation is always faster than an FFT
_GPU_FFT_AREA_THRESHOLD = 256  # the FFT is faster for a dense matrix with more coefficients than this


def select_cpu_variant(plan: CorrelationPlan, target: Target) -> CorrelationKernel:
    if (
        plan.is_box
        and plan.tap_count > _CPU_BOX_TAP_THRESHOLD
        and (target.has_doubles or not plan.float_type)
    ):
        from .cpu_box import CpuFloatBox, CpuIntegerBox

        return (CpuFloatBox if plan.float_type else CpuIntegerBox)(plan, target)
    if plan.float_type:
        from .cpu_fixed_point import CpuFixedPointBlur, design_blur_firs

        if design_blur_firs(plan):
            return CpuFixedPointBlur(plan, target)
    from .cpu_direct import CpuDirect

    direct_variant = CpuDirect(plan, target)
    if not plan.is_separable and plan.tap_count > _CPU_FFT_TAP_THRESHOLD and target.has_doubles:
        from .cpu_fft import CpuFft
        from .fft import can_use_fft

        fft_variant = CpuFft(plan, target)
        if can_use_fft(plan) and fft_variant.cycles_per_sample < direct_variant.cycles_per_sample:
            return fft_variant
    return direct_variant


def select_gpu_variant(plan: CorrelationPlan, target: Target) -> CorrelationKernel:
    from .fft import can_use_fft
    from .gpu_fft import LOCAL_SIZE, GpuFft
    from .gpu_tiled import GpuRegisterTiled
    from .gpu_two_pass import GpuBox, GpuTwoPass

    if GpuRegisterTiled.is_suitable(plan, target):
        return GpuRegisterTiled(plan, target)
    target_supports_fft = target.has_doubles and target.max_local_size >= LOCAL_SIZE
    if math.prod(plan.window_shape) > _GPU_FFT_AREA_THRESHOLD and target_supports_fft and can_use_fft(plan):
        return GpuFft(plan, target)
    return (GpuBox if plan.is_box and not plan.float_type else GpuTwoPass)(plan, target)
