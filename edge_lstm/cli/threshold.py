"""The `threshold` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import edge_lstm
from edge_lstm.cli import options as o
from edge_lstm.cli.output import print_json, print_table
from edge_lstm.cli.reading import Reading
from firmware_ref import EdgeLstmError

Budget = Annotated[
    str | None,
    Option(
        metavar="N/SPAN",
        help="For anomaly: the tolerated false episodes, such as 1/week or 1/5000steps.",
    ),
]
_COLUMNS = {
    "threshold": ("threshold", "{:.4f}"),
    "budget": ("budget", "{}"),
    "false_episodes": ("false episodes", "{:,}"),
    "false_episode_rate": ("that is", "{}"),
    "alarm_rate": ("rows alarmed", "{:.1%}"),
    "events_found": ("faults found", "{:.0%}"),
    "detection_delay": ("delay in rows", "{:,.1f}"),
}


def threshold(
    model: o.ModelFile,
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="Show what other thresholds do on this log.")
    ] = None,
    budget: Budget = None,
    false_alarm_rate: Annotated[
        float | None,
        Option(parser=o.fraction, metavar="RATE", help="A share of normal rows, such as 0.1%."),
    ] = None,
    score: Annotated[
        float | None, Option(help="Alarm above this score. 0.25 is the edge of the normal range.")
    ] = None,
    labels: Annotated[
        str | None,
        Option(metavar="COL|FILE", help="The column that marks faults, or a file of windows."),
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="[default: MODEL itself]")] = None,
    as_json: o.AsJson = False,
    *,
    read: Reading,
) -> None:
    """Move a detector's threshold without retraining, or see what moving it would do."""
    from edge_lstm.tasks.anomaly.task import TASK
    from edge_lstm.tasks.anomaly.threshold import detector_of
    from edge_lstm.tasks.anomaly.trade_off import trade_off

    detector = edge_lstm.load(model)
    detector_of(detector.network)  # refuses any other model before DATA is read
    moving = any(choice is not None for choice in (budget, false_alarm_rate, score, output))
    if data is None and (labels or not moving):
        raise EdgeLstmError("give DATA to see the trade-off, or --budget to move the threshold")
    if moving:
        detector = detector.with_threshold(score, budget=budget, false_alarm_rate=false_alarm_rate)
    rows = trade_off(detector, TASK.read_scoring(detector, data, read, labels)) if data else []
    if moving:
        detector.save(output or model)
    level = detector_of(detector.network).threshold
    if as_json:
        print_json({"threshold": level, "trade_off": rows})
        return
    if rows:
        _print_trade_off(rows)
    if moving:
        print(f"wrote {output or model}: it alarms above {level:.4f}")


def _print_trade_off(rows: list[dict[str, Any]]) -> None:
    shown = {key: column for key, column in _COLUMNS.items() if key in rows[0]}
    body = (
        ["now" * row["current"]]
        + ["-" if row[key] is None else form.format(row[key]) for key, (_, form) in shown.items()]
        for row in rows
    )
    print_table([["", *(title for title, _ in shown.values())], *body])
