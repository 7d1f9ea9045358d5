"""Benchmarks `nn.Conv` on the CPU against ONNX Runtime."""

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from oclfilter import nn
from oclfilter.nn.host_arrays import allocate_aligned
from oclfilter.utils.system import get_cpu_count

from .layers import make_layer_suites

# Only ORT_ENABLE_ALL uses the blocked NCHWc layout. Its time includes the layout conversions.
_OPTIMIZATION_LEVELS = {
    "plain": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "blocked": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


class CpuBackend:
    device = "cpu"
    upload = download = staticmethod(np.asarray)

    def synchronize(self):
        pass

    def make_baselines(self, case, x, weights, layout):
        model = _build_onnx_model(case, x, weights, layout).SerializeToString()
        output_shape = nn.Conv(weights, **case.options, layout=layout).output_shape(x.shape)
        output = allocate_aligned(output_shape, x.dtype)
        baselines = {
            f"ONNX Runtime, {name}": _make_inference_call(model, level, x, output)
            for name, level in _OPTIMIZATION_LEVELS.items()
        }
        return baselines, {}


def _build_onnx_model(case, x, weights, layout):
    axis_count = x.ndim - 2
    attributes = {
        "strides": [case.stride] * axis_count,
        "pads": [case.pad] * 2 * axis_count,
        "dilations": [case.dilation] * axis_count,
    }
    conv_input, conv_output = ("x_nchw", "y_nchw") if layout == "nhwc" else ("x", "y")
    nodes = [
        helper.make_node("Conv", [conv_input, "weights"], [conv_output], group=case.groups, **attributes)
    ]
    if layout == "nhwc":
        nodes.insert(0, helper.make_node("Transpose", ["x"], [conv_input], perm=[0, 3, 1, 2]))
        nodes.append(helper.make_node("Transpose", [conv_output], ["y"], perm=[0, 2, 3, 1]))
    graph = helper.make_graph(
        nodes,
        case.name,
        inputs=[helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        outputs=[helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        initializer=[numpy_helper.from_array(weights, "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _make_inference_call(model, optimization_level, x, output):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = optimization_level, get_cpu_count()
    # Worker threads spin-wait during a run, as by default, but stop while the next library is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, output.shape, output.ctypes.data)

    def run_inference():
        session.run_with_iobinding(binding)
        return output

    return run_inference


SUITES = make_layer_suites(CpuBackend(), min_shallow_speedup=1, min_deep_speedup=0.5)
