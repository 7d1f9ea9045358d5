"""Warnings about a slower code path, each logged once per process."""

import logging

from ..errors import DeviceError

log = logging.getLogger(__name__)

_logged_messages: dict[str, object] = {}


def warn_once(message: str) -> None:
    if _logged_messages.setdefault(message, token := object()) is token:  # atomic, so it is thread-safe
        log.warning(message)


def warn_fallback(error: DeviceError, fallback: str) -> None:
    warn_once(f"{error.cause}; {fallback}")
