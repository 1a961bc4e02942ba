"""Detectors on NAB and SKAB, with default settings and the int8 model.

The ablation trains for 0 updates, which leaves the same scoring on a "same as last" forecast.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import edge_lstm
from benchmarks import nab_score
from benchmarks.common import data, in_parallel, record
from edge_lstm.data.series import Series
from edge_lstm.engines import quickest_for
from edge_lstm.tasks.anomaly.metrics import detection
from firmware_ref.ir.graph import Array

_SKAB_TRAINING_ROWS = 400
_VARIANTS = {"LSTM": None, "same as last": 0}


def _streamed(frame: pd.DataFrame, training_rows: int, updates: int | None) -> tuple[Array, Array]:
    """int8 and float results for each row, as `edge-lstm stream` would give them."""
    model = edge_lstm.train(frame[:training_rows], task="anomaly", updates=updates)
    series = Series.for_model(model, frame, edge_lstm.ReadOptions())
    steps, graphs = series.steps, map(model.graph, ("int8", "float32"))
    int8, exact = (steps.replay(quickest_for(graph, len(steps)))[steps.of_row] for graph in graphs)
    return int8, exact


def _nab_file(name: str, spans: list[list[str]], updates: int | None) -> tuple[Array, Array, Any]:
    frame = pd.read_csv(data("anomaly", "NAB", "data", name))
    times = pd.to_datetime(frame["timestamp"])
    windows = [np.flatnonzero(times.between(first, last))[[0, -1]] for first, last in spans]
    return *_streamed(frame, nab_score.probation(len(frame)), updates), windows


def _skab_file(path: Path, updates: int | None) -> tuple[Array, Array, Array]:
    frame, test = pd.read_csv(path, sep=";"), slice(_SKAB_TRAINING_ROWS, None)
    int8, exact = _streamed(frame.drop(columns=["anomaly", "changepoint"]), test.start, updates)
    return int8[test], exact[test], frame["anomaly"].to_numpy()[test] > 0


def _agreement(runs: list[tuple[Array, Array, Any]]) -> float:
    return 100 * float(np.concatenate([a[:, 1] == b[:, 1] for a, b, _ in runs]).mean())


def nab_row(updates: int | None) -> dict[str, float]:
    labels = json.loads(data("anomaly", "NAB", "labels", "combined_windows.json").read_text())
    runs = in_parallel(_nab_file, [(name, spans, updates) for name, spans in labels.items()])

    def files(column: Any) -> list[nab_score.File]:
        return [nab_score.File(column(int8).astype(float), windows) for int8, _, windows in runs]

    return {
        "best threshold": float(nab_score.sweep(files(lambda r: r[:, 0]))[1].max()),
        "no labels: score above 0.5": nab_score.score_of(files(lambda r: r[:, 0] > 0.5)),
        "no labels: start of each alarm": nab_score.score_of(
            files(lambda r: np.diff(r[:, 1], prepend=0) > 0)
        ),
        "no labels: every alarmed row": nab_score.score_of(files(lambda r: r[:, 1])),
        "rows alarmed, %": 100 * float(np.concatenate([r[0][:, 1] for r in runs]).mean()),
        "float and int8 agree, %": _agreement(runs),
    }


def skab_row(scores: Array, alarms: Array, labels: Array) -> dict[str, Any]:
    found = detection(scores, alarms, labels)
    rates = {f"{k} alarms, %": 100 * found[f"{k}_alarm_rate"] for k in ("false", "missed")}
    return {"F1": found["f1"], **rates, "PR-AUC": found["pr_auc"]}


def main() -> None:
    rows = []
    for name, updates in _VARIANTS.items():
        paths = sorted(data("anomaly", "SKAB", "valve1").glob("*.csv"))
        runs = in_parallel(_skab_file, [(path, updates) for path in paths])
        int8, _, labels = map(np.concatenate, zip(*runs, strict=True))
        row = skab_row(int8[:, 0], int8[:, 1] > 0, labels)
        rows.append({"forecaster": name, **row, "float and int8 agree, %": _agreement(runs)})
    always = skab_row(np.ones(len(labels)), np.ones(len(labels), bool), labels)
    record("skab", [*rows, {"forecaster": "always alarm", **always}])
    record("nab", [{"forecaster": name, **nab_row(updates)} for name, updates in _VARIANTS.items()])


if __name__ == "__main__":
    main()
