"""Putting the page together."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from edge_lstm.evaluate.inspection import inspect
from edge_lstm.evaluate.summaries import metric_rows, shortcomings
from edge_lstm.evaluate.timing import bench
from edge_lstm.report import tensors
from edge_lstm.tasks import plotting, task_named
from edge_lstm.tasks.evaluation import Evaluation
from edge_lstm.tasks.task import Report
from edge_lstm.training.settings import Settings
from firmware_ref.file_kinds import MARK
from firmware_ref.files import write_atomically
from firmware_ref.ir.graph import Array

_BLOCKS, _RESAMPLES = 50, 1000


def loss_interval(evaluation: Evaluation) -> tuple[float, float] | None:
    """95%, from a bootstrap over stretches, since neighbouring errors are not independent."""
    if not (loss := task_named(evaluation.model.task).loss_terms(evaluation)):
        return None
    starts = plotting.stretches(len(evaluation.steps), _BLOCKS)
    blocks = np.add.reduceat(loss.terms.astype(float), starts, axis=1)
    draws = np.random.default_rng(0).integers(0, len(starts), (_RESAMPLES, len(starts)))
    low, high = np.quantile(loss.loss_of_sums(blocks[:, draws].sum(axis=2)), [0.025, 0.975])
    return float(low), float(high)


def _drift_chart(gaps: Array) -> list[str]:
    with plotting.drawing(drawn := list[str](), height=2) as axes:
        starts = plotting.stretches(len(gaps), 100)
        means = np.add.reduceat(gaps, starts) / np.diff(starts, append=len(gaps))
        axes.plot(starts, means, color=plotting.COLOURS["int8"])
        axes.set(xlabel="scored step", ylabel="mean |int8 - float|", ylim=(0, None))
    return drawn


def write_report(
    evaluation: Evaluation, report: Report, path: Path, max_loss: float | None = None
) -> None:
    model = evaluation.model
    trained_to = (
        model.training.quantization["budget"] if model.training.quantization else Settings.max_loss
    )
    budget = trained_to if max_loss is None else max_loss
    first_output = evaluation.columns([0])
    gaps = np.abs(first_output["int8"] - first_output["float"])[:, 0]
    thirds = np.array_split(gaps, min(3, len(gaps)))
    charts = task_named(model.task).charts(evaluation, report)
    charts["Does the difference grow along the stream?"] = _drift_chart(gaps)
    context: dict[str, Any] = {
        "model": model,
        "report": report,
        "budget": budget,
        "interval": loss_interval(evaluation),
        "shortcomings": shortcomings(report),
        "metrics": metric_rows(report),
        "charts": charts,
        "drift": (thirds[0].mean(), thirds[-1].mean()),
        "tensors": tensors.tensor_rows(model, evaluation.series.steps.readings),
        "tensor_steps": min(tensors.MOST_STEPS, len(evaluation.series.steps)),
        "facts": inspect(model),
        "speed": bench(model, start_up=False),
    }
    page = jinja2.Template(
        (Path(__file__).parent / "page.html.jinja").read_text("utf-8"), autoescape=True
    )
    write_atomically({path: f"{page.render(context)}\n<!-- {MARK} -->\n".encode()})
