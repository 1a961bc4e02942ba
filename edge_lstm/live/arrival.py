"""The time of arrival, as the stamp of a reading that has none."""

from __future__ import annotations

import math
from dataclasses import dataclass

_LEAST_PAUSE = 0.5  # seconds between readings that are not a backlog or a replay
_SUSTAINED = 8  # such pauses in a row, which show a sensor that is faster than the model


@dataclass
class Pace:
    """Only readings that come one by one, in their own time, are stamped."""

    arrived: float = math.nan  # the last reading, if it came alone
    pauses: int = 0

    def is_live(self, arrived: float, rows: int, period: float) -> bool:
        gap, self.arrived = arrived - self.arrived, arrived if rows == 1 else math.nan
        paused = rows == 1 and gap >= min(_LEAST_PAUSE, period / 2)
        self.pauses = self.pauses + 1 if paused else 0
        return paused and (gap >= period / 2 or self.pauses >= _SUSTAINED)
