"""Where the table lies in a text file: its separator, its header, its first row of data."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from edge_lstm.data import names
from edge_lstm.data.cells import Kind, kind_of, usual_kind
from firmware_ref import EdgeLstmError

MAX_COLUMNS = 4096
_SEPARATORS = "\t;|, "  # a decimal comma must not be taken for the separator, so ',' comes late
_SAMPLE_ROWS = 40
_UNIT = re.compile(r".*[°%/].*|[\[(].*|deg.*|[mkh]?(s|v|a|w|wh|pa|m|c|k|hz)|ppm|ts|avg|smp", re.I)

Row = list[str]


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]  # positions from 1 where the file has no header
    kinds: tuple[Kind, ...]
    has_header: bool
    first_row: int


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


def sniff_separator(lines: Sequence[str]) -> str:
    """From the last lines, which lie below any title. A single column gets the tab."""
    content = [line for line in lines if line.strip() and not is_comment(line)]
    tail = content[-max(min(len(content) // 2, _SAMPLE_ROWS), 1) :]
    # Quoted text can hold any separator, and sends the sniffer into quadratic time.
    sample = "\n".join(re.sub(r'"[^"]*"', "q", line).replace("'", "").strip(" ") for line in tail)
    for separator in _SEPARATORS:
        try:
            csv.Sniffer().sniff(re.sub(" +", " ", sample), separator)
        except csv.Error:
            continue
        return separator
    return max(_SEPARATORS[:-1], key=lambda s: sum(s in line for line in tail) * 2 > len(tail) + 1)


def split_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """One row for each line, so that a stray quote cannot swallow the lines after it."""
    if separator == " ":
        lines = [line.strip() for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        if len(rows) == len(lines):
            return rows
    except csv.Error:
        pass
    if len(lines) == 1:
        return [list(lines)]
    return [row for line in lines for row in split_rows([line], separator)]


def find_layout(rows: Sequence[Row], wanted: Sequence[str]) -> Layout | None:
    """None if no row holds a number yet."""
    if max(map(len, rows), default=0) > MAX_COLUMNS:
        raise EdgeLstmError(f"the file has more than {MAX_COLUMNS:,} columns, the limit")
    filled = [row for row in rows if any(map(str.strip, row)) and not is_comment(row[0])]
    later = filled[len(filled) // 2 :]
    sample = later[:: max(len(later) // _SAMPLE_ROWS, 1)]
    kinds = [usual_kind(column) for column in zip_longest(*sample, fillvalue="")]
    if Kind.NUMBER not in kinds and not (Kind.DATE in kinds and Kind.EMPTY in kinds):
        return None
    first = next((k for k, row in enumerate(rows) if _is_data(row, kinds)), None)
    if first is None:
        return None

    width = sum(kind is not Kind.EMPTY for kind in kinds)
    candidates = [_titles(row) for row in rows[:first] if sum(map(bool, row)) * 2 > width]
    candidates = [titles for titles in candidates if _could_name(titles, kinds)]
    if not candidates:
        return Layout(tuple(str(k + 1) for k in range(len(kinds))), tuple(kinds), False, first)
    header = max(reversed(candidates), key=lambda titles: _header_merit(titles, kinds, wanted))
    padded = list(zip_longest(header, kinds))
    titles = tuple(title or str(k + 1) for k, (title, _) in enumerate(padded))
    return Layout(titles, tuple(kind or Kind.EMPTY for _, kind in padded), True, first)


def _is_data(row: Row, kinds: Sequence[Kind]) -> bool:
    if not row or is_comment(row[0]) or _is_numbering(row):
        return False
    pairs = [(kind_of(cell), kind) for cell, kind in zip(row, kinds, strict=False)]
    if (Kind.DATE, Kind.DATE) in pairs:
        return len(row) > 1 and (len(row) * 2 > len(kinds) or pairs[1][0] == pairs[1][1])
    telling = [found == kind for found, kind in pairs if Kind.EMPTY not in (found, kind)]
    if not telling:
        # Nothing but words for "missing". With no date, or only dashes, they stand for units.
        return Kind.DATE not in kinds and any(cell.strip(" -") for cell in row)
    numbers = [
        found is kind for found, kind in pairs if kind is Kind.NUMBER and found != Kind.EMPTY
    ]
    dated = Kind.DATE not in kinds or (Kind.EMPTY, Kind.DATE) in pairs
    return dated and len(row) * 2 > len(kinds) and sum(numbers) * 2 > len(numbers)


def _is_numbering(row: Row) -> bool:
    """Whether this is the header that pandas gives unnamed columns."""
    numbers = [str(k) for k in range(len(row))]
    return len(row) > 1 and (row == ["", *numbers[:-1]] or (len(row) > 2 and row == numbers))


def _titles(row: Row) -> Row:
    first = row[0].strip()
    return [first.removeprefix("#").strip() or first, *(cell.strip() for cell in row[1:])]


def _could_name(titles: Row, kinds: Sequence[Kind]) -> bool:
    """Not if it is too short, or is line noise."""
    last = max(k for k, kind in enumerate(kinds) if kind is not Kind.EMPTY)
    text = "".join(titles)
    return (
        len(titles) >= last
        and text.replace("\xa0", "").isprintable()
        and any(map(str.isalnum, text))
    )


def _header_merit(titles: Row, kinds: Sequence[Kind], wanted: Sequence[str]) -> tuple[int, ...]:
    """Tells the names from metadata above them and units below them."""
    over_data = [title for title in titles[: len(kinds)] if title]
    return (
        sum(bool(names.matches(name, titles)) for name in wanted if not name.isdecimal()),
        len({title for title in over_data if kind_of(title) is Kind.TEXT}),
        sum(map(bool, map(_UNIT.fullmatch, over_data))) * 2 <= len(over_data),
    )
