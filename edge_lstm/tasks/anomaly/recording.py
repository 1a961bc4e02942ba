"""A detector's scores on a log, from which the alarms at any threshold follow without a replay."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_lstm.tasks.anomaly.probes import labelled, replayed
from firmware_ref import Model
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.episodes import HOLD, NEWS, RELEASE
from firmware_ref.heads.anomaly.statistics import REASONS
from firmware_ref.heads.reductions import fold_max
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array
from firmware_ref.steps import Steps


@dataclass(frozen=True)
class Recording:
    scores: Array
    excess: Array  # (steps, 2): the most of any statistic but those of shape, then of those
    silent: Array  # whether a missing sensor is to blame
    runs: tuple[slice, ...]  # between resets

    @classmethod
    def of(cls, model: Model, steps: Steps) -> Recording:
        graph, head = model.graph(), model.network.output
        assert isinstance(head, Monitor) and head.ranges
        of_shape, excess = (
            head.ranges.each(lambda s: s.reason == "shape"),
            labelled(graph, "excess"),
        )
        worst = (fold_max(ops.take(excess, np.flatnonzero(of_shape == k))) for k in (0, 1))
        result = ops.concat(labelled(graph, "score"), labelled(graph, "suspected_reason"), *worst)
        found = replayed(graph.returning(result), steps)
        silent = found[:, 1] == REASONS.index("missing")
        return cls(found[:, 0], found[:, 2:], silent, tuple(steps.segments()))

    def alarms(self, threshold: float) -> Array:
        """As `episodes.verdict` gives them, step by step."""
        alarms, limit = np.zeros(len(self.scores), bool), np.float32(threshold)
        scores = self.scores % np.float32(NEWS) if threshold < NEWS else self.scores
        for run in self.runs:
            high = run.start + np.flatnonzero(scores[run] > limit * np.float32(RELEASE))
            ends = high + np.where(self.silent[high], 1, HOLD)
            # A chain of high steps, each within the hold of the one before, has at most one alarm.
            chain = np.cumsum(high > np.append(-1, ends[:-1]))
            over = np.flatnonzero(scores[high] > limit)
            chains, first = np.unique(chain[over], return_index=True)
            last = np.searchsorted(chain, chains, side="right") - 1
            for start, end in zip(high[over[first]], ends[last], strict=True):
                alarms[start : min(end, run.stop)] = True
        return alarms
