"""The inputs of a kernel launch that a runtime needs: source text and launch parameters."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np


class Launch(NamedTuple):
    """A one-dimensional NDRange. The kernel's arguments are its buffers, followed by `scalars`."""

    kernel_name: str
    global_size: int
    local_size: int
    scalars: tuple[np.generic, ...]
    scratch_bytes: int


@cache
def load_kernel_source(path: str) -> str:
    """Prepends a #line directive, so that build logs refer to this file and its own line numbers."""
    return f'#line 1 "{path}"\n' + files("oclfilter.kernels").joinpath(path).read_text("utf-8")
