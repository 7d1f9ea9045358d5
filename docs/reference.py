"""Regenerates the generated sections of command.md and filters.md. Usage: `python docs/reference.py`."""

import re
import textwrap
from copy import copy
from pathlib import Path

import click

from oclfilter.cli.commands.filter import make_filter_command
from oclfilter.cli.main import cli
from oclfilter.filters.registry import get_declarations

DOCS_DIRECTORY = Path(__file__).parent
GENERATED_SECTION = re.compile(r"(?<=-->\n).*(?=<!--)", re.DOTALL)
LINE_WIDTH = 100


def make_context(command):
    root = click.Context(cli, info_name="oclfilter", terminal_width=LINE_WIDTH, **cli.context_settings)
    return root if command is cli else click.Context(command, root, command.name)


def format_help_block(command):
    return f"```text\n{command.get_help(make_context(command))}\n```"


def get_help_records(command):
    """Maps each visible option to its (flags, description) record in --help."""
    options = [param for param in command.params if isinstance(param, click.Option) and not param.hidden]
    return {option: option.get_help_record(make_context(command)) for option in options}


def format_command_section(command, shared_records):
    """Yields the paragraphs for `command`. Options in `shared_records` are listed by flag only."""
    shared_options = [
        option for option, record in get_help_records(command).items() if record in shared_records.values()
    ]
    reduced_command = copy(command)
    reduced_command.params = [param for param in command.params if param not in shared_options]
    yield f"## `{command.name}`"
    yield format_help_block(reduced_command)
    accepted_flags = [option.opts[-1] for option in shared_options]
    missing_flags = [option.opts[-1] for option in shared_records if option.opts[-1] not in accepted_flags]
    if len(accepted_flags) > len(missing_flags):
        prefix = "It also takes the shared [options](#options)" + (", except " if missing_flags else "")
        yield format_flag_list(prefix, missing_flags)
    elif accepted_flags:
        yield format_flag_list("It also takes these shared [options](#options): ", accepted_flags)


def format_flag_list(prefix, flags):
    text = prefix + ", ".join(f"`{flag}`" for flag in flags) + "."
    return textwrap.fill(text, LINE_WIDTH, break_on_hyphens=False)


def render_command_paragraphs():
    sharpen = make_filter_command("sharpen")  # has no parameters, so it shows only the shared options
    paragraphs = ["## Commands", format_help_block(cli), "## Options"]
    paragraphs += ["Every filter shares these options, shown here for `sharpen`.", format_help_block(sharpen)]
    for command in cli.commands.values():
        paragraphs += format_command_section(command, get_help_records(sharpen))
    return paragraphs


def format_table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def render_filter_paragraphs():
    definition_rows, parameter_rows = [], []
    for name, declaration in get_declarations().items():
        definition_rows.append([f"`{name}`", declaration.summary, declaration.definition])
        for parameter in declaration.parameters:
            default = "" if parameter.default is None else str(parameter.default)
            parameter_rows.append(
                [f"`{name}`", f"`{parameter.name}`", default, parameter.allowed_values, parameter.help]
            )
    return [
        "## Definitions",
        format_table(["Filter", "Summary", "Definition"], definition_rows),
        "## Parameters",
        format_table(["Filter", "Parameter", "Default", "Values", "Description"], parameter_rows),
    ]


RENDERER_BY_PAGE = {"command.md": render_command_paragraphs, "filters.md": render_filter_paragraphs}


def render_page(page_name):
    """Returns the text of the page with the section between its two HTML comments regenerated."""
    section = "\n" + "\n\n".join(RENDERER_BY_PAGE[page_name]()) + "\n\n"
    return GENERATED_SECTION.sub(lambda _: section, (DOCS_DIRECTORY / page_name).read_text("utf-8"))


if __name__ == "__main__":
    for page_name in RENDERER_BY_PAGE:
        (DOCS_DIRECTORY / page_name).write_text(render_page(page_name), "utf-8")
