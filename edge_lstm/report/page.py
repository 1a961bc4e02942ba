"""Putting the page together."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from edge_lstm.evaluate.comparison import Evaluation
from edge_lstm.evaluate.inspection import inspect
from edge_lstm.evaluate.summaries import metric_rows, shortcomings
from edge_lstm.evaluate.timing import bench
from edge_lstm.report import charts, tensors
from firmware_ref import Model
from firmware_ref.file_kinds import MARK
from firmware_ref.files import write_atomically
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.detector import Detector
from firmware_ref.heads.forecast import Forecast, Readout
from firmware_ref.ir.graph import Array

_BLOCKS, _RESAMPLES = 50, 1000
_MOST_TARGETS = 4
_CLOSE_UP = 200


def _truth(evaluation: Evaluation, output: Forecast | Readout) -> Array:
    series = evaluation.series
    return series.future(evaluation.steps, output.targets, output.horizon, len(series.steps))


def loss_interval(model: Model, evaluation: Evaluation) -> tuple[float, float] | None:
    """95%, from a bootstrap over stretches, since neighbouring errors are not independent."""
    output, labels = model.network.output, evaluation.labels
    exact, rounded = evaluation.results["float"], evaluation.results["int8"]
    loss: Callable[[Array], Array]
    if isinstance(output, Classifier):
        terms = [exact[:, -1] == labels, rounded[:, -1] == labels, np.ones(len(exact))]
        loss = lambda sums: (sums[0] - sums[1]) / sums[2]  # noqa: E731
    elif isinstance(output, Detector) and labels is not None and labels.any():
        terms = [
            term
            for r in (exact, rounded)
            for term in (2 * r[:, 1] * labels, r[:, 1] + labels + 1e-9)
        ]
        loss = lambda sums: sums[0] / sums[1] - sums[2] / sums[3]  # noqa: E731
    elif isinstance(output, Detector):
        terms, loss = (
            [exact[:, 1] != rounded[:, 1], np.ones(len(exact))],
            lambda sums: sums[0] / sums[1],
        )
    elif output.targets:
        truth = _truth(evaluation, output)
        squares = (
            np.nan_to_num(r[:, : truth.shape[1]] - truth).astype(float) ** 2
            for r in (exact, rounded)
        )
        terms = [s.reshape(len(s), len(output.targets), -1).sum(axis=2) + 1e-30 for s in squares]
        loss = lambda sums: np.sqrt(sums[1] / sums[0]).max(axis=-1) - 1  # noqa: E731
    else:
        return None
    blocks = np.add.reduceat(np.array(terms, float), charts.stretches(len(exact), _BLOCKS), axis=1)
    draws = np.random.default_rng(0).integers(0, blocks.shape[1], (_RESAMPLES, blocks.shape[1]))
    low, high = np.quantile(loss(blocks[:, draws].sum(axis=2)), [0.025, 0.975])
    return float(low), float(high)


def _forecast_charts(
    model: Model, evaluation: Evaluation, output: Forecast | Readout
) -> dict[str, list[str]]:
    drawn: dict[str, list[str]] = {"Forecasts, one step ahead": [], "Error by horizon": []}
    truth = _truth(evaluation, output) if output.targets else None
    for number, name in enumerate(output.names(model.inputs)[:_MOST_TARGETS]):
        column = number * output.horizon
        series = {} if truth is None else {"actual": truth[:, column]}
        series |= {kind: evaluation.results[kind][:, column] for kind in ("float", "int8")}
        with charts.drawing(drawn["Forecasts, one step ahead"], 2) as (whole, close):
            charts.plot_series(whole, series)
            first = max(len(evaluation.steps) - _CLOSE_UP, 0)
            charts.plot_series(
                close, {kind: numbers[first:] for kind, numbers in series.items()}, first
            )
            whole.set_ylabel(name[:60])
    report = evaluation.report
    if "rmse_by_horizon" in report["int8"]:
        with charts.drawing(drawn["Error by horizon"]) as axes:
            for name, metrics in (
                {k: report[k] for k in ("float", "int8")} | report["baselines"]
            ).items():
                errors, style = (
                    metrics["rmse_by_horizon"],
                    {"color": charts.COLOURS[name]} if name in charts.COLOURS else {"ls": ":"},
                )
                axes.plot(
                    np.arange(1, len(errors) + 1),
                    errors,
                    label=name.replace("_", " "),
                    lw=2.4 if name == "float" else 1.2,
                    **style,
                )
            axes.set(xlabel="steps ahead", ylabel="RMSE", ylim=(0, None))
            axes.legend(ncols=6, loc="lower left", bbox_to_anchor=(0, 1))
    return drawn


def _charts(model: Model, evaluation: Evaluation) -> dict[str, list[str]]:
    output, results = model.network.output, evaluation.results
    if isinstance(output, Classifier):
        drawn: dict[str, list[str]] = {"Confusion": []}
        with charts.drawing(drawn["Confusion"], 2, 3.8) as panels:
            for axes, name in zip(panels, ("float", "int8"), strict=True):
                charts.plot_confusion(
                    axes, np.array(evaluation.report[name]["confusion"]), output.classes, name
                )
    elif isinstance(output, Detector):
        drawn = {"Scores and alarms": []}
        with charts.drawing(drawn["Scores and alarms"], height=3.2) as axes:
            if evaluation.labels is not None:
                charts.shade(axes, evaluation.labels, (0, 1), color="#fce8e6", label="labelled")
            charts.shade(
                axes, results["int8"][:, 1], (0.96, 1), color="#d93025", label="int8 alarm"
            )
            axes.axhline(output.threshold, color="black", lw=0.8, ls="--", label="threshold")
            charts.plot_series(axes, {name: results[name][:, 0] for name in ("float", "int8")})
    else:
        drawn = _forecast_charts(model, evaluation, output)
    with charts.drawing(
        drawn.setdefault("Does the difference grow along the stream?", []), height=2
    ) as axes:
        gaps = np.abs(results["int8"][:, 0] - results["float"][:, 0])
        starts = charts.stretches(len(gaps), 100)
        axes.plot(
            starts,
            np.add.reduceat(gaps, starts) / np.diff(starts, append=len(gaps)),
            color=charts.COLOURS["int8"],
        )
        axes.set(xlabel="scored step", ylabel="mean |int8 - float|", ylim=(0, None))
    return {title: pictures for title, pictures in drawn.items() if pictures}


def write_report(
    model: Model, evaluation: Evaluation, path: Path, max_loss: float | None = None
) -> None:
    report, results = evaluation.report, evaluation.results
    budget = (
        model.training.get("quantization", {}).get("budget", 0.005)
        if max_loss is None
        else max_loss
    )
    thirds = np.array_split(
        np.abs(results["int8"][:, 0] - results["float"][:, 0]), min(3, len(evaluation.steps))
    )
    context: dict[str, Any] = {
        "model": model,
        "report": report,
        "budget": budget,
        "interval": loss_interval(model, evaluation),
        "shortcomings": shortcomings(report),
        "metrics": metric_rows(report),
        "charts": _charts(model, evaluation),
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
