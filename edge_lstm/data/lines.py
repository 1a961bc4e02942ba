"""Bytes to lines of text, in whatever pieces they arrive."""

from __future__ import annotations

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from firmware_ref import EdgeLstmError

MAX_LINE = 100_000  # characters
CHUNK = 1 << 18


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """A byte that is no part of valid UTF-8, such as the ° of an old logger."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)


class LineSplitter:
    """A line past the limit is cut just past it, so that memory stays bounded."""

    def __init__(self, encoding: str | None = None) -> None:
        self.encoding = encoding
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._unfinished = ""

    @property
    def overlong(self) -> bool:
        return len(self._unfinished) > MAX_LINE

    def feed(self, chunk: bytes, *, last: bool = False) -> list[str]:
        if self._decoder is None:
            self.encoding = self.encoding or json.detect_encoding(chunk.lstrip(b"\0"))
            decoder = codecs.getincrementaldecoder(self.encoding)("windows-1252")
            self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        # Loggers that lose power leave NULs; joined files leave byte-order marks.
        text = self._decoder.decode(chunk, last).replace("\0", "").replace("\ufeff", "")
        *lines, rest = (self._unfinished + text).split("\n")
        self._unfinished = rest[: MAX_LINE + 1]
        return [*lines, self._unfinished] if last and rest else lines


def file_lines(path: Path) -> Iterator[list[str]]:
    splitter = LineSplitter()
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield splitter.feed(chunk)
                if splitter.overlong:
                    raise EdgeLstmError(
                        f"{path} has a line past the limit of {MAX_LINE:,} characters"
                    )
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise EdgeLstmError(f"cannot read {path}: {cause}") from error
    yield splitter.feed(b"", last=True)
