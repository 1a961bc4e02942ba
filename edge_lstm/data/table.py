"""The lines of a table whose layout is known, to records."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from edge_lstm.data.cells import Kind, kind_of
from edge_lstm.data.columns import SAMPLE_ROWS, Block, ColumnReader, Request
from edge_lstm.data.header import named, titles_of
from edge_lstm.data.layout import Layout
from edge_lstm.data.lines import MAX_LINE
from edge_lstm.data.rows import Row, column_of, is_comment, is_ruler, summary_rows


class Table:
    """`head` is the lines that the layout was found in."""

    def __init__(self, layout: Layout, head: Sequence[str], request: Request) -> None:
        self._layout, self.named = layout, layout.has_header
        self._preamble = {line.strip() for line in head[: layout.first_row]}
        lines = head[layout.first_row :][:SAMPLE_ROWS]
        first = layout.of_kind(Kind.NUMBER, Kind.DATE)[0]
        rows = [
            row
            for row in layout.dialect.split(lines)
            if len(row) > first and kind_of(row[first][:40]) is not Kind.TEXT
        ]
        self.columns = ColumnReader(layout, cache(lambda k: column_of(rows, k)), request)
        filled = [k for k in self.columns.values if layout.kinds[k] is not Kind.EMPTY]
        self._fewest_cells = len(layout.names) if layout.dialect.prefixed else max([0, *filled]) + 1

    def is_header(self, line: str, wanted: Sequence[str]) -> bool:
        """Whether the line starts another table: it names the inputs, or other columns of this."""
        titles = titles_of(line[:MAX_LINE], self._layout.kinds, self._layout.dialect)
        has_values = any(kind_of(title) in (Kind.NUMBER, Kind.DATE) for title in titles)
        if has_values or (self.named and len(titles) == 1 < len(self._layout.names)):
            return False
        return named(wanted, titles) == len(wanted) or named(self._layout.names, titles) > 1

    def is_remark(self, line: str) -> bool:
        (row,) = self._layout.dialect.split([line[:MAX_LINE]])
        words = row[: len(row) - self._layout.dialect.prefixed]
        alone = len(self._layout.names) > 1 and not any(words[1:])
        return alone and kind_of("".join(words)) is Kind.TEXT

    def repeats_preamble(self, line: str) -> bool:
        return line.strip() in self._preamble

    def read(self, lines: Sequence[str]) -> Block:
        width = len(self._layout.names)
        faults: dict[int, str] = {}
        skipped: set[int] = set()
        overlong = max(map(len, lines), default=0) > MAX_LINE
        column = None if overlong else self._layout.dialect.plain_columns(lines, width)
        if column is None:
            rows = self._evened_rows(lines, faults, skipped)
            column = lambda position: [row[position] for row in rows]  # noqa: E731
        if width > 1 and not self._reads_first_column:
            faults |= dict.fromkeys(summary_rows(column(0)), "it is a summary")
        records, unreadable = self.columns.read(column)
        return Block.of(records, np.arange(len(lines)), unreadable | faults, skipped)

    def _evened_rows(
        self, lines: Sequence[str], faults: dict[int, str], skipped: set[int]
    ) -> list[Row]:
        """A full row for every line: blank for those that it adds to `faults` or `skipped`."""
        rows, width = self._layout.dialect.split(lines), len(self._layout.names)
        for k, (row, line) in enumerate(zip(rows, lines, strict=True)):
            if len(line) > MAX_LINE:
                faults[k] = f"it is past the limit of {MAX_LINE:,} characters"
            elif len(row) == width and row[0][:1] not in "#/-=":
                continue
            elif is_comment(line) or is_ruler(line) or _is_blank(row, width):
                skipped.add(k)
            elif any(map(str.strip, row[width:])) or len(row) < self._fewest_cells:
                faults[k] = f"{len(row)} field(s) where {width} were expected"
            rows[k] = [""] * width if k in skipped or k in faults else [*row, *[""] * width][:width]
        return rows

    @property
    def _reads_first_column(self) -> bool:
        columns = self.columns
        return 0 in (*columns.values, *columns.time, *columns.texts, columns.sensor)


def _is_blank(row: Sequence[str], width: int) -> bool:
    """A single column's empty cell, which is written as "", is a missing reading instead."""
    return not (any(map(str.strip, row)) or len(row) == width == 1)
