"""The root command. Only this module converts exceptions to a message and an exit status."""

import atexit
import os
import signal
import sys
import textwrap
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import click

from .. import __version__
from ..errors import Error, UsageError, summarize_error
from ..filters.registry import list_filter_names, suggest_filter_name
from ..utils.atomic_write import remove_temporary_files
from ..utils.system import configure_cli_process
from .commands.filter import make_chain_command, make_custom_command, make_filter_command
from .commands.info import list_devices, list_filters, show_filter
from .commands.layer import run_layer
from .commands.tune import tune_filters
from .console import print_message
from .options import CommandWithExamples


class _PipeClosedError(Exception):
    """Replaces `BrokenPipeError`, which click would catch and convert to exit status 1."""


class RootCommand(CommandWithExamples, click.Group):
    """The group of fixed subcommands, plus one per named filter that is created on demand."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise _PipeClosedError from None

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *list_filter_names()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        if cmd_name in list_filter_names():
            return make_filter_command(cmd_name)
        if ctx.resilient_parsing:
            return None
        hint = suggest_filter_name(cmd_name, self.list_commands(ctx))
        raise UsageError(f"unknown filter or command {cmd_name!r}; {hint}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Filters"):
            for line in textwrap.wrap(
                ", ".join(list_filter_names()), formatter.width - 2, break_on_hyphens=False
            ):
                formatter.write(f"  {line}\n")
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, command.get_short_help_str(60)) for name, command in self.commands.items()]
            )


@click.group(
    "oclfilter",
    cls=RootCommand,
    commands=[
        make_custom_command(),
        make_chain_command(),
        run_layer,
        list_filters,
        show_filter,
        list_devices,
        tune_filters,
    ],
    options_metavar="",
    subcommand_metavar="FILTER [OPTIONS] INPUT... OUTPUT",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="""\
oclfilter blur in.png out.png --sigma 4
oclfilter sharpen photos/ out/ --recursive
oclfilter custom in.png out.png --matrix '[[1,2,1],[2,4,2],[1,2,1]]'
oclfilter chain in.png out.png --step median --step sobel
oclfilter blur --help""",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def cli() -> None:
    """Exact, fast image filters on any OpenCL device.

    Specify a filter or a command. Add --help after its name to list its options.
    """


def run_command(arguments: list[str] | None = None) -> int:
    """Runs the command line `arguments` (default: `sys.argv[1:]`) and returns the exit status."""
    try:
        cli.main(arguments, "oclfilter", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command_path = error.ctx.command_path if error.ctx else "oclfilter"
        message = " ".join(error.format_message().split())
        if isinstance(error, click.NoSuchOption) and command_path == "oclfilter":
            message += " Options follow the filter's name."
        print_message(f"{message} See `{command_path} --help`.")
        return 2
    except (click.Abort, KeyboardInterrupt):
        print_message("interrupted")
        return 130
    except Error as error:
        print_message(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except _PipeClosedError:
        return 141  # 128 + SIGPIPE
    except OSError as error:  # for example, stdout is redirected to a full disk
        print_message(f"I/O error ({summarize_error(error)}); check the output destination")
        return 1
    return 0


def _exit_on_signal(signal_number: int, frame: FrameType | None) -> NoReturn:
    sys.exit(128 + signal_number)  # SystemExit unwinds the stack, which removes a partial output


def main() -> NoReturn:
    configure_cli_process()
    signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        status = run_command()
    except SystemExit as system_exit:
        status = system_exit.code if isinstance(system_exit.code, int) else 1
    # Normal interpreter shutdown joins threads that are still in a codec, and takes 30 ms to free modules.
    remove_temporary_files()
    atexit._run_exitfuncs()
    with suppress(OSError, AttributeError):
        sys.stdout.flush()
    os._exit(status)
