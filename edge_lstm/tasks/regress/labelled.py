"""Splitting data whose targets may be known on only some rows."""

from __future__ import annotations

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.series import Series
from edge_lstm.data.split import TEST, TRAINING, VALIDATION, Split
from edge_lstm.tasks.job import Job
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_FEWEST_LABELLED = 20
FEWEST_RUNS = 3  # to give each part whole runs


def labelled_steps(series: Series) -> Array:
    return np.flatnonzero(~np.isnan(series.target_truth).all(axis=1))


def split_labelled(job: Job) -> Split:
    """In order, by shares of the labelled rows or, where there are runs, of those runs."""
    series = job.series
    assert series.targets is not None
    firsts = labelled = labelled_steps(series)
    if len(labelled) < _FEWEST_LABELLED:
        found = f"{len(labelled)} have a value of {names.listed(series.targets.names)}"
        raise EdgeLstmError(f"too few rows: {found}, and training needs {_FEWEST_LABELLED} or more")
    if (
        series.by_sequence
        and len(runs := np.unique(series.segment_of_step[labelled])) >= FEWEST_RUNS
    ):
        firsts = np.append(0, series.steps.resets)[runs]
    validation, test = job.boundaries(len(firsts))
    test = max(test, 2)
    validation = min(max(validation, 1), test - 1)
    edges = np.array([0, *np.append(firsts, len(series.steps))[[validation, test, -1]]])
    for name, truth in zip(series.targets.names, series.target_truth[: edges[1]].T, strict=True):
        if np.isnan(truth).all():
            raise EdgeLstmError(f"the column {name!r} has no values in the training part")
    return Split(edges[:-1], edges[1:], np.array([TRAINING, VALIDATION, TEST]))
