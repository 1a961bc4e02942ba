"""The simple forecasts that a model must beat to be worth deploying."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.data.statistics import filled, most_rows, spread
from edge_lstm.tasks.forecast.seasons import Seasons
from edge_lstm.tasks.forecast.streaming import ForecastingHead
from edge_lstm.tasks.ridge import best_ridge
from firmware_ref.ir.graph import Array
from firmware_ref.told import DAY, WEEK

RIDGE_LAGS = 96
_MOST_ROWS = 50_000


def _lags(level: Array, steps: Array, of_changes: bool) -> tuple[Array, Array]:
    """The regressors, and the level from which the regression predicts."""
    history = level[np.maximum(steps[:, None] - np.arange(RIDGE_LAGS + 1), 0)].astype(np.float64)
    lags = -np.diff(history) if of_changes else history[:, :-1]
    return lags, history[:, :1] * of_changes


def fit_baselines(
    series: Series, output: ForecastingHead, validation: int, test: int
) -> dict[str, Any]:
    """Ridge on each target's own past; validation picks the penalty, and levels or changes."""
    levels = np.nan_to_num(filled(series.truth[:test, output.targets]))
    ridges = []
    for target, level in zip(output.targets, levels.T, strict=True):

        def examples(start: int, end: int, target: int = target) -> tuple[Array, Array]:
            steps = np.arange(
                start, end, (end - start) // most_rows(output.horizon, _MOST_ROWS) + 1
            )
            future = series.future(steps, (target,), output.horizon, end)
            return steps, future

        ridges.append(_best_ridge(level, examples(0, validation), examples(validation - 1, test)))
    return {"ridge": ridges, "season": output.season or _likely_season(series, levels[:validation])}


def _best_ridge(
    level: Array, training: tuple[Array, Array], validation: tuple[Array, Array]
) -> dict[str, Any]:
    candidates = []
    for of_changes in (True, False):
        (x, base), (checked, checked_base) = (
            _lags(level, s, of_changes) for s, _ in (training, validation)
        )
        y = training[1] - base
        usable = ~np.isnan(y).all(axis=1)
        x, y = (x[usable], filled(y[usable].T).T) if usable.any() else (x, np.zeros_like(y))
        unseen = checked, validation[1] - checked_base
        candidates.append(
            (best_ridge((x, y), unseen, spread(x[:, 0] - x[:, 0].mean()) or 1), of_changes)
        )
    ridge, of_changes = min(candidates, key=lambda candidate: candidate[0].validation_error)
    return {"of_changes": of_changes, "weights": ridge.weights, "bias": ridge.bias}


def _likely_season(series: Series, levels: Array) -> int:
    """A day or a week by the clock; without one, the cycle that explains the most."""
    for seconds in (DAY, WEEK) if series.cadence.period else ():
        if 2 <= (steps := round(seconds / series.cadence.period)) <= len(levels) // 2:
            return steps
    return Seasons(levels).period(significant=False)


class Baselines:
    def __init__(self, series: Series, output: ForecastingHead, fitted: Mapping[str, Any]) -> None:
        self._levels = filled(series.truth[:, output.targets])
        self._horizon, self._fitted = output.horizon, fitted

    def forecasts(self, steps: Array) -> dict[str, Array]:
        """Each baseline's (steps, targets * horizon)."""
        ahead = np.arange(1, self._horizon + 1)
        forecasts = {"same_as_last": self._levels[steps].repeat(self._horizon, axis=1)}
        if season := self._fitted.get("season"):
            past = steps[:, None] + ahead - season * -(-ahead // season)
            past = np.where(past < 0, steps[:, None], past)
            forecasts["seasonal_naive"] = self._levels[past].swapaxes(1, 2).reshape(len(steps), -1)
        if ridges := self._fitted.get("ridge"):
            columns = []
            for level, ridge in zip(self._levels.T, ridges, strict=True):
                lags, base = _lags(level, steps, ridge["of_changes"])
                columns.append(lags @ ridge["weights"] + ridge["bias"] + base)
            forecasts["ridge"] = np.hstack(columns)
        return forecasts
