"""Ridge regression, as a baseline."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.ir.graph import Array

_PENALTIES = (1e-5, 1e-3, 1e-2, 1e-1, 1.0, 10.0)  # per row, on standardised regressors


@dataclass(frozen=True)
class Ridge:
    weights: Array
    bias: Array
    validation_error: float


def best_ridge(
    training: tuple[Array, Array], validation: tuple[Array, Array], unit: float = 1
) -> Ridge:
    """Each pair is regressors and outputs, and `unit` is the regressors' standard deviation."""
    (x, y), (unseen, truth) = training, validation
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    x = x - x_mean
    gram, cross = x.T @ x, x.T @ (y - y_mean)
    candidates = []
    for penalty in _PENALTIES:
        shrinkage = penalty * len(x) * unit**2 * np.eye(len(gram))
        weights = np.linalg.lstsq(gram + shrinkage, cross, rcond=None)[0]
        bias = y_mean - x_mean @ weights
        candidates.append(Ridge(weights, bias, np.nansum((unseen @ weights + bias - truth) ** 2)))
    return min(candidates, key=lambda ridge: ridge.validation_error)
