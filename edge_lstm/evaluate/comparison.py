"""Float against int8 against the baselines, on the part of the data that training did not see."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series, sequence_column
from edge_lstm.tasks.anomaly import metrics as anomaly
from edge_lstm.tasks.classify import metrics as classify
from edge_lstm.tasks.classify.labels import step_labels
from edge_lstm.tasks.forecast import metrics as forecast
from firmware_ref import EdgeLstmError, Model
from firmware_ref.files import PathLike
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.detector import Detector
from firmware_ref.ir.graph import Array


@dataclass(frozen=True)
class Evaluation:
    series: Series
    steps: Array  # that were scored
    results: dict[str, Array]  # at those steps
    labels: Array | None
    report: dict[str, Any]


def compare(
    model: Model,
    data: Any,
    *,
    labels: PathLike | None = None,
    exported: PathLike | None = None,
    html: PathLike | None = None,
    max_loss: float | None = None,
    read: ReadOptions | None = None,
) -> dict[str, Any]:
    """Metrics under `float`, `int8` and `baselines`.

    `labels` names a column, or for a detector a file of windows. `exported` is an .onnx or
    .tflite file of this model, to score as well. `html` is where to write the report, whose
    verdict holds the loss against `max_loss`, or else against the budget of training.
    """
    read = read or ReadOptions()
    truth = None
    if model.task == "classify":
        column = labels or model.training.get("label") or names.CLASS
        series = Series.for_model(
            model, data, read, (column, sequence_column(model))
        ).as_sequences()
        if series.log.text_names[0] is None:
            raise EdgeLstmError("say which column holds the labels, with --labels")
    elif labels is None:
        series = Series.for_model(model, data, read)
    elif model.task != "anomaly":
        raise EdgeLstmError("a forecast is scored against the readings themselves, not labels")
    elif Path(labels).is_file():
        series = Series.for_model(model, data, read)
        name = Path(data).name if isinstance(data, str | os.PathLike) else "the data"
        truth = anomaly.in_windows(Path(labels), name, series.log.records.seconds)
    else:
        series = Series.for_model(model, data, read, (str(labels),))
        truth = anomaly.anomalous(series.log.records.texts[0])
    evaluation = evaluate(model, series, truth, exported)
    if html:
        from edge_lstm.report.page import write_report

        write_report(model, evaluation, Path(html), max_loss)
    return evaluation.report


def evaluate(
    model: Model, series: Series, anomalies: Array | None = None, exported: PathLike | None = None
) -> Evaluation:
    seen = model.training.get("seen", {"rows": 0, "fingerprint": ""})
    familiar = series.fingerprint(seen["rows"]) == seen["fingerprint"]
    unseen = np.arange(series.rows) >= seen["rows"] * familiar
    if familiar:
        unseen[np.asarray(seen.get("held_out_rows", ()), int)] = True
    part = "held-out part" if familiar else "whole"
    if not unseen.any():
        unseen[:], part = True, "training data"

    output, labels = model.network.output, None
    steps = series.steps.of_row[unseen]
    if isinstance(output, Classifier):
        labels = step_labels(series, output.classes)
        if series.by_sequence:
            steps = np.intersect1d(steps, [segment.stop - 1 for segment in series.steps.segments()])
        labels = labels[steps := steps[labels[steps] >= 0]]
    elif isinstance(output, Detector):
        labels = None if anomalies is None else anomalies[unseen]
    elif output.targets:
        steps = forecast.scorable(series, output, int(steps[0]), len(series.steps))

    graphs = {"float": model.graph("float32"), "int8": model.graph("int8")}
    results = {name: series.replay(graph)[steps] for name, graph in graphs.items()}
    if exported:
        from edge_lstm.engines.exported import open_exported

        results["exported"] = series.steps.replay(open_exported(model, Path(exported)))[steps]
    if isinstance(output, Classifier):
        assert labels is not None
        report = classify.score(results, labels, output.classes)
    elif isinstance(output, Detector):
        report = anomaly.score(results, labels)
    elif output.targets:
        report = forecast.score(model, series, steps, results)
    else:
        report = _without_truth(results)
    return Evaluation(series, steps, results, labels, {"task": model.task, "part": part} | report)


def _without_truth(results: dict[str, Array]) -> dict[str, Any]:
    """For a model that predicts something that the data does not hold, float is the truth."""
    exact = results["float"].astype(np.float64)
    report: dict[str, Any] = {
        name: {
            "rmse_from_float": float(np.sqrt(np.mean((result - exact) ** 2))),
            "max_from_float": float(np.abs(result - exact).max()),
        }
        for name, result in results.items()
    }
    loss = forecast.deviation(exact, results["int8"])
    return report | {"baselines": {}, "loss": loss, "scored": len(exact)}
