"""The `tune` command."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from ...errors import UsageError
from ...filters.parsing import parse_filter
from ...ir.graph import chain_graphs
from ..console import escape_control_characters
from ..options import (
    GroupedCommand,
    GroupedOption,
    complete_parameter,
    make_device_option,
    make_image_options,
    make_result_options,
)

if TYPE_CHECKING:
    from ...execution.autotune import TuningResult
    from ...ir.typed_graph import TypedNode

_DEFAULT_FILTERS = ("blur", "sharpen")


@click.command(
    "tune",
    cls=GroupedCommand,
    epilog="oclfilter tune blur --channels 1 --size 1280x720",
    params=[
        click.Argument(["filters"], nargs=-1, metavar="[FILTER]...", shell_complete=complete_parameter),
        *make_image_options(),
        GroupedOption("Image", "--size", metavar="WxH", help="Size of the test image (default: large)."),
        *make_result_options(),
        make_device_option("auto (all devices; default)"),
    ],
)
def tune_filters(
    filters: tuple[str, ...],
    input_depth: str,
    channels: int,
    size: str | None,
    device: str | None,
    **options: Any,
) -> None:
    """Find the fastest kernel schedules on this machine.

    FILTER is a step such as blur:sigma=2, a matrix file, or JSON; the default is blur and sharpen. Later runs
    use the fastest schedule whose output was correct. Device speeds are also measured, for --device auto.
    """
    from ...execution import cost_model
    from ...execution.node_tuning import select_tuning_shape, tune_node
    from ...runtime.discovery import list_usable_devices

    image_size = None if size is None else _parse_size(size)
    labeled_nodes = list(_iter_nodes(filters or _DEFAULT_FILTERS, options, input_depth, channels))
    devices = list_usable_devices(device)
    tasks_by_device = {
        opencl_device: [
            (label, node, select_tuning_shape(opencl_device, node, image_size))
            for label, node in labeled_nodes
            if node.plan.is_supported_on(opencl_device.target) or len(devices) == 1
        ]
        for opencl_device in devices
    }
    for opencl_device, tasks in tasks_by_device.items():
        costs = cost_model.measure_costs(opencl_device)
        cost_model.save_costs(opencl_device, costs)
        click.echo(
            f"{opencl_device.name}: {costs.startup_seconds * 1e3:.0f} ms to start, "
            f"{costs.seconds_per_call * 1e6:.0f} µs per call, "
            f"{1e-9 / costs.seconds_per_byte:.0f} GB/s in and out"
        )
        for label, node, shape in tasks:
            summary = _format_result(tune_node(opencl_device, node, shape))
            click.echo(f"  {escape_control_characters(label)}, {shape[1]}x{shape[0]}: {summary}")


def _iter_nodes(
    filters: Sequence[str], keywords: dict[str, Any], input_depth: str, channel_count: int
) -> Iterator[tuple[str, "TypedNode"]]:
    """Yields each node of each filter, with a label."""
    from ...ir.dtypes import SAMPLE_TYPE_BY_NAME, ArraySpec
    from ...ir.typed_graph import infer_types

    for filter in filters:
        steps, options = parse_filter(filter, keywords)
        # A file with 2 or 4 channels has alpha, and runs the alpha-weighted kernel unless it is opaque.
        for alpha_mode in (None, "straight") if channel_count in (2, 4) else (None,):
            spec = ArraySpec(SAMPLE_TYPE_BY_NAME[input_depth], channel_count, alpha_mode)
            nodes = infer_types(chain_graphs(steps), options, (spec,)).nodes
            for step_number, node in enumerate(nodes, 1):
                step_label = f", step {step_number}" if len(nodes) > 1 else ""
                alpha_label = ", weighted by alpha" if alpha_mode else ""
                yield filter + step_label + alpha_label, node


def _format_result(result: "TuningResult") -> str:
    is_faster = result.best_ms < result.default_ms
    improvement = f"now {result.best_ms:.3g} ms" if is_faster else "no faster schedule"
    schedule = " ".join(f"{name}={value}" for name, value in result.schedule.items())
    rejected = f", {result.rejected} rejected" if result.rejected else ""
    return f"{result.default_ms:.3g} ms, {improvement} ({schedule}; {result.tried} tried{rejected})"


def _parse_size(size: str) -> tuple[int, int]:
    """Parses WxH into (width, height)."""
    if not (match := re.fullmatch(r"([1-9]\d{0,17})x([1-9]\d{0,17})", size.strip().lower())):
        raise UsageError(f"size: expected WxH, such as 1920x1080, got {size!r}")
    return int(match[1]), int(match[2])
