"""Which columns of a table are its clock, and the time of each row."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from enum import Enum, auto

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.cells import Column, Kind, NumberReader, kind_of, pattern_of
from edge_lstm.data.clock import StampReader, time_of_day, written_offsets
from edge_lstm.data.layout import Layout
from edge_lstm.data.numeric_time import (
    UNITS,
    CountReader,
    calendar_seconds,
    date_digits,
    digit_times,
    epoch_seconds,
)
from edge_lstm.data.options import ReadOptions
from firmware_ref.ir.graph import Array
from firmware_ref.wall_clock import ELAPSED, NAIVE, is_unset


class Part(Enum):
    STAMP = auto()  # a date, a time or both; written out or as a number
    CLOCK = auto()  # a time of day beside a date
    DIGITS = auto()  # the same as hh, hhmm or hhmmss
    YEAR = auto()
    MONTH = auto()
    DAY = auto()
    DAY_OF_YEAR = auto()
    MINUTE = auto()
    SECOND = auto()


# The titles of each part, and its largest value.
_FIELDS = {
    Part.YEAR: ("year|yr|yy|yyyy", 2100),
    Part.MONTH: ("month|mon?|mm", 12),
    Part.DAY: ("day|dy|dd", 31),
    Part.DAY_OF_YEAR: ("doy|day of year|jday|julian day", 366),
    Part.DIGITS: (r"(hour|hr|hh|hhmm(ss)?|time|utc|gmt|[a-z]{1,2}st)\b.*", 240_000),
    Part.MINUTE: ("minute|min|mn|mm", 59),
    Part.SECOND: ("second|sec|ss", 60),
}
_COMMON_YEAR = 2001  # for a log that names none


class TimeColumns:
    """`taken` are the columns that are wanted as readings or labels, and `spare_numbers` is how
    many more hold numbers. Where rows are `grouped` by a key, time need not run one way.
    """

    def __init__(
        self,
        layout: Layout,
        sample: Callable[[int], Column],
        numbers: NumberReader,
        options: ReadOptions,
        *,
        taken: Collection[int],
        spare_numbers: int,
        grouped: bool,
    ) -> None:
        self._layout, self._sample, self._numbers = layout, sample, numbers
        self._taken, self._spare_numbers, self._grouped = taken, spare_numbers, grouped
        chosen, unit = options.time, None
        if chosen and chosen.rpartition(":")[2] in UNITS and ":" in chosen:
            chosen, _, unit = chosen.rpartition(":")
        self.parts = {} if chosen and chosen.lower() == "none" else self._parts(chosen)
        title = layout.names[self.parts[Part.STAMP]] if Part.STAMP in self.parts else ""
        self._stamps = StampReader(options.day_first)
        self.counts = CountReader(title, unit, options.count_unit)
        self._digits = 2

    def _sampled(self, column: int) -> Array:
        numbers = self._numbers.read(self._sample(column), column)[0]
        return np.asarray(numbers[np.isfinite(numbers)])

    def _parts(self, chosen: str | None) -> dict[Part, int]:
        stamp = names.position_of(chosen, self._layout.names) if chosen else self._stamp_column()
        if stamp is None:
            return self._calendar_fields()
        return {Part.STAMP: stamp} | (self._beside(stamp) if self._is_date_alone(stamp) else {})

    def _stamp_column(self) -> int | None:
        layout = self._layout
        # An export may repeat the bounds of its query on every row.
        dates = sorted(
            layout.of_kind(Kind.DATE),
            key=lambda k: (len(set(self._sample(k))) < 2, not names.TIME.search(layout.names[k])),
        )
        if dates:
            return dates[0]
        counts = [k for k in layout.of_kind(Kind.NUMBER) if self._counts_time(k)]
        digit_dates = [k for k in counts if date_digits(self._sampled(k), layout.names[k])]
        if not digit_dates and self._calendar_fields():
            return None
        clocks = sorted(
            layout.of_kind(Kind.CLOCK), key=lambda k: not names.DATE.search(layout.names[k])
        )
        return next(
            iter([*digit_dates, *filter(self._is_date_alone, counts), *clocks, *counts]), None
        )

    def _counts_time(self, column: int) -> bool:
        title, numbers = self._layout.names[column], self._sampled(column)
        if column in self._taken or not len(numbers):
            return False
        steps = np.diff(numbers)
        steady = max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.9 * len(steps)
        named = names.TIME.search(title) or names.DATE.search(title)
        if named or (title == "t" and column == 0):
            return bool(steady or self._grouped)
        if not (self._spare_numbers and steady):
            return False
        if self._layout.has_header:  # a meter's count may look like a date, but not for long
            return bool(steps.any() and len(steps) > 30 and date_digits(numbers, title))
        return bool(date_digits(numbers, title) or epoch_seconds(np.median(numbers)[None]) > 0)

    def _is_date_alone(self, column: int) -> bool:
        title, cells = self._layout.names[column], self._sample(column)
        if self._layout.kinds[column] is not Kind.NUMBER:
            return not any(re.search(r":|[ T]\d\d\.?\d\d\.?\d\d", str(cell)) for cell in cells[:20])
        numbers = self._sampled(column)
        whole_days = names.DATE.search(title) and not (numbers % 1).any() and numbers.max() < 1e6
        return bool(len(numbers) and (whole_days or date_digits(numbers, title) == 8))

    def _field(self, part: Part, among: Collection[int]) -> dict[Part, int]:
        titles, largest = _FIELDS[part]
        for column in self._layout.of_kind(Kind.NUMBER):
            if column in among and re.fullmatch(titles, names.folded(self._layout.names[column])):
                numbers = self._sampled(column)
                if len(numbers) and numbers.min() >= 0 and numbers.max() <= largest:
                    return {part: column}
        return {}

    def _calendar_fields(self) -> dict[Part, int]:
        every = range(len(self._layout.names))
        found = self._field(Part.MONTH, every) | self._field(Part.DAY, every)
        if len(found) < 2:
            found = self._field(Part.DAY_OF_YEAR, every)
        if not found:
            return {}
        found = self._field(Part.YEAR, every) | found
        return found | self._beside(max(found.values()))

    def _beside(self, date: int) -> dict[Part, int]:
        """The columns that give the time of day."""
        layout = self._layout
        if clocks := [k for k in layout.of_kind(Kind.CLOCK) if k != date]:
            return {Part.CLOCK: clocks[0]}
        found = self._field(Part.DIGITS, set(range(len(layout.names))) - {date})
        if not layout.has_header and layout.kinds[date : date + 2] == (Kind.NUMBER, Kind.NUMBER):
            cells = self._sample(date + 1)
            padded = {pattern_of(str(cell)) for cell in cells} in ({"1111"}, {"111111"})
            found = {Part.DIGITS: date + 1} if padded and self._spare_numbers > 1 else {}
        if not found:
            return {}
        numbers = self._sampled(hour := found[Part.DIGITS])
        if np.isnan(digit_times(numbers, self._digits_in(self._sample(hour), numbers))).any():
            return {}
        if numbers.max() > 24 and names.folded(layout.names[hour]) == "hr":  # a heart rate
            return {}
        if minute := self._field(Part.MINUTE, [hour + 1]):
            found |= minute | self._field(Part.SECOND, [hour + 2])
        return found

    @staticmethod
    def _digits_in(cells: Column, numbers: Array) -> int:
        """Whether these are hh, hhmm or hhmmss, by their padding or else their size."""
        written = len(str(cells[0]).strip().partition(".")[0]) if len(cells) else 0
        largest = np.nanmax(numbers, initial=0)
        return 6 if written > 4 or largest > 2400 else 4 if written > 2 or largest > 24 else 2

    def read(self, column: Callable[[int], Column]) -> tuple[Array, Column, list[int]]:
        """Each row's seconds and its time as written, and the rows whose time is unreadable."""
        cells = {part: column(k) for part, k in self.parts.items()}
        written = next(iter(cells.values()))
        if len(cells) > 1:
            written = [" ".join(map(_text, row)) for row in zip(*cells.values(), strict=True)]
        if Part.STAMP not in cells:
            field = {part: self._read(part, c) for part, c in cells.items() if part in _FIELDS}
            seconds = calendar_seconds(
                field.get(Part.YEAR, _COMMON_YEAR),
                field.get(Part.MONTH, 1),
                field[Part.DAY if Part.DAY in field else Part.DAY_OF_YEAR],
            )
        elif Part.CLOCK in cells and self._layout.kinds[self.parts[Part.STAMP]] is not Kind.NUMBER:
            del cells[Part.CLOCK]  # read as one, since the order of a date is judged by the steps
            seconds = self._stamps.read(list(written))
        else:
            seconds = self._read_stamps(cells[Part.STAMP])
        if Part.CLOCK in cells:
            seconds = seconds + [time_of_day(cell) for cell in cells[Part.CLOCK]]
        if Part.DIGITS in cells:
            numbers = self._read(Part.DIGITS, cells[Part.DIGITS])
            self._digits = max(self._digits, self._digits_in(cells[Part.DIGITS], numbers))
            seconds = seconds + digit_times(numbers, self._digits)
        for part, length in ((Part.MINUTE, 60), (Part.SECOND, 1)):
            if part in cells:
                seconds = seconds + length * self._read(part, cells[part])
        return seconds, written, self._unreadable(seconds, written)

    def offsets(self, seconds: Array, written: Column) -> Array:
        """Of the times that `read` has just given."""
        kind = self._layout.kinds[self.parts[Part.STAMP]] if Part.STAMP in self.parts else None
        if kind is None or (kind is Kind.NUMBER and len(self.parts) > 1):
            return np.full(len(seconds), NAIVE)
        if kind is Kind.NUMBER:
            return self.counts.offsets(seconds)
        offsets = written_offsets(written)
        if kind in (Kind.DATE, Kind.CLOCK):
            return np.where(is_unset(seconds) & (kind is Kind.DATE), ELAPSED, offsets)
        kinds = np.array([kind_of(pattern_of(cell)) for cell in written], object)
        offsets = np.where(is_unset(seconds) & (kinds == Kind.DATE), ELAPSED, offsets)
        return np.where(kinds == Kind.NUMBER, self.counts.offsets(seconds), offsets)

    def _unreadable(self, seconds: Array, written: Column) -> list[int]:
        excused = [Kind.EMPTY]
        if self._layout.kinds[next(iter(self.parts.values()))] is not Kind.DATE:
            excused.append(Kind.NUMBER)
        return [
            k
            for k in np.flatnonzero(np.isnan(seconds)).tolist()
            if any(kind_of(pattern_of(word)) not in excused for word in str(written[k]).split())
        ]

    def _read(self, part: Part, cells: Column) -> Array:
        return self._numbers.read(cells, self.parts[part])[0]

    def _read_stamps(self, cells: Column) -> Array:
        kind = self._layout.kinds[self.parts[Part.STAMP]]
        if kind in (Kind.DATE, Kind.CLOCK):
            return self._stamps.read(list(cells))
        if kind is Kind.NUMBER:
            return self.counts.read(self._read(Part.STAMP, cells))
        # In messages, one may give a count and the next a date.
        counted = np.array([kind_of(pattern_of(cell)) is Kind.NUMBER for cell in cells], bool)
        texts, seconds = np.array(cells, object), np.empty(len(cells))
        seconds[counted] = self.counts.read(self._read(Part.STAMP, texts[counted].tolist()))
        seconds[~counted] = self._stamps.read(texts[~counted].tolist())
        return seconds


def _text(cell: str | float) -> str:
    return cell.strip() if isinstance(cell, str) else f"{cell:.15g}"
