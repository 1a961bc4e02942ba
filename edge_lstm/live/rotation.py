"""Which of a log's rotated files are still to be read, and in what order.

Rotation renames, copies and compresses, and inodes are reused, so a file is known by its content.
"""

from __future__ import annotations

import importlib
import os
import re
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

EDGE_BYTES = 256
FINGERPRINT_BYTES = 4096
_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Position:
    """A place in the log, or in the rotated file that it has become."""

    offset: int = 0
    head: int = 0  # checksum of the first bytes
    tail: int | None = None  # checksum of the bytes just before `offset`
    encoding: str | None = None
    inode: int | None = None  # of the log, when it was last read
    # Fingerprints of the rotated files that are done with. The first release did not save them.
    finished: tuple[int, ...] | None = None

    def lies_in(self, file: IO[bytes]) -> bool:
        if _checksum(file, 0, min(self.offset, EDGE_BYTES)) != self.head:
            return False
        tail = _checksum(file, max(self.offset - EDGE_BYTES, 0), self.offset)
        return tail is not None and self.tail in (None, tail)


def _checksum(file: IO[bytes], start: int, end: int) -> int | None:
    """None if the file is too short."""
    file.seek(start)
    content = file.read(end - start)
    return zlib.crc32(content) if len(content) == end - start else None


def first_bytes(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(FINGERPRINT_BYTES)


def is_compressed(path: Path) -> bool:
    return path.suffix in _DECOMPRESSORS


def open_content(path: Path) -> IO[bytes]:
    if not is_compressed(path):
        return path.open("rb", buffering=0)
    file: IO[bytes] = importlib.import_module(_DECOMPRESSORS[path.suffix]).open(path)
    return file


def neighbours(log: Path, inode: int | None) -> dict[str, int]:
    """The names and inodes of the log and of whatever it may have been rotated to."""
    with suppress(FileNotFoundError), os.scandir(log.parent) as entries:
        return {
            entry.name: entry.inode()
            for entry in entries
            if (entry.name.startswith(log.stem) or entry.inode() == inode) and entry.is_file()
        }
    return {}


@dataclass(frozen=True)
class RotatedFile:
    path: Path
    inode: int
    modified: int
    start: bytes

    @property
    def name(self) -> str:
        return self.path.stem if is_compressed(self.path) else self.path.name

    @property
    def fingerprint(self) -> int:
        return zlib.crc32(self.start)

    @property
    def scheme(self) -> str:
        return _DIGITS.sub("0", self.name)

    def holds(self, position: Position) -> bool:
        with suppress(Exception), open_content(self.path) as file:  # each decompressor has its own
            return position.lies_in(file)
        return False


@dataclass(frozen=True)
class Backlog:
    unread: list[RotatedFile]  # oldest first
    finished: tuple[int, ...]
    found: bool  # the position lies in the first unread file, or with none of those, in the log


def first_position(log: Path) -> Position:
    """The start of the log. What was rotated before now is history."""
    return Position(finished=tuple(file.fingerprint for file in _rotated_files(log, None)))


def find_backlog(log: Path, live: IO[bytes] | None, position: Position) -> Backlog:
    files, finished = _rotated_files(log, position.inode), Counter(position.finished or ())
    same_inode = live is not None and os.fstat(live.fileno()).st_ino == position.inode
    if live and same_inode:  # a copy counts only once the log has been truncated
        start = first_bytes(live)
        files = [file for file in files if not start.startswith(file.start)]
    fresh = []
    for file in files:
        finished[file.fingerprint] -= 1
        if finished[file.fingerprint] < 0:
            fresh.append(file)
    # Some loggers count up. Times show that, unless compressing gave some files a later one.
    if len({is_compressed(file.path) for file in fresh}) == 1:
        fresh.sort(key=lambda file: file.modified)

    in_log = live is not None and position.lies_in(live)
    plain_rotations = [file for file in fresh if _is_rotation_of(log, file.name)]
    if position.finished is None and in_log and same_inode:  # there is no telling old from new
        fresh = plain_rotations = []
    # Near its start any log matches, so another name counts only with more evidence.
    renamed = [file for file in fresh if file.inode == position.inode and position.offset]
    others = fresh if position.offset and not in_log else []
    first = next((f for f in (*plain_rotations, *renamed, *others) if f.holds(position)), None)
    if first:
        later = [
            file
            for file in fresh
            if file.scheme == first.scheme
            and (files.index(file) > files.index(first) or fresh.index(file) > fresh.index(first))
        ]
        unread = [first, *later]
    elif in_log or position.finished is None:
        unread = []
    else:
        # Rows that came between a copy and the truncation leave the position past the copy's end.
        read = [f for f in plain_rotations[:1] if zlib.crc32(f.start[:EDGE_BYTES]) == position.head]
        unread = plain_rotations[len(read) :]
    done = tuple(file.fingerprint for file in files if file not in unread)
    return Backlog(unread, done, found=bool(first) or in_log or not position.offset)


def _rotated_files(log: Path, inode: int | None) -> list[RotatedFile]:
    """Oldest first, by the usual naming: dates count up, and small numbers count down."""
    files: dict[str, RotatedFile] = {}
    for name in sorted(neighbours(log, inode).keys() - {log.name}):
        with suppress(Exception), open_content(path := log.parent / name) as content:
            status = path.stat()
            file = RotatedFile(path, status.st_ino, status.st_mtime_ns, first_bytes(content))
            if file.start:
                files.setdefault(file.name, file)  # while both exist, log.1.gz may be unfinished

    def age(file: RotatedFile) -> tuple[list[int], int]:
        digits = _DIGITS.findall(file.name.removeprefix(log.stem))
        sign = 1 if len("".join(digits)) >= 6 else -1
        return [sign * int(number) for number in digits], file.modified

    return sorted(files.values(), key=age)


def _is_rotation_of(log: Path, name: str) -> bool:
    """As log.csv.1, log.csv-20250301 or log.1.csv are. log2.csv may be another sensor's."""
    whole, stem, suffix = map(re.escape, (log.name, log.stem, log.suffix))
    numbers = r"[-._T:\d]*"
    forms = (
        rf"{whole}([-._]\d{numbers}|\.old)?",
        rf"{stem}(\.\d+|[-._]\d{{4}}-?\d\d{numbers})({suffix})?",
    )
    return any(re.fullmatch(form, name) for form in forms)
