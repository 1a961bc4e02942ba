"""Class labels for each step, and how labelled data is split."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.training.settings import Settings
from firmware_ref.ir.graph import Array

_FEWEST_TO_VALIDATE = 50  # sequences; fewer would stop training at random


@dataclass(frozen=True)
class Examples:
    """Stretches of steps, each with a part: 0 for training, 1 for validation and 2 for test."""

    starts: Array
    ends: Array
    parts: Array
    labels: Array  # for each step, the position of its class; -1 if it has none

    def steps(self, *parts: int) -> Array:
        return np.flatnonzero(np.isin(self.parts, parts).repeat(self.ends - self.starts))

    def scored(self, part: int, *, by_sequence: bool) -> Array:
        steps = self.ends[self.parts == part] - 1 if by_sequence else self.steps(part)
        return np.asarray(steps[self.labels[steps] >= 0])


def step_labels(series: Series, classes: tuple[str, ...]) -> Array:
    """-1 for no label, and one past the last class for a label that is not among them."""
    known = {name: position for position, name in enumerate(classes)} | {"": -1}
    labels = np.full(len(series.steps), -1)
    labels[series.steps.of_row] = [known.get(x, len(classes)) for x in series.log.records.texts[0]]
    return labels


def split_examples(series: Series, classes: tuple[str, ...], settings: Settings) -> Examples:
    """A stream is split by time; sequences, in their order within each class."""
    labels = step_labels(series, classes)
    if not series.by_sequence:
        edges = np.array([0, *map(series.step_of, settings.boundaries(series.rows)), len(labels)])
        return Examples(edges[:-1], edges[1:], np.arange(3), labels)
    starts, ends = np.array([(s.start, s.stop) for s in series.steps.segments()]).T
    parts = np.zeros(len(starts), int)
    for position in range(len(classes)):
        own = np.flatnonzero(labels[ends - 1] == position)
        for boundary in settings.boundaries(len(own)):
            parts[own[max(boundary, 1) :]] += 1
    if (parts == 1).sum() < _FEWEST_TO_VALIDATE:
        parts[parts == 1] = 0
    return Examples(starts, ends, parts, labels)
