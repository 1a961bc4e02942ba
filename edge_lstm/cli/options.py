"""Options that several commands share, so that each has one name and one meaning."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from edge_lstm.tasks import TASKS
from firmware_ref.file_kinds import check_replaceable


def fraction(text: str) -> float:
    """0.005 or 0.5%."""
    try:
        return float(str(text).removesuffix("%")) / (100 if str(text).endswith("%") else 1)
    except ValueError:
        raise BadParameter(f"{text!r} is not a fraction, such as 0.01 or 1%") from None


def byte_count(text: str) -> int:
    if not (found := re.fullmatch(r"(\d+\.?\d*) ?([km]?)i?b?", text.lower())):
        raise BadParameter(f"{text!r} is not a size, such as 6000 or 16k")
    return int(float(found[1]) * 1024 ** " km".index(found[2] or " "))


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, re.split("[,/]", text)))
    except ValueError:
        raise BadParameter(f"{text!r} is not a list of numbers, such as 70,10,20") from None


ModelFile = Annotated[Path, Argument(metavar="MODEL", help="An .elstm file.")]
Data = Annotated[
    Path, Argument(metavar="DATA", help="A log: CSV or similar text, gzip, Parquet, xlsx or .ts.")
]
OwnData = Annotated[
    Path | None, Option("--data", metavar="DATA", help="Use these readings, not built-in ones.")
]
Output = Annotated[
    Path | None,
    Option(
        "-o",
        "--output",
        help="The model file; for a fleet, a folder. [default: named after the input]",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Precision = Annotated[str, Option(help="int8 or float32.")]
Board = Annotated[str | None, Option(help="One of `edge-lstm boards`.")]

TASK_CHOICES = f"{', '.join(TASKS[:-1])} or {TASKS[-1]}."
Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="COL",
        help="A column to predict, watch or estimate; repeat for more. For classify, the labels.",
    ),
]
Inputs = Annotated[
    list[str] | None, Option("--inputs", metavar="COL", help="A column to read; repeat for more.")
]
FalseAlarmRate = Annotated[
    float,
    Option(
        parser=fraction,
        metavar="RATE",
        help="For anomaly: the tolerated share of normal rows that alarm.",
    ),
]
MaxLoss = Annotated[
    float,
    Option(parser=fraction, metavar="LOSS", help="The accuracy that int8 may lose against float."),
]


def model_path(output: Path | None, stem: str) -> Path:
    check_replaceable(path := output or Path(f"{stem}.elstm"), "model")
    return path
