"""Lines that name their own values, to records. Each is matched by name, whatever came before."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.cells import Kind, kind_of, usual_kind
from edge_lstm.data.columns import Block, ColumnReader, Request
from edge_lstm.data.fields import (
    RECEIVED,
    Fields,
    fields_of,
    find_field,
    owner_and_value,
    time_fields,
)
from edge_lstm.data.layout import MAX_COLUMNS, Layout
from edge_lstm.data.rows import Row, column_of, is_comment
from firmware_ref import EdgeLstmError

_MOST_FORMS = 1000  # sets of field names that are remembered


@dataclass(frozen=True)
class _Form:
    """Where messages with one set of field names hold each column."""

    sources: tuple[str | None, ...]
    time: tuple[str, ...]
    owned: tuple[str, str] | None  # the field that names an input, and the one with its value
    holds_input: bool
    single: bool  # a sketch that prints each input on a line of its own


@lru_cache(maxsize=_MOST_FORMS)
def _input_named(owner: str, inputs: tuple[str, ...]) -> int | None:
    """`sensor.temp` and `sensor-temp` both stand for themselves and for `temp`."""
    spellings = [owner, re.split("[./-]", owner, maxsplit=1)[-1]]
    return next((k for k, name in enumerate(inputs) if names.matches(name, spellings)), None)


def _number_fields(message: Fields) -> list[str]:
    times = time_fields(message)
    return [f for f, value in message.items() if kind_of(value) is Kind.NUMBER and f not in times]


class Messages:
    """`sample` is the first messages. If no columns are named, it shows which there are."""

    named = True

    def __init__(self, sample: Sequence[Fields], request: Request, *, finished: bool) -> None:
        self._request, self._forms = request, dict[tuple[str, ...], _Form]()
        self._inputs = request.columns
        fields = list(dict.fromkeys(field for message in sample for field in message))
        if len(fields) > MAX_COLUMNS:
            raise EdgeLstmError(f"there are more than {MAX_COLUMNS:,} fields, the limit")
        self._time_title = ""
        self._gathered: Row | None = None
        self.unread_fields: set[str] = set()  # of numbers, which the sample did not show

        owned = owner_and_value(fields)
        self._whole = not self._inputs or bool(finished and owned and len(self._inputs) > 1)
        if self._whole:
            times = {field for message in sample[:50] for field in time_fields(message)}
            self._inputs = tuple(f for f in fields if f not in {*times, request.options.time})
        elif all(name.isdecimal() and name not in fields for name in self._inputs):
            # The model's inputs have no names, so they go in order.
            numbers = _number_fields(sample[-1])
            self._inputs = tuple(numbers) if len(numbers) == len(self._inputs) else self._inputs
        others = [text for text in request.texts if isinstance(text, str)]
        others += [f for f in fields if self._is_label(f)]
        if finished:  # any word may be what tells several sensors apart
            others += [f for f, value in sample[0].items() if kind_of(value) is Kind.TEXT]
        self._titles = tuple(dict.fromkeys([*self._inputs, *others]))
        self._sample = [row for message in sample if isinstance(row := self._row(message), list)]
        self.usable = len(self._sample)
        self.columns = self._column_reader()

    def _is_label(self, field: str) -> bool:
        patterns = [text for text in self._request.texts if not isinstance(text, str)]
        return any(pattern.fullmatch(field) for pattern in (*patterns, names.SENSOR)) and not (
            names.matches(field, self._request.names)
        )

    def _column_reader(self) -> ColumnReader:
        rows = self._sample if self._whole else self._sample[:200]
        titles = (*self._titles, self._time_title)[: len(self._titles) + bool(self._time_title)]
        # The time's kind is left open, since it may differ from one message to the next.
        kinds = (*(usual_kind(column_of(rows, k)) for k in range(len(self._titles))), Kind.TEXT)
        chosen = self._request.options.time or ""
        unit = chosen[len(chosen.rpartition(":")[0]) :] if ":" in chosen else ""
        undecided = None if self._whole and not chosen else "none"
        request = replace(
            self._request,
            columns=self._request.columns if self._whole else self._inputs,
            options=replace(self._request.options, time=self._time_title + unit or undecided),
        )
        layout = Layout(titles, kinds[: len(titles)], has_header=True)
        return ColumnReader(layout, lambda k: column_of(rows, k), request)

    def _form(self, message: Fields) -> _Form:
        fields = list(message)
        sources = tuple(find_field(title, fields) for title in self._titles)
        chosen = (self._request.options.time or "").partition(":")[0]
        if chosen:
            time = [f for f in [chosen.lower() != "none" and find_field(chosen, fields)] if f]
        else:
            time = [field for field in time_fields(message) if field not in sources]
        self._time_title = self._time_title or "".join(time[:1])
        if not self._request.columns:
            self.unread_fields |= set(_number_fields(message)) - set(sources)
        holds_input = any(sources[: len(self._inputs)])
        owned = None if holds_input else owner_and_value(fields)
        return _Form(sources, tuple(time), owned, holds_input, len({*fields} - {RECEIVED}) == 1)

    def _row(self, message: Fields) -> Row | str:
        """The message's cells, with its time last; or why it is no reading."""
        if not (form := self._forms.get(key := tuple(message))):
            try:
                form = self._form(message)
            except EdgeLstmError as error:
                return str(error)
            if len(self._forms) < _MOST_FORMS and "" not in message.values():
                self._forms[key] = form
        row = [message[field] if field else "" for field in form.sources]
        row.append(" ".join([message[field] for field in form.time]))
        if form.holds_input:
            return row
        if form.owned and (k := _input_named(message[form.owned[0]], self._inputs)) is not None:
            for other, title in enumerate(self._titles):  # the owner is no device to keep apart
                row[other] = row[other] if title in self._request.texts else ""
            row[k] = message[form.owned[1]]
            return row
        seen = names.listed([field for field in message if field != RECEIVED]) or "none"
        return f"it holds none of the inputs ({names.listed(self._inputs)}); its fields are {seen}"

    def why_unusable(self, message: Fields) -> str:
        return row if isinstance(row := self._row(message), str) else ""

    def _complete(self, row: Row) -> list[Row]:
        """Gathers inputs that come one to a line, until all are there or one comes again."""
        inputs, before, done = range(len(self._inputs)), self._gathered, []
        if before and any(before[k] and row[k] for k in inputs):
            done.append(before)
        elif before:
            row = [new or old for new, old in zip(row, before, strict=True)]
        self._gathered = None if all(row[k] for k in inputs) else row
        return done if self._gathered else [*done, row]

    def read(self, lines: Sequence[str]) -> Block:
        rows: list[Row] = []
        numbers: list[int] = []
        faults, foreign = {}, set()
        for number, line in enumerate(lines):
            if (message := fields_of(line)) is None:
                if line.strip() and not is_comment(line):
                    faults[number] = f"{line[:40]!r} is not a message like those before"
                    if "{" not in line:
                        foreign.add(number)
            elif isinstance(row := self._row(message), str):
                faults[number] = row
                foreign.add(number)
            elif self.is_part(message, line):
                rows += (complete := self._complete(row))
                numbers += [number] * len(complete)
            else:
                rows.append(row)
                numbers.append(number)
        if self._time_title and not self.columns.time:
            self.columns = self._column_reader()
        records, unreadable = self.columns.read(lambda k: [row[k] for row in rows])
        faults |= {numbers[k]: problem for k, problem in unreadable.items()}
        return replace(Block.of(records, np.array(numbers, int), faults), foreign=foreign)

    def is_part(self, message: Fields, line: str) -> bool:
        """Whether this is one input of several, which other lines will complete."""
        if len(self._inputs) == 1 or self._request.keys:
            return False
        form = self._forms.get(tuple(message))
        return bool(form and (form.owned or (form.single and "{" not in line)))
