"""From a source to an output, at least once.

Each batch is journalled if it cannot be fetched again, then answered, and only then acknowledged.
A snapshot holds the sensors' states, the source's bookmark and the results still undelivered, all
as of the end of one batch.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from time import monotonic
from time import time as now
from typing import Any

from edge_lstm.live.formats import Formatter
from edge_lstm.live.outputs import Output
from edge_lstm.live.readings import Readings
from edge_lstm.live.sensors import Sensors
from edge_lstm.live.sources import Source
from edge_lstm.live.state_file import StateFile
from firmware_ref import EdgeLstmError

_DELIVERY_SECONDS = 1.0  # after this, syncing the journal is the quicker way to be safe
_BACKLOG = 100  # readings in a batch, behind which a sensor that seems silent may be waiting
_DELIVERED = {"delivered": True}
_log = logging.getLogger(__name__)


class Session:
    def __init__(
        self,
        *,
        source: Source,
        sensors: Sensors,
        formatter: Formatter,
        output: Output,
        state: StateFile | None,
        save_every: float,
    ) -> None:
        self.source, self.sensors, self.formatter, self.output = source, sensors, formatter, output
        self.state, self.save_every = state, save_every
        self._bookmark: dict[str, Any] = {}
        self._saved_at = 0.0
        self._unsaved = self._has_read = False
        self._owes_results = False  # the files hold results that are not marked as delivered

    def start(self, learn: int | None = None) -> None:
        """Carries on from the saved state. An unwritable one fails now, not hours later."""
        owed = self._restore(self.state) if self.state and self.state.path.exists() else []
        if learn is not None:
            self.sensors.learn(learn)
        self._save(owed)
        self.output.write(owed)

    def _restore(self, state: StateFile) -> list[str]:
        """Returns the results that may not have been delivered."""
        with state.reading() as (header, arrays, entries):
            self.sensors.restore(header, arrays)
            self._bookmark = dict(header["bookmark"])
            self.source.restore(self._bookmark)
            delivered = max(
                (k for k, entry in enumerate(entries) if entry == _DELIVERED), default=-1
            )
            owed = list(header.get("undelivered", ())) if delivered < 0 else []
            for number, entry in enumerate(entries):
                self.source.restore(entry.get("bookmark", {}))
                for part in entry.get("readings", ()):
                    answers = self.sensors.advance(Readings.from_json(part), replaying=True)
                    if number > delivered:
                        owed += self.formatter.lines(answers)
        return owed

    def take(self, batch: list[Readings]) -> None:
        if self.source.is_live:
            batch = [replace(part, arrived=now()) for part in batch]
        changes = self.source.bookmark_changes()
        if batch or changes:
            self._unsaved = True
            if self.state and self.source.needs_journal:
                self.state.append({"readings": [p.to_json() for p in batch], "bookmark": changes})
                self._owes_results |= bool(batch)
        answers = [*map(self.sensors.advance, batch)]
        if self.source.is_live and not self._is_catching_up(batch):
            answers += self.sensors.silent_alarms()
        self.output.write([line for part in answers for line in self.formatter.lines(part)])
        self._settle()
        if self.state and self._unsaved:
            due = monotonic() - self._saved_at >= self.save_every
            if batch and self.source.can_pause and not self._has_read:
                due = self._has_read = True  # only now does a bookmark say which file is the log
            try:
                if due or self.state.journal_is_full:
                    self._save(self.output.undelivered())
            except EdgeLstmError as error:  # a full card should not also stop the results
                _log.warning("%s", error)

    @staticmethod
    def _is_catching_up(batch: list[Readings]) -> bool:
        return sum(len(part.records) for part in batch) > _BACKLOG

    def _settle(self) -> None:
        """Acknowledges messages once their results are delivered, or failing that, synced."""
        if self.output.delivered(_DELIVERY_SECONDS if self.source.unacknowledged else 0):
            if self.state and self._owes_results:
                self.state.append(_DELIVERED)
                self._owes_results, self._unsaved = False, True
            self.source.acknowledge()
        elif self.state and self.source.unacknowledged and self.state.sync():
            self.source.acknowledge()

    def _save(self, undelivered: list[str]) -> None:
        if self.state:
            self._saved_at = monotonic()
            header, arrays = self.sensors.snapshot()
            self._bookmark |= self.source.bookmark()
            header |= {"bookmark": self._bookmark, "undelivered": undelivered}
            self.state.save(header, arrays)
            self._unsaved, self._owes_results = False, bool(undelivered)

    def finish(self) -> None:
        """Raises if any result did not get out."""
        self.output.finish()
        self._settle()
        undelivered = self.output.undelivered() if self.state or not self.output.delivered() else []
        if self._unsaved:
            self._save(undelivered)
        kept = len(undelivered) if self.state else 0
        problems = []
        if lost := self.output.dropped + len(undelivered) - kept:
            problems.append(f"{lost:,} result(s) did not reach the broker, and are lost")
        if self.state and kept:
            problems.append(
                f"{kept:,} result(s) did not reach the broker; "
                f"they wait in {self.state.path.name} for the next start"
            )
        if problems:
            raise EdgeLstmError("; ".join(problems))
