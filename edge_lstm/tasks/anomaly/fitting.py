"""Completing a trained detector: its shapes, relations and ranges, from normal data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_lstm.data.markers import without_markers
from edge_lstm.tasks.anomaly import reaches
from edge_lstm.tasks.anomaly.memory import remembered
from edge_lstm.tasks.anomaly.network import watched
from edge_lstm.tasks.anomaly.probes import probe, replayed
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.head import LEAST_SIZE, RECENT
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.network import Network
from firmware_ref.steps import Steps

_MOST_NUMBERS = 1 << 22  # steps times channels; of a longer log, the end is measured
_BLOCK = 16  # steps that a slow mean can take at once
_UNEXPLAINED = 0.4  # the most of a channel's variance that a relation may leave


def fitted(network: Network, steps: Steps, fitted_on: int) -> Network:
    """Only the first `fitted_on` steps are remembered, so the ranges allow for new data."""
    head = network.output
    assert isinstance(head, Monitor)
    skipped = max(len(steps) - _MOST_NUMBERS // len(head.ahead) // len(head.targets), 0)
    truth = without_markers(steps.readings[:fitted_on], network.scaling.markers)
    signals = head.gain * watched(truth, steps.resets, network.scaling, head.targets, head.by_rate)
    shapes = remembered(signals, steps.between(0, fitted_on), head.season)
    patience, steps = 2.0 * len(steps), steps.between(skipped, len(steps))

    def graph_of(monitor: Monitor) -> Graph:
        return replace(network, output=monitor).trace().graph

    errors = replayed(probe(graph_of(head), "errors"), steps)
    usual_errors = (reaches.mean_where(errors, errors >= 0) + LEAST_SIZE).astype("f4")
    head = replace(head, shapes=shapes, relation=_relation(signals), usual_errors=usual_errors)
    head = replace(head, familiar=_furthest_recent_level(signals))
    measured, counts = np.hsplit(replayed(graph_of(head), steps), 2)
    centred = reaches.centred(head.statistics, measured, counts > 0, patience)
    statistics = replayed(probe(graph_of(replace(head, ranges=centred)), "statistics"), steps)
    ranges = reaches.with_reaches(centred, statistics, counts > 0)
    return replace(network, output=replace(head, ranges=ranges))


def _furthest_recent_level(signals: Array) -> Array:
    recent = np.zeros(signals.shape[1])
    furthest = recent + LEAST_SIZE
    for start in range(0, len(signals), _BLOCK):
        recent += np.nansum(signals[start : start + _BLOCK] - recent, axis=0) / RECENT
        furthest = np.maximum(furthest, np.abs(recent))
    return furthest.astype("f4")


def _relation(signals: Array) -> dict[str, Array] | None:
    """Each channel less its regression on the others, where they explain most of it."""
    complete, width = signals[~np.isnan(signals).any(axis=1)], signals.shape[1]
    if width == 1 or len(complete) < 8 * width:
        return None
    covariance = np.cov(complete.T) + 1e-6 * np.eye(width)
    precision = np.linalg.inv(covariance + 1e-3 * np.diag(np.diag(covariance)))
    weights = precision / np.diag(precision)[:, None]
    related = (complete @ weights.T).var(axis=0) < _UNEXPLAINED * complete.var(axis=0)
    if not related.any():
        return None
    return {"weights": (weights * related[:, None]).astype("f4"), "bias": np.zeros(width, "f4")}
