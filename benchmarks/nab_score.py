"""The Numenta Anomaly Benchmark's scoring rule, standard profile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_ref.ir.graph import Array

_FALSE_POSITIVE, _MISS = 0.11, 1.0


def probation(rows: int) -> int:
    return min(int(0.15 * rows), 750)


def _curve(position: Array) -> Array:
    return np.where(position > 3, -1.0, 2 / (1 + np.exp(5 * np.minimum(position, 3))) - 1)


@dataclass(frozen=True)
class File:
    scores: Array
    windows: Sequence[tuple[int, int]]  # first and last row

    def worth(self) -> tuple[Array, Array]:
        """What a detection on each row earns, and the window that it is in; -1 for none."""
        rows = np.arange(len(self.scores))
        worth, window = np.full(len(rows), -_FALSE_POSITIVE), np.full(len(rows), -1)
        for number, (first, last) in enumerate(self.windows):
            inside, width = slice(first, last + 1), last - first + 1
            worth[last + 1 :] = _FALSE_POSITIVE * _curve((rows[last + 1 :] - last) / (width - 1))
            worth[inside] = _curve(-(last - rows[inside] + 1) / width) / _curve(np.array(-1.0))
            window[inside] = number
        return worth, window


def sweep(files: Sequence[File]) -> tuple[Array, Array]:
    """Every threshold, falling, and the normalised score at each."""
    levels, gains = [], []
    for file in files:
        worth, window = file.worth()
        order = np.argsort(-file.scores, kind="stable")
        order = order[order >= probation(len(order))]
        gain = worth[order]
        for number in range(len(file.windows)):
            own = window[order] == number  # only the best detection so far counts
            gain[own] = np.diff(np.maximum.accumulate(gain[own]), prepend=-_MISS)
        levels.append(file.scores[order])
        gains.append(gain)
    thresholds, which = np.unique(-np.concatenate(levels), return_inverse=True)
    total = np.cumsum(np.bincount(which, np.concatenate(gains)))
    return -thresholds, 100 * total / ((1 + _MISS) * sum(len(file.windows) for file in files))


def score_of(files: Sequence[File]) -> float:
    """For scores that are already 1 for a detection and 0 otherwise."""
    thresholds, scores = sweep(files)
    return float(scores[0]) if thresholds[0] > 0 else 0.0
