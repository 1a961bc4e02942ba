"""`compare`: the scores, and on request the page."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from edge_lstm.data.options import ReadOptions
from edge_lstm.evaluate.comparison import evaluate
from edge_lstm.report.page import write_report
from edge_lstm.tasks import task_named
from firmware_ref import Model
from firmware_ref.files import PathLike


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
    scoring = task_named(model.task).read_scoring(model, data, read or ReadOptions(), labels)
    evaluation, report = evaluate(model, scoring, exported)
    if html:
        write_report(evaluation, report, Path(html), max_loss)
    return report
