"""Float against int8 against the baselines, on the part of the data that training did not see."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.engines import quickest_for
from edge_lstm.engines.exported import open_exported
from edge_lstm.evaluate.saturation import saturation
from edge_lstm.tasks import task_named
from edge_lstm.tasks.evaluation import Evaluation, Scoring
from firmware_ref import Model
from firmware_ref.files import PathLike
from firmware_ref.ir.graph import Array


def evaluate(
    model: Model, scoring: Scoring, exported: PathLike | None = None
) -> tuple[Evaluation, dict[str, Any]]:
    """What was scored, and the report. `exported` is a file of this model to score as well."""
    task, series = task_named(model.task), scoring.series
    rows, part = _unseen_rows(model, series)
    steps, truth = task.scored(model, scoring, rows)
    streams = {
        name: quickest_for(model.graph(precision), len(series.steps))
        for name, precision in (("float", "float32"), ("int8", "int8"))
    }
    if exported:
        streams["exported"] = open_exported(model, Path(exported))
    evaluation = Evaluation(model, series, steps, truth, streams)
    report = {"task": model.task, "part": part} | task.score(evaluation)
    return evaluation, report | {"saturation": saturation(model, series.steps, steps)}


def _unseen_rows(model: Model, series: Series) -> tuple[Array, str]:
    """A mask of the rows to score, and what to call them."""
    seen, rows = model.training.seen, np.ones(series.rows, bool)
    if not seen or series.fingerprint(seen["rows"]) != seen["fingerprint"]:
        return rows, "whole"
    rows[: seen["rows"]] = False
    rows[np.asarray(seen.get("held_out_rows", ()), int)] = True
    return (rows, "held-out part") if rows.any() else (~rows, "training data")
