"""Forecast errors."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.tasks.forecast.baselines import Baselines
from firmware_ref import EdgeLstmError, Model
from firmware_ref.heads.forecast import Forecast, Readout
from firmware_ref.ir.graph import Array

_BLOCK_NUMBERS = 1 << 21


def scorable(series: Series, output: Forecast | Readout, start: int, end: int) -> Array:
    """The steps whose forecasts reach into `start` to `end`, once each target has been seen."""
    first_seen = (~np.isnan(series.truth[:, output.targets])).argmax(axis=0).max()
    return np.arange(max(start - 1, first_seen), end - 1)


def score(model: Model, series: Series, steps: Array, results: dict[str, Array]) -> dict[str, Any]:
    """`results` has a row for each of `steps`. Only readings that were measured count as truth."""
    output = model.network.output
    assert isinstance(output, Forecast | Readout)
    baselines = Baselines(series, output, model.training.get("baselines", {}))
    width, names = len(output.targets) * output.horizon, output.names(model.inputs)
    sums: dict[str, Array] = defaultdict(lambda: np.zeros((4, width)))
    counts, size = np.zeros(width), _BLOCK_NUMBERS // (width + 100)
    for block in (slice(at, at + size) for at in range(0, len(steps), size)):
        truth = series.future(steps[block], output.targets, output.horizon, steps[-1] + 2)
        counts += (known := ~np.isnan(truth)).sum(axis=0)
        own = {name: result[block] for name, result in results.items()}
        for name, forecast in (own | baselines.forecasts(steps[block])).items():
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
    if "float" in results:
        report["loss"] = relative_rmse(report["int8"], report["float"], np.max) - 1
    return report


def relative_rmse(ours: dict[str, Any], other: dict[str, Any], combine: Any = np.mean) -> float:
    """Target by target, since their units differ."""
    a, b = (np.array([*m.get("rmse_by_target", {"": m["rmse"]}).values()]) for m in (ours, other))
    return float(combine((a + 1e-30) / (b + 1e-30)))


def rounding_loss(float_errors: Array, int8_errors: Array, negligible: Array) -> float:
    """The rise in RMSE, for the worst target; errors are (steps, targets, ...).

    A short validation part can favour int8 by luck, so the rise that int8's own noise would cause
    on average counts too. Errors are never taken as less than `negligible`.
    """
    axes = (0, *range(2, float_errors.ndim))
    exact, rounded, noise = (
        np.nansum(np.square(e, dtype=np.float64), axis=axes)
        for e in (float_errors, int8_errors, int8_errors - float_errors)
    )
    floor = np.square(negligible, dtype=np.float64) * float_errors[:, 0].size
    exact, rounded = exact + floor, rounded + floor
    return float(np.sqrt(np.maximum(rounded, exact + noise) / exact).max() - 1)


def deviation(exact: Array, rounded: Array) -> float:
    """Where no truth is known: the 99th percentile of the difference, over the output's range."""
    differences = np.quantile(np.abs(rounded - exact), 0.99, axis=0)
    return float((differences / np.maximum(np.ptp(exact, axis=0), 1e-30)).max())
