"""The name that an export gives to its files and its C identifiers."""

from __future__ import annotations

import re

from firmware_ref.errors import EdgeLstmError

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
# With the export's folder on the include path, NAME.h would hide one of these.
_SYSTEM_HEADERS = frozenset(
    [
        "alloca",
        "arduino",
        "assert",
        "ctype",
        "endian",
        "errno",
        "features",
        "float",
        "immintrin",
        "inttypes",
        "limits",
        "locale",
        "math",
        "signal",
        "stdarg",
        "stdbool",
        "stddef",
        "stdint",
        "stdio",
        "stdlib",
        "string",
        "strings",
        "time",
        "unistd",
    ]
)


def identifier_from(stem: str) -> str:
    """The nearest legal name to a file's stem."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")[:50]
    legal = _NAME.fullmatch(name) and name.lower() not in _SYSTEM_HEADERS
    return name if legal else f"model_{name}".rstrip("_")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name.lower() in _SYSTEM_HEADERS:
        raise EdgeLstmError(f"{name!r} cannot name an export; try {identifier_from(name)!r}")
