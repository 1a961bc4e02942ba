"""The simple estimates that a regressor must beat: the mean, and ridge on recent inputs."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_lstm.data import statistics
from edge_lstm.data.series import Series
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.evaluation import Evaluation
from edge_lstm.tasks.ridge import best_ridge
from firmware_ref.ir.graph import Array
from firmware_ref.scaling import Scaling

_MOST_REGRESSORS, _MOST_LAGS = 256, 32
_MOST_ROWS = 20_000


class RecentInputs:
    """Each step's standardised inputs, and those of the steps before it in the same run."""

    def __init__(self, series: Series, scaling: Scaling) -> None:
        levels = np.nan_to_num(
            (statistics.filled(series.truth) - scaling.centre) * scaling.level_gain
        )
        self._levels = levels.clip(-16, 16)
        self._run_start = np.append(0, series.steps.resets)[series.segment_of_step]
        self._lags = np.arange(np.clip(_MOST_REGRESSORS // levels.shape[1], 1, _MOST_LAGS))

    def at(self, steps: Array) -> Array:
        past = np.maximum(steps[:, None] - self._lags, self._run_start[steps, None])
        return np.asarray(
            self._levels[past].reshape(len(steps), past.shape[1] * self._levels.shape[1]),
            np.float64,
        )


def fit_baselines(data: CalibrationData, scaling: Scaling) -> dict[str, Any]:
    recent, ridges, means = RecentInputs(data.series, scaling), [], []

    def examples(truth: Array, steps: Array) -> tuple[Array, Array]:
        steps = steps[~np.isnan(truth[steps])]
        steps = steps[:: len(steps) // _MOST_ROWS + 1]
        return recent.at(steps), truth[steps].astype(np.float64)

    for truth in data.series.target_truth.T:
        training = examples(truth, np.arange(data.in_series[0]))
        if not len(training[1]):
            return {}
        ridges.append(best_ridge(training, examples(truth, data.in_series)))
        means.append(training[1].mean())
    weights, bias = np.array([r.weights for r in ridges]).T, np.array([r.bias for r in ridges])
    return {"mean": np.array(means), "ridge": {"weights": weights, "bias": bias}}


def baseline_estimates(evaluation: Evaluation) -> dict[str, Array]:
    """Each as (steps, targets). A model that never saw its targets has none."""
    model, steps = evaluation.model, evaluation.steps
    if not (fitted := model.training.baselines):
        return {}
    recent, ridge = RecentInputs(evaluation.series, model.network.scaling), fitted["ridge"]
    blocks = np.array_split(steps, len(steps) // _MOST_ROWS + 1)
    return {
        "mean": np.tile(fitted["mean"], (len(steps), 1)),
        "ridge": np.vstack(
            [recent.at(block) @ ridge["weights"] + ridge["bias"] for block in blocks]
        ),
    }
