"""A file that grows, is rotated or is truncated."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO, Any

from edge_lstm.data.lines import CHUNK, LineSplitter
from edge_lstm.live import rotation
from edge_lstm.live.readings import LineParser, Readings
from edge_lstm.live.rotation import EDGE_BYTES, FINGERPRINT_BYTES, Position
from edge_lstm.live.sources import Source
from edge_lstm.live.tally import Tally

_POLL_SECONDS = 0.1
_log = logging.getLogger(__name__)


class Follower:
    """`position` is just past the lines last yielded."""

    def __init__(self, path: Path, tally: Tally) -> None:
        self._path, self._tally, self.position = path, tally, rotation.first_position(path)
        self._neighbours: dict[str, int] = {}

    def __iter__(self) -> Iterator[list[str]]:
        waited = False
        while True:
            with ExitStack() as stack:
                rotated, live = self._open_unread(stack)
                for number, file in enumerate(rotated, 1):
                    yield from self._read(file, complete=number < len(rotated))
                if live and not rotated:
                    self.position = replace(self.position, inode=os.fstat(live.fileno()).st_ino)
                    yield from self._read(live, complete=False)
            if absent := not (rotated or live):
                if not waited:
                    _log.warning("waiting for %s", self._path)
                time.sleep(_POLL_SECONDS)
            waited = absent
            yield []

    def _rotation_happened(self) -> bool:
        before = self._neighbours
        self._neighbours = rotation.neighbours(self._path, self.position.inode)
        return self._neighbours != before

    def _open_unread(self, stack: ExitStack) -> tuple[list[IO[bytes]], IO[bytes] | None]:
        """The rotated files that come before the log, and the log, all as of one moment."""
        self._rotation_happened()
        while True:
            live, files = None, []
            with suppress(FileNotFoundError):
                live = stack.enter_context(self._path.open("rb", buffering=0))
            backlog = rotation.find_backlog(self._path, live, self.position)
            with suppress(FileNotFoundError):
                files = [self._open_rotated(file.path, stack) for file in backlog.unread]
            if not self._rotation_happened() and len(files) == len(backlog.unread):
                break
            stack.close()
        if not backlog.found:
            self._tally.lose_some(
                f"{self._path} was truncated or replaced, and no readable copy lies beside it; "
                f"any rows that it had after byte {self.position.offset:,} are lost"
            )
            self.position = Position(inode=self.position.inode)
        self.position = replace(self.position, finished=backlog.finished)
        return files, live

    def _open_rotated(self, path: Path, stack: ExitStack) -> IO[bytes]:
        file = stack.enter_context(rotation.open_content(path))
        if not rotation.is_compressed(path):
            return file
        # Reading seeks back and forth, which would decompress from the start each time.
        unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            shutil.copyfileobj(file, unpacked, FINGERPRINT_BYTES)
        except Exception as error:  # each decompressor has its own
            self._tally.lose_some(f"the end of {path} is lost: {error}")
        return unpacked

    def _superseded(self, file: IO[bytes]) -> bool:
        """The writer may go on with the old file until it has begun the new one."""
        with suppress(FileNotFoundError):
            status = self._path.stat()
            return status.st_size > 0 and not os.path.samestat(status, os.fstat(file.fileno()))
        return False

    def _read(self, file: IO[bytes], *, complete: bool) -> Iterator[list[str]]:
        """Until the file has ended for good, or is no longer the one that `position` is in."""
        is_log = os.fstat(file.fileno()).st_ino == self.position.inode
        while True:
            ended, at = complete or self._superseded(file), self.position
            file.seek(start := max(at.offset - EDGE_BYTES, 0))
            before, chunk = file.read(at.offset - start), file.read(CHUNK)
            head = rotation.first_bytes(file)
            if not at.lies_in(file):
                if is_log:
                    return
                chunk, ended = b"", True
            # So near the start, a log that was copied and begun again looks just the same.
            near_start = is_log and not ended and at.offset < FINGERPRINT_BYTES
            if chunk and near_start and self._rotation_happened():
                return
            if whole := _whole_lines(chunk) or (chunk if ended or len(chunk) == CHUNK else b""):
                splitter, offset = LineSplitter(at.encoding), at.offset + len(whole)
                lines = splitter.feed(whole, last=True)
                self.position = replace(
                    at,
                    offset=offset,
                    head=zlib.crc32(head[: min(offset, EDGE_BYTES)]),
                    tail=zlib.crc32((before + whole)[-EDGE_BYTES:]),
                    encoding=splitter.encoding,
                )
                yield lines
            elif ended:
                finished = (*(at.finished or ()), zlib.crc32(head))
                self.position = Position(inode=at.inode, finished=finished)
                return
            else:
                yield []
                time.sleep(_POLL_SECONDS)


class FollowedSource(Source):
    endless = can_pause = is_live = True

    def __init__(self, path: Path, parser: LineParser, tally: Tally) -> None:
        self._follower, self._parser = Follower(path, tally), parser
        # The follower's position runs ahead of this one while the parser holds lines back.
        self._position = self._announced = self._follower.position
        self._head: list[str] = []

    def __iter__(self) -> Iterator[list[Readings]]:
        for lines in self._follower:
            batch = self._parser.parse(lines)
            if not self._parser.held_back:
                self._position, self._head = self._follower.position, self._parser.reader.head
            yield batch

    def bookmark(self) -> dict[str, Any]:
        return {"position": asdict(self._position), "head": list(self._head)}

    def bookmark_changes(self) -> dict[str, Any]:
        moved, self._announced = self._position != self._announced, self._position
        return self.bookmark() if moved else {}

    def restore(self, bookmark: Mapping[str, Any]) -> None:
        if bookmark.get("position"):
            self._position = self._follower.position = Position(**bookmark["position"])
            self._head = bookmark["head"]
            self._parser.relearn(self._head)


def _whole_lines(chunk: bytes) -> bytes:
    end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
    ends_in_utf16 = end % 2 and chunk[end : end + 1] == b"\0"
    return chunk[: end + 1 if ends_in_utf16 else end]
