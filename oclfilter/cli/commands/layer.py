"""The `layer` command."""

from functools import partial
from typing import Any

import click

from ..console import PROGRESS_BAR, configure_logging
from ..options import GroupedCommand, GroupedOption, make_file_options, make_paths_argument
from .filter import add_console_callbacks, split_paths

_make_layer_option = partial(GroupedOption, "Layer")
_SHARED_OPTION_NAMES = {
    "overwrite",
    "background",
    "compression",
    "frame",
    "max_pixels",
    "recursive",
    "files_from",
    "skip_existing",
    "report",
    "jobs",
    "device",
    "verbose",
}


@click.command(
    "layer",
    cls=GroupedCommand,
    epilog="""\
python -c "import numpy; numpy.save('bank.npy', [[[[1, 1]]], [[[-1, 1]]]])"
oclfilter layer in.png features.npy --weights bank.npy --color gray""",
    params=[
        make_paths_argument(),
        _make_layer_option(
            "--weights",
            required=True,
            metavar="FILE",
            help="A .npy array of shape (filters, channels / groups, *kernel), or a .npz file with that "
            "array as 'weights' and an optional 'bias'.",
        ),
        _make_layer_option(
            "--strides",
            default="1",
            metavar="N[,N...]",
            help="Stride (default 1): one value for all axes, or one per axis, height first.",
        ),
        _make_layer_option(
            "--pads",
            default="0",
            metavar="N[,N...]|same",
            help="Zero padding (default 0): one value for all axes, one per axis, or the start of every axis "
            "followed by the end of every axis. 'same' preserves the size at stride 1.",
        ),
        _make_layer_option(
            "--dilations", default="1", metavar="N[,N...]", help="Spacing between kernel taps (default 1)."
        ),
        _make_layer_option(
            "--groups", default="1", metavar="N", help="Split the channels and the filters into N groups."
        ),
        _make_layer_option(
            "--layout",
            type=click.Choice(["nchw", "nhwc"], case_sensitive=False),
            metavar="NAME",
            help="Axis order of tensors: nchw (default), nhwc. If set, an image also produces a tensor.",
        ),
        _make_layer_option(
            "--color",
            "--colour",
            type=click.Choice(["gray", "grey", "rgb"], case_sensitive=False),
            metavar="NAME",
            help="Convert images to gray (or grey) or to rgb first.",
        ),
        GroupedOption(
            "Files", "--format", metavar="SUFFIX", help="Output format: npy (default in a directory) or tif."
        ),
        *(option for option in make_file_options() if option.name in _SHARED_OPTION_NAMES),
    ],
)
def run_layer(paths: tuple[str, ...], weights: str, groups: str, verbose: bool, **options: Any) -> None:
    """Apply a filter bank or a convolution layer.

    The input is an image, a .npy tensor, or files and directories followed by an output directory. The output
    has one float32 channel per filter; for an image, its shape is (height, width, filters).
    """
    conv_options: dict[str, Any] = {"groups": groups}
    for name in ("strides", "pads", "dilations"):
        values = options.pop(name).split(",")
        conv_options[name] = values if len(values) > 1 else values[0]
    if options["color"] == "grey":
        options["color"] = "gray"
    inputs, output_path = split_paths(paths, options["files_from"])
    configure_logging(verbose)
    with PROGRESS_BAR.enable_display():
        from ...batch.layer import run_layer_on_files

        run_layer_on_files(inputs, output_path, weights, conv_options, **add_console_callbacks(options))
