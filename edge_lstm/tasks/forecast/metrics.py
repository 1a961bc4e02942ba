"""Forecast errors."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.tasks.errors import relative_rmse
from edge_lstm.tasks.evaluation import Evaluation
from edge_lstm.tasks.forecast.baselines import Baselines
from edge_lstm.tasks.forecast.streaming import ForecastingHead
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network


def scorable(series: Series, output: ForecastingHead, start: int, end: int) -> Array:
    """The steps whose forecasts lie in `start` to `end`, once each target has been seen.

    Every step ahead is scored from the same ones, unless that would leave too few.
    """
    first_seen = (~np.isnan(series.truth[:, output.targets])).argmax(axis=0).max()
    first = max(start - 1, first_seen)
    return np.arange(first, end - (output.horizon if end - first >= 2 * output.horizon else 1))


def forecasting_head(network: Network) -> ForecastingHead:
    assert isinstance(network.output, ForecastingHead)
    return network.output


def what_followed(evaluation: Evaluation, steps: Array) -> Array:
    """(steps, targets * horizon). Only readings that were measured count as truth."""
    head, end = forecasting_head(evaluation.model.network), len(evaluation.series.steps)
    return evaluation.series.future(steps, head.targets, head.horizon, end)


def score(evaluation: Evaluation) -> dict[str, Any]:
    model, results = evaluation.model, evaluation.streams
    output = forecasting_head(model.network)
    baselines = Baselines(evaluation.series, output, model.training.baselines)
    width, names = len(output.targets) * output.horizon, output.names(model.inputs)
    sums: dict[str, Array] = defaultdict(lambda: np.zeros((4, width)))
    counts = np.zeros(width)
    for steps, own in evaluation.blocks():
        truth = what_followed(evaluation, steps)
        counts += (known := ~np.isnan(truth)).sum(axis=0)
        for name, forecast in (own | baselines.forecasts(steps)).items():
            middle, *bounds = np.hsplit(forecast.astype(np.float64), forecast.shape[1] // width)
            sums[name][:2] += np.nansum([(middle - truth) ** 2, np.abs(middle - truth)], axis=1)
            if bounds:
                inside = (bounds[0] <= truth) & (truth <= bounds[1])
                sums[name][2:] += np.sum([inside, (bounds[1] - bounds[0]) * known], axis=1)
    if not counts.any():
        raise EdgeLstmError("there are too few readings to score a forecast")

    def summary(name: str) -> dict[str, Any]:
        totals, n = sums[name].reshape(4, len(names), -1), counts.reshape(len(names), -1)
        squared, absolute, inside, breadth = totals.sum(axis=(1, 2)) / n.sum()
        by_target = np.sqrt(totals[0].sum(axis=1) / np.maximum(n.sum(axis=1), 1)).tolist()
        by_step = np.sqrt(totals[0].sum(axis=0) / np.maximum(n.sum(axis=0), 1)).tolist()
        metrics = {"rmse": float(np.sqrt(squared)), "mae": float(absolute), "mse": float(squared)}
        if output.interval and name in results:
            metrics |= {"coverage": float(inside), "interval_width": float(breadth)}
        details = (
            {"rmse_by_target": dict(zip(names, by_target, strict=True))} if len(names) > 1 else {}
        )
        return metrics | details | ({"rmse_by_horizon": by_step} if output.horizon > 1 else {})

    report: dict[str, Any] = {name: summary(name) for name in results}
    report["baselines"] = {name: summary(name) for name in sums if name not in results}
    report["scored"] = int(counts.max())
    report["loss"] = relative_rmse(report["int8"], report["float"], np.max) - 1
    return report
