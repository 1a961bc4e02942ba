"""The `threshold` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

import edge_lstm
from edge_lstm.cli import options as o


def threshold(
    model: o.ModelFile,
    false_alarm_rate: Annotated[
        float | None, Option(parser=o.fraction, metavar="RATE", help="Such as 0.1%.")
    ] = None,
    score: Annotated[
        float | None, Option(help="Alarm above this score. At 0.5, only new records alarm.")
    ] = None,
    output: Annotated[Path | None, Option("-o", "--output", help="[default: MODEL itself]")] = None,
) -> None:
    """Move a detector's threshold, without retraining."""
    moved = edge_lstm.load(model).with_threshold(score, false_alarm_rate=false_alarm_rate)
    moved.save(output or model)
    print(f"wrote {output or model}: it alarms above {edge_lstm.inspect(moved)['threshold']:.4f}")
