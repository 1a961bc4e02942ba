"""A comparison in words and table rows, for the terminal and the report alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from edge_lstm.tasks.forecast.metrics import relative_rmse

_TITLES = {"rmse": "RMSE", "mae": "MAE", "f1": "F1", "pr_auc": "PR-AUC"}


def number(value: Any) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


def contestants(report: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    own = {name: report[name] for name in ("float", "int8", "exported") if name in report}
    return own | {name.replace("_", " "): metrics for name, metrics in report["baselines"].items()}


def metric_rows(report: Mapping[str, Any]) -> list[list[str]]:
    """A header, then a row for each metric."""
    columns = contestants(report)
    rows = [["", *columns]]
    for metric, value in report["int8"].items():
        title = _TITLES.get(metric, metric.replace("_", " "))
        if metric == "rmse_by_target":
            rows += [
                [f"RMSE of {t}", *(number(m[metric][t]) for m in columns.values())] for t in value
            ]
        elif metric != "mse" and not isinstance(value, list | tuple):
            rows.append([title, *(number(m.get(metric)) for m in columns.values())])
    return rows


def headline(report: Mapping[str, Any]) -> tuple[str, float]:
    """The one figure that says most."""
    ours = report["int8"]
    if "rmse" in ours:
        return "RMSE over same as last", relative_rmse(ours, report["baselines"]["same_as_last"])
    name = next(name for name in ("accuracy", "alarm_rate", "max_from_float") if name in ours)
    return name.replace("_", " "), ours[name]


def shortcomings(report: Mapping[str, Any]) -> list[str]:
    ours, found = report["int8"], []
    for name, baseline in report["baselines"].items():
        title = name.replace("_", " ")
        if "rmse" in ours and (ratio := relative_rmse(ours, baseline)) >= 1:
            found.append(f'the model does not beat "{title}": its error is {ratio - 1:.1%} higher')
        for metric in ("accuracy", "f1"):
            if ours.get(metric) is not None and ours[metric] <= (baseline[metric] or -1):
                found.append(f'the model does not beat "{title}"')
    return found
