"""Whether some first lines are a table or messages, and a reader for what they are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edge_lstm.data.cells import Kind, kind_of, pattern_of
from edge_lstm.data.columns import Request
from edge_lstm.data.fields import Fields, fields_of
from edge_lstm.data.header import is_banner, named
from edge_lstm.data.layout import RUN, Layout, find_layout, positions
from edge_lstm.data.lines import MAX_LINE
from edge_lstm.data.messages import Messages
from edge_lstm.data.table import Table
from firmware_ref import EdgeLstmError

_TAUGHT_BY = 50  # rows that `head` keeps
_TITLE = re.compile(r"[\w.-]+ ?([\[(].*[\])])?")


@dataclass
class Format:
    reader: Table | Messages
    head: list[str]
    first_row: int
    rows_read: int = 0


class UnusableError(EdgeLstmError):
    """There are readings, from this line of the head on, but not those that are wanted."""

    def __init__(self, problem: str, line: int, *, final: bool) -> None:
        super().__init__(problem)
        self.line, self.final = line, final


class Recogniser:
    def __init__(self, request: Request, *, finished: bool) -> None:
        self.request, self._finished = request, finished
        self._separator = {"tab": "\t", "\\t": "\t"}.get(s := request.options.separator or "", s)
        if len(self._separator) > 1:
            raise EdgeLstmError(f"the separator is one character or 'tab', not {s!r}")

    def format_of(self, head: list[str], *, final: bool) -> Format | None:
        """None if there is no reading yet. `final` says that no more lines will be shown."""
        head = ["" if len(line) > MAX_LINE else line for line in head]
        patterns = pattern_of("\n".join(head)).split("\n")
        parsed = {pattern: fields_of(pattern) for pattern in set(patterns)}
        message_lines = [
            k for k, pattern in enumerate(patterns) if _holds_a_number(parsed[pattern])
        ]
        plain = list(head)
        for k in message_lines:
            plain[k] = ""
        try:
            layout = find_layout(plain, self.request.names, self._separator)
        except EdgeLstmError as error:
            raise UnusableError(str(error), 0, final=True) from error
        matched = layout and named(self.request.names, layout.names)
        if layout and not (layout.convincing or matched or (final and self._finished)):
            layout = None
        rows = layout.rows if layout else 0
        if message_lines and len(message_lines) >= rows:
            try:
                return self.as_messages(head, message_lines, fewest=rows)
            except UnusableError:
                # Unless they were a table's metadata, or a boot log.
                above = (
                    layout
                    and layout.first_row > message_lines[-1]
                    and "{" not in head[message_lines[-1]]
                )
                if not (matched or above):
                    raise
        return self._as_table(head, layout) if layout else None

    def as_messages(self, head: list[str], message_lines: list[int], *, fewest: int) -> Format:
        messages = {k: fields for k in message_lines if (fields := fields_of(head[k]))}
        if not self.request.columns:
            messages = _recurring(messages)
        try:
            reader = Messages(list(messages.values()), self.request, finished=self._finished)
        except EdgeLstmError as error:
            raise UnusableError(str(error), message_lines[0], final=False) from error
        if reader.usable < max(fewest, 1):
            problem = reader.why_unusable(messages.get(message_lines[-1], {}))
            raise UnusableError(problem, message_lines[-1], final=False)
        usable = [k for k, fields in messages.items() if not reader.why_unusable(fields)]
        # Part of a reading would stay in a reader that learnt from it, and join the next one.
        taught = [head[k] for k in usable[:_TAUGHT_BY] if not reader.is_part(messages[k], head[k])]
        return Format(reader, taught, usable[0])

    def _as_table(self, head: list[str], layout: Layout) -> Format:
        taught = head[: layout.first_row + _TAUGHT_BY]
        if not self._finished and _is_chatter(head, layout, self.request):
            layout = replace(layout, names=positions(len(layout.names)), has_header=False)
        try:
            return Format(Table(layout, head, self.request), taught, layout.first_row)
        except EdgeLstmError as error:
            raise UnusableError(str(error), layout.first_row, final=True) from error


def _holds_a_number(fields: Fields | None) -> bool:
    kinds = set(map(kind_of, (fields or {}).values()))
    return Kind.NUMBER in kinds or Kind.EMPTY in kinds


def _recurring(messages: dict[int, Fields]) -> dict[int, Fields]:
    """From the first whose fields come again. Those above it are metadata or a boot log."""
    forms = [frozenset(fields) for fields in messages.values()]
    first = next((k for k, form in enumerate(forms) if forms.count(form) >= RUN), 0)
    return dict(list(messages.items())[first:])


def _is_chatter(head: Sequence[str], layout: Layout, request: Request) -> bool:
    """Whether what stands above a stream's numbers is the device talking, and not their names."""
    titles = [*layout.names, *re.split("[,;|]", layout.names[0])]
    if not layout.has_header or named(request.names, titles):
        return False
    if is_banner(list(layout.names)):
        return True
    alone = sum(map(bool, map(str.strip, head[: layout.first_row]))) == 1
    listed = layout.dialect.separator != " " and len(layout.names) > 1 + layout.dialect.prefixed
    titled = alone and not request.from_device and all(map(_TITLE.fullmatch, layout.names))
    return not (listed or titled)
