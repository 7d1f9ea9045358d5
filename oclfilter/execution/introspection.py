"""Describes nodes and devices as JSON data, for `show` and `devices`."""

from typing import Any

from ..ir.dtypes import SAMPLE_TYPE_BY_NAME, ArraySpec
from ..ir.graph import Steps, chain_graphs
from ..ir.options import Options
from ..ir.target import Target
from ..ir.typed_graph import TypedNode, get_non_final_options, infer_types
from ..runtime.device import REFERENCE
from ..runtime.discovery import find_device, list_opencl_devices
from .compilation import select_node_variant


def describe_steps(
    steps: Steps, options: Options, depth: str, channel_count: int, device_request: object
) -> list[dict[str, Any]]:
    """Returns one entry for each node. A step's description is attached to its last node."""
    inputs = (ArraySpec(SAMPLE_TYPE_BY_NAME[depth], channel_count),)
    entries = [
        _describe_node(node, device_request)
        for node in infer_types(chain_graphs(steps), options, inputs).nodes
    ]
    for step_count, step in enumerate(steps, 1):
        if step.description:
            prefix_options = options if step_count == len(steps) else get_non_final_options(options)
            node_count = len(infer_types(chain_graphs(steps[:step_count]), prefix_options, inputs).nodes)
            entries[node_count - 1]["description"] = step.description
    return entries


def _describe_node(node: TypedNode, device_request: object) -> dict[str, Any]:
    """For `auto`, describes the CPU's kernel; with no OpenCL device, its portable form."""
    requested_device, plan, scaling = find_device(device_request), node.plan, node.scaling
    candidates = [device for device in list_opencl_devices() if requested_device in (None, device)]
    if device := min(candidates, key=lambda candidate: candidate.type != "cpu", default=None):
        variant = select_node_variant(device, node, device.target)
    else:
        variant = node.operation.select_variant(plan, Target())
    flags = {
        "offset": scaling.offset and scaling.offset.to_json(),
        "absolute": scaling.absolute or None,
        "signed": scaling.signed or None,
    }
    return {
        **node.operation.describe(plan, variant),
        "scale": node.operation.get_divisor(scaling.scale),
        **{key: value for key, value in flags.items() if value is not None},
        "size": {"width": plan.window_shape[1], "height": plan.window_shape[0]},
        "input": plan.input_type.name,
        "output": plan.output_type.name,
        "channels": plan.channel_count,
        "exact": plan.is_exact,
        "output_offset": float(plan.offset) if plan.offset % 1 else int(plan.offset),
        "device": device and device.name,
        "kernel": variant.name,
        "build_options": variant.build_options,
        "source": variant.source,
    }


def describe_devices() -> list[dict[str, Any]]:
    entries = [
        {
            "index": index,
            "type": device.type,
            "name": device.name,
            "driver": device.driver,
            "compute_units": device.target.compute_units,
            "memory": device.memory_bytes,
            "problem": device.unavailable_reason,
        }
        for index, device in enumerate(list_opencl_devices())
    ]
    nulls = dict.fromkeys(("index", "compute_units", "memory", "problem"))
    return [*entries, {**nulls, "type": "reference", "name": REFERENCE.name, "driver": "NumPy"}]
