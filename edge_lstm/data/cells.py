"""What the text of a cell is, and its value if it is a number."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

Column: TypeAlias = Sequence[Any] | Array

MISSING = frozenset(
    {"", "-", "--", "---", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none"}
    | {"nil", "missing", "unavailable", "unknown", "inf", "+inf", "-inf"}
)
_SWITCHES = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}
_GROUPING = str.maketrans({"\N{MINUS SIGN}": "-"} | dict.fromkeys("'\xa0\u202f ", ""))
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?(\d{1,3}([.,' \xa0\u202f]\d{3})+|\d+|(?=[.,]\d))([.,]\d*)?([eE][-+]?\d+)?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"([a-z]{{3,9}},? )?(\d{{1,4}}([-/.])\d\d?\3\d{{1,4}}|\d{{4}}-\d\d$|\d{{8}}[T ]\d"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]|{_MONTH}[- ]+\d)",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"\d+:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?|\d\d\.\d\d\.\d\d", re.IGNORECASE)
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Kind(Enum):
    EMPTY = "empty"
    NUMBER = "number"
    DATE = "date"
    CLOCK = "time of day"
    TEXT = "text"


def kind_of(cell: str) -> Kind:
    text = cell.strip()
    if text.lower() in MISSING:
        return Kind.EMPTY
    if _CLOCK.fullmatch(text):
        return Kind.CLOCK
    if _DATE.match(text):
        return Kind.DATE
    return Kind.NUMBER if _NUMBER.fullmatch(text) or text.lower() in _SWITCHES else Kind.TEXT


def usual_kind(cells: Iterable[str]) -> Kind:
    counts = Counter(kind for kind in map(kind_of, cells) if kind is not Kind.EMPTY)
    return counts.most_common(1)[0][0] if counts else Kind.EMPTY


def _decimal_mark(text: str) -> str | None:
    """The decimal mark that this number proves, if it proves one."""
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
        proved = Counter(filter(None, (_decimal_mark(cell.strip()) for cell in sample)))
        self.decimal = decimal or (proved.most_common(1)[0][0] if proved else None)
        self._usual = usual

    def read(self, cells: Column) -> tuple[Array, list[int]]:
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
        known = {cell: self._number(text) for cell, text in distinct.items()}
        numbers = [known[cell] for cell in cells]
        return np.array(numbers, np.float64), [k for k, n in enumerate(numbers) if n is None]

    def _number(self, text: str) -> float | None:
        if text.lower() in MISSING:
            return np.nan
        if not _NUMBER.fullmatch(text):
            return _SWITCHES.get(text.lower())
        decimal = _decimal_mark(text) or self.decimal or (self._usual if "," in text else ".")
        if not decimal:
            raise EdgeLstmError(
                f"{text!r} could have a decimal comma or a thousands separator; "
                "say which with --decimal , or --decimal ."
            )
        plain = text.replace("," if decimal == "." else ".", "").replace(",", ".")
        try:
            return float(plain.translate(_GROUPING))
        except ValueError:
            return None
