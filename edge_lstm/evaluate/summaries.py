"""A comparison in words and table rows, for the terminal and the report alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from edge_lstm.tasks import task_named
from firmware_ref import Model

_NO_BETTER = 0.99
_TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "f1": "F1",
    "pr_auc": "PR-AUC",
    "rmse_at_last_rows": "RMSE at last rows",
}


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
    return task_named(report["task"]).headline(report)


def shortcomings(report: Mapping[str, Any]) -> list[str]:
    task, found = task_named(report["task"]), []
    for name, baseline in report["baselines"].items():
        if (detail := task.shortfall(report["int8"], baseline)) is not None:
            title = name.replace("_", " ")
            found.append(f'the model does not beat "{title}"' + (detail and f": {detail}"))
    return found


def saturated(report: Mapping[str, Any]) -> str | None:
    """A line on what went past its int8 format, if anything did."""
    if not (shares := report.get("saturation")):
        return None
    worst = sorted(shares, key=lambda name: -shares[name])
    listed = ", ".join(f"{name} at {shares[name]:.1%}" for name in worst[:4])
    more = f" and {len(worst) - 4} more" * (len(worst) > 4)
    remedy = "if these readings are normal, calibrate on them"
    return f"int8 saturates: {listed} of the steps{more}; {remedy}"


def over_budget(model: Model) -> str | None:
    """A warning, if no remedy brought int8 close enough to float."""
    record = model.training.quantization
    if not record or record["loss"] <= record["budget"]:
        return None
    if model.network.imported:
        return (
            f"int8 strays from float by up to {record['loss']:.2%}, over the budget of "
            f"{record['budget']:.2%}, and no remedy was enough; check `compare`, or export with "
            "--precision float32"
        )
    return (
        f"int8 loses {record['loss']:.2%} against float even with {record['method']}, over the "
        f"budget of {record['budget']:.2%}; check `compare`, or export with --precision float32"
    )


def learnt_nothing(model: Model) -> str | None:
    if (model.training.over_last or 0) < _NO_BETTER:
        return None
    return 'the model learnt nothing: on the validation part it is no better than "same as last"'


def warnings_about(model: Model) -> list[str]:
    results = model.training.results
    return list(
        filter(
            None,
            [
                over_budget(model),
                learnt_nothing(model),
                *(shortcomings(results) if results else ()),
            ],
        )
    )
