"""A whole log in memory, oldest row first, whatever form it came in."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data import frames, names, sequences
from edge_lstm.data.columns import ColumnReader, Records, Request
from edge_lstm.data.lines import file_lines
from edge_lstm.data.text import TextReader
from firmware_ref import EdgeLstmError

PARQUET_SUFFIXES, EXCEL_SUFFIXES = (".parquet", ".pq"), (".xlsx", ".xlsm")


@dataclass(frozen=True)
class Log:
    names: tuple[str, ...]
    records: Records
    notes: tuple[str, ...] = ()  # what was understood, for the user to check
    text_names: tuple[str | None, ...] = ()  # None where a pattern matched no column

    def only(self, rows: Any) -> Log:
        return replace(self, records=self.records[rows])


def read_log(data: Any, request: Request) -> Log:
    if sequences.are_sequences(data):
        titles, records = sequences.read_sequences(data, request)
        return Log(titles, records, (), ("label", "sequence"))
    columns, records = _read(data, request)
    if not len(records):
        raise EdgeLstmError("the data has no rows")
    notes, titles = [], columns.names
    if (above := columns.layout.first_row - columns.layout.has_header) > 0:
        notes.append(f"passed over {above:,} other line(s) above the first row of data")
    if columns.time:
        notes.append(
            "time from " + " and ".join(repr(columns.layout.names[k]) for k in columns.time)
        )
    if columns.sensor is not None:
        titles, records = _pivoted(records, request.columns, titles[0])
        notes.append(f"long form, with rows at the times of {titles[0]!r}")
    elif newest_first(records):
        records = records[::-1]
        notes.append("newest row first, so read from the end")
    found = (None if k is None else columns.layout.names[k] for k in columns.texts)
    log = Log(titles, records, tuple(notes), tuple(found)[: len(request.texts)])
    return log if request.columns else _without_labels(log, columns.skipped)


def newest_first(records: Records) -> bool:
    if records.seconds is None:
        return False
    steps = np.diff(records.seconds)
    return bool((steps < 0).sum() > max(2 * (steps > 0).sum(), 2))


def _read(data: Any, request: Request) -> tuple[ColumnReader, Records]:
    if not isinstance(data, str | os.PathLike):
        return (frames.read_frame if hasattr(data, "iloc") else frames.read_array)(data, request)
    path = Path(data)
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return frames.read_parquet(path, request)
    blocks: Iterator[list[str]] = file_lines(path)
    if path.suffix.lower() in EXCEL_SUFFIXES:
        blocks = frames.sheet_lines(path)
        request = replace(request, options=replace(request.options, separator="\t"))
    reader = TextReader(request)
    parts = [*map(reader.feed, blocks), reader.feed([], last=True)]
    assert reader.columns is not None
    return reader.columns, Records.joined([part for part in parts if part is not None])


def _pivoted(
    records: Records, wanted: tuple[str, ...], value: str
) -> tuple[tuple[str, ...], Records]:
    """One column for each sensor. A row holds what each reported since the row before."""
    assert records.seconds is not None
    records = records[np.argsort(records.seconds, kind="stable")]
    assert records.seconds is not None
    *texts, sensor = records.texts
    sensors = sorted(set(sensor[np.isfinite(records.values[:, 0])]))
    if len(sensors) == 1 and wanted and names.matches(wanted[0], [value]):
        return (value,), replace(records, texts=tuple(texts))
    chosen = tuple(sensors[names.position_of(name, sensors)] for name in wanted) or tuple(sensors)
    lead = replace(records, texts=tuple(texts))[sensor == chosen[0]]
    assert lead.seconds is not None
    values = np.repeat(lead.values, len(chosen), axis=1)
    for column, name in enumerate(chosen[1:], 1):
        own = sensor == name
        latest = np.searchsorted(records.seconds[own], lead.seconds, side="right") - 1
        fresh = np.diff(latest, prepend=-1) > 0
        values[:, column] = np.where(fresh, records.values[own, 0][latest], np.nan)
    return chosen, replace(lead, values=values)


def _without_labels(log: Log, skipped: list[str]) -> Log:
    """Where no columns were named, 0/1 columns are labels, unless there is nothing else."""
    values = log.records.values
    binary = ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)
    keep = ~binary if not binary.all() else np.ones_like(binary)
    left_out = [*skipped, *np.array(log.names)[~keep].tolist()]
    note = [f"left out as counters or labels: {names.listed(left_out)}"] if left_out else []
    kept = tuple(np.array(log.names)[keep].tolist())
    return Log(
        kept, replace(log.records, values=values[:, keep]), (*log.notes, *note), log.text_names
    )
