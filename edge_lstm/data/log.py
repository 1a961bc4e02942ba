"""A whole log in memory, oldest row first, whatever form it came in."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data import frames, names, sequences
from edge_lstm.data.cells import Kind
from edge_lstm.data.columns import ColumnReader, Records, Request
from edge_lstm.data.documents import document_lines, is_document
from edge_lstm.data.lines import file_lines
from edge_lstm.data.long_form import pivoted
from edge_lstm.data.text import HEAD_LINES, TextReader
from firmware_ref import EdgeLstmError

PARQUET_SUFFIXES, EXCEL_SUFFIXES = (".parquet", ".pq"), (".xlsx", ".xlsm")
_MOST_SUMMARIES = 10  # rows


@dataclass(frozen=True)
class Log:
    names: tuple[str, ...]
    records: Records
    notes: tuple[str, ...] = ()  # what was understood, for the user to check
    text_names: tuple[str | None, ...] = ()  # None where a pattern matched no column
    guessed_unit: str | None = None  # of elapsed time, if its title names none

    def only(self, rows: Any) -> Log:
        return replace(self, records=self.records[rows])


def read_log(data: Any, request: Request) -> Log:
    if sequences.are_sequences(data):
        titles, records = sequences.read_sequences(data, request)
        return Log(titles, records, (), ("label", "sequence"))
    columns, records, notes = _read(data, request)
    if not len(records):
        raise EdgeLstmError("the data has no rows")
    titles, left_out = columns.names, {"counters or labels": columns.skipped}
    guess = columns.clock.counts.unit if columns.clock.counts.is_guess else None
    if records.seconds is not None:
        unit = f", in {guess}" if guess else ""
        notes.append(
            f"time from {' and '.join(repr(columns.layout.names[k]) for k in columns.time)}{unit}"
        )
        untimed = int(np.argmin(np.isnan(records.seconds[::-1])))
        if 0 < untimed <= _MOST_SUMMARIES and not np.isnan(records.seconds[:-untimed]).any():
            records = records[:-untimed]
            notes.append(f"passed over {untimed} last row(s) without a time")
    for column, unit in columns.numbers.units.items():
        notes += [f"{columns.layout.names[column]!r} is in {unit}"] * (column in columns.values)
    if columns.sensor is not None:
        titles, records, left_out["text"] = pivoted(records, columns)
        notes.append(f"long form, with rows at the times of {titles[0]!r}")
        left_out["no part of the long form"] = columns.unused(Kind.NUMBER)
    elif not request.columns:
        titles, records, left_out["text or empty"] = _only_readings(records, columns)
    if newest_first(records):
        records = records[::-1]
        notes.append("newest row first, so read from the end")
    if not request.columns:
        notes += [
            f"left out as {why}: {names.listed(which)}" for why, which in left_out.items() if which
        ]
    text_names = tuple(None if k is None else columns.layout.names[k] for k in columns.texts)
    return Log(titles, records, tuple(notes), text_names, guess)


def newest_first(records: Records) -> bool:
    if records.seconds is None:
        return False
    steps = np.diff(records.seconds)
    return bool((steps < 0).sum() > max(2 * (steps > 0).sum(), 2))


def needs_reading_whole(path: Path, request: Request) -> bool:
    """Whether a finished file cannot be taken line by line."""
    if path.suffix.lower() in PARQUET_SUFFIXES + EXCEL_SUFFIXES:
        return True
    if sequences.is_ts_file(path) or is_document(path):
        return True
    lines = next(file_lines(path))[:HEAD_LINES]
    with suppress(EdgeLstmError):  # the stream itself will say what is wrong
        reader = TextReader(request, lambda *_: None, finished=True)
        records = reader.feed(lines, last=True)
        long_form = reader.columns is not None and reader.columns.sensor is not None
        return long_form or (records is not None and newest_first(records))
    return False


def _read(data: Any, request: Request) -> tuple[ColumnReader, Records, list[str]]:
    if not isinstance(data, str | os.PathLike):
        read = frames.read_frame if hasattr(data, "iloc") else frames.read_array
        return *read(data, request), []
    path = Path(data)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return *frames.read_parquet(path, request), []
    blocks: Iterator[list[str]] = file_lines(path)
    if (is_sheet := path.suffix.lower() in EXCEL_SUFFIXES) or is_document(path):
        blocks = frames.sheet_lines(path) if is_sheet else document_lines(path)
        request = replace(request, options=replace(request.options, separator="\t"))
    reader = TextReader(request, finished=True)
    parts = [*map(reader.feed, blocks), reader.feed([], last=True)]
    assert reader.columns is not None
    notes = []
    if reader.passed_over:
        notes.append(f"passed over {reader.passed_over:,} line(s) that hold no reading")
    if reader.unread_fields and not request.columns:
        notes.append(f"left out as rare or late: {names.listed(reader.unread_fields)}")
    return reader.columns, Records.joined([part for part in parts if part is not None]), notes


def _only_readings(
    records: Records, columns: ColumnReader
) -> tuple[tuple[str, ...], Records, list[str]]:
    """Without the columns that began empty and never held numbers; and the names of all such."""
    layout, numbers = columns.layout, np.isfinite(records.values).sum(axis=0)
    keep = [n > columns.text_cells.get(k, -1) for k, n in zip(columns.values, numbers, strict=True)]
    kept = [k for k, chosen in zip(columns.values, keep, strict=True) if chosen]
    if not kept:
        raise EdgeLstmError(f"no column holds readings: {names.listed(layout.names)}")
    unused = set(layout.of_kind(Kind.TEXT, Kind.EMPTY)) - {*kept, *columns.time, *columns.texts}
    titled = [
        k for k in sorted(unused) if layout.kinds[k] is Kind.TEXT or not layout.names[k].isdecimal()
    ]
    records = records if all(keep) else replace(records, values=records.values[:, keep])
    return tuple(layout.names[k] for k in kept), records, [layout.names[k] for k in titled]
