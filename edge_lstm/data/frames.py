"""Tables that are not text: arrays, DataFrames, Parquet and Excel."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data.cells import Column, Kind, usual_kind
from edge_lstm.data.columns import SAMPLE_ROWS, ColumnReader, Records, Request
from edge_lstm.data.documents import tab_separated
from edge_lstm.data.layout import MAX_COLUMNS, Layout, positions
from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError

MAX_SHEET_BYTES = 2 << 30  # unpacked


def read_array(data: Any, request: Request) -> tuple[ColumnReader, Records]:
    try:
        array = np.asarray(data.detach().cpu() if hasattr(data, "detach") else data, np.float64)
    except (TypeError, ValueError) as error:
        raise EdgeLstmError("data must be a path, a DataFrame or an array of numbers") from error
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or array.shape[1] > MAX_COLUMNS:
        raise EdgeLstmError(f"an array must be (time, features), not {array.shape}")
    titles = positions(array.shape[1])
    # An array is nothing but readings: no column of it is taken for a clock or a counter.
    options = replace(request.options, time=request.options.time or "none")
    spare = tuple(t for t in titles if t not in request.texts and t != options.time)
    request = replace(request, columns=request.columns or spare, options=options)
    return _read(Layout(titles, (Kind.NUMBER,) * len(titles), False), list(array.T), request)


def read_frame(frame: Any, request: Request) -> tuple[ColumnReader, Records]:
    frame = frame.to_frame() if frame.ndim == 1 else frame
    unnamed = all(isinstance(title, int) for title in frame.columns)
    titles = [
        str(k + 1) if unnamed else str(title).strip() for k, title in enumerate(frame.columns)
    ]
    series = [frame.iloc[:, k] for k in range(frame.shape[1])]
    if frame.index.dtype.kind in "MO" and frame.index.nlevels == 1:
        titles, series = (
            [*titles, str(frame.index.name or "index")],
            [*series, frame.index.to_series()],
        )
    columns, kinds = zip(*map(_typed, series), strict=True) if series else ((), ())
    return _read(Layout(tuple(titles), kinds, not unnamed), list(columns), request)


def _typed(series: Any) -> tuple[Column, Kind]:
    if series.dtype.kind in "iufb":
        return series.to_numpy(np.float64, na_value=np.nan), Kind.NUMBER
    cells = series.astype(str).where(series.notna(), "").tolist()
    return cells, usual_kind(cells[:: len(cells) // 200 + 1])


def _read(layout: Layout, cells: list[Column], request: Request) -> tuple[ColumnReader, Records]:
    columns = ColumnReader(layout, lambda k: cells[k][:SAMPLE_ROWS], request)
    records, faults = columns.read(cells.__getitem__)
    if faults:
        raise EdgeLstmError(f"row {min(faults) + 1}: {faults[min(faults)]}")
    return columns, records


def read_parquet(path: Path, request: Request) -> tuple[ColumnReader, Records]:
    optional_module("pyarrow", "reading Parquet")
    try:
        frame = optional_module("pandas", "reading Parquet").read_parquet(path)
    except (OSError, ValueError) as error:
        raise EdgeLstmError(f"cannot read {path}: {str(error).splitlines()[0]}") from error
    return read_frame(frame, request)


def sheet_lines(path: Path) -> Iterator[list[str]]:
    """The first sheet as tab-separated text, so that its titles and units are found as in a CSV."""
    openpyxl = optional_module("openpyxl", "reading Excel files")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_SHEET_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_SHEET_BYTES >> 30} GB, the limit")
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        rows = book.worksheets[0].iter_rows(values_only=True)
        yield list(map(tab_separated, rows))
        book.close()
    except (OSError, ValueError, KeyError, SyntaxError, zipfile.BadZipFile) as error:
        raise EdgeLstmError(f"cannot read {path}: {error}") from error
