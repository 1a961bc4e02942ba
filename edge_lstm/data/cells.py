"""What the text of a cell is, and its value if it is a number."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

Column: TypeAlias = Sequence[Any] | Array

MISSING = frozenset(
    {"", "-", "--", "---", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none"}
    | {"nil", "missing", "unavailable", "unknown", "inf", "+inf", "-inf"}
    | {"#div/0!", "#value!", "#num!", "ovf"}  # a spreadsheet's errors, and Arduino's overflow
)
_SWITCHES = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0, "open": 1.0, "closed": 0.0}
_GROUPING = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys("'\xa0\u202f ", ""))
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?(\d{1,3}([.,' \xa0\u202f]\d{3})+|\d+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?"
)
_PREFIXES = {"": 1, "µ": 1e-6, "μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3}
_PREFIXES |= {"K": 1e3, "M": 1e6, "G": 1e9}
_BASE = "Wh?|VAr?|var|V|Ah?|Pa|bar|Hz|Ω|[Oo]hms?|[Ll]|m[23²³]?|g|s|N|J|B|S"
UNIT = (
    rf"(?:[°º*] ?[CFK]?|[℃℉‰]|% ?(?:[Rr][Hh])?|[{''.join(_PREFIXES)}]?(?:{_BASE})|[CFK]|deg ?[CF]?"
    r"|pp[mbt]|lx|[Ll]ux|dB[mA]?|rpm|RPM|psi|mph|kn|NTU|(?:in|mm)Hg|bpm|min|ft|in)"
    r"(?:/[a-zA-Z]{1,3}[23²³]?)?"
)
_QUANTITY = re.compile(rf"(?P<number>{_NUMBER.pattern})\s?(?P<unit>{UNIT})")
_SCALED_UNIT = re.compile(rf"(.??)((?:{_BASE})(?:/.*)?)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"([a-z]{3,9},? )?((\d{4}([-/.])\d\d?\4\d\d?|\d\d?([-/.])\d\d?\5(\d\d){1,2})(?!\.?\d)"
    rf"|\d{{4}}-\d\d$|\d{{8}}[T :_-]\d|\d\d?[-./ ]*{_MONTH}[-,/ ]*\d|{_MONTH}[- ]+\d)",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d+:\d\d(:\d\d([.,:]\d+)?)? ?([ap]m)?|\d\d\.\d\d\.\d\d", re.IGNORECASE)
_ONES = str.maketrans("023456789", "1" * 9)
_NONZERO_AS_ONES = str.maketrans("23456789", "1" * 8)
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Kind(StrEnum):
    EMPTY = "empty"
    NUMBER = "number"
    DATE = "date"
    CLOCK = "time of day"
    TEXT = "text"


def pattern_of(text: str) -> str:
    """Every digit as 1. A log has few such patterns, so each needs to be looked at only once."""
    return text.translate(_ONES)


@lru_cache(maxsize=1 << 12)
def kind_of(cell: str) -> Kind:
    text = cell.strip()
    if text.lower() in MISSING:
        return Kind.EMPTY
    if _CLOCK.fullmatch(text):
        return Kind.CLOCK
    if _DATE.match(text):
        return Kind.DATE
    is_number = _NUMBER.fullmatch(text) or _QUANTITY.fullmatch(text) or text.lower() in _SWITCHES
    return Kind.NUMBER if is_number else Kind.TEXT


def usual_kind(cells: Iterable[str]) -> Kind:
    counts = Counter(
        kind for kind in map(kind_of, map(pattern_of, cells)) if kind is not Kind.EMPTY
    )
    return counts.most_common(1)[0][0] if counts else Kind.EMPTY


def _without_unit(text: str) -> tuple[str, str]:
    found = None if text[-1:] in "01456789" else _QUANTITY.fullmatch(text)
    return (found["number"], found["unit"]) if found else (text, "")


def _conversion(unit: str, into: str) -> float | None:
    """Dashboards write 950 W and 1.2 kW in one column."""
    if unit == into:
        return 1.0
    given, wanted = _SCALED_UNIT.fullmatch(unit), _SCALED_UNIT.fullmatch(into)
    if given and wanted and given[2] == wanted[2] and given[2][-1] not in "23²³":
        return _PREFIXES[given[1]] / _PREFIXES[wanted[1]]
    return None


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that this number proves, if it proves one."""
    text = _without_unit(text)[0]
    marks = [character for character in text if character in ".,"]
    if not marks or _EITHER_MARK.fullmatch(text) or not _NUMBER.fullmatch(text):
        return None
    if marks.count(marks[-1]) > 1:
        return "," if marks[-1] == "." else "."
    return marks[-1]


class NumberReader:
    """Reads one file's numbers, settling its decimal mark at the first comma that it meets."""

    def __init__(self, decimal: str | None, sample: Iterable[str] = (), usual: str = "") -> None:
        if decimal not in (None, ".", ","):
            raise EdgeLstmError(f"the decimal mark is '.' or ',', not {decimal!r}")
        proved: Counter[str] = Counter()
        for cell, count in Counter(
            "\n".join(sample).translate(_NONZERO_AS_ONES).split("\n")
        ).items():
            if mark := _decimal_mark(cell.strip()):
                proved[mark] += count
        self.decimal = decimal or (proved.most_common(1)[0][0] if proved else None)
        self.units: dict[int, str] = {}  # of each column whose cells name one: the first named
        self._usual = usual

    def read(self, cells: Column, column: int) -> tuple[Array, list[int]]:
        """The numbers, NaN where missing, and the positions of cells that are neither."""
        if isinstance(cells, np.ndarray):
            return cells.astype(np.float64), []
        if self.decimal != ",":
            try:
                return np.array(cells, np.float64), []
            except ValueError:
                pass
        distinct = {cell: cell.strip() for cell in cells}
        self.decimal = self.decimal or NumberReader(None, distinct.values()).decimal
        known = {cell: self._quantity(text, column) for cell, text in distinct.items()}
        numbers = [known[cell] for cell in cells]
        return np.array(numbers, np.float64), [k for k, n in enumerate(numbers) if n is None]

    def problem(self, cell: str, column: int, title: str) -> str:
        """Why a cell could not be read."""
        if _EITHER_MARK.fullmatch(cell.strip()):
            return (
                f"{cell!r} could have a decimal comma or a thousands separator; "
                "say which with --decimal , or --decimal ."
            )
        unit = f" of {self.units[column]}" if column in self.units else ""
        return f"{cell[:40]!r} in {title!r} is not a number{unit}"

    def _quantity(self, text: str, column: int) -> float | None:
        digits, unit = _without_unit(text)
        number = self._number(digits)
        if number is None or not unit:
            return number
        factor = _conversion(unit, self.units.setdefault(column, unit))
        return factor and number * factor

    def _number(self, text: str) -> float | None:
        if text.lower() in MISSING:
            return np.nan
        if not _NUMBER.fullmatch(text):
            return _SWITCHES.get(text.lower())
        decimal = _decimal_mark(text) or self.decimal or (self._usual if "," in text else ".")
        if not decimal:
            return None
        plain = text.replace("," if decimal == "." else ".", "").replace(",", ".")
        try:
            return float(plain.translate(_GROUPING))
        except ValueError:
            return None
