"""Dates and times that are written out, to seconds."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np

from edge_lstm.data.cells import Kind, kind_of
from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.told import DAY
from firmware_ref.wall_clock import NAIVE, seconds_of

_EPOCH = datetime(1970, 1, 1)
_DURATION = re.compile(r"(\d+(?=:)|\d\d?)[:.](\d\d)(?:[:.](\d\d)(?:[.,:](\d+))?)?")
_NUMERIC_DATE = re.compile(r"\s*(\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2})(?!\d)[-,T_ ]*(.*)")
_DATE_THEN_CLOCK = re.compile(r"(\S+),? +(\d\d?[:.]\d\d.*)")
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:[\d:.]+)?")
_OFFSET = re.compile(r"(?:Z|UTC|GMT|(?:UTC|GMT)?([-+])(\d\d):?(\d\d)?)\s*$")
_END_OF_INTERVAL = re.compile(r"/\d{4}-.*")


@lru_cache(maxsize=1 << 12)
def _parsed(text: str) -> float:
    if kind_of(text) in (Kind.NUMBER, Kind.EMPTY):
        return np.nan
    parser = optional_module("dateutil.parser", "reading such dates", "python-dateutil")
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        return seconds_of(parser.parse(text, default=_EPOCH))
    return np.nan


@lru_cache(maxsize=1 << 12)
def time_of_day(text: str) -> float:
    if found := _DURATION.fullmatch(text.strip()):
        return int(found[1]) * 3600 + int(found[2]) * 60 + float(f"{found[3] or 0}.{found[4] or 0}")
    return _parsed(text)


@lru_cache(maxsize=1 << 12)
def _midnight(date: str, order: str) -> float:
    """`order` is that of the fields, such as "dmy"."""
    fields = dict(zip(order, map(int, re.split("[-/.]", date)), strict=True))
    year = fields["y"] if fields["y"] > 99 else (fields["y"] + 30) % 100 + 1970
    try:
        return seconds_of(datetime(year, fields["m"], fields["d"]))
    except ValueError:
        return np.nan


def _stamp(text: str, order: str) -> float:
    if found := _NUMERIC_DATE.match(text):
        return _midnight(found[1], order) + (time_of_day(found[2]) if found[2] else 0)
    text = _END_OF_INTERVAL.sub("", text.strip())
    # Dates repeat from row to row, so parsing the halves apart makes a long log quick.
    if halves := _DATE_THEN_CLOCK.fullmatch(text):
        return _stamp(halves[1], order) + time_of_day(halves[2])
    with suppress(ValueError):
        return seconds_of(datetime.fromisoformat(text))
    return time_of_day(text)


def _stamps(texts: Sequence[str], order: str) -> Array:
    if len(texts) > 100 and _PLAIN_ISO.fullmatch(texts[0]) and len(set(map(len, texts))) == 1:
        with suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
            elapsed = np.array(texts, "M8[us]") - np.datetime64(_EPOCH)
            return np.asarray(elapsed / np.timedelta64(1, "s"))
    try:
        return np.array([seconds_of(datetime.fromisoformat(text)) for text in texts], np.float64)
    except ValueError:
        return np.array([_stamp(text, order) for text in texts], np.float64)


def stamps(texts: Sequence[str], day_first: bool) -> Array:
    """Seconds since 1970, NaN where unreadable. A time without an offset counts as UTC."""
    return _stamps(texts, "dmy" if day_first else "mdy")


def written_offsets(texts: Sequence[Any] | Array) -> Array:
    """Each stamp's seconds ahead of UTC, or `NAIVE`."""
    if all(np.isnan(_offset(str(text))) for text in (*texts[:3], *texts[-3:])):
        return np.full(len(texts), NAIVE)
    return np.array([_offset(text[text.find(":") :]) for text in map(str, texts)])


@lru_cache(maxsize=1 << 12)
def _offset(text: str) -> float:
    found = _OFFSET.search(text)
    if not found or ":" not in text[: found.start()]:  # the end of 2025-03-01 is no offset
        return NAIVE
    sign, hours, minutes = found.groups("0")
    return (-1 if sign == "-" else 1) * (3600.0 * int(hours) + 60 * int(minutes))


def _possible(orders: Sequence[str], texts: Sequence[str]) -> list[str]:
    """Those under which the fewest of the dates are impossible."""
    starts = {text.strip()[:11] for text in texts}
    dates = {found[1] for found in map(_NUMERIC_DATE.match, starts) if found}
    impossible = [np.isnan([_midnight(date, order) for date in dates]).sum() for order in orders]
    return [order for order, n in zip(orders, impossible, strict=True) if n == min(impossible)]


def proved_order(texts: Sequence[str]) -> bool | None:
    """Whether the day comes first, if some date has a field that cannot be a month."""
    orders = _possible(("dmy", "mdy"), texts)
    return orders == ["dmy"] if len(orders) == 1 else None


class DayCounter:
    """Carries times of day that have no date on past midnight."""

    def __init__(self) -> None:
        self._last: list[float] = []

    def unwrapped(self, seconds: Array) -> Array:
        known = ~np.isnan(seconds)
        if known.any() and seconds[known].max() <= DAY:
            days = np.rint(np.diff(seconds[known], prepend=self._last or seconds[known][:1]) / DAY)
            seconds[known] -= DAY * np.cumsum(days)
            self._last = [seconds[known][-1]]
        return seconds


class StampReader:
    """Reads one log's stamps block by block, learning the order of a date's fields as it goes."""

    def __init__(self, day_first: bool | None) -> None:
        self._orders = {True: ["dmy"], False: ["mdy"], None: ["dmy", "mdy", "ymd"]}[day_first]
        self._order = self._orders[0]
        self._previous: list[str] = []
        self._offset = 0.0
        self._days = DayCounter()

    def read(self, texts: Sequence[str]) -> Array:
        dated = next(filter(None, map(_NUMERIC_DATE.match, texts[:20])), None)
        if not dated:
            seconds = _stamps(texts, self._order) + self._offset
            has_date = not any(kind_of(text) is Kind.CLOCK for text in texts[:3])
            return seconds if has_date else self._days.unwrapped(seconds)
        if len(self._orders) == 1:
            return _stamps(texts, self._order) + self._offset
        texts, carried = [*self._previous, *texts], len(self._previous)
        # Without a time of day, 01/02/20 and then 01/02/21 are a year apart.
        self._orders = _possible([o for o in self._orders if o != "ymd" or dated[2]], texts)
        readings = {order: _stamps(texts, order) for order in self._orders}
        order = self._steadiest(readings, dated[0])
        seconds = readings[order]
        if carried and order != self._order:  # keep the steps true across a change of mind
            self._offset += np.nan_to_num(_stamp(texts[0], self._order) - seconds[0])
        self._order = order
        self._previous = [texts[k] for k in np.flatnonzero(~np.isnan(seconds))[-1:]]
        # Several days on end leave no doubt, and from here on one reading will do.
        if np.ptp(np.nan_to_num(seconds, nan=seconds[0])) > 3 * DAY and len(texts) > 100:
            self._orders = [order]
        return np.asarray(seconds[carried:] + self._offset)

    def _steadiest(self, readings: dict[str, Array], example: str) -> str:
        """The order under which the log has the fewest breaks, and then the shortest span."""
        steps = {order: np.abs(np.diff(s[~np.isnan(s)])) for order, s in readings.items()}
        breaks = {o: int((s > 1.5 * np.median(s)).sum()) if len(s) else 0 for o, s in steps.items()}
        best, *others = sorted(steps, key=lambda o: (breaks[o], steps[o].sum(), o != self._order))
        rival = next((order for order in others if "ymd" not in (order, best)), None)
        if (
            rival
            and breaks[rival] == breaks[best] > 0
            and steps[best].max() > 2 * DAY
            and not np.array_equal(steps[best], steps[rival])
        ):
            raise EdgeLstmError(
                f"dates such as {example.strip()!r} could have the day or the month first; "
                "say which with --day-first or --month-first"
            )
        return best
