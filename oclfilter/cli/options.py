"""Options and arguments that commands share, and the click classes that group them in --help."""

from functools import partial
from itertools import groupby
from typing import Any

import click

from ..filters.parameters import Parameter
from ..filters.registry import list_parameter_names, to_option_name
from ..formats.registry import PIXEL_FORMATS
from ..ir.options import ALPHAS, BORDERS, DEPTHS, ROUNDINGS


def complete_parameter(ctx: click.Context, param: click.Parameter, prefix: str) -> list[Any]:
    from .completion import list_completions

    return param.type.shell_complete(ctx, param, prefix) or list_completions(ctx, param.opts[0], prefix)


class GroupedOption(click.Option):
    """An option that --help lists under the heading `group`."""

    def __init__(self, group: str, *names: str, **attributes: Any) -> None:
        super().__init__(names, shell_complete=complete_parameter, **attributes)
        self.group = group


class CommandWithExamples(click.Command):
    """A command whose epilog has one example per line. They are not wrapped, so that they can be pasted."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines = (self.epilog or "").splitlines()
        with formatter.section("Examples" if len(lines) > 1 else "Example"):
            formatter.write("".join(f"  {line}\n" for line in lines))


class GroupedCommand(CommandWithExamples):
    """A command whose --help has one section per option group."""

    unknown_option_hint = ""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if not self.unknown_option_hint:
                raise
            message = f"{error.message.rstrip('.')}; {self.unknown_option_hint}."
            raise click.NoSuchOption(error.option_name, message, error.possibilities, ctx) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.params if isinstance(param, GroupedOption) and not param.hidden]
        for group, members in groupby(options, key=lambda option: option.group):
            with formatter.section(group):
                formatter.write_dl([record for option in members if (record := option.get_help_record(ctx))])


def make_paths_argument() -> click.Parameter:
    return click.Argument(["paths"], nargs=-1, metavar="INPUT... OUTPUT", shell_complete=complete_parameter)


def make_parameter_option(parameter: Parameter) -> click.Parameter:
    default = "" if parameter.default is None else f"; default {parameter.default}"
    help_text = f"{parameter.help}. Takes {parameter.allowed_values}{default}."
    return GroupedOption("Filter", to_option_name(parameter.name), metavar=parameter.metavar, help=help_text)


def make_hidden_parameter_options() -> list[click.Parameter]:
    """Returns the parameters of all filters, for a command that takes the filter as an argument."""
    return [GroupedOption("Filter", to_option_name(name), hidden=True) for name in list_parameter_names()]


def _make_choice_option(flag: str, description: str, choices: tuple[str, ...]) -> GroupedOption:
    """The first of `choices` is documented as the default."""
    choice_list = ", ".join((f"{choices[0]} (default)", *choices[1:]))
    return GroupedOption(
        "Result", flag, type=click.Choice(choices), metavar="NAME", help=f"{description}: {choice_list}."
    )


def make_result_options(hide_overrides: bool = False) -> list[click.Parameter]:
    """The overrides are --scale, --offset and --absolute, which replace the matrix's values."""
    make_override = partial(GroupedOption, "Result", hidden=hide_overrides)
    return [
        _make_choice_option("--border", "Border mode, for pixels outside the image", BORDERS),
        GroupedOption(
            "Result", "--border-value", metavar="V", help="Fill value of --border constant (default 0)."
        ),
        _make_choice_option("--rounding", "Rounding mode", ROUNDINGS),
        _make_choice_option("--depth", "Output sample type", DEPTHS),
        GroupedOption(
            "Result", "--range", metavar="LO:HI", help="Map LO to 0 and HI to the maximum of u8 or u16."
        ),
        make_override("--scale", metavar="N", help="Divide by N instead of the matrix's scale."),
        make_override("--offset", metavar="N", help="Add N, or a percentage of full scale such as 50%."),
        make_override(
            "--absolute", is_flag=True, default=None, help="Take the absolute value before adding the offset."
        ),
    ]


def make_image_options() -> list[click.Parameter]:
    """Returns the options that describe the input image, for commands that read no file."""
    return [
        GroupedOption(
            "Image",
            "--input-depth",
            type=click.Choice(DEPTHS[1:]),
            default="u8",
            metavar="NAME",
            help="Input sample type: u8 (default), s16, u16, f32.",
        ),
        GroupedOption(
            "Image",
            "--channels",
            type=click.IntRange(1, 65535),
            default=3,
            metavar="N",
            help="Channel count (default 3).",
        ),
    ]


def make_device_option(help_prefix: str = "auto (default), reference") -> click.Parameter:
    help_text = f"{help_prefix}, gpu, cpu, an index or part of a name. OCLFILTER_DEVICE sets the default."
    return GroupedOption("Execution", "--device", metavar="DEVICE", help=help_text)


def make_file_options() -> list[click.Parameter]:
    return [
        _make_choice_option("--alpha", "Weight colors by alpha, or filter alpha like any channel", ALPHAS),
        GroupedOption(
            "Files",
            "-f",
            "--overwrite",
            is_flag=True,
            help="Overwrite existing outputs. The default is to prompt on a terminal, and otherwise to fail "
            "for that file.",
        ),
        GroupedOption(
            "Files",
            "--format",
            metavar="SUFFIX",
            help="Output format (png, jpg, tif, webp, npy, ...), regardless of the output's suffix.",
        ),
        GroupedOption(
            "Files",
            "--quality",
            metavar="1-100",
            help="Quality of JPEG, AVIF and lossy WebP (default 92; JPEG to JPEG keeps the input's).",
        ),
        GroupedOption(
            "Files",
            "--compression",
            metavar="0-9",
            help="Compression level of PNG, TIFF, WebP and AVIF; higher is smaller and slower.",
        ),
        GroupedOption(
            "Files",
            "--background",
            metavar="COLOR",
            help="Background for flattening alpha: white (default), a CSS name, '#336699' or 51,102,153.",
        ),
        GroupedOption("Files", "--frame", metavar="N", help="Read only frame or page N, counting from 0."),
        GroupedOption(
            "Files", "--strip", is_flag=True, help="Remove the ICC profile, EXIF, XMP, resolution and text."
        ),
        GroupedOption(
            "Files",
            "--max-pixels",
            metavar="N",
            help="Reject inputs with more pixels, summed over all frames (default 2^30; unlimited for "
            "streamed files).",
        ),
        GroupedOption(
            "Files",
            "--raw",
            metavar="WxH:FORMAT",
            help=f"Filter raw video frames: {', '.join(PIXEL_FORMATS)}.",
        ),
        GroupedOption("Batch", "-r", "--recursive", is_flag=True, help="Include subdirectories."),
        GroupedOption("Batch", "--files-from", metavar="FILE|-", help="Read the input paths from FILE."),
        GroupedOption(
            "Batch", "--skip-existing", is_flag=True, help="Skip inputs whose output exists, to resume a run."
        ),
        GroupedOption("Batch", "--report", metavar="FILE|-", help="Write one JSON line per file."),
        GroupedOption(
            "Batch", "-j", "--jobs", metavar="N", help="Process N files in parallel (default: the CPU count)."
        ),
        GroupedOption("Batch", "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster."),
        make_device_option(),
        GroupedOption(
            "Execution",
            "-v",
            "--verbose",
            is_flag=True,
            help="Report the device, the kernel, and the time to read, build, filter and write.",
        ),
    ]


def make_json_option() -> click.Parameter:
    return GroupedOption("Output", "--json", "as_json", is_flag=True, help="Print JSON.")
