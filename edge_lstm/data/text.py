"""Lines of a table, of JSON or of labelled values, to records, for files and streams alike."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edge_lstm.data.cells import Kind, kind_of, pattern_of
from edge_lstm.data.columns import Block, ColumnReader, Records, Request
from edge_lstm.data.fields import fields_of
from edge_lstm.data.layout import RUN
from edge_lstm.data.messages import Messages
from edge_lstm.data.recognition import Format, Recogniser, UnusableError
from edge_lstm.data.table import Table
from firmware_ref import EdgeLstmError

MAX_PREAMBLE = 1000  # lines, and as many below the table
HEAD_LINES = MAX_PREAMBLE + 200


def refuse(line: int, problem: str) -> None:
    raise EdgeLstmError(f"line {line}: {problem}")


class TextReader:
    """`on_fault` hears of each garbled line; if it returns, the line is passed over.

    A stream is answered from its first reading, and its format can change when later lines show
    that the first ones misled. A `finished` file is judged by its whole head instead, and faulty
    lines with no reading after them are its footer.
    """

    def __init__(
        self,
        request: Request,
        on_fault: Callable[[int, str], None] = refuse,
        *,
        finished: bool = False,
    ) -> None:
        self._on_fault, self._finished = on_fault, finished
        self._recogniser = Recogniser(request, finished=finished)
        self._first: Format | None = None
        self._format: Format | None = None
        self._former: Format | None = None
        self._waiting: list[str] = []
        self._unread: list[str] = []  # the faulty lines since the last reading
        self._footer: list[tuple[int, str]] = []
        self._reported = ""
        self._line = 0
        self.passed_over = 0  # lines of a finished file that are not blank and hold no reading

    @property
    def columns(self) -> ColumnReader | None:
        """A finished file is described by its first table, and a stream by its present one."""
        described = self._first if self._finished else self._format
        return described.reader.columns if described else None

    @property
    def head(self) -> list[str]:
        """Fed to a new reader, these lines teach it the same layout."""
        return self._format.head if self._format else self._waiting

    @property
    def unread_fields(self) -> list[str]:
        """Fields of numbers that the start of the text did not show."""
        if not self._format:
            return []
        reader = self._format.reader
        if isinstance(reader, Messages):
            return sorted(reader.unread_fields)
        return reader.columns.unused(Kind.NUMBER) if self._former else []

    def feed(self, lines: list[str], *, last: bool = False) -> Records | None:
        """None until the lines so far show how the readings are laid out."""
        parts: list[Records] = []
        size = len(lines)
        while lines or not parts:
            if self._format is None:
                lines = self._start(lines, last=last)
                size = max(size, len(lines)) if not parts else size
            if self._format is None:
                break
            records, used = self._read(self._format, lines[:size])
            # After a change of format, small steps keep a text that often changes from being slow.
            size = 2 * size + 1 if used >= size else 8
            parts.append(records)
            lines, self._line = lines[used:], self._line + used
        if last and self._footer and self._first and not self._first.rows_read:
            self._on_fault(*self._footer[0])
        return (parts[0] if len(parts) == 1 else Records.joined(parts)) if parts else None

    def _start(self, lines: list[str], *, last: bool) -> list[str]:
        """Looks for the format in all the lines that wait, and returns those that it can read."""
        self._waiting += lines
        while not self._look(last=last):
            if len(self._waiting) <= HEAD_LINES:
                return []
            del self._waiting[:MAX_PREAMBLE]
            self._line += MAX_PREAMBLE
        assert self._format is not None
        self._first, first = self._first or self._format, self._format.first_row
        above = sum(map(bool, map(str.strip, self._waiting[:first])))
        self.passed_over += above - (first > 0 and self._format.reader.columns.layout.has_header)
        lines, self._waiting, self._line = self._waiting[first:], [], self._line + first
        return lines

    def _look(self, *, last: bool) -> bool:
        full = len(self._waiting) >= HEAD_LINES
        ended = last and len(self._waiting) <= HEAD_LINES
        if self._finished and not (full or last):
            return False
        try:
            self._format = self._recogniser.format_of(
                self._waiting[:HEAD_LINES], final=last or full
            )
        except UnusableError as error:
            if self._finished or ended or (full and error.final):
                raise
            if not self._reported:
                self._reported = str(error)
                self._on_fault(self._line + error.line + 1, self._reported)
            return False
        if self._format is None and (self._finished or ended):
            if self._former and self._finished:  # a header with nothing below it
                self.passed_over += len(self._waiting)
                self._format, self._waiting = replace(self._former, first_row=0), []
            elif not self._former:
                raise EdgeLstmError("found no rows of numbers")
        return self._format is not None

    def _read(self, current: Format, lines: list[str]) -> tuple[Records, int]:
        """The records, and how many lines were read before any change of format."""
        block = current.reader.read(lines)
        known = 0
        for k in sorted(block.faults):
            before = int(np.searchsorted(block.lines, k))
            self._note_readings(current, block.records[known:before])
            known = before
            if self._changes_format(current, lines[k]):
                return block.records[:before], k
            self._pass_over(current, block, k, lines[k])
        self._note_readings(current, block.records[known:] if known else block.records)
        return block.records, len(lines)

    def _note_readings(self, current: Format, records: Records) -> None:
        if not len(records):
            return
        current.rows_read += len(records)
        self._unread = []
        # A row without its time may be a summary in the footer.
        if self._footer and (records.seconds is None or not np.isnan(records.seconds).all()):
            self._on_fault(*self._footer.pop(0))

    def _pass_over(self, current: Format, block: Block, k: int, line: str) -> None:
        table = current.reader if isinstance(current.reader, Table) else None
        number, problem = self._line + k + 1, block.faults[k]
        if table and table.repeats_preamble(line):  # where recordings were joined
            if table.is_header(line, table.columns.names):
                self._footer = []
        elif not self._finished:
            self._on_fault(number, problem)
        else:
            self.passed_over += 1
            if not (table.is_remark(line) if table else k in block.foreign):
                self._footer.append((number, problem))
            if len(self._footer) > min(MAX_PREAMBLE, max(current.rows_read, 50)) or (
                self._footer
                and kind_of(pattern_of(line[:30])) is Kind.DATE
                and k + RUN in block.faults
            ):
                self._on_fault(*self._footer.pop(0))

    def _changes_format(self, current: Format, line: str) -> bool:
        """Whether to read again from this faulty line, in another format."""
        reader = current.reader
        wanted = self._recogniser.request.columns or reader.columns.names
        if isinstance(reader, Table) and reader.repeats_preamble(line):
            return False
        if isinstance(reader, Table) and current.rows_read and reader.is_header(line, wanted):
            if reader.columns.sensor is None:
                self._recogniser.request = replace(self._recogniser.request, columns=wanted)
            self._format, self._former, self._footer = None, current, []
            return True
        if self._finished:
            return False
        self._unread = [*self._unread[-RUN:], line]
        if rival := self._rival(current):
            self._format, self._former, self._unread = rival, current, []
        return bool(rival)

    def _rival(self, current: Format) -> Format | None:
        """Another format that reads the last line, if there is more to be said for it."""
        line, former = self._unread[-1], self._former
        # Names are proof at once. Bare numbers need a run, and never oust a settled format.
        settled = current.reader.named and current.rows_read >= RUN
        needed = RUN if current.reader.named else min(current.rows_read, RUN)
        rivals = []
        if former and (type(former.reader) is not type(current.reader) or not current.rows_read):
            rivals += [former] * (former.reader.named or former.rows_read >= RUN)
        with suppress(EdgeLstmError):
            if isinstance(current.reader, Table) and fields_of(line):
                rivals.append(self._recogniser.as_messages([line], [0], fewest=1))
            elif not settled:
                preamble = current.head[: current.first_row]
                new = self._recogniser.format_of([*preamble, *self._unread], final=False)
                if new and isinstance(new.reader, Table):
                    layout = new.reader.columns.layout
                    rivals += [new] * (layout.has_header or layout.rows >= needed)
        return next((rival for rival in rivals if len(rival.reader.read([line]).records)), None)
