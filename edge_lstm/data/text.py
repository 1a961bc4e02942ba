"""Lines of CSV, JSON or bare numbers to records. Files and live streams share this reader."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.cells import Kind, kind_of, usual_kind
from edge_lstm.data.columns import ColumnReader, Records, Request
from edge_lstm.data.layout import Layout, Row, find_layout, is_comment, sniff_separator, split_rows
from edge_lstm.data.lines import MAX_LINE
from firmware_ref import EdgeLstmError

MAX_PREAMBLE = 1000  # lines
_SAMPLE_LINES = 8
_HEAD_LINES = 2 * MAX_PREAMBLE


def refuse(line: int, problem: str) -> None:
    raise EdgeLstmError(f"line {line}: {problem}")


class TextReader:
    """`on_fault` hears of each garbled line; if it returns, the line is passed over."""

    def __init__(self, request: Request, on_fault: Callable[[int, str], None] = refuse) -> None:
        self.columns: ColumnReader | None = None
        self._request, self._on_fault = request, on_fault
        self._separator = {"tab": "\t", "\\t": "\t"}.get(s := request.options.separator or "", s)
        if len(self._separator) > 1:
            raise EdgeLstmError(f"the separator is one character or 'tab', not {s!r}")
        self._waiting: list[str] = []
        self._preamble: set[tuple[str, ...]] = set()
        self._fields: tuple[str, ...] = ()  # of JSON objects
        self._line = 0
        self.head: list[str] = []  # fed to a new reader, these lines teach it the same layout

    def feed(self, lines: list[str], *, last: bool = False) -> Records | None:
        """None until the lines so far show how the table is laid out."""
        if self.columns is None:
            self._waiting += lines
            self.columns = self._understood(final=last or len(self._waiting) > MAX_PREAMBLE)
            if self.columns is None:
                return None
            first = self.columns.layout.first_row
            self.head, lines = self._waiting[: first + _SAMPLE_LINES], self._waiting[first:]
            self._waiting, self._line = [], self._line + first
        records, used = self._records(self.columns, lines)
        self._line += used
        if used == len(lines):
            return records
        # A new header, with the columns elsewhere.
        self._request = replace(self._request, columns=self.columns.names)
        self.columns = None
        rest = self.feed(lines[used:], last=last)
        return records if rest is None else Records.joined([records, rest])

    def _understood(self, *, final: bool) -> ColumnReader | None:
        head = self._waiting[:_HEAD_LINES]
        head = ["" if len(line) > MAX_LINE else line for line in head]
        try:
            columns = self._as_json(head) or self._as_table(head)
        except EdgeLstmError:
            # A live stream may so far have sent only metadata, or the tail of a line.
            if final or len(head) > 20:
                raise
            return None
        if columns is None and final:
            raise EdgeLstmError("found no rows of numbers")
        return columns

    def _as_table(self, head: list[str]) -> ColumnReader | None:
        if not any(map(str.strip, head)):
            return None
        separator = self._separator or sniff_separator(head)
        rows = _first_recording(split_rows(head, separator))
        layout = find_layout(rows, self._request.names)
        if layout and separator == "," and not self._separator and _one_column(rows, layout):
            rows = split_rows(head, separator := ";")
            layout = find_layout(rows, self._request.columns)
        if layout is None:
            return None
        body = [row for row in rows[layout.first_row :] if row and not is_comment(row[0])]
        columns = ColumnReader(layout, lambda k: _column(body, k), self._request, separator)
        self._separator, self._preamble = separator, set(map(tuple, rows[: layout.first_row]))
        return columns

    def _as_json(self, head: list[str]) -> ColumnReader | None:
        objects = [item for item in map(_json_object, head[:200]) if item]
        if not objects:
            return None
        fields = tuple(dict.fromkeys(field for item in objects for field in item))
        rows = [[item.get(field, "") for field in fields] for item in objects]
        kinds = tuple(usual_kind(_column(rows, k)) for k in range(len(fields)))
        named = not fields[0].isdecimal()
        columns = ColumnReader(
            Layout(fields, kinds, named, 0), lambda k: _column(rows, k), self._request
        )
        self._fields = fields
        return columns

    def _json_row(self, line: str) -> Row:
        if not (item := _json_object(line)):
            return [line] if line.strip() else []
        if not item.keys() <= set(self._fields):
            item |= {f: item[k] for f in self._fields for k in item if names.matches(f, [k])}
        return [item.get(field, "") for field in self._fields]

    def _records(self, columns: ColumnReader, lines: list[str]) -> tuple[Records, int]:
        """The records, and how many lines were read before any new header."""
        rows = (
            list(map(self._json_row, lines)) if self._fields else split_rows(lines, self._separator)
        )
        width = len(columns.layout.names)
        odd = [k for k, row in enumerate(rows) if len(row) != width or not row[0] or "#" in row[0]]
        if max(map(len, lines), default=0) > MAX_LINE:
            odd = sorted({*odd, *(k for k, line in enumerate(lines) if len(line) > MAX_LINE)})
        faults: dict[int, str] = {}
        dropped = set()
        for k in odd:
            row = rows[k]
            if len(lines[k]) > MAX_LINE:
                faults[k] = f"it is past the limit of {MAX_LINE:,} characters"
            elif is_comment(lines[k]) or not (any(map(str.strip, row)) or len(row) == width == 1):
                dropped.add(k)
            elif any(map(str.strip, row[width:])) or len(row) <= max(columns.values, default=0):
                faults[k] = f"{len(row)} field(s) where {width} were expected"
            rows[k] = [""] * width if k in dropped or k in faults else [*row, *[""] * width][:width]
        records, unreadable = columns.read(lambda k: [row[k] for row in rows])
        used = len(lines)
        for k, problem in sorted((unreadable | faults).items()):
            if k not in dropped and not self._is_furniture(lines[k], width):
                if self._names_all(lines[k], columns.names):
                    used = k
                    break
                self._on_fault(self._line + k + 1, problem)
            dropped.add(k)
        return records[
            np.setdiff1d(np.arange(used), list(dropped)) if dropped else slice(used)
        ], used

    def _names_all(self, line: str, wanted: Sequence[str]) -> bool:
        if self._fields or len(line) > MAX_LINE:
            return False
        titles = [cell.strip() for cell in split_rows([line], self._separator)[0]]
        return all(not name.isdecimal() and names.matches(name, titles) for name in wanted)

    def _is_furniture(self, line: str, width: int) -> bool:
        """The header again, where recordings were joined; or in a file, a closing remark."""
        if self._fields or len(line) > MAX_LINE:
            return False
        (row,) = split_rows([line], self._separator)
        remark = width > 1 and kind_of(row[0]) is not Kind.NUMBER and not any(row[1:])
        return tuple(row) in self._preamble or (remark and self._on_fault is refuse)


def _column(rows: Sequence[Row], position: int) -> list[str]:
    return [row[position] if position < len(row) else "" for row in rows]


def _first_recording(rows: list[Row]) -> list[Row]:
    """Up to where the same titles come again, perhaps in another order."""
    seen: dict[frozenset[str], int] = {}
    for number, row in enumerate(rows):
        first = seen.setdefault(frozenset(row), number)
        if (
            number - first > 2
            and len(set(row)) > 1
            and all(kind_of(cell) is Kind.TEXT for cell in row)
        ):
            return rows[:number]
    return rows


def _one_column(rows: Sequence[Row], layout: Layout) -> bool:
    """Whether pairs of whole numbers under a single title are really decimal-comma numbers."""
    titled = [row for row in rows[: layout.first_row] if row][-1:]
    body = rows[layout.first_row :]
    whole = all(len(row) <= 2 and "".join(row).lstrip("+-").isdecimal() for row in body if row)
    return whole and len(layout.names) == 2 and [len(row) for row in titled] == [1]


def _json_object(line: str) -> dict[str, str] | None:
    """The cells of a JSON object or array. Nested fields are named `outer.inner`."""
    if not line.lstrip().startswith(("{", "[")) or len(line) > MAX_LINE:
        return None
    try:
        return dict(_flattened(json.loads(line, parse_float=str, parse_int=str), ""))
    except (ValueError, RecursionError):
        return None


def _flattened(item: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(item, Mapping | list):
        for key, member in item.items() if isinstance(item, Mapping) else enumerate(item, 1):
            yield from _flattened(member, f"{name}.{key}" if name else str(key))
    else:
        yield name, "" if item is None else str(item)
