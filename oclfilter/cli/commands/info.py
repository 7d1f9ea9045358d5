"""The commands that only print information: `list`, `show` and `devices`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import click

from ...filters.parsing import parse_filter
from ...filters.registry import create_filter, get_parameters, get_summary, list_filter_names, to_option_name
from ...operations.correlation.matrix import Factors, Grid, flatten_weights
from ..console import escape_control_characters, print_message
from ..options import (
    GroupedCommand,
    GroupedOption,
    complete_parameter,
    make_device_option,
    make_hidden_parameter_options,
    make_image_options,
    make_json_option,
    make_result_options,
)

_MAX_EXPANDED_MATRIX_SIZE = 15  # a larger separable matrix is not printed as its outer product
_MAX_PRINTED_PASS_WEIGHTS = 31


@click.command("list", cls=GroupedCommand, epilog="oclfilter list", params=[make_json_option()])
def list_filters(as_json: bool) -> None:
    """List the filters with their parameters or matrix size."""
    entries = [_describe_filter(name) for name in list_filter_names()]
    rows = [
        (
            entry["name"],
            " ".join(to_option_name(parameter["name"]) for parameter in entry["parameters"])
            or "{width}x{height}".format(**entry),
            entry["description"],
        )
        for entry in entries
    ]
    click.echo(json.dumps(entries, indent=2) if as_json else "\n".join(_format_table(rows)))


def _describe_filter(name: str) -> dict[str, Any]:
    """Returns a filter's entry in `list --json`. The keys are public."""
    graph = create_filter(name, {})
    height, width = graph.halo.window_shape
    return {
        "name": name,
        "width": width,
        "height": height,
        "signed": graph.nodes[-1].scaling.signed,
        "description": get_summary(name),
        "parameters": [parameter.to_json() for parameter in get_parameters(name)],
    }


@click.command("devices", cls=GroupedCommand, epilog="oclfilter devices", params=[make_json_option()])
def list_devices(as_json: bool) -> None:
    """List the devices, with the reason if one is unusable."""
    from ...execution.introspection import describe_devices
    from ...runtime.discovery import NO_DRIVER_MESSAGE

    devices = describe_devices()
    rows = [
        (
            "" if device["index"] is None else device["index"],
            device["type"],
            device["name"],
            device["driver"],
            f"unusable: {device['problem']}" if device["problem"] else "",
        )
        for device in devices
    ]
    click.echo(json.dumps(devices, indent=2) if as_json else "\n".join(_format_table(rows)))
    if len(devices) == 1:  # only the NumPy reference device
        print_message(NO_DRIVER_MESSAGE)


@click.command(
    "show",
    cls=GroupedCommand,
    epilog="oclfilter show sobel-x --depth s16\noclfilter show blur --sigma 2 --json",
    params=[
        click.Argument(["filter"], shell_complete=complete_parameter),
        *make_hidden_parameter_options(),
        *make_image_options(),
        *make_result_options(),
        make_device_option("auto (the CPU; default), reference"),
        GroupedOption(
            "Output", "--source", "include_source", is_flag=True, help="Include the kernel source."
        ),
        make_json_option(),
    ],
)
def show_filter(
    filter: str,
    input_depth: str,
    channels: int,
    device: str | None,
    include_source: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Show a filter's matrix and how its kernel is built.

    Prints the coefficients, passes, accumulators and build options. FILTER is a name, a matrix file, or JSON,
    such as the chain '["median","sobel"]'. A named filter accepts its parameters, such as --sigma.
    """
    from ...execution.introspection import describe_steps

    steps, filter_options = parse_filter(filter, options)
    step_infos = describe_steps(steps, filter_options, input_depth, channels, device)
    if not include_source:
        for step_info in step_infos:
            del step_info["source"]
    if as_json:
        click.echo(json.dumps(step_infos[0] if len(step_infos) == 1 else {"steps": step_infos}))
        return
    for step_number, step_info in enumerate(step_infos, 1):
        if step_number > 1:
            click.echo()
        if len(step_infos) > 1:
            click.echo(f"Step {step_number}\n")
        click.echo("\n".join(_format_step(step_info)))


def _format_step(step_info: dict[str, Any]) -> Iterator[str]:
    """Yields the lines of `show` for one step. `step_info` is its entry in `show --json`."""
    if "description" in step_info:
        yield escape_control_characters(step_info["description"]) + "\n"
    if grid := _get_printable_grid(step_info):
        cell_width = max(len(_format_weight(weight)) for weight in flatten_weights(grid)) + 2
        yield from ("".join(_format_weight(weight).rjust(cell_width) for weight in row) for row in grid)
        yield ""
    arithmetic = "exact" if step_info["exact"] else "in floating point"
    offset_note = ", added to the absolute value" if "absolute" in step_info else ""
    rows = [
        ("size", "{width}x{height}".format(**step_info["size"])),
        ("scale", step_info["scale"]),
        ("offset", f"{step_info['output_offset']}{offset_note}"),
        ("pixels", f"{step_info['channels']} x {step_info['input']} to {step_info['output']}, {arithmetic}"),
        *map(_format_pass, step_info["passes"]),
    ]
    if operation := step_info["operation"]:
        parameters = (f"{name} {value}" for name, value in operation.items() if name != "kind" and value)
        rows.append(("operation", ", ".join((operation["kind"], *parameters))))
    rows.append(("kernel", f"{step_info['kernel']}, on {step_info['device'] or 'any OpenCL CPU'}"))
    rows.append(("options", " ".join(step_info["build_options"])))
    yield from _format_table(rows)
    if "source" in step_info:
        yield "\n" + step_info["source"]


def _get_printable_grid(step_info: dict[str, Any]) -> Grid:
    """Returns the weights of a plain correlation, and an empty grid for any other step."""
    if step_info["operation"]:
        return ()
    if "matrix" in step_info:
        return tuple(step_info["matrix"])
    is_small = max(step_info["size"].values()) <= _MAX_EXPANDED_MATRIX_SIZE
    return Factors(step_info["column"], step_info["row"]).compute_outer_product() if is_small else ()


def _format_pass(pass_info: dict[str, Any]) -> tuple[str, str]:
    """Returns the table row for one pass: its label and its description."""
    weights = [_format_weight(weight) for weight in flatten_weights(pass_info["weights"])]
    is_summarized = pass_info["direction"] == "dense" or len(weights) > _MAX_PRINTED_PASS_WEIGHTS
    weights_text = f"{len(weights)} weights" if is_summarized else " ".join(weights)
    bounds = " ({} to {})".format(*pass_info["range"]) if pass_info["range"] else ""
    return f"{pass_info['direction']} pass", f"{weights_text}, summed in {pass_info['accumulator']}{bounds}"


def _format_weight(weight: float) -> str:
    return str(weight) if isinstance(weight, int) else f"{weight:.6g}"


def _format_table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
