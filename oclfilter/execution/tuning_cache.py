"""Stores measurements between runs. An entry that is missing, corrupt or stale is ignored."""

import json
import os
from pathlib import Path
from typing import Any

import platformdirs

from ..errors import FileError, summarize_error
from ..utils.atomic_write import open_atomic_output

_MAX_ENTRY_BYTES = 1 << 16


def load_entry(*key: object) -> dict[str, Any]:
    """`key` includes everything that the measurement depends on, so a stale entry is never found."""
    if not os.path.isdir(get_cache_directory()):
        return {}
    path = _get_entry_path(key)
    try:
        with path.open("rb") as file:
            entry = json.loads(file.read(_MAX_ENTRY_BYTES))
        return dict(entry["value"]) if entry["key"] == path.stem else {}
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}


def save_entry(value: dict[str, Any], *key: object) -> None:
    """Each entry is one file that is replaced atomically, so processes need no lock."""
    path = _get_entry_path(key)
    try:
        if not path.is_absolute():  # without a home directory, the path starts with a literal ~
            raise OSError("there is no home directory")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic_output(path, overwrite=True) as file:
            file.write(json.dumps({"key": path.stem, "value": value}).encode())
    except OSError as error:
        cause = f"cannot store the results ({summarize_error(error)})"
        raise FileError(f"{path.parent}: {cause}; make it writable, or set XDG_CACHE_HOME") from None


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("oclfilter") / "tuning"


def _get_entry_path(key: tuple[object, ...]) -> Path:
    import hashlib  # takes 3 ms, and most runs have no tuning cache

    return get_cache_directory() / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"
