"""Which columns are time, which are readings, and turning their cells into records."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.cells import MISSING, Column, Kind, NumberReader
from edge_lstm.data.clock import Clock, epoch_unit
from edge_lstm.data.layout import Layout
from edge_lstm.data.markers import is_marker
from edge_lstm.data.options import ReadOptions
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_SAMPLE_ROWS = 200
_NO_LABEL = ("nan", "n/a", "<na>")


@dataclass(frozen=True)
class Request:
    """What a command wants from a table."""

    columns: tuple[str, ...] = ()  # none for every column of readings
    # Labels and keys, kept as text. A pattern stands for the column that it matches, if any.
    texts: tuple[str | re.Pattern[str], ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    keep_stamps: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns + tuple(text for text in self.texts if isinstance(text, str))


@dataclass(frozen=True)
class Records:
    values: Array  # (rows, columns), float64, NaN where missing
    seconds: Array | None = None
    stamps: Array | None = None  # the time as it was written
    texts: tuple[Array, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> Records:
        seconds, stamps = (None if a is None else a[rows] for a in (self.seconds, self.stamps))
        return Records(self.values[rows], seconds, stamps, tuple(t[rows] for t in self.texts))

    @staticmethod
    def joined(parts: Sequence[Records]) -> Records:
        def join(arrays: Sequence[Array | None]) -> Array | None:
            present = [array for array in arrays if array is not None]
            return np.concatenate(present) if present else None

        return Records(
            np.concatenate([part.values for part in parts]),
            join([part.seconds for part in parts]),
            join([part.stamps for part in parts]),
            tuple(map(np.concatenate, zip(*(part.texts for part in parts), strict=True))),
        )


def as_labels(cells: Column) -> Array:
    """Text in which 1, 1.0 and "1" are the same label, and any word for "missing" is empty."""
    known = {
        cell: re.sub(r"(?<=\d)\.0+$", "", str(cell).strip()) for cell in set(cells) if cell == cell
    }
    known = {cell: "" if text.lower() in _NO_LABEL else text for cell, text in known.items()}
    return np.array([known.get(cell, "") for cell in cells], object)


class ColumnReader:
    """`sample` gives the first cells of a column."""

    def __init__(
        self, layout: Layout, sample: Callable[[int], Column], request: Request, separator: str = ""
    ) -> None:
        self.layout, self.request, self._sample = layout, request, sample
        options = request.options
        numeric = [sample(k)[:_SAMPLE_ROWS] for k in self._of_kind(Kind.NUMBER)]
        texts = chain(*(cells for cells in numeric if not isinstance(cells, np.ndarray)))
        self._numbers = NumberReader(options.decimal, texts, usual="," if separator == ";" else "")
        self._clock = Clock(options.day_first)
        self._unit: float | None = None  # seconds per count, where time is a number
        self.skipped: list[str] = []

        self.texts = [self._text_column(wanted) for wanted in request.texts]
        self.time = self._time_columns()
        self.sensor = self._sensor_column()
        self.values = self._value_columns()
        if self.sensor is not None:
            self.texts.append(self.sensor)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.layout.names[k] for k in self.values)

    def _text_column(self, wanted: str | re.Pattern[str]) -> int | None:
        if isinstance(wanted, str):
            return names.position_of(wanted, self.layout.names)
        titles = enumerate(self.layout.names)
        return next(
            (k for k, t in titles if wanted.fullmatch(t) and t not in self.request.columns), None
        )

    def _of_kind(self, *kinds: Kind) -> list[int]:
        return [k for k, kind in enumerate(self.layout.kinds) if kind in kinds]

    def _sampled(self, column: int) -> Array:
        numbers = self._numbers.read(self._sample(column)[:_SAMPLE_ROWS])[0]
        return np.asarray(numbers[np.isfinite(numbers)])

    def _time_columns(self) -> list[int]:
        titles, chosen = self.layout.names, self.request.options.time
        if chosen and chosen.lower() == "none":
            return []
        dates, clocks = self._of_kind(Kind.DATE), self._of_kind(Kind.CLOCK)
        if chosen:
            found = [names.position_of(chosen, titles)]
        else:
            found = (
                dates or clocks or list(filter(self._counts_time, self._of_kind(Kind.NUMBER)))
            )[:1]
        if found and self.layout.kinds[found[0]] is Kind.NUMBER:
            first = self._sampled(found[0])[:1].sum()
            millis = {"ms", "(ms)", "[ms]", "millis"} & set(names.folded(titles[found[0]]).split())
            self._unit = epoch_unit(first) or (1e-3 if millis else 1.0)
        elif found and not any(":" in str(cell) for cell in self._sample(found[0])[:_SAMPLE_ROWS]):
            found += [k for k in clocks if k not in found][:1]
        return found

    def _counts_time(self, column: int) -> bool:
        title, numbers = self.layout.names[column], self._sampled(column)
        asked = any(names.matches(name, [title]) for name in self.request.columns)
        if asked or column in self.texts or not len(numbers):
            return False
        steps = np.diff(numbers)
        steady = max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.9 * len(steps)
        if self.layout.has_header:
            named = bool(names.TIME.search(title)) or (title == "t" and column == 0)
            return named and (steady or bool(self.request.texts))
        spare = len(self._of_kind(Kind.NUMBER)) > max(len(self.request.columns), 1)
        return spare and steady and epoch_unit(numbers[0]) is not None

    def _sensor_column(self) -> int | None:
        """In long form, the column that says whose reading a row holds."""
        titles = self.layout.names
        for column in self._of_kind(Kind.TEXT):
            if column in self.texts or not names.SENSOR.fullmatch(titles[column]):
                continue
            readings = [k for k in self._of_kind(Kind.NUMBER) if k not in [*self.time, *self.texts]]
            if self.time and len(readings) == 1:
                return column
            if len(set(self._sample(column))) > 1:
                raise EdgeLstmError(
                    f"the column {titles[column]!r} names several sensors whose rows are mixed; "
                    f"keep them apart with --group-by (train) or --key (stream)"
                )
        return None

    def _value_columns(self) -> list[int]:
        titles, wanted = self.layout.names, self.request.columns
        spare = [k for k in self._of_kind(Kind.NUMBER) if k not in [*self.time, *self.texts]]
        if self.sensor is not None:
            return spare
        if not wanted:
            self.skipped = [titles[k] for k in spare if self._is_bookkeeping(k)]
            return [k for k in spare if titles[k] not in self.skipped]
        if self.layout.has_header:
            return [names.position_of(name, titles) for name in wanted]
        if all(name.isdecimal() and int(name) <= len(titles) for name in wanted):
            return [names.position_of(name, titles) for name in wanted]
        spare = [
            k for k in self._of_kind(Kind.NUMBER, Kind.EMPTY) if k not in [*self.time, *self.texts]
        ]
        if len(spare) != len(wanted):
            raise EdgeLstmError(
                f"expected {len(wanted)} reading(s) per row, for {names.listed(wanted)}, but the "
                f"data has {len(spare)} and no header; without one, a column's name is its position"
            )
        return spare

    def _is_bookkeeping(self, column: int) -> bool:
        title, numbers = self.layout.names[column], self._sampled(column)
        counts = len(numbers) > 2 and np.mean(np.abs(np.diff(numbers)) == 1) > 0.95
        counts = counts and np.ptp(numbers) > 0.9 * len(numbers)
        return bool(counts or names.COUNTER.fullmatch(title) or names.LABEL.fullmatch(title))

    def read(self, column: Callable[[int], Column]) -> tuple[Records, dict[int, str]]:
        """The records, and what is wrong with each row that has a fault."""
        faults: dict[int, str] = {}

        def numbers(position: int) -> Array:
            cells = column(position)
            parsed, unreadable = self._numbers.read(cells)
            title = self.layout.names[position]
            faults.update(
                {k: f"{cells[k][:40]!r} in {title!r} is not a number" for k in unreadable}
            )
            return parsed

        if not self.values:
            raise EdgeLstmError(f"no column holds readings: {names.listed(self.layout.names)}")
        values = np.stack([numbers(k) for k in self.values], axis=1)
        if self.request.options.missing is not None:
            values[is_marker(values, np.array([self.request.options.missing], np.float32))] = np.nan
        texts = (as_labels([""] * len(values) if k is None else column(k)) for k in self.texts)
        records = Records(values, texts=tuple(texts))
        if not self.time:
            return records, faults

        cells = column(self.time[0])
        if len(self.time) == 2:
            cells = [
                f"{d.strip()} {t.strip()}" for d, t in zip(cells, column(self.time[1]), strict=True)
            ]
        if self._unit or isinstance(cells, np.ndarray):
            seconds = numbers(self.time[0]) * (self._unit or 1)
        else:
            seconds = self._clock.read(cells)
            for k in np.flatnonzero(np.isnan(seconds)).tolist():
                if cells[k].strip().lower() not in MISSING:
                    faults[k] = f"{cells[k][:40]!r} is not a time"
        stamps = np.array(cells, object) if self.request.keep_stamps else None
        return replace(records, seconds=seconds, stamps=stamps), faults
