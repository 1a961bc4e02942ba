"""Lines to rows of cells."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

Row = list[str]
SEPARATORS = "\t;|, "  # a decimal comma must not be taken for the separator, so ',' comes late
STAMP = r"(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[ T])?\d\d?:\d\d:\d\d(?:[.,:]\d+)?Z?"
# What a serial monitor puts before each line: "09:00:00.037 -> " or "[09:00:00] ".
_PREFIX = re.compile(
    rf"\[({STAMP})\]:? *|({STAMP})(?: -?> ?| +(?![-+]\d{{4}}\b)(?=-?\d+\.?\d*[,;]))"
)
_BRACKETED = re.compile(r"\s*(?:\[([^][]*)\]|\(([^()]*)\)),?\s*")
_RULER = re.compile(r"[\W_]*[-=_*~+]{4}[\W_]*")
_SUMMARY = re.compile(
    r"^\W*(totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|std\.? ?(dev)?|count)\W*$",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Dialect:
    separator: str
    prefixed: bool = False  # the prefix becomes the last cell, so that positions stay the device's
    bracketed: bool = False  # each row is a JSON array or a Python tuple

    @classmethod
    def of(cls, lines: Sequence[str], separator: str) -> Dialect:
        """From the last lines, which lie below any preamble."""
        tail = [line for line in lines[-20:] if line.strip()]
        prefixed = any(map(_PREFIX.match, tail))
        return cls(separator, prefixed, any(_BRACKETED.fullmatch(unprefixed(t)[1]) for t in tail))

    def plain_columns(self, lines: Sequence[str], width: int) -> Callable[[int], Row] | None:
        """The quick way, for lines that all have `width` cells with no quote, padding or remark."""
        separator, text = self.separator, "\n".join(["", *lines, ""])
        irregular = '"', "#", "//", "----", "====", "\n ", f"{separator} "
        if (
            self.prefixed
            or self.bracketed
            or separator == " "
            or any(mark in text for mark in (*irregular, f"\n{separator * (width - 1)}\n"))
            or set(map(str.count, lines, repeat(separator))) != {width - 1}
        ):
            return None
        cells = separator.join(lines).split(separator)
        return lambda position: cells[position::width]

    def split(self, lines: Sequence[str]) -> list[Row]:
        if not (self.prefixed or self.bracketed):
            return split_rows(lines, self.separator)
        parts = [unprefixed(line) if self.prefixed else ("", line) for line in lines]
        bare = [m[1] or m[2] or "" if (m := _BRACKETED.fullmatch(t)) else t for _, t in parts]
        rows = split_rows(bare, self.separator)
        if self.prefixed:
            return [row and [*row, stamp] for row, (stamp, _) in zip(rows, parts, strict=True)]
        return rows


def unprefixed(line: str) -> tuple[str, str]:
    """The time that a serial monitor put before the line, if any, and the line itself."""
    found = _PREFIX.match(line)
    return (found[1] or found[2], line[found.end() :]) if found else ("", line)


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


def is_ruler(line: str) -> bool:
    return len(line) < 2000 and not any(map(str.isalnum, line)) and bool(_RULER.match(line))


def summary_rows(first_cells: Sequence[str]) -> list[int]:
    """The rows that a spreadsheet or a logger has labelled as totals, means and the like."""
    words = {cell for cell in set(first_cells) if cell[-1:] > "9" and _SUMMARY.match(cell)}
    return [k for k, cell in enumerate(first_cells) if cell in words] if words else []


def column_of(rows: Sequence[Row], position: int) -> list[str]:
    return [row[position] if position < len(row) else "" for row in rows]


def sniff_separator(lines: Sequence[str]) -> str:
    """For a plain list with no footer."""
    last = next((line for line in reversed(lines) if line.strip()), "")
    return next((separator for separator in SEPARATORS if separator in last), "\t")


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
