"""Where readings come from. The MQTT source is in `subscriber`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data import log
from edge_lstm.data.columns import Request
from edge_lstm.data.series import Series
from edge_lstm.live.readings import LineParser, Readings, rows_by_key
from edge_lstm.live.signals import Interrupted
from firmware_ref import Model
from firmware_ref.ir.graph import Array
from firmware_ref.steps import Steps

_BLOCK_ROWS = 1 << 13


class Source(ABC):
    """A bookmark is JSON. With it, a later process carries on after the last batch."""

    key: str | None = None  # what results call the key, if the source chooses one by itself
    endless = False  # it has no end, so a gap in its clock means that readings were lost
    can_pause = False  # it keeps what arrives for as long as results cannot be delivered
    is_live = False  # readings may come as they are taken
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

    def __init__(
        self, blocks: Iterable[list[str]], parser: LineParser, *, is_live: bool = True
    ) -> None:
        self._blocks, self._parser, self.is_live = blocks, parser, is_live

    def __iter__(self) -> Iterator[list[Readings]]:
        with suppress(Interrupted):  # while it waited for input, so nothing is in hand
            for lines in self._blocks:
                yield self._parser.parse(lines)
            yield self._parser.parse([], last=True)


class SerialSource(LineSource):
    endless = needs_journal = True


class WholeFileSource(Source):
    """A finished file whose rows must be put in order first, or be read ahead."""

    def __init__(self, path: Path, request: Request, model: Model, *, keyed: bool) -> None:
        self._path, self._request, self._model, self._keyed = path, request, model, keyed

    def __iter__(self) -> Iterator[list[Readings]]:
        whole = log.read_log(self._path, self._request)
        readings = Readings.of(whole.records, keyed=self._keyed)
        ahead = []
        if self._model.network.output.known_inputs:
            for rows in rows_by_key(readings).values():
                steps = Series.of_log(self._model, whole.only(rows), self._request.options).steps
                ahead.append((np.arange(len(whole.records))[rows], steps))
        size = _BLOCK_ROWS // (len(self._model.outputs) // 64 + 1)
        for start in range(0, len(whole.records), size):
            part = readings[start : start + size]
            yield [replace(part, coming=_coming(ahead, start, start + size)) if ahead else part]


def _coming(sensors: list[tuple[Array, Steps]], start: int, end: int) -> Array:
    """For the file's rows from `start` to `end`, given each sensor's rows and their steps."""
    places, parts = [], []
    for rows, steps in sensors:
        assert steps.coming is not None
        own = slice(*np.searchsorted(rows, [start, end]))
        places.append(rows[own])
        parts.append(steps.coming[steps.of_row[own]])
    return np.asarray(np.concatenate(parts)[np.argsort(np.concatenate(places))])
