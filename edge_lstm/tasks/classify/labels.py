"""Class labels for each step, and how labelled data is split."""

from __future__ import annotations

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.tasks.job import Job
from firmware_ref import EdgeLstmError
from firmware_ref.heads.classifier import MAX_CLASSES, Classifier
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network

_FEWEST_TO_VALIDATE = 50  # sequences; fewer would stop training at random


def classes_in(series: Series) -> tuple[str, ...]:
    log = series.log
    if log.text_names[0] is None:
        raise EdgeLstmError("say which column holds the labels, with --target")
    classes = tuple(name for name in np.unique(log.records.texts[0]).tolist() if name)
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"{log.text_names[0]!r} has {len(classes):,}"
        raise EdgeLstmError(f"a classifier needs 2 to {MAX_CLASSES:,} different labels; {found}")
    return classes


def classifier_of(network: Network) -> Classifier:
    assert isinstance(network.output, Classifier)
    return network.output


def step_labels(series: Series, classes: tuple[str, ...]) -> Array:
    """-1 for no label, and one past the last class for a label that is not among them."""
    known = {name: position for position, name in enumerate(classes)} | {"": -1}
    labels = np.full(len(series.steps), -1)
    labels[series.steps.of_row] = [known.get(x, len(classes)) for x in series.log.records.texts[0]]
    return labels


def split_by_class(job: Job) -> Split:
    """Sequences are split in their order within each class."""
    series, classes = job.series, classes_in(job.series)
    labels = step_labels(series, classes)[[run.stop - 1 for run in series.steps.segments()]]
    parts = np.full(len(labels), TRAINING)
    for position in range(len(classes)):
        own = np.flatnonzero(labels == position)
        for boundary in job.boundaries(len(own)):
            parts[own[max(boundary, 1) :]] += 1
    if (parts == VALIDATION).sum() < _FEWEST_TO_VALIDATE:
        parts[parts == VALIDATION] = TRAINING
    return Split.by_sequence(series, parts)
