"""The commands that filter files: `custom`, `chain`, and one per named filter."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from ...filters.registry import describe_parameters, get_parameters, get_summary, to_option_name
from ..console import PROGRESS_BAR, configure_logging, create_overwrite_prompt
from ..options import (
    GroupedCommand,
    GroupedOption,
    make_file_options,
    make_parameter_option,
    make_paths_argument,
    make_result_options,
)


def make_filter_command(name: str) -> click.Command:
    parameters = get_parameters(name)
    options = [*map(make_parameter_option, parameters), *make_result_options()]
    example_arguments = f" {to_option_name(parameters[0].name)} {parameters[0].example}" if parameters else ""
    command = _make_command(
        name, get_summary(name), example_arguments, options, partial(_run_filter, filter=name)
    )
    command.unknown_option_hint = describe_parameters(name, as_options=True)
    return command


def make_custom_command() -> click.Command:
    matrix_option = GroupedOption(
        "Filter",
        "--matrix",
        "filter",
        required=True,
        metavar="FILE|JSON",
        help="A matrix file, or inline JSON.",
    )
    example_arguments = " --matrix '[[1,2,1],[2,4,2],[1,2,1]]'"
    options = [matrix_option, *make_result_options()]
    return _make_command("custom", "Filter with a custom matrix", example_arguments, options, _run_filter)


def make_chain_command() -> click.Command:
    step_option = GroupedOption(
        "Filter",
        "--step",
        "filter",
        required=True,
        multiple=True,
        metavar="STEP",
        help="A filter name or a matrix file, with optional parameters after a colon, as in "
        "unsharp:sigma=2,amount=3. Repeat for each step. Every step also accepts scale, offset and absolute.",
    )
    example_arguments = " --step blur:sigma=2 --step sobel"
    options = [step_option, *make_result_options(hide_overrides=True)]
    command = _make_command(
        "chain", "Apply several filters in sequence", example_arguments, options, _run_filter
    )
    command.unknown_option_hint = "put a filter's parameters in its step, as in --step blur:sigma=2"
    return command


def _make_command(
    name: str,
    summary: str,
    example_arguments: str,
    filter_options: list[click.Parameter],
    callback: Callable[..., None],
) -> GroupedCommand:
    return GroupedCommand(
        name,
        callback=callback,
        params=[make_paths_argument(), *filter_options, *make_file_options()],
        short_help=f"{summary}.",
        help=f"{summary}.\n\nSpecify one input file and one output file, or any number of files and "
        "directories followed by an output directory. A dash means stdin or stdout.",
        epilog=f"oclfilter {name} in.png out.png{example_arguments}",
    )


def _run_filter(filter: object, paths: tuple[str, ...], verbose: bool, **options: Any) -> None:
    inputs, output_path = split_paths(paths, options["files_from"])
    configure_logging(verbose)
    with PROGRESS_BAR.enable_display():
        from ...batch.process import filter_files

        filter_files(inputs, output_path, filter, **add_console_callbacks(options))


def split_paths(paths: tuple[str, ...], files_from: str | None) -> tuple[str | tuple[str, ...], str]:
    """Splits the INPUT... OUTPUT arguments. A single input is returned as a string, not as a tuple."""
    if len(paths) < (2 if files_from is None else 1):
        raise click.UsageError("Specify an input and an output, such as in.png out.png.")
    return paths[0] if len(paths) == 2 else paths[:-1], paths[-1]


def add_console_callbacks(options: dict[str, Any]) -> dict[str, Any]:
    """Returns `options` with the progress bar and, on a terminal without -f, the overwrite prompt."""
    is_interactive = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    overwrite = (
        create_overwrite_prompt() if is_interactive and not options["overwrite"] else options["overwrite"]
    )
    return options | {"overwrite": overwrite, "progress": PROGRESS_BAR.update_progress}
