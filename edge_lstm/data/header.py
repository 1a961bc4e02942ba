"""Which of the lines above a table's body names its columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.cells import UNIT, Kind, kind_of
from edge_lstm.data.rows import Dialect, Row, is_comment, is_ruler

_NEARBY = 6  # lines of units and remarks that may lie between the header and the body
_UNIT = re.compile(
    rf"{UNIT}|[\[(].*|[°%].*|\S{{1,4}}/\S{{1,4}}|deg.*|ts|avg|smp|utc|units?:?", re.I
)
_STATUS = re.compile(
    r"\b(ready|online|offline|ok|start(ed|ing)?|boot\w*|connect(ed|ing)|init\w*|done|hello|test"
    r"|setup|begin|waiting|found|failed)\b(?![ _]?time)|[.!]$",
    re.IGNORECASE,
)
BELOW_HEADING = 20  # rows by which a first row of numbers is judged


def is_banner(titles: Row) -> bool:
    """Whether this reads like something that a device says as it starts."""
    return any(map(_STATUS.search, titles))


def named(wanted: Sequence[str], titles: Sequence[str]) -> int:
    return sum(bool(names.matches(name, titles)) for name in wanted if not name.isdecimal())


def titles_of(line: str, kinds: Sequence[Kind], dialect: Dialect, row: str = "") -> Row:
    """The cells of a line that may be a header, lined up with those of the body's `row`."""
    bare = re.sub(r"^\s*(#+|//|%) *(?=[^\W\d]|[\"_\[(])", "", line)
    titles = [cell.strip() for cell in dialect.split([bare])[0]]
    if dialect.prefixed and titles:
        titles[-1] = "time" if not names.matches("time", titles[:-1]) else "received"
    if dialect.separator != " " or len(titles) == len(kinds):
        return titles
    if len(titles) == len(kinds) - 1 and Kind.DATE in kinds[:-1]:
        after = kinds.index(Kind.DATE) + 1
        if kinds[after] is Kind.CLOCK:  # one title for a date, a space and a time
            return [*titles[:after], "time of day", *titles[after:]]
    spaced = re.split(r"\s{2,}", bare.strip())  # titles of several words
    if len(spaced) == len(kinds):
        return spaced
    ends = [cell.end() for cell in re.finditer(r"\S+", row)]
    right_aligned = ends and {*ends} <= {word.end() for word in re.finditer(r"\S+", line)}
    if right_aligned and len(ends) > 1 and len(line.rstrip()) == ends[-1]:
        return [line[start:end].strip() for start, end in pairwise([0, *ends])]
    return titles


def find_header(
    lines: Sequence[str], kinds: Sequence[Kind], dialect: Dialect, wanted: Sequence[str]
) -> tuple[int, Row] | None:
    """The header's line and titles, from all the lines down to the body's first."""
    *lines, row = lines
    filled = [k for k, line in enumerate(lines) if re.search(r"\w", line) and not is_ruler(line)]
    merits: list[tuple[tuple[int, ...], Row]] = []
    other_table = False  # from here on up
    for distance, number in enumerate(reversed(filled)):
        line = lines[number]
        if distance >= _NEARBY and not any(names.folded(w) in names.folded(line) for w in wanted):
            continue
        titles = titles_of(line, kinds, dialect, row)
        matched = named(wanted, titles)
        near = distance < _NEARBY and (not other_table or _names_the_clock(titles, kinds))
        plausible = near and _could_name(titles, kinds, dialect, line)
        other_table |= not plausible and any(not _are_units(found) for _, found in merits)
        if plausible or (matched and _spans(titles, kinds, dialect)):
            merits.append(((matched, *_merit(titles, kinds), number), titles))
    if not merits:
        return None
    merit, titles = max(merits)
    return merit[-1], titles


def _names_the_clock(titles: Row, kinds: Sequence[Kind]) -> bool:
    pairs = zip(titles, kinds, strict=False)
    return any(kind in (Kind.DATE, Kind.CLOCK) and names.TIME.search(t) for t, kind in pairs)


def _spans(titles: Row, kinds: Sequence[Kind], dialect: Dialect) -> bool:
    if dialect.separator == " ":
        return len(titles) == len(kinds)
    filled = [k for k, kind in enumerate(kinds) if kind is not Kind.EMPTY]
    if len(titles) > 1 and _names_the_clock(titles, kinds) and not dialect.prefixed:
        return sum(map(bool, titles)) > 1
    return len(titles) >= filled[-1] + dialect.prefixed and sum(map(bool, titles)) * 2 > len(
        filled
    ) - (len(filled) == 2 and not titles[0])


def _could_name(titles: Row, kinds: Sequence[Kind], dialect: Dialect, line: str) -> bool:
    """Not if it is too short, holds values as metadata does, or is line noise."""
    if not _spans(titles, kinds, dialect) or not "".join(titles).replace("\xa0", "").isprintable():
        return False
    if len(titles) > 1 and titles[0].endswith(":"):
        return False
    if dialect.separator == " " and re.search(r"=|^\s*\[|: ", line):
        return False
    found = {kind_of(title) for title in titles[: len(kinds)] if not _is_worded_number(title)}
    if found & {Kind.DATE, Kind.CLOCK} or found == {Kind.EMPTY}:
        return False
    if Kind.NUMBER in found:  # depths or wavelengths as titles, or the numbers that pandas gives
        return not is_comment(line) and (_names_the_clock(titles, kinds) or _is_numbering(titles))
    few_columns = sum(kind is Kind.NUMBER for kind in kinds) == 1 == len(kinds) - dialect.prefixed
    return not ((few_columns or dialect.separator == " ") and is_banner(titles))


def _is_worded_number(cell: str) -> bool:
    """`10m`, `5V` and `open` are readings in some logs and titles in others."""
    return kind_of(cell) is Kind.NUMBER and cell.strip()[-1].isalpha()


def is_numeric_heading(rows: Sequence[Row]) -> bool:
    """Whether the first row is codes, such as a station's: it is unlike the rows below in nearly
    every column, and out of step in one that counts them."""
    try:
        first, *below = np.array(rows, float)
    except ValueError:
        return False
    if len(below) < BELOW_HEADING or len(first) < 4:
        return False
    steps = np.diff([first, *below], axis=0)
    counts = (steps[1:] == steps[1]).all(axis=0) & (steps[1] != 0)
    is_unlike = np.abs(first - np.median(below, axis=0)) > 5 * np.ptp(below, axis=0)
    return bool((counts & is_unlike).any() and is_unlike.mean() > 0.75)


def only_looks_like_data(row: Row, below: Row) -> bool:
    if _is_numbering(row):
        return True
    numbers = [k for k, cell in enumerate(below) if kind_of(cell) is Kind.NUMBER and k < len(row)]
    worded = (_is_worded_number(row[k]) and not _is_worded_number(below[k]) for k in numbers)
    return bool(numbers) and all(worded)


def _is_numbering(row: Row) -> bool:
    """Whether this is the header that pandas gives unnamed columns."""
    numbers = [str(k) for k in range(len(row))]
    return len(row) > 1 and (row == ["", *numbers[:-1]] or (len(row) > 2 and row == numbers))


def _are_units(titles: Row) -> bool:
    return sum(map(bool, map(_UNIT.fullmatch, titles))) * 2 > sum(map(bool, titles))


def _merit(titles: Row, kinds: Sequence[Kind]) -> tuple[int, ...]:
    """Tells the names from metadata above them and units below them."""
    over_data = [title for title in titles[: len(kinds)] if title]
    return (
        _names_the_clock(titles, kinds),
        not _are_units(over_data),
        len({title for title in over_data if kind_of(title) is Kind.TEXT}),
        len(titles) == len(kinds),
    )
