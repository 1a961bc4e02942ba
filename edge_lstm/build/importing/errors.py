"""The limits of an import, and the ways in which it is refused."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import NoReturn

from firmware_ref import EdgeLstmError

MAX_FILE_BYTES = 256 << 20
MAX_PARAMETERS = 20_000_000


class UntranslatableError(EdgeLstmError):
    """The model can be run, but our layers cannot compute the same."""

    @property
    def obstacle(self) -> str:
        return str(self).removeprefix("cannot translate ").rpartition("; ")[0]


def untranslatable(what: str) -> NoReturn:
    raise UntranslatableError(
        f"cannot translate {what}; --distill trains a streaming model to answer as this one does"
    )


def unreadable(what: str, remedy: str = "export the model to ONNX") -> NoReturn:
    """For what can be neither translated nor run."""
    raise EdgeLstmError(f"cannot import {what}; {remedy}, which also allows --distill")


def check_size(what: object, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise EdgeLstmError(f"{what} is larger than {MAX_FILE_BYTES >> 20} MB, the limit")


def check_unpacked_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        check_size(f"{path}, unpacked,", sum(member.file_size for member in archive.infolist()))


def first_line(error: BaseException) -> str:
    """Without the place in its source that ONNX Runtime puts first."""
    line = str(error).strip().partition("\n")[0].rpartition(" was false. ")[2]
    return line[:200] or type(error).__name__
