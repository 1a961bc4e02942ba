"""Counts of what was taken, passed over and lost, reported on stderr."""

from __future__ import annotations

import logging
from collections import Counter

_log = logging.getLogger(__name__)


class Tally:
    def __init__(self) -> None:
        self.taken = self.passed_over = self._lost = self._uncounted_losses = 0
        self._reports = Counter[str]()

    def warn(self, kind: str, message: str) -> None:
        """The first 20 of a kind, then every 1,000th: a broken sensor must not fill the log."""
        self._reports[kind] += 1
        if self._reports[kind] <= 20 or self._reports[kind] % 1000 == 0:
            _log.warning("%s", message)

    def pass_over(self, what: str, problem: str, count: int = 1) -> None:
        """Input that arrived, and was not a step."""
        self.passed_over += count
        self.warn("passed over", f"passed over {what}: {problem} ({self.passed_over} so far)")

    def lose(self, count: int, why: str) -> None:
        """Readings that never arrived."""
        self._lost += count
        self.warn("lost", f"lost {count:,} reading(s): {why} ({self._lost:,} so far)")

    def lose_some(self, message: str) -> None:
        """A loss whose size cannot be known."""
        self._uncounted_losses += 1
        self.warn("uncounted", f"{message} ({self._uncounted_losses} such loss(es) so far)")

    def summarize(self) -> None:
        counts = {
            "passed over": self.passed_over,
            "lost": self._lost,
            "loss(es) of unknown size": self._uncounted_losses,
        }
        if problems := [f"{count:,} {what}" for what, count in counts.items() if count]:
            _log.warning("%s readings taken, %s", f"{self.taken:,}", ", ".join(problems))
