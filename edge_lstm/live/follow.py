"""A file that grows, is rotated or is truncated."""

from __future__ import annotations

import logging
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from edge_lstm.data.lines import CHUNK, LineSplitter

_POLL_SECONDS = 0.1
_HEAD_BYTES = 256
_log = logging.getLogger(__name__)


def _head_checksum(file: IO[bytes], offset: int) -> int:
    file.seek(0)
    return zlib.crc32(file.read(min(offset, _HEAD_BYTES)))


class Follower:
    """`position` is just past the lines last yielded; pass it to a new follower to carry on."""

    def __init__(self, path: Path, position: dict[str, Any] | None) -> None:
        self._path, self.position = path, dict(position or {})

    def _continues(self, file: IO[bytes]) -> bool:
        """Whether this is still the file that `position` is in, and not a new one in its place."""
        status, at = os.fstat(file.fileno()), self.position
        same = at.get("inode") == status.st_ino and status.st_size >= at["offset"]
        return same and _head_checksum(file, at["offset"]) == at["head"]

    def _rotated_away(self) -> Path | None:
        for sibling in self._path.parent.iterdir() if self.position else ():
            with suppress(OSError):
                if sibling != self._path and sibling.lstat().st_ino == self.position["inode"]:
                    with sibling.open("rb") as file:
                        return sibling if self._continues(file) else None
        return None

    def __iter__(self) -> Iterator[list[str]]:
        path, waited = self._rotated_away() or self._path, False
        while True:
            try:
                with path.open("rb", buffering=0) as file:
                    waited = False
                    yield from self._until_replaced(file)
            except FileNotFoundError:
                if not waited:
                    _log.warning("waiting for %s", path)
                waited = True
                time.sleep(_POLL_SECONDS)
            path = self._path

    def _replaced(self, inode: int) -> bool:
        """The writer may go on with the old file until it has begun the new one."""
        with suppress(FileNotFoundError):
            status = self._path.stat()
            return status.st_ino != inode and status.st_size > 0
        return False

    def _until_replaced(self, file: IO[bytes]) -> Iterator[list[str]]:
        inode = os.fstat(file.fileno()).st_ino
        while True:
            if not self._continues(file):
                self.position = {"inode": inode, "offset": 0, "head": 0, "encoding": None}
            replaced, at = self._replaced(inode), self.position
            file.seek(at["offset"])
            chunk = file.read(CHUNK)
            # Only whole lines, so that the position never falls inside one.
            whole = chunk[: max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1]
            if chunk[len(whole) : len(whole) + 1] == b"\0" and len(whole) % 2:  # UTF-16
                whole += b"\0"
            if not whole and (replaced or len(chunk) == CHUNK):
                whole = chunk
            if whole:
                splitter, offset = LineSplitter(at["encoding"]), at["offset"] + len(whole)
                lines = splitter.feed(whole, last=True)
                head = _head_checksum(file, offset)
                self.position = {
                    "inode": inode,
                    "offset": offset,
                    "head": head,
                    "encoding": splitter.encoding,
                }
                yield lines
            elif replaced:
                return
            else:
                yield []
                time.sleep(_POLL_SECONDS)
