"""Time that is written as a number: counts, serial dates, and dates and times as bare digits."""

from __future__ import annotations

import re

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.clock import DayCounter
from firmware_ref.ir.graph import Array
from firmware_ref.told import DAY
from firmware_ref.wall_clock import EARLIEST_EPOCH, ELAPSED, NAIVE

UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": float(DAY)}
_SPELLINGS = {
    "ns": "ns|nanos(econds)?",
    "us": "[uμ]s(ec)?|micros(econds)?",
    "ms": "ms(ec)?|millis(econds)?",
    "s": "s|sec(ond)?s?",
    "min": "min(ute)?s?",
    "h": "h|hrs?|hours?",
    "d": "days",
}
_EPOCH_RANGE = EARLIEST_EPOCH, 4.1e9  # seconds: 1995 to 2100
_SERIAL_EPOCH = 25569  # a spreadsheet's number for 1 January 1970
_SERIAL_RANGE = 32874, 55153  # 1990 to 2050


def unit_named(*words: str) -> str | None:
    named = (u for u, ways in _SPELLINGS.items() if any(re.fullmatch(ways, w) for w in words))
    return next(named, None)


def calendar_seconds(year: Array | int, month: Array | int, day: Array | int) -> Array:
    months = np.asarray((year - 1970) * 12 + month - 1, np.float64)
    known = np.abs(months) < 1e5
    first = np.where(known, months, 0).astype("M8[M]").astype("M8[D]").astype(np.float64)
    return np.where(known, (first + day - 1) * DAY, np.nan)


def digit_times(numbers: Array, digits: int) -> Array:
    """Seconds into the day for hh, hhmm or hhmmss; NaN where the number is no such time."""
    full = numbers * 10 ** (6 - digits)
    hour, minute, second = full // 10_000, full // 100 % 100, full % 100
    valid = (full >= 0) & (full <= 240_000) & (minute < 60) & (second < 60)
    return np.where(valid, hour * 3600 + minute * 60 + second, np.nan)


def digit_dates(numbers: Array, digits: int) -> Array:
    """Seconds for yymmdd, or yyyymmdd and any of hhmmss; NaN where the number is no such date."""
    date, time = np.divmod(numbers + 2e7 * (digits == 6), 10 ** max(digits - 8, 0))
    year, month, day = date // 10_000, date // 100 % 100, date % 100
    # Ten digits from 19 on are also a count of seconds since 1970, from 2030.
    valid = (year >= (1990 if digits == 10 else 1850)) & (year <= 2060) & (numbers % 1 == 0)
    valid &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    seconds = calendar_seconds(year, month, day) + digit_times(time, max(digits - 8, 0))
    return np.where(valid, seconds, np.nan)


def date_digits(numbers: Array, title: str) -> int | None:
    """How many digits these numbers have, if they are dates."""
    digits = len(f"{np.median(numbers):.0f}")
    if digits in (8, 10, 12, 14) or (digits == 6 and names.DATE.search(title)):
        return digits if np.isnan(digit_dates(numbers, digits)).mean() < 0.02 else None
    return None


def epoch_seconds(numbers: Array) -> Array:
    """Each number that is a date in s, ms, µs or ns since 1970; NaN for any other."""
    seconds = np.full(len(numbers), np.nan)
    for per_second in (1, 1e3, 1e6, 1e9):
        scaled = numbers / per_second
        np.copyto(seconds, scaled, where=(scaled > _EPOCH_RANGE[0]) & (scaled < _EPOCH_RANGE[1]))
    return seconds


def _breaks(seconds: Array) -> int:
    steps = np.diff(seconds)
    return int((steps != np.median(steps)).sum())


class CountReader:
    """Reads a column of numbers as time. A row has none while its meaning is still open."""

    def __init__(self, title: str, unit: str | None = None, trained_in: str | None = None) -> None:
        words = re.findall(r"[^\W_]+", names.folded(title))
        found = unit_named(*words)
        # A model's period is in the unit that it was trained in. Every release has read "ms".
        self._title, self.unit = title, unit or (found if found == "ms" else trained_in or found)
        self._may_be_epoch = unit is None
        self._date_digits: int | None = None
        self._time_digits: int | None = None
        self._serial_decimals: int | None = None  # of a second, for a spreadsheet's serial dates
        self.is_guess = False
        self._seen: Array = np.zeros(0)
        self._days = DayCounter()

    def read(self, numbers: Array) -> Array:
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)
        known = numbers[~np.isnan(numbers)]
        if len(known) and not self.unit and not len(self._seen):
            self._date_digits = self._date_digits or date_digits(known, self._title)
        if self._date_digits:
            return digit_dates(numbers, self._date_digits)
        # A count of milliseconds that runs on for days must not turn into a date.
        self._may_be_epoch &= not ((known > _EPOCH_RANGE[0] / 2) & (known < _EPOCH_RANGE[0])).any()
        seconds = epoch_seconds(numbers if self._may_be_epoch else numbers * np.nan)
        if self.unit and self.unit != "s":
            seconds[numbers < _EPOCH_RANGE[1] / UNITS[self.unit] / 10] = np.nan
        counts = np.isnan(seconds) & ~np.isnan(numbers)
        if counts.any():
            seconds[counts] = self._counted(numbers[counts])
        return seconds

    def offsets(self, seconds: Array) -> Array:
        """Of what `read` gave. Digits and serial dates are local time, and an epoch is UTC."""
        if self._date_digits or self._time_digits or self._serial_decimals is not None:
            return np.full(len(seconds), NAIVE)
        return np.where(seconds > EARLIEST_EPOCH, 0.0, ELAPSED)

    def _counted(self, numbers: Array) -> Array:
        if not self.unit:
            self._seen = np.append(self._seen[-1:], numbers)
            self._settle(self._seen)
        if self._time_digits:
            return self._days.unwrapped(digit_times(numbers, self._time_digits))
        if self._serial_decimals is not None:
            return np.asarray(np.round((numbers - _SERIAL_EPOCH) * DAY, self._serial_decimals))
        return np.asarray(numbers * (UNITS[self.unit] if self.unit else np.nan))

    def _settle(self, numbers: Array) -> None:
        """What a count without a named unit stands for, from its size and its usual step."""
        steps = np.abs(np.diff(numbers))
        if not steps.any():
            return
        step, self.unit = float(np.median(steps[steps > 0])), "s"
        decimal = any(np.isclose(step * 10**k, (1, 2, 5), 1e-4).any() for k in range(1, 5))
        if _SERIAL_RANGE[0] < np.median(numbers) < _SERIAL_RANGE[1] and (
            names.DATE.search(self._title) or (step < 0.9 and not decimal)
        ):
            self.unit, self._serial_decimals = "d", 0 if step * DAY > 0.8 else 3
            return
        digits = 4 if numbers.max() <= 2400 else 6
        times = DayCounter().unwrapped(digit_times(numbers, digits))
        if not (np.isnan(times) | (numbers % 1 > 0)).any() and _breaks(times) < _breaks(numbers):
            self._time_digits = digits
            return
        self.is_guess = True
        if names.folded(self._title) == "timestamp" and step > 1 and step % 60:
            self.unit = "ms"  # Edge Impulse's convention
