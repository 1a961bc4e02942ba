"""Column names: matching what the user typed, and what a name gives away."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from firmware_ref import EdgeLstmError

TIME = re.compile(
    r"(^|[\W_])(date|time|datetime|timestamp|ts|epoch|elapsed|millis|micros|uptime|unixtime|zeit"
    r"|datum)([\W_]|$)|^(seconds|secs?|last_changed|last_updated|last_seen)$",
    re.IGNORECASE,
)
DATE = re.compile(r"date|datum|fecha|yymmdd", re.IGNORECASE)
COUNTER = re.compile(
    r"(#|no\.?|nr\.?|id|idx|index|row|row[_ ]?id|record|sample|seq|step|unnamed.*)", re.IGNORECASE
)
LABEL = re.compile(
    r"(is_?)?(anomaly|outlier|changepoint|fault|attack|label|class)s?", re.IGNORECASE
)
CLASS = re.compile(r"label|class|activity|category|target", re.IGNORECASE)
SEQUENCE = re.compile(
    r"(seq|sequence|recording|session|trial|case|instance)([_ ]?id)?|((series|sample)[_ ]?)?id",
    re.IGNORECASE,
)
SENSOR = re.compile(
    r"(entity|sensor|device|station|node|channel|metric|variable|series|tag|topic|parameter|name"
    r"|_field)([_ ]?(id|name))?",
    re.IGNORECASE,
)
VALUE = re.compile(r"_?value|state|reading", re.IGNORECASE)  # a title that names no quantity


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """Exact matches if there are any; otherwise those that differ only in case or spacing."""
    exact = [position for position, name in enumerate(names) if name == wanted]
    return exact or [k for k, name in enumerate(names) if folded(name) == folded(wanted)]


def position_of(wanted: str, names: Sequence[str]) -> int:
    found = matches(wanted, names)
    if len(found) == 1:
        return found[0]
    if found:
        places = " and ".join(str(position + 1) for position in found)
        raise EdgeLstmError(f"columns {places} are both called {wanted!r}; rename one")
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise EdgeLstmError(f"there is no column {wanted!r}; the columns are {listed(names)}")


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def exactly(name: str) -> re.Pattern[str]:
    return re.compile(re.escape(name), re.IGNORECASE)
