"""The name that an export gives to its files and its C identifiers."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from firmware_ref.errors import EdgeLstmError

_ORIGIN = re.compile(rb"edge-lstm model: ([\w.~%-]+);")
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
    if not stem.isascii() and not re.search("[A-Za-z]", name):  # or all such models would be alike
        name = f"model_{name}_{_digest(stem)}".replace("__", "_")
    legal = _NAME.fullmatch(name) and name.lower() not in _SYSTEM_HEADERS
    return name if legal else f"model_{name}".rstrip("_")


def origin_note(stem: str) -> str:
    """Text for an export to carry, by which `name_in` knows whose it is."""
    return f"edge-lstm model: {quote(_normalized(stem), safe='')};"


def name_in(folder: Path, stem: str) -> str:
    """The identifier, with a suffix if `folder` has it for another model, as with a-b and a_b."""
    name = identifier_from(stem)
    with suppress(OSError):  # writing will report it
        # Letter case is no difference: macros are upper case, and some file systems ignore it.
        for path in folder.iterdir():
            if path.stem.lower() == name.lower() and path.suffix in (".h", ".onnx", ".tflite"):
                found = _ORIGIN.search(path.read_bytes())
                other = unquote(found[1].decode()) if found else _normalized(stem)
                if other != _normalized(stem) and identifier_from(other).lower() == name.lower():
                    return f"{name}_{_digest(stem)}"
    return name


def _normalized(stem: str) -> str:
    """macOS spells accents apart from their letters, and a Linux name may not be Unicode at all."""
    return unicodedata.normalize("NFC", stem.encode(errors="backslashreplace").decode())


def _digest(stem: str) -> str:
    return hashlib.sha256(_normalized(stem).encode()).hexdigest()[:6]


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name.lower() in _SYSTEM_HEADERS:
        raise EdgeLstmError(f"{name!r} cannot name an export; try {identifier_from(name)!r}")
