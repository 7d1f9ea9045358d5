"""Shell completion for values that are not a `click.Choice`. Imported only for a completion request."""

import click
from click.shell_completion import CompletionItem

from ..filters.parameters import ChoiceParameter
from ..filters.registry import get_declarations, list_filter_names, to_option_name
from ..formats.registry import FORMAT_BY_SUFFIX, PIXEL_FORMATS

_FILTER_PARAMETERS = ("filter", "filters", "--step")
_PATH_PARAMETERS = (*_FILTER_PARAMETERS, "paths", "--matrix", "--weights", "--files-from", "--report")
# A key is a parameter name, or (command name, parameter name) for a command-specific override.
_CANDIDATES: dict[object, tuple[str, ...]] = {
    **dict.fromkeys(_FILTER_PARAMETERS, list_filter_names()),
    "--format": tuple(FORMAT_BY_SUFFIX),
    "--device": ("auto", "gpu", "cpu", "reference"),  # listing device names would load the OpenCL drivers
    "--pads": ("same",),
    **{
        (filter_name, to_option_name(parameter.name)): parameter.choices
        for filter_name, declaration in get_declarations().items()
        for parameter in declaration.parameters
        if isinstance(parameter, ChoiceParameter)
    },
    ("layer", "--format"): ("npy", "tif"),
    ("tune", "--device"): ("auto", "gpu", "cpu"),
}


def list_completions(ctx: click.Context, parameter_name: str, prefix: str) -> list[CompletionItem]:
    """`parameter_name` is the name of an argument or the first flag of an option."""
    candidates = _CANDIDATES.get((ctx.command.name, parameter_name)) or _CANDIDATES.get(parameter_name, ())
    size, colon, _ = prefix.partition(":")
    if parameter_name == "--raw" and colon:
        candidates = tuple(f"{size}:{pixel_format}" for pixel_format in PIXEL_FORMATS)
    elif (
        parameter_name == "paths"
        and ctx.params.get("raw")
        and ":" in (prefix, *(ctx.params["paths"] or ())[-1:])
    ):
        # bash splits WxH:FORMAT into three words, and click parses the last two as paths.
        candidates, prefix = tuple(PIXEL_FORMATS), prefix.lstrip(":")
    matches = [CompletionItem(candidate) for candidate in candidates if candidate.startswith(prefix)]
    if not matches and parameter_name in _PATH_PARAMETERS:
        return [CompletionItem(prefix, "file")]
    return matches
