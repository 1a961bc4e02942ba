"""Atomic writes, and the container that models and saved state share."""

from __future__ import annotations

import io
import json
import os
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from firmware_ref.errors import EdgeLstmError
from firmware_ref.file_kinds import check_replaceable, kind_of
from firmware_ref.ir.graph import Array

PathLike: TypeAlias = str | os.PathLike[str]
FORMAT_VERSION = 2
MAX_BYTES = 256 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, OSError, RuntimeError)
_UNPARSED = (SyntaxError, tokenize.TokenError)  # an array's header, which is read before its CRC
_MISREAD = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Write every file in full before any takes its name, so a failure leaves no partial file.

    A file is only ever replaced by one of its own kind.
    """
    for path, content in contents.items():
        check_replaceable(path, kind_of(io.BytesIO(content)))
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.parent / f".{uuid.uuid4().hex}.part"
            with drafts[path].open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise EdgeLstmError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()


def write_archive(
    path: PathLike, kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    write_atomically({Path(path): archive_bytes(kind, header, arrays)})


def archive_bytes(kind: str, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    text = json.dumps({"format": f"edge-lstm {kind}", "version": FORMAT_VERSION, **header})
    members: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    archive = io.BytesIO()
    np.savez_compressed(archive, **members)
    return archive.getvalue()


@contextmanager
def reading_archive(
    path: PathLike, kind: str, content: bytes | None = None
) -> Iterator[tuple[Any, dict[str, Array]]]:
    """The header and arrays. Whatever goes wrong in making sense of them names the file."""
    try:
        file = Path(path).open("rb") if content is None else io.BytesIO(content)  # noqa: SIM115
    except OSError as error:
        raise EdgeLstmError(f"cannot read {path}: {error.strerror}") from error
    try:
        with file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
                raise EdgeLstmError(f"it unpacks to more than {MAX_BYTES >> 20} MB, the limit")
            header = json.loads(archive["header"].tobytes())
            if header["format"] != f"edge-lstm {kind}":
                raise EdgeLstmError(f"it is not an edge-lstm {kind} file")
            if header["version"] > FORMAT_VERSION:
                raise EdgeLstmError(f"it has format version {header['version']}; upgrade edge-lstm")
            yield header, {name: archive[name] for name in archive.files if name != "header"}
    except EdgeLstmError as error:
        raise EdgeLstmError(f"cannot open {path}: {error}") from error
    except _DAMAGE + _UNPARSED + _MISREAD as error:
        problem = f"it is damaged, or is not an edge-lstm {kind} file"
        raise EdgeLstmError(f"cannot open {path}: {problem}") from error
