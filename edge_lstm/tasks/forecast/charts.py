"""Charts of forecasts."""

from __future__ import annotations

import numpy as np

from edge_lstm.tasks import plotting
from edge_lstm.tasks.evaluation import Evaluation
from edge_lstm.tasks.forecast.metrics import forecasting_head
from edge_lstm.tasks.task import Charts, Report

_MOST_TARGETS = 4


def forecast_charts(evaluation: Evaluation, report: Report) -> Charts:
    model, series = evaluation.model, evaluation.series
    head = forecasting_head(model.network)
    names = head.names(model.inputs)[:_MOST_TARGETS]
    lines = evaluation.columns([number * head.horizon for number in range(len(names))])
    if head.targets:
        lines = {
            "actual": series.future(evaluation.steps, head.targets, 1, len(series.steps))
        } | lines
    charts = {"Forecasts, one step ahead": plotting.whole_and_close_up(names, lines)}
    if "rmse_by_horizon" in report["int8"]:
        charts["Error by horizon"] = _error_by_horizon(report)
    return charts


def _error_by_horizon(report: Report) -> list[str]:
    drawn: list[str] = []
    with plotting.drawing(drawn) as axes:
        for name, metrics in (
            {k: report[k] for k in ("float", "int8")} | report["baselines"]
        ).items():
            errors = metrics["rmse_by_horizon"]
            style = {"color": plotting.COLOURS[name]} if name in plotting.COLOURS else {"ls": ":"}
            label, width = name.replace("_", " "), 2.4 if name == "float" else 1.2
            axes.plot(np.arange(1, len(errors) + 1), errors, label=label, lw=width, **style)
        axes.set(xlabel="steps ahead", ylabel="RMSE", ylim=(0, None))
        axes.legend(ncols=6, loc="lower left", bbox_to_anchor=(0, 1))
    return drawn
