"""Lines of a table, of JSON or of labelled values, to records, for files and streams alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from edge_lstm.data.cells import Kind, kind_of, pattern_of
from edge_lstm.data.columns import Block, ColumnReader, Records, Request
from edge_lstm.data.fields import Fields, fields_of
from edge_lstm.data.header import is_banner, named
from edge_lstm.data.layout import RUN, Layout, find_layout, positions
from edge_lstm.data.lines import MAX_LINE
from edge_lstm.data.messages import Messages
from edge_lstm.data.table import Table
from firmware_ref import EdgeLstmError

MAX_PREAMBLE = 1000  # lines, and as many below the table
HEAD_LINES = MAX_PREAMBLE + 200
_TAUGHT_BY = 50  # rows that `head` keeps
_TITLE = re.compile(r"[\w.-]+ ?([\[(].*[\])])?")


def refuse(line: int, problem: str) -> None:
    raise EdgeLstmError(f"line {line}: {problem}")


@dataclass
class _Format:
    reader: Table | Messages
    head: list[str]
    first_row: int
    rows_read: int = 0


class _UnusableError(EdgeLstmError):
    """There are readings, from this line of the head on, but not those that are wanted."""

    def __init__(self, problem: str, line: int, *, final: bool) -> None:
        super().__init__(problem)
        self.line, self.final = line, final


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
        self._request, self._on_fault, self._finished = request, on_fault, finished
        self._separator = {"tab": "\t", "\\t": "\t"}.get(s := request.options.separator or "", s)
        if len(self._separator) > 1:
            raise EdgeLstmError(f"the separator is one character or 'tab', not {s!r}")
        self._format: _Format | None = None
        self._former: _Format | None = None
        self._waiting: list[str] = []
        self._unread: list[str] = []  # the faulty lines since the last reading
        self._footer: list[tuple[int, str]] = []
        self._reported = ""
        self._line = 0
        self.passed_over = 0  # lines of a finished file that are not blank and hold no reading

    @property
    def columns(self) -> ColumnReader | None:
        return self._format.reader.columns if self._format else None

    @property
    def head(self) -> list[str]:
        """Fed to a new reader, these lines teach it the same layout."""
        return self._format.head if self._format else self._waiting

    @property
    def unread_fields(self) -> list[str]:
        reader = self._format and self._format.reader
        return sorted(reader.unread_fields) if isinstance(reader, Messages) else []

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
        first = self._format.first_row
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
            self._format = self._understood(self._waiting[:HEAD_LINES], final=last or full)
        except _UnusableError as error:
            if self._finished or ended or (full and error.final):
                raise
            if not self._reported:
                self._reported = str(error)
                self._on_fault(self._line + error.line + 1, self._reported)
            return False
        if self._format is None and (self._finished or ended):
            if self._former and self._finished:  # a header with nothing below it
                self._format, self._waiting = replace(self._former, first_row=0), []
            elif not self._former:
                raise EdgeLstmError("found no rows of numbers")
        return self._format is not None

    def _understood(self, head: list[str], *, final: bool) -> _Format | None:
        head = ["" if len(line) > MAX_LINE else line for line in head]
        patterns = pattern_of("\n".join(head)).split("\n")
        parsed = {pattern: fields_of(pattern) for pattern in set(patterns)}
        said = [k for k, pattern in enumerate(patterns) if _holds_a_number(parsed[pattern])]
        plain = list(head)
        for k in said:
            plain[k] = ""
        try:
            layout = find_layout(plain, self._request.names, self._separator)
        except EdgeLstmError as error:
            raise _UnusableError(str(error), 0, final=True) from error
        matched = layout and named(self._request.names, layout.names)
        if layout and not (layout.convincing or matched or (final and self._finished)):
            layout = None
        rows = layout.rows if layout else 0
        if said and len(said) >= rows:
            try:
                return self._as_messages(head, said, fewest=rows)
            except _UnusableError:
                # Unless they were a table's metadata, or a boot log.
                if not layout or layout.first_row < said[-1] or "{" in head[said[-1]]:
                    raise
        return self._as_table(head, layout) if layout else None

    def _as_messages(self, head: list[str], said: list[int], fewest: int) -> _Format:
        messages = {k: fields for k in said if (fields := fields_of(head[k]))}
        if not self._request.columns:
            messages = _recurring(messages)
        try:
            reader = Messages(list(messages.values()), self._request, finished=self._finished)
        except EdgeLstmError as error:
            raise _UnusableError(str(error), said[0], final=False) from error
        if reader.usable < max(fewest, 1):
            problem = reader.why_unusable(messages.get(said[-1], {}))
            raise _UnusableError(problem, said[-1], final=False)
        usable = [k for k, fields in messages.items() if not reader.why_unusable(fields)]
        return _Format(reader, [head[k] for k in usable[:_TAUGHT_BY]], usable[0])

    def _as_table(self, head: list[str], layout: Layout) -> _Format:
        taught = head[: layout.first_row + _TAUGHT_BY]
        if not self._finished and _is_chatter(head, layout, self._request.names):
            layout = replace(layout, names=positions(len(layout.names)), has_header=False)
        try:
            return _Format(Table(layout, head, self._request), taught, layout.first_row)
        except EdgeLstmError as error:
            raise _UnusableError(str(error), layout.first_row, final=True) from error

    def _read(self, current: _Format, lines: list[str]) -> tuple[Records, int]:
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

    def _note_readings(self, current: _Format, records: Records) -> None:
        if not len(records):
            return
        current.rows_read += len(records)
        self._unread = []
        # A row without its time may be a summary in the footer.
        if self._footer and (records.seconds is None or not np.isnan(records.seconds).all()):
            self._on_fault(*self._footer.pop(0))

    def _pass_over(self, current: _Format, block: Block, k: int, line: str) -> None:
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

    def _changes_format(self, current: _Format, line: str) -> bool:
        """Whether to read again from this faulty line, in another format."""
        reader = current.reader
        wanted = self._request.columns or reader.columns.names
        if isinstance(reader, Table) and reader.repeats_preamble(line):
            return False
        if isinstance(reader, Table) and current.rows_read and reader.is_header(line, wanted):
            if reader.columns.sensor is None:
                self._request = replace(self._request, columns=wanted)
            self._format, self._former, self._footer = None, current, []
            return True
        if self._finished:
            return False
        self._unread = [*self._unread[-RUN:], line]
        if rival := self._rival(current):
            self._format, self._former, self._unread = rival, current, []
        return bool(rival)

    def _rival(self, current: _Format) -> _Format | None:
        """Another format that reads the last line, if there is more to be said for it."""
        line, former = self._unread[-1], self._former
        # Names are proof at once. Bare numbers need a run, and never oust a settled format.
        settled = current.reader.named and current.rows_read >= RUN
        needed = RUN if current.reader.named else min(current.rows_read, RUN)
        rivals = []
        if former and type(former.reader) is not type(current.reader):
            rivals += [former] * (former.reader.named or former.rows_read >= RUN)
        with suppress(EdgeLstmError):
            if isinstance(current.reader, Table) and fields_of(line):
                rivals.append(self._as_messages([line], [0], fewest=1))
            elif not settled and (new := self._understood(self._unread, final=False)):
                layout = new.reader.columns.layout
                rivals += [new] * (
                    isinstance(new.reader, Table) and (layout.has_header or layout.rows >= needed)
                )
        return next((rival for rival in rivals if len(rival.reader.read([line]).records)), None)


def _holds_a_number(fields: Fields | None) -> bool:
    kinds = set(map(kind_of, (fields or {}).values()))
    return Kind.NUMBER in kinds or Kind.EMPTY in kinds


def _recurring(messages: dict[int, Fields]) -> dict[int, Fields]:
    """From the first whose fields come again. Those above it are metadata or a boot log."""
    forms = [frozenset(fields) for fields in messages.values()]
    first = next((k for k, form in enumerate(forms) if forms.count(form) >= RUN), 0)
    return dict(list(messages.items())[first:])


def _is_chatter(head: Sequence[str], layout: Layout, wanted: Sequence[str]) -> bool:
    """Whether what stands above a stream's numbers is the device talking, and not their names."""
    if not layout.has_header or named(wanted, layout.names):
        return False
    if is_banner(list(layout.names)):
        return True
    alone = sum(map(bool, map(str.strip, head[: layout.first_row]))) == 1
    listed = layout.dialect.separator != " " and len(layout.names) > 1 + layout.dialect.prefixed
    return not (listed or (alone and all(map(_TITLE.fullmatch, layout.names))))
