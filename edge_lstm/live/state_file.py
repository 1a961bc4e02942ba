"""`--state`: a snapshot, and beside it a journal of what has arrived since."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from firmware_ref import EdgeLstmError
from firmware_ref.file_kinds import check_replaceable
from firmware_ref.files import reading_archive, write_archive
from firmware_ref.ir.graph import Array

_MAX_JOURNAL_BYTES = 4 << 20  # bounds the time that a restart takes
_log = logging.getLogger(__name__)


def _lock(file: IO[bytes]) -> None:
    """The system lets go of it however the process ends."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(0)
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class StateFile:
    """Owns the files until `close`.

    The lock is on the journal, because each save replaces the snapshot. Entries are appended
    without a sync: that outlasts a crash of the process, and costs an SD card little.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        if self.path.exists() and not self.path.is_file():
            raise EdgeLstmError(f"--state takes an ordinary file, which {path} is not")
        check_replaceable(self.path, "stream")  # before a journal is left beside someone's file
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._journal = Path(f"{self.path}.journal").open("a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise EdgeLstmError(f"cannot write {path}: {error.strerror}") from error
        try:
            _lock(self._journal)
        except (BlockingIOError, PermissionError) as error:
            self.close()
            raise EdgeLstmError(
                f"{path} is in use by another process; give each its own --state"
            ) from error
        self._snapshot_id, self._bytes, self._intact = "", 0, False

    def close(self) -> None:
        self._journal.close()

    @contextmanager
    def reading(self) -> Iterator[tuple[Any, dict[str, Array], list[Any]]]:
        """The snapshot's header and arrays, and the entries made after it."""
        with reading_archive(self.path, "stream") as (header, arrays):
            self._journal.seek(0)
            entries = []
            with suppress(ValueError):  # a power cut can tear the last line
                for line in self._journal.read().splitlines():
                    entries.append(json.loads(line))
            ours = entries[:1] == [{"snapshot": header.get("snapshot")}]
            yield header, arrays, entries[1:] if ours else []

    def save(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        snapshot_id = os.urandom(8).hex()
        write_archive(self.path, "stream", {**header, "snapshot": snapshot_id}, arrays)
        self._journal.truncate(0)
        self._snapshot_id, self._bytes, self._intact = snapshot_id, 0, True

    def append(self, entry: Mapping[str, Any]) -> None:
        entries = [entry] if self._bytes else [{"snapshot": self._snapshot_id}, entry]
        content = "".join(json.dumps(item) + "\n" for item in entries).encode()
        try:
            while self._intact and content:
                self._bytes += (written := self._journal.write(content))
                content = content[written:]
        except OSError as error:  # a full card should not also stop the results
            _log.warning("cannot write %s: %s", self._journal.name, error.strerror)
            self._intact = False

    def sync(self) -> bool:
        """Whether every entry so far will now outlast a power cut."""
        with suppress(OSError):
            os.fsync(self._journal.fileno())
            return self._intact
        return False

    @property
    def journal_is_full(self) -> bool:
        return self._bytes > _MAX_JOURNAL_BYTES
