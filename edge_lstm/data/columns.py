"""Which columns are time, which are readings, and turning their cells into records."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.cells import Column, Kind, NumberReader
from edge_lstm.data.layout import Layout
from edge_lstm.data.markers import is_marker
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.time_columns import TimeColumns
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

SAMPLE_ROWS = 1000
_GLANCE = 200  # rows
_FEWEST_TO_TELL = 8  # rows, to judge a column by its values
_MOST_KEYS = 100_000
_NO_LABEL = ("nan", "n/a", "<na>")


@dataclass(frozen=True)
class Request:
    """What a command wants from a table."""

    columns: tuple[str, ...] = ()  # none for every column of readings
    # Labels and keys, kept as text. A pattern stands for the column that it matches, if any.
    texts: tuple[str | re.Pattern[str], ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    keep_stamps: bool = False
    keys: tuple[str, ...] = ()  # those of `texts` that stay as written, so that 1 is not 1.0
    keep: tuple[str, ...] = ()  # with no `columns`: readings, even if they look like counters
    optional: tuple[str, ...] = ()  # those of `columns` that are missing readings if absent
    from_device: bool = False  # then one unknown word above the numbers is a greeting, not a title

    @property
    def names(self) -> tuple[str, ...]:
        return self.columns + tuple(text for text in self.texts if isinstance(text, str))


@dataclass(frozen=True)
class Records:
    values: Array  # (rows, columns), float64, NaN where missing
    seconds: Array | None = None
    stamps: Array | None = None  # the time as it was written
    texts: tuple[Array, ...] = ()
    offsets: Array | None = None  # of the seconds, as in `firmware_ref.wall_clock`

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> Records:
        times = self.seconds, self.stamps, self.offsets
        seconds, stamps, offsets = (None if a is None else a[rows] for a in times)
        texts = tuple(t[rows] for t in self.texts)
        return Records(self.values[rows], seconds, stamps, texts, offsets)

    @staticmethod
    def joined(parts: Sequence[Records]) -> Records:
        def join(arrays: Sequence[Array | None], blank: Array) -> Array | None:
            if all(array is None for array in arrays):
                return None
            pairs = zip(arrays, parts, strict=True)
            return np.concatenate([blank.repeat(len(p)) if a is None else a for a, p in pairs])

        return Records(
            np.concatenate([part.values for part in parts]),
            join([part.seconds for part in parts], np.array([np.nan])),
            join([part.stamps for part in parts], np.array([""], object)),
            tuple(map(np.concatenate, zip(*(part.texts for part in parts), strict=True))),
            join([part.offsets for part in parts], np.array([np.nan])),
        )


@dataclass(frozen=True)
class Block:
    """What some lines hold. Lines count from the block's first."""

    records: Records
    lines: Array  # of each record
    faults: dict[int, str]
    foreign: Collection[int] = ()  # faulty lines that are about something else, and not garbled

    @classmethod
    def of(
        cls, records: Records, lines: Array, faults: dict[int, str], skipped: Collection[int] = ()
    ) -> Block:
        """Without the records of lines that are faulty or skipped."""
        if faults or skipped:
            kept = ~np.isin(lines, [*faults, *skipped])
            records, lines = records[kept], lines[kept]
        return cls(records, lines, {k: faults[k] for k in faults if k not in skipped})


def as_labels(cells: Column) -> Array:
    """Text in which 1, 1.0 and "1" are the same label, and any word for "missing" is empty."""
    known = {
        cell: re.sub(r"(?<=\d)\.0+$", "", str(cell).strip()) for cell in set(cells) if cell == cell
    }
    known = {cell: "" if text.lower() in _NO_LABEL else text for cell, text in known.items()}
    return np.array([known.get(cell, "") for cell in cells], object)


def _absent_columns(layout: Layout, request: Request) -> dict[int, str]:
    """The optional columns that a table lacks, by their place among those asked for."""
    optional = {k: name for k, name in enumerate(request.columns) if name in request.optional}
    if not layout.has_header:
        return (
            optional if len(layout.of_kind(Kind.NUMBER, Kind.EMPTY)) < len(request.columns) else {}
        )
    titles = layout.names
    if not all(names.matches(n, titles) for n in request.columns if n not in request.optional):
        return {}  # it may be in long form
    return {k: name for k, name in optional.items() if not names.matches(name, titles)}


class ColumnReader:
    """`sample` gives the first cells of a column."""

    def __init__(self, layout: Layout, sample: Callable[[int], Column], request: Request) -> None:
        self._absent = _absent_columns(layout, request)
        present = tuple(name for name in request.columns if name not in self._absent.values())
        request = replace(request, columns=present)
        self.layout, self.request, self._sample = layout, request, sample
        numeric = [sample(k)[:_GLANCE] for k in layout.of_kind(Kind.NUMBER)]
        texts = chain(*(cells for cells in numeric if not isinstance(cells, np.ndarray)))
        usual = "," if layout.dialect.separator == ";" else ""
        self.numbers = NumberReader(request.options.decimal, texts, usual)

        self.texts = [self._text_column(wanted) for wanted in request.texts]
        asked = [
            k for n in (*request.columns, *request.keep) for k in names.matches(n, layout.names)
        ]
        self.clock = TimeColumns(
            layout,
            sample,
            self.numbers,
            request.options,
            taken={
                *(asked if layout.has_header else ()),
                *(k for k in self.texts if k is not None),
            },
            spare_numbers=max(len(numeric) - max(len(request.columns), 1), 0),
            grouped=any(k is not None for k in self.texts),
        )
        self.time = list(self.clock.parts.values())
        self.skipped: list[str] = []  # counters and labels
        self.text_cells: dict[int, int] = {}  # how many, in each column that may hold some
        self._owners: dict[tuple[str, ...], str] = {}
        self._device = self._device_column()
        self.sensor: int | None = (
            None  # in long form, the column that says whose reading a row holds
        )
        self.tags: list[int] = []  # in long form, further columns that may tell sensors apart
        self.values = self._long_form() or self._value_columns()

    @property
    def names(self) -> tuple[str, ...]:
        titles = [self.layout.names[k] for k in self.values]
        for position, name in self._absent.items():
            titles.insert(position, name)
        return tuple(titles)

    def unused(self, *kinds: Kind) -> list[str]:
        return [self.layout.names[k] for k in self._spare(*kinds) if k not in self.values]

    def _text_column(self, wanted: str | re.Pattern[str]) -> int | None:
        if isinstance(wanted, str):
            return names.position_of(wanted, self.layout.names)
        for column, title in enumerate(self.layout.names):
            if not wanted.fullmatch(title) or title in (*self.request.columns, *self.request.keep):
                continue
            cells = self._sample(column)
            if len(cells) < _FEWEST_TO_TELL:
                # With too little to go by, `id` is an id only to a model that was trained with it.
                doubtful = (
                    names.COUNTER.fullmatch(title) and wanted.pattern.lower() != title.lower()
                )
                if not doubtful or len(set(cells)) < len(cells):
                    return column
            elif len(set(cells)) < 0.9 * len(cells) and not self._counts_rows(column):
                return column
        return None

    def _counts_rows(self, column: int) -> bool:
        """It may start again, as at each recording or at 256."""
        numbers = self.numbers.read(self._sample(column), column)[0]
        steps = np.diff(numbers[np.isfinite(numbers)])
        newest_first = Kind.DATE in self.layout.kinds and (steps == -1).sum() > (steps == 1).sum()
        return len(steps) > 1 and bool(np.mean(steps == (-1 if newest_first else 1)) > 0.9)

    def _spare(self, *kinds: Kind) -> list[int]:
        return [k for k in self.layout.of_kind(*kinds) if k not in [*self.time, *self.texts]]

    def _device_column(self) -> int | None:
        """A column that says which sensor a row is from: by its title, or by what it does."""
        titles, spare = self.layout.names, self._spare(Kind.TEXT)
        titled = [k for k in spare if names.SENSOR.fullmatch(titles[k])]
        if titled:
            return max(titled, key=lambda k: (titles[k] == "_field", len(set(self._sample(k))) > 1))
        if not self.time or any(k is not None for k in self.texts):
            return None
        times = list(zip(*map(self._sample, self.time), strict=True))
        if len(times) < _FEWEST_TO_TELL or len(set(times)) > 0.6 * len(times):
            return None
        spare += [k for k in self._spare(Kind.NUMBER) if names.SENSOR.fullmatch(titles[k])]
        for column in spare:
            cells = self._sample(column)
            distinct = len(set(zip(times, cells, strict=True)))
            if distinct > 0.99 * len(times) and len(set(cells)) * 2 < len(cells):
                return column
        return None

    def _long_form(self) -> list[int]:
        """The one column of readings, if each row names the sensor that it is from."""
        titles, wanted = self.layout.names, self.request.columns
        if self._device is None or not self.time:
            return []
        if wanted and all(names.matches(name, titles) for name in wanted):
            return []
        spare = [k for k in self._spare(*Kind) if k != self._device]
        values = [k for k in spare if names.VALUE.fullmatch(titles[k])]
        numbers = [k for k in spare if self.layout.kinds[k] is Kind.NUMBER]
        values = [k for k in values if k in numbers or not numbers][:1] or numbers
        if len(values) != 1:
            return []
        self.sensor, self._device = self._device, None
        self.tags = [k for k in self._spare(Kind.TEXT) if k not in (self.sensor, *values)]
        self.text_cells = {values[0]: 0}  # the state of a thermostat, say
        return values

    def _value_columns(self) -> list[int]:
        titles, wanted = self.layout.names, self.request.columns
        spare = [k for k in self._spare(Kind.NUMBER, Kind.EMPTY) if k != self._device]
        if not wanted:
            kept = {k for name in self.request.keep for k in names.matches(name, titles)}
            skipped = [k for k in spare if k not in kept and self._is_bookkeeping(k)]
            self.skipped = [titles[k] for k in skipped]
            # A column that is empty at first may yet turn out to hold readings, or remarks.
            self.text_cells = {k: 0 for k in self._spare(Kind.EMPTY) if k not in kept}
            return sorted({*spare, *kept} - {*skipped})
        if self.layout.has_header:
            return [names.position_of(name, titles) for name in wanted]
        if all(name.isdecimal() and int(name) <= len(titles) for name in wanted):
            return [names.position_of(name, titles) for name in wanted]
        if len(spare) > len(wanted) and spare[-1] == len(titles) - 1:  # a separator ends each row
            spare = spare[:-1] if self.layout.kinds[-1] is Kind.EMPTY else spare
        if len(spare) != len(wanted):
            raise EdgeLstmError(
                f"expected {len(wanted)} reading(s) per row, for {names.listed(wanted)}, but the "
                f"data has {len(spare)} and no header; without one, a column's name is its position"
            )
        return spare

    def _is_bookkeeping(self, column: int) -> bool:
        title = self.layout.names[column]
        if names.COUNTER.fullmatch(title) or names.LABEL.fullmatch(title):
            return True
        cells = self._sample(column)[:_GLANCE]
        return len(set(cells)) > 0.9 * len(cells) and self._counts_rows(column)

    def read(self, column: Callable[[int], Column]) -> tuple[Records, dict[int, str]]:
        """The records, and what is wrong with each row that has a fault."""
        if not self.values:
            raise EdgeLstmError(f"no column holds readings: {names.listed(self.layout.names)}")
        faults: dict[int, str] = {}
        values = np.stack([self._numbers_in(k, column(k), faults) for k in self.values], axis=1)
        for position in self._absent:
            values = np.insert(values, position, np.nan, axis=1)
        if (missing := self.request.options.missing) is not None:
            values[is_marker(values, np.array([missing], np.float32))] = np.nan
        texts = [
            np.full(len(values), "", object)
            if k is None
            else np.array([str(cell).strip() for cell in column(k)], object)
            if wanted in self.request.keys
            else as_labels(column(k))
            for wanted, k in zip(self.request.texts, self.texts, strict=True)
        ]
        records = Records(values, texts=tuple(texts))
        if self.sensor is not None:
            owners = (as_labels(column(k)) for k in (self.sensor, *self.tags))
            records = replace(records, texts=(*texts, *owners))
        if self.time:
            seconds, written, unreadable = self.clock.read(column)
            faults |= {k: f"{written[k][:40]!r} is not a time" for k in unreadable}
            stamps = np.array(written, object) if self.request.keep_stamps else None
            offsets = self.clock.offsets(seconds, written)
            records = replace(records, seconds=seconds, stamps=stamps, offsets=offsets)
        if self._device is not None:
            self._check_devices(column(self._device), texts, faults)
        return records, faults

    def _numbers_in(self, position: int, cells: Column, faults: dict[int, str]) -> Array:
        numbers, unreadable = self.numbers.read(cells, position)
        if position in self.text_cells:
            self.text_cells[position] += len(unreadable)
            return numbers
        title = self.layout.names[position]
        faults |= {k: self.numbers.problem(cells[k], position, title) for k in unreadable}
        return numbers

    def _check_devices(self, cells: Column, texts: Sequence[Array], faults: dict[int, str]) -> None:
        """Rows of several devices must not pass for one stream. A key may keep them apart."""
        assert self._device is not None
        if not texts and set(cells) == {self._owners.get(())}:
            return
        for k, (device, *key) in enumerate(zip(cells, *texts, strict=True)):
            if device != "" and k not in faults and len(self._owners) < _MOST_KEYS:
                first = self._owners.setdefault(tuple(key), device)
                if device != first:
                    faults[k] = (
                        f"the column {self.layout.names[self._device]!r} names several sensors, "
                        f"{first} and {device!s:.40}, whose rows are mixed; keep them apart with "
                        "--group-by (train) or --key (stream)"
                    )
