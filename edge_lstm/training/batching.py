"""Cutting a series into batches the way the model will run: state carried, a step per reading."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from firmware_ref.ir.graph import Array
from firmware_ref.steps import Steps

BATCH_SIZE = 32
CHUNK = 48  # steps through which the gradient flows back
_RESTART = 0.08  # chance per chunk, so that the model also learns to start from a reset
_WARM_UP = 200
MOST_SCORED = 1 << 14


@dataclass(frozen=True)
class Batch:
    steps: Array  # (time, batch)
    scored: Array  # (time, batch)
    fresh: Array  # the members that start from zero state


class BatchSampler:
    """Truncated backpropagation: each member of a batch goes on where its last chunk ended.

    Given the `labelled` steps, a member that would meet none skips to shortly before one.
    """

    def __init__(
        self, segments: Iterable[slice], rng: np.random.Generator, labelled: Array | None = None
    ) -> None:
        self._starts, self._ends = np.array([(s.start, s.stop) for s in segments]).T
        self._rng, self._labelled = rng, labelled
        self._position = np.zeros(BATCH_SIZE, int)
        self._end = np.zeros(BATCH_SIZE, int)

    def next(self) -> Batch:
        fresh = (self._position >= self._end) | (self._rng.random(BATCH_SIZE) < _RESTART)
        # Later steps are also reached from earlier starts, so step 0 is drawn more often.
        lead = min(CHUNK, self._ends[-1] // 8)
        self._move(fresh, self._rng.integers(-lead, self._ends[-1], fresh.sum()).clip(0))
        if self._labelled is not None:
            reach = self._position, np.minimum(self._position + CHUNK, self._end)
            idle = np.equal(*np.searchsorted(self._labelled, reach))
            chosen = self._rng.choice(self._labelled, idle.sum())
            self._move(idle, chosen, back=CHUNK - 1)
        steps = self._position + np.arange(CHUNK)[:, None]
        self._position += CHUNK
        return Batch(np.minimum(steps, self._end - 1), steps < self._end, fresh)

    def _move(self, members: Array, steps: Array, back: int = 0) -> None:
        segment = np.searchsorted(self._ends, steps, side="right")
        self._position[members] = np.maximum(steps - back, self._starts[segment])
        self._end[members] = self._ends[segment]


def validation_batch(
    segments: Iterable[slice],
    start: int,
    end: int,
    labelled: Array | None = None,
    most: int = MOST_SCORED,
) -> Batch:
    """Steps `start` to `end` side by side, each stretch after a warm-up; `most` at most."""
    length = int(np.clip((end - start) // 8, 64, 512))
    stretches = np.array(
        [
            (max(first - _WARM_UP, segment.start), first, min(first + length, segment.stop, end))
            for segment in segments
            for first in range(max(segment.start, start), min(segment.stop, end), length)
        ]
    )
    if labelled is not None:
        stretches = stretches[np.not_equal(*np.searchsorted(labelled, stretches[:, 1:].T))]
    begin, first, last = stretches[:: len(stretches) * length // most + 1].T
    steps = begin + np.arange((last - begin).max())[:, None]
    scored = (steps >= first) & (steps < last)
    return Batch(np.minimum(steps, last - 1), scored, np.ones(len(begin), bool))


def windows(
    steps: Steps, length: int, rng: np.random.Generator, count: int = 2 * BATCH_SIZE
) -> Batch:
    """Random windows, each from zero state and scored only at its end."""
    last = rng.integers(0, len(steps), count)
    starts = np.array([segment.start for segment in steps.segments()])
    first = np.maximum(last - length + 1, starts[np.searchsorted(starts, last, side="right") - 1])
    positions = first + np.arange(length)[:, None]
    return Batch(np.minimum(positions, last), positions == last, np.ones(count, bool))
