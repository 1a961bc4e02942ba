"""Where readings come from. The MQTT source is in `subscriber`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge_lstm.data import log
from edge_lstm.data.columns import Request
from edge_lstm.live.readings import LineParser, Readings
from edge_lstm.live.signals import Interrupted

_BLOCK_ROWS = 1 << 13


class Source(ABC):
    """A bookmark is JSON. With it, a later process carries on after the last batch."""

    key: str | None = None  # what results call the key, if the source chooses one by itself
    endless = False  # it has no end, so a gap in its clock means that readings were lost
    can_pause = False  # it keeps what arrives for as long as results cannot be delivered
    needs_journal = False  # a reading cannot be fetched a second time

    @abstractmethod
    def __iter__(self) -> Iterator[list[Readings]]:
        """Whatever has arrived. An endless source also yields while it is idle."""

    def bookmark(self) -> dict[str, Any]:
        return {}

    def bookmark_changes(self) -> dict[str, Any]:
        """Since the last call, in a form that `restore` takes."""
        return {}

    def restore(self, bookmark: Mapping[str, Any]) -> None:  # noqa: B027
        """Called with the saved bookmark, and then with each later change."""

    @property
    def unacknowledged(self) -> bool:
        return False

    def acknowledge(self) -> None:  # noqa: B027
        """Tells the sender that it may forget all that has been yielded."""

    def close(self) -> None:  # noqa: B027
        """Called once, however the service ends."""


class LineSource(Source):
    """A pipe, or a finished file that can be read in order."""

    def __init__(self, blocks: Iterable[list[str]], parser: LineParser) -> None:
        self._blocks, self._parser = blocks, parser

    def __iter__(self) -> Iterator[list[Readings]]:
        with suppress(Interrupted):  # while it waited for input, so nothing is in hand
            for lines in self._blocks:
                yield self._parser.parse(lines)
            yield self._parser.parse([], last=True)


class SerialSource(LineSource):
    endless = needs_journal = True


class WholeFileSource(Source):
    """A finished file whose rows must be put in order first."""

    def __init__(self, path: Path, request: Request, *, keyed: bool) -> None:
        self._path, self._request, self._keyed = path, request, keyed

    def __iter__(self) -> Iterator[list[Readings]]:
        records = log.read_log(self._path, self._request).records
        for start in range(0, len(records), _BLOCK_ROWS):
            yield [Readings.of(records[start : start + _BLOCK_ROWS], keyed=self._keyed)]
