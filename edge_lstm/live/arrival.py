"""The time of arrival, as the stamp of a reading that has none."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from edge_lstm.live.readings import Readings
from firmware_ref.timeline import Position, Timeline
from firmware_ref.wall_clock import zone_offset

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


def stamped_if_live(readings: Readings, pace: Pace, timeline: Timeline) -> Readings:
    records, arrived, cadence = readings.records, readings.arrived, timeline.cadence
    unstamped = records.seconds is None or np.isnan(records.seconds).all()
    if not (arrived and unstamped and pace.is_live(arrived, len(records), cadence.period)):
        return readings
    if timeline.position.seconds > arrived:  # a backlog ran ahead of the clock
        timeline.position = Position()
    seconds, offsets = np.array([[arrived], [zone_offset(arrived, cadence.zone)]])
    return replace(readings, records=replace(records, seconds=seconds, offsets=offsets))
