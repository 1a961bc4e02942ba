"""Spans of time as people write them."""

from __future__ import annotations

import re
from datetime import timedelta

from edge_lstm.data.numeric_time import UNITS, unit_named
from firmware_ref import EdgeLstmError
from firmware_ref.told import DAY, WEEK

_OTHER_UNITS = {"m": 60, "d": DAY, "day": DAY, "w": WEEK, "week": WEEK, "weeks": WEEK}
_PART = re.compile(r"(\d+\.?\d*|\.\d+) ?([^\W\d]+) ?")


def seconds_in(span: str | float | timedelta) -> float:
    """Of text such as `15min`, `6h` or `1h30m`. A bare number is seconds."""
    text = str(span.total_seconds() if isinstance(span, timedelta) else span).strip().lower()
    text, total = text + "s" * text.replace(".", "").isdigit(), 0.0
    for number, word in () if _PART.sub("", text) else _PART.findall(text):
        unit = _OTHER_UNITS.get(word) or UNITS.get(unit_named(word) or "", float("nan"))
        total += float(number) * unit
    if not total > 0:
        raise EdgeLstmError(f"{span!r} is not a span of time, such as 30s, 15min, 6h or 2d")
    return total


def spelt(seconds: float) -> str:
    units = ("day(s)", DAY), ("h", 3600), ("min", 60), ("s", 1)
    unit, size = next((unit, size) for unit, size in units if seconds >= size or size == 1)
    return f"{seconds / size:.3g} {unit}"
