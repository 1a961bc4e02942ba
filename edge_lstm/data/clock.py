"""Time stamps to seconds."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np

from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_EPOCH = datetime(1970, 1, 1)
_DOTTED_CLOCK = re.compile(r"(?<= )(\d\d?)\.(\d\d)\.(\d\d)$")
_DURATION = re.compile(r"(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_NUMERIC_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{2,4}\b")
_DATE_THEN_CLOCK = re.compile(r"(\S+),? +(\d\d?:.*)")


def _seconds(moment: datetime) -> float:
    return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()


@lru_cache(maxsize=1 << 12)
def _parsed(text: str, day_first: bool) -> float:
    parser = optional_module("dateutil.parser", "reading such dates", "python-dateutil")

    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        return _seconds(parser.parse(text, default=_EPOCH, dayfirst=day_first))
    return np.nan


def _duration(text: str) -> float | None:
    if found := _DURATION.fullmatch(text):
        return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3] or 0)
    return None


def _stamp(text: str, day_first: bool) -> float:
    text = _DOTTED_CLOCK.sub(r"\1:\2:\3", text.strip())
    with suppress(ValueError):
        return _seconds(datetime.fromisoformat(text))
    day_first = day_first and bool(_NUMERIC_DATE.match(text))
    # Dates repeat from row to row, so parsing the halves apart makes a long log quick.
    if halves := _DATE_THEN_CLOCK.fullmatch(text):
        clock = _duration(halves[2])
        return _parsed(halves[1], day_first) + (
            _parsed(halves[2], False) if clock is None else clock
        )
    duration = _duration(text)
    return _parsed(text, day_first) if duration is None else duration


def stamps(texts: Sequence[str], day_first: bool) -> Array:
    """Seconds since 1970, NaN where unreadable. A time without an offset counts as UTC."""
    try:
        return np.array([_seconds(datetime.fromisoformat(text)) for text in texts], np.float64)
    except ValueError:
        return np.array([_stamp(text, day_first) for text in texts], np.float64)


def proved_order(texts: Sequence[str]) -> bool | None:
    """Whether the day comes first, if some date has a field that cannot be a month."""
    for date in dict.fromkeys(text.strip()[:10] for text in texts):
        if (found := _NUMERIC_DATE.match(date)) and max(int(found[1]), int(found[2])) > 12:
            return int(found[1]) > 12
    return None


class Clock:
    """Reads one log's stamps, block by block, until they show whether the day comes first."""

    def __init__(self, day_first: bool | None) -> None:
        self.day_first = day_first
        self._previous: list[str] = []
        self._offset = 0.0
        self._guess = True

    def read(self, texts: Sequence[str]) -> Array:
        if not texts or self.day_first is not None or not _NUMERIC_DATE.match(texts[0].strip()):
            return stamps(texts, bool(self.day_first)) + self._offset
        texts, carried = [*self._previous, *texts], len(self._previous)
        self.day_first = proved_order(texts)
        guess = self._steadier(texts) if self.day_first is None else self.day_first
        seconds = stamps(texts, guess)
        if carried and guess != self._guess:  # keep the steps true across a change of mind
            self._offset += _stamp(texts[0], self._guess) - seconds[0]
        self._guess = guess
        self._previous = [texts[k] for k in np.flatnonzero(~np.isnan(seconds))[-1:]]
        return np.asarray(seconds[carried:] + self._offset)

    def _steadier(self, texts: Sequence[str]) -> bool:
        """The order under which the log has fewer breaks, or failing that, the shorter span."""
        steps = {order: np.abs(np.diff(stamps(texts, order))) for order in (True, False)}
        if np.array_equal(steps[True], steps[False], equal_nan=True):
            return self._guess
        breaks = {order: int((s > 1.5 * np.nanmedian(s)).sum()) for order, s in steps.items()}
        if breaks[True] == breaks[False] > 0 and min(map(np.nanmax, steps.values())) > 2 * 86400:
            raise EdgeLstmError(
                f"dates such as {texts[0].strip()!r} could have the day or the month first; "
                "say which with --day-first or --month-first"
            )
        return min(steps, key=lambda order: (breaks[order], np.nansum(steps[order])))


def epoch_unit(number: float) -> float | None:
    """Seconds per unit, if the number is a date from 1995 to 2100 in s, ms, µs or ns."""
    return next((u for u in (1, 1e-3, 1e-6, 1e-9) if 8e8 < number * u < 4.1e9), None)
