"""Errors of estimates, on the rows whose truth is known."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from edge_lstm.tasks.errors import relative_rmse
from edge_lstm.tasks.evaluation import Evaluation
from edge_lstm.tasks.regress.baselines import baseline_estimates
from edge_lstm.tasks.regress.network import estimating_head
from firmware_ref.ir.graph import Array


def score(evaluation: Evaluation, truth: Array) -> dict[str, Any]:
    series, labels = evaluation.series, estimating_head(evaluation.model.network).labels
    ends_run = np.diff(series.segment_of_step[evaluation.steps], append=-1) != 0

    def summary(results: Array) -> dict[str, Any]:
        middle, *bounds = np.hsplit(results.astype(np.float64), results.shape[1] // len(labels))
        known = ~np.isnan(truth)
        missed = np.where(known, middle - truth, 0)
        mse = float(np.mean(missed[known] ** 2))
        metrics: dict[str, Any] = {
            "rmse": math.sqrt(mse),
            "mae": float(np.abs(missed[known]).mean()),
            "mse": mse,
        }
        if series.by_sequence:
            metrics["rmse_at_last_rows"] = float(
                np.sqrt(np.mean(missed[known & ends_run[:, None]] ** 2))
            )
        if bounds:
            metrics["coverage"] = float(
                np.mean(((bounds[0] <= truth) & (truth <= bounds[1]))[known])
            )
            metrics["interval_width"] = float(np.mean((bounds[1] - bounds[0])[known]))
        if len(labels) > 1:
            each = np.sqrt((missed**2).sum(axis=0) / np.maximum(known.sum(axis=0), 1))
            metrics["rmse_by_target"] = dict(zip(labels, each.tolist(), strict=True))
        return metrics

    report: dict[str, Any] = {
        name: summary(results) for name, results in evaluation.results.items()
    }
    return report | {
        "baselines": {name: summary(said) for name, said in baseline_estimates(evaluation).items()},
        "scored": len(truth),
        "loss": relative_rmse(report["int8"], report["float"], np.max) - 1,
    }
