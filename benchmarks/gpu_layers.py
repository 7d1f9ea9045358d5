"""Benchmarks `nn.Conv` on an NVIDIA GPU, with the data on the device, against cuDNN. Requires PyTorch."""

from functools import partial

from pyopencl.array import to_device

from .gpu_filters import get_queue, synchronize_device
from .layers import make_layer_suites


class GpuBackend:
    device = "gpu"
    synchronize = staticmethod(synchronize_device)

    def upload(self, array):
        return to_device(get_queue(), array)

    def download(self, array):
        """Accepts a pyopencl array or a PyTorch tensor."""
        return array.get() if hasattr(array, "get") else array.cpu().numpy()

    def make_baselines(self, case, x, weights, layout):
        """cuDNN autotunes its algorithm. PyTorch is timed too, because it has its own depthwise kernel."""
        import torch

        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        x, weights, axis_count = torch.from_numpy(x).cuda(), torch.from_numpy(weights).cuda(), x.ndim - 2
        if layout == "nhwc":
            x, weights = x.movedim(-1, 1), weights.contiguous(memory_format=torch.channels_last)
        strides, pads, dilations = ([value] * axis_count for value in (case.stride, case.pad, case.dilation))
        geometry = strides, pads, dilations, False, [0] * axis_count, case.groups
        baselines = {"PyTorch": partial(torch.convolution, x, weights, None, *geometry)}
        reduced_precision_calls = {}
        if axis_count > 1:
            # The last three arguments are `benchmark`, `deterministic` and `allow_tf32`.
            run_cudnn = partial(
                torch.cudnn_convolution, x, weights, pads, strides, dilations, case.groups, True, False
            )
            baselines["cuDNN"] = partial(run_cudnn, False)
            reduced_precision_calls["cuDNN TF32"] = partial(run_cudnn, True)
        if layout == "nhwc":
            baselines = {name: lambda call=call: call().movedim(1, -1) for name, call in baselines.items()}
        return baselines, reduced_precision_calls


SUITES = make_layer_suites(GpuBackend(), min_shallow_speedup=2, min_deep_speedup=0.7)
