"""Evenly spaced steps, ready for a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from firmware_ref.ir.graph import Array
from firmware_ref.told import told_states

if TYPE_CHECKING:
    from firmware_ref.stream import Stream

_MOST_TOLD = 1 << 20  # numbers at a time


@dataclass(frozen=True)
class Steps:
    readings: Array  # (steps, inputs), with all their digits
    resets: Array  # the steps before which the state is reset
    of_row: Array  # the step whose result answers each row; -1 for the one before these
    clock: Array | None = None  # each step's local time in seconds since 1970; NaN if unknown
    coming: Array | None = None  # (steps, known inputs, horizon)

    @classmethod
    def of(cls, readings: Array) -> Steps:
        """One for each row."""
        return cls(readings, np.zeros(0, int), np.arange(len(readings)))

    @classmethod
    def joined(cls, parts: Sequence[Steps]) -> Steps:
        """With a reset before each part, and a row for each step."""
        starts = np.cumsum([0, *map(len, parts)])
        resets = [np.append(0, part.resets) + at for part, at in zip(parts, starts, strict=False)]
        readings, clock, coming = (
            None
            if getattr(parts[0], name) is None
            else np.concatenate([getattr(p, name) for p in parts])
            for name in ("readings", "clock", "coming")
        )
        assert readings is not None
        return cls(
            readings, np.unique(np.concatenate(resets)), np.arange(starts[-1]), clock, coming
        )

    def __len__(self) -> int:
        return len(self.readings)

    def segments(self) -> Iterator[slice]:
        edges = sorted({0, *self.resets.tolist(), len(self)})
        return (slice(start, end) for start, end in pairwise(edges))

    def told(self, part: slice = slice(None)) -> dict[str, Array]:
        return told_states(*(None if a is None else a[part] for a in (self.clock, self.coming)))

    def replay(self, stream: Stream) -> Array:
        """The stream's result at every step."""
        results = np.empty((len(self), stream.graph.result.size), stream.result_type)
        resets = set(self.resets.tolist())
        most = _MOST_TOLD // (1 if self.coming is None else max(self.coming[:1].size, 1)) + 1
        for segment in self.segments():
            if segment.start in resets:
                stream.restart()
            for start in range(segment.start, segment.stop, most):
                part = slice(start, min(start + most, segment.stop))
                results[part] = stream.advance(self.readings[part], self.told(part))
        return results

    def between(self, start: int, end: int) -> Steps:
        resets = self.resets[(self.resets >= start) & (self.resets < end)] - start
        rows = self.of_row[(self.of_row >= start) & (self.of_row < end)] - start
        clock, coming = (None if a is None else a[start:end] for a in (self.clock, self.coming))
        return Steps(self.readings[start:end], resets, rows, clock, coming)


def looking_ahead(columns: Array, horizon: int) -> Array:
    """(rows, columns, horizon): what follows each row, and NaN past the end. It is a view."""
    padded = np.pad(columns[1:], ((0, horizon), (0, 0)), constant_values=np.nan)
    return np.lib.stride_tricks.sliding_window_view(padded, horizon, axis=0)
