"""Rows to steps. Training, scoring and streaming all treat gaps and repeats through this file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_lstm.data.columns import Records
from firmware_ref import Stream
from firmware_ref.ir.graph import Array

LONG_GAP = 100  # periods; after more, the state is reset
LATE = 3  # periods that time may go back without a reset


@dataclass(frozen=True)
class Cadence:
    period: float = 0.0  # seconds; 0 where rows are simply steps
    fill: bool = False  # whether a short gap becomes steps of missing readings

    @classmethod
    def of(cls, records: Records) -> Cadence:
        if records.seconds is None:
            return cls()
        steps = np.diff(records.seconds)
        forward = steps[steps > 0]
        if len(forward) * 2 <= len(steps):  # the clock is coarser than the readings
            return cls()
        period = float(np.median(forward))
        periods = np.rint(forward / period)
        regular = np.mean(periods == 1) > 0.6 and np.mean(periods[periods <= LONG_GAP]) < 2
        return cls(period, bool(regular))


@dataclass(frozen=True)
class Steps:
    readings: Array  # (steps, inputs), with all their digits
    resets: Array  # the steps before which the state is reset
    of_row: Array  # each row's step; -1 for a repeat of the row before these

    def __len__(self) -> int:
        return len(self.readings)

    def segments(self) -> Iterator[slice]:
        edges = sorted({0, *self.resets.tolist(), len(self)})
        return (slice(start, end) for start, end in pairwise(edges))

    def replay(self, stream: Stream) -> Array:
        """The stream's result at every step."""
        results = np.empty((len(self), stream.graph.result.size), stream.result_type)
        resets = set(self.resets.tolist())
        for segment in self.segments():
            if segment.start in resets:
                stream.reset()
            results[segment] = stream.run(self.readings[segment])
        return results

    def between(self, start: int, end: int) -> Steps:
        resets = self.resets[(self.resets >= start) & (self.resets < end)] - start
        rows = self.of_row[(self.of_row >= start) & (self.of_row < end)] - start
        return Steps(self.readings[start:end], resets, rows)


@dataclass
class Timeline:
    """Remembers the last row, so that a stream can be cut into blocks anywhere."""

    cadence: Cadence
    by_sequence: bool = False  # the records' last text is an id, and a new one starts afresh
    sequence: str | None = None
    seconds: float = np.nan
    values: Array | None = None
    was_late: bool = False

    def steps(self, records: Records) -> Steps:
        values, period = records.values, self.cadence.period
        if self.by_sequence and len(values):
            ids = np.concatenate([np.array([self.sequence]), records.texts[-1]])
            self.sequence = ids[-1]
            return Steps(values, np.flatnonzero(ids[1:] != ids[:-1]), np.arange(len(values)))
        if records.seconds is None or not period or not len(values):
            return Steps(values, np.zeros(0, int), np.arange(len(values)))
        periods = np.nan_to_num(np.diff(records.seconds, prepend=self.seconds) / period, nan=1)
        before = np.vstack([values[:1] if self.values is None else self.values, values[:-1]])
        same = ((values == before) | (np.isnan(values) & np.isnan(before))).all(axis=1)
        reset = (periods > LONG_GAP + 0.5) | (periods < -LATE - 0.5)
        late = (periods < 0) & ~reset
        fills = self.cadence.fill & ~reset & ~np.append(self.was_late, late[:-1])
        count = np.where(fills, np.rint(periods).clip(1, LONG_GAP), 1).astype(int)
        count[(periods == 0) & same] = 0
        self.seconds, self.values, self.was_late = records.seconds[-1], values[-1], late[-1]

        of_row = np.cumsum(count) - 1
        readings = np.full((of_row[-1] + 1, values.shape[1]), np.nan)
        readings[of_row[count > 0]] = values[count > 0]
        return Steps(readings, of_row[reset], of_row)


def describe(cadence: Cadence, steps: Steps) -> str:
    if not cadence.period:
        return "no usable clock, so each row is one step"
    unit, size = next((u, s) for u, s in _UNITS if cadence.period >= s or s == 1)
    jumps = np.diff(steps.of_row)
    counts = {
        "short gap(s) filled as missing": (jumps > 1).sum(),
        "long gap(s) or jump(s) back, where the state is reset": len(steps.resets),
        "repeated row(s) ignored": (jumps == 0).sum(),
    }
    found = [f"{count:,} {what}" for what, count in counts.items() if count] or ["no gaps"]
    spacing = "every" if cadence.fill else "unevenly, about every"
    return f"a reading {spacing} {cadence.period / size:.3g} {unit}; {'; '.join(found)}"


_UNITS = (("day(s)", 86400), ("h", 3600), ("min", 60), ("s", 1))
