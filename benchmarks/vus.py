"""VUS-PR, the measure of TSB-AD: average precision, averaged over margins around each anomaly."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir.graph import Array

_THRESHOLDS = 250


def moved_back(scores: Array, steps: int) -> Array:
    """Each score at the row that it speaks of, if scores lag by `steps`."""
    return np.pad(scores[steps:], (0, steps), mode="edge")


def vus_pr(scores: Array, labels: Array, window: int) -> float:
    rows, anomalous = np.arange(len(scores)), labels.sum()
    falling = np.sort(scores)[::-1]
    thresholds = falling[np.linspace(0, len(scores) - 1, _THRESHOLDS).astype(int)]
    first_flagged = np.searchsorted(-thresholds, -scores)  # by which threshold

    def flagged(among: Array, weights: Array | None = None) -> Array:
        return np.cumsum(np.bincount(among, weights, _THRESHOLDS))

    ends = np.flatnonzero(np.diff(labels, prepend=False, append=False)).reshape(-1, 2) - [0, 1]
    distance = np.min([np.maximum(first - rows, rows - last) for first, last in ends], axis=0)
    near = distance <= window // 2
    distance, nearby, everywhere = distance[near], first_flagged[near], flagged(first_flagged)
    areas = []
    for width in range(window + 1):
        margin = (distance > 0) & (distance <= width // 2)
        extra = flagged(nearby[margin], np.sqrt(1 - distance[margin] / max(width, 1)))
        hits = flagged(nearby[distance <= 0]) + extra
        widened = distance <= width // 2
        starts = np.flatnonzero(np.diff(rows[near][widened], prepend=-2) > 1)
        found = flagged(np.minimum.reduceat(nearby[widened], starts)) / len(starts)
        recall = np.minimum(hits / (anomalous + extra / 2), 1) * found
        areas.append(np.diff(recall, prepend=0) @ (hits / everywhere))
    return float(np.mean(areas))
