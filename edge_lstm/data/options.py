"""What a user can say where a file is ambiguous."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    time: str | None = None  # the time column; "none" to treat rows as evenly spaced
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: float | None = None  # the number that the logger writes for "no reading"
    timezone: str | None = None  # where the readings are taken, if their stamps are in UTC
    count_unit: str | None = None  # of elapsed time, as a model was trained; its file sets this
