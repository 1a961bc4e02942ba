"""Where the table lies in a text: first its body, as many rows of one shape, then its header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from edge_lstm.data import names
from edge_lstm.data.cells import Kind, kind_of, pattern_of
from edge_lstm.data.header import (
    BELOW_HEADING,
    find_header,
    is_numeric_heading,
    named,
    only_looks_like_data,
    titles_of,
)
from edge_lstm.data.rows import (
    SEPARATORS,
    Dialect,
    Row,
    column_of,
    is_comment,
    is_ruler,
    split_rows,
)
from firmware_ref import EdgeLstmError

MAX_COLUMNS = 4096
RUN = 3  # rows of one shape on end, which are no accident
_WORDY_RUN = 50  # the same for words and numbers set apart by spaces, as in a boot log
_SHAPES_TRIED = 3
_QUICK_LOOK = 100  # lines, which settle it if they are a table with the wanted columns

Shape = tuple[Kind, ...]


@dataclass(frozen=True)
class Layout:
    names: tuple[str, ...]  # positions from 1 where the file has no header
    kinds: Shape
    has_header: bool
    first_row: int = 0
    dialect: Dialect = Dialect("\t")  # noqa: RUF009 - it is frozen
    rows: int = 0  # how many of the lines looked at have the body's shape

    def of_kind(self, *kinds: Kind) -> list[int]:
        return [k for k, kind in enumerate(self.kinds) if kind in kinds]

    @property
    def convincing(self) -> bool:
        """A word beside a number may be metadata or a boot log, until there are more like it."""
        if Kind.TEXT not in self.kinds:
            return True
        if self.dialect.separator == " ":
            return self.rows >= _WORDY_RUN
        return self.rows >= RUN or Kind.DATE in self.kinds


def positions(count: int) -> tuple[str, ...]:
    return tuple(str(k + 1) for k in range(count))


def find_layout(lines: Sequence[str], wanted: Sequence[str], separator: str = "") -> Layout | None:
    """None if no row holds a number yet."""
    if wanted and len(lines) > _QUICK_LOOK:
        quick = find_layout(lines[:_QUICK_LOOK], wanted, separator)
        if quick and quick.rows > 0.8 * _QUICK_LOOK and named(wanted, quick.names) == len(wanted):
            return quick
    text = "\n".join(lines)
    patterns = pattern_of(text).split("\n")
    layouts = [
        layout
        for tried in separator or [s for s in SEPARATORS if s in text or s == "\t"]
        for layout in _layouts(lines, patterns, Dialect.of(lines, tried), wanted)
    ]
    if not layouts:
        return None

    def trust(layout: Layout) -> int:
        return 1 if layout.convincing or named(wanted, layout.names) else 0

    layouts = [layout for layout in layouts if trust(layout) == max(map(trust, layouts))]
    longest = max(layout.rows for layout in layouts)
    best = max(layouts, key=lambda layout: _preference(layout, wanted, longest))
    if not separator and _is_decimal_commas(lines, best):
        return find_layout(lines, wanted, ";")
    if best.has_header and (again := _second_header(lines, best)):
        earlier = find_layout(lines[:again], wanted, separator)
        best = (
            earlier if earlier and earlier.has_header and {*earlier.names} & {*best.names} else best
        )
    _check_width(lines, best)
    return best


def _preference(layout: Layout, wanted: Sequence[str], longest: int) -> tuple[int, ...]:
    separator, splits = layout.dialect.separator, len(layout.kinds) > 1 + layout.dialect.prefixed
    return (
        layout.rows * 10 > longest and named(wanted, layout.names),
        layout.rows * 2 > longest,
        splits and separator not in ", ",
        Kind.TEXT not in layout.kinds,
        splits,
        -SEPARATORS.find(separator),
        layout.rows,
    )


def _layouts(
    lines: Sequence[str], patterns: Sequence[str], dialect: Dialect, wanted: Sequence[str]
) -> Iterator[Layout]:
    """A layout for each of the commonest shapes of row."""
    distinct = [p for p in dict.fromkeys(patterns) if not is_comment(p) and not is_ruler(p)]
    rows = zip(distinct, dialect.split(distinct), strict=True)
    known = {pattern: tuple(map(kind_of, row)) for pattern, row in rows}
    shapes = [known.get(pattern, ()) for pattern in patterns]
    for body, count in _commonest(shapes):
        if len(body) > MAX_COLUMNS:
            raise EdgeLstmError(f"the file has more than {MAX_COLUMNS:,} columns, the limit")
        own = slice(-1 if dialect.prefixed else None)  # a monitor stamps every line, data or not
        fitting = {shape for shape in set(shapes) if _fits(shape[own], body[own])}
        if not (fits := [k for k, shape in enumerate(shapes) if shape in fitting]):
            continue
        if len(fits) > 1 and only_looks_like_data(*dialect.split([lines[k] for k in fits[:2]])):
            del fits[0]
        start = _start_of_run(shapes, fits)
        header = find_header(lines[: start + 1], body, dialect, wanted)
        number, titles = header or (-1, [])
        first = next(
            k
            for k in range(number + 1, start + 1)
            if k in fits or (header and _is_flawed_row(shapes[k][own], body[own]))
        )
        unread = (Kind.EMPTY,) * len(body)  # as in "nan,nan", from a sensor that is not yet ready
        while not header and first and shapes[first - 1] == unread and lines[first - 1].strip():
            first -= 1
        if not header and is_numeric_heading(
            dialect.split(lines[first : first + 1 + BELOW_HEADING])
        ):
            first += 1
        if header and _lacks_row_names(titles, dialect.split(lines[first : first + 2])):
            titles = ["row", *titles]
        if any(titles[len(body) :]) and count < RUN:  # so far, only part of a row
            continue
        kinds = body + (Kind.EMPTY,) * (len(titles) - len(body))
        filled = tuple(t or p for t, p in zip_longest(titles, positions(len(kinds))))
        if dialect.prefixed and not header:
            filled = (*filled[:-1], "time")
        yield Layout(filled, kinds, bool(header), first, dialect, count)


def _commonest(shapes: Sequence[Shape]) -> list[tuple[Shape, int]]:
    """Shapes that could hold readings, with those that differ only in empty cells as one."""
    merged: Counter[Shape] = Counter()
    for shape, count in Counter(shapes).most_common():
        if Kind.NUMBER not in shape and not (Kind.DATE in shape and Kind.EMPTY in shape):
            continue
        alike = next((other for other in merged if _agree(shape, other)), None)
        if alike:
            count += merged.pop(alike)
            shape = tuple(b if a is Kind.EMPTY else a for a, b in zip(alike, shape, strict=True))
        if alike or len(merged) < 10 * _SHAPES_TRIED:
            merged[shape] = count
    return merged.most_common(_SHAPES_TRIED)


def _agree(shape: Shape, other: Shape) -> bool:
    pairs = zip(shape, other, strict=False)
    return len(shape) == len(other) and all(a is b or Kind.EMPTY in (a, b) for a, b in pairs)


def _fits(shape: Shape, body: Shape) -> bool:
    """A cell may differ, as where a status is now a word and now a code, but not the first."""
    pairs = list(zip(shape, body, strict=False))
    alike = [a is b or Kind.EMPTY in (a, b) for a, b in pairs]
    if Kind.DATE in body:
        wide_enough = len(shape) == len(body) or (len(shape) * 2 > len(body) and all(alike))
        return (Kind.DATE, Kind.DATE) in pairs and wide_enough
    values = any(a is b and a in (Kind.NUMBER, Kind.CLOCK) for a, b in pairs)
    flawed = shape[:1] == body[:1] and sum(alike) * 2 > len(body)
    return values and len(shape) == len(body) and (all(alike) or flawed)


def _is_flawed_row(shape: Shape, body: Shape) -> bool:
    """Whether a row below the header is data with something wrong or missing, and not units."""
    pairs = list(zip(shape, body, strict=False))
    if Kind.DATE in body:
        return (Kind.DATE, Kind.DATE) in pairs and len(shape) > 1
    if set(shape) == {Kind.EMPTY}:
        return len(shape) == len(body) == 1
    numbers = [a is b for a, b in pairs if b is Kind.NUMBER and a is not Kind.EMPTY]
    return len(shape) * 2 > len(body) and sum(numbers) * 2 > len(numbers)


def _start_of_run(shapes: Sequence[Shape], fits: Sequence[int]) -> int:
    """Where rows of the body's shape first come on end. A stray one above is a summary."""
    for k, start in enumerate(fits):
        run = fits[k : k + RUN]
        between = (shapes[n] for n in range(start, run[-1]) if n not in run)
        if not any(Kind.TEXT in shape and Kind.NUMBER not in shape for shape in between):
            return start
    return fits[0]


def _lacks_row_names(titles: Row, rows: Sequence[Row]) -> bool:
    """R gives its column of row numbers no title."""
    numbered = column_of(rows, 0) == ["1", "2"] and not names.COUNTER.fullmatch(titles[0])
    return numbered and len(titles) == len(rows[0]) - 1 and bool(rows[0][-1])


def _second_header(lines: Sequence[str], layout: Layout) -> int | None:
    """The line at which a second recording begins, with its columns changed."""
    titles = [title for title in layout.names if not title.isdecimal()]
    headers = [
        k
        for k, line in enumerate(lines)
        if any(title in line for title in titles[:2])
        and len({*titles_of(line, layout.kinds, layout.dialect)} & {*titles}) > 1
    ]
    later = (k for k in headers if k > headers[0] + 2 * RUN and lines[k] != lines[headers[0]])
    return next(later, None)


def _is_decimal_commas(lines: Sequence[str], layout: Layout) -> bool:
    """Whether pairs of whole numbers under a single title are really one column."""
    titled = [line for line in lines[: layout.first_row] if line.strip()][-1:]
    body = (line for line in lines[layout.first_row :] if line.strip())
    return (
        layout.dialect.separator == ","
        and [len(row) for row in split_rows(titled, ",")] == [1]
        and all(re.fullmatch(r"[-+]?\d+(,\d+)?", line) for line in body)
        and find_header([*titled, ""], (Kind.NUMBER,), Dialect(";"), ()) is not None
    )


def _check_width(lines: Sequence[str], layout: Layout) -> None:
    """More numbers than titles, and never a decimal point, are numbers cut at their commas."""
    last = max(layout.of_kind(Kind.NUMBER), default=0)
    if (
        not layout.has_header
        or layout.dialect.separator != ","
        or layout.names[last] != str(last + 1)
    ):
        return
    rows = layout.dialect.split(lines[layout.first_row :][:200])
    if not any("." in cell for k in layout.of_kind(Kind.NUMBER) for cell in column_of(rows, k)):
        raise EdgeLstmError(
            f"line {layout.first_row + 1} has more fields than the header, as if commas were both "
            "separator and decimal mark; save it with another separator"
        )
