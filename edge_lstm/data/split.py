"""Which steps are for training, for validation and for the test."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_lstm.data.series import Series
from firmware_ref.ir.graph import Array

TRAINING, VALIDATION, TEST = range(3)


@dataclass(frozen=True)
class Split:
    """Stretches that cover a series' steps in order, each in one part."""

    starts: Array
    ends: Array
    parts: Array

    @classmethod
    def by_time(cls, series: Series, boundaries: tuple[int, int]) -> Split:
        """`boundaries` are the rows at which the validation part and the test part begin."""
        edges = np.array([0, *map(series.step_of, boundaries), len(series.steps)])
        return cls(edges[:-1], edges[1:], np.array([TRAINING, VALIDATION, TEST]))

    @classmethod
    def by_sequence(cls, series: Series, parts: Array) -> Split:
        starts, ends = np.array([(run.start, run.stop) for run in series.steps.segments()]).T
        return cls(starts, ends, parts)

    def steps(self, *parts: int) -> Array:
        return np.flatnonzero(np.isin(self.parts, parts).repeat(self.ends - self.starts))

    def last_steps(self, part: int) -> Array:
        return np.asarray(self.ends[self.parts == part] - 1)

    def end_of(self, part: int) -> int:
        """Where the parts come in order: the step after this one's last."""
        return int(self.ends[self.parts <= part].max())
