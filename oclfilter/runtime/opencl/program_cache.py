"""An on-disk cache of PoCL program binaries, which load in 1 ms.

A hit in PoCL's built-in cache takes 45 ms, because PoCL preprocesses the source to compute the key.

A program binary contains generic code for any work-group size. Generating it would double the build time of
a new filter, unless PoCL also runs the generic code. This cache is therefore used only with
POCL_WORK_GROUP_SPECIALIZATION=0, which `utils.system.configure_cli_process` sets. Device discovery unsets it
if it finds a system PoCL.
"""

import os
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyopencl as cl

from ...utils.atomic_write import open_atomic_output, try_lock_file
from .cache_directory import get_kernel_cache_directory

POCL_PLATFORM_NAME = "Portable Computing Language"
_BUILD_LOCK_TIMEOUT_SECONDS = 5  # the process that holds the lock may be suspended


def load_or_build_program(context: cl.Context, source: str, options: Sequence[str]) -> Any:
    """Returns a built `cl.Program`, from the cache if possible."""
    device = context.devices[0]
    is_cacheable = (
        device.platform.name == POCL_PLATFORM_NAME and os.environ.get("POCL_WORK_GROUP_SPECIALIZATION") == "0"
    )
    if not (is_cacheable and (cache_directory := get_kernel_cache_directory())):
        return cl.Program(context, source).build(options)
    key = repr((device.platform.version, device.name, device.version, source, options)).encode()
    path = cache_directory / f"{zlib.crc32(key):08x}.program"
    # When several processes need the same program, one builds it and the others wait for the cache file.
    with open(path.with_suffix(".lock"), "ab") as lock_file:
        deadline = time.monotonic() + _BUILD_LOCK_TIMEOUT_SECONDS
        while not try_lock_file(lock_file) and not path.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        if program := _load_program(context, path, key):
            return program
        program = cl.Program(context, source).build(options)
        binary = program.get_info(cl.program_info.BINARIES)[0]
        with suppress(OSError), open_atomic_output(path, overwrite=True) as file:
            file.write(key + zlib.crc32(binary).to_bytes(4) + binary)
        return program


def _load_program(context: cl.Context, path: Path, key: bytes) -> Any:
    """Returns None if the cache file is missing or corrupt, or has a different key."""
    with suppress(OSError, cl.Error):
        content = path.read_bytes()  # the key, the binary's CRC-32 and the binary
        binary = content[len(key) + 4 :]
        # PoCL does not validate binaries.
        if binary and content.startswith(key + zlib.crc32(binary).to_bytes(4)):
            return cl.Program(context, context.devices, [binary]).build()
    return None
