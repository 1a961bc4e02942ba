"""The named values in a line that describes itself: a JSON object, or `temp:21.0,hum:47`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from edge_lstm.data import names
from edge_lstm.data.cells import UNIT, Kind, kind_of
from edge_lstm.data.lines import MAX_LINE
from edge_lstm.data.rows import STAMP, unprefixed
from firmware_ref import EdgeLstmError

Fields = dict[str, str]
RECEIVED = "received time"  # the field for a time that stands before or after the message
_LONGEST_LABELLED = 4000  # characters
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
_NUMBER = r"[-+]?(?:\d+(?:\.\d+|,\d+(?![\d.]*[:=]))?|\.\d+)(?:[eE][-+]?\d+)?"
_END = r"(?=[\s,;|]|$)"
_QUANTITY = rf"{_NUMBER}(?: ?{UNIT}{_END}(?! ?[:=]))?"
_PAIR = (  # compiled on first use, which spares a table's start-up
    r">?(?P<label>[^\W\d][^:=,;|\t\"]{0,60}?) ?[:=]\s*"
    rf'(?:(?P<stamp>{STAMP})|(?P<number>{_QUANTITY})i?|"(?P<quoted>[^"]*)"|(?P<word>[^\s,;|:=]+))'
    rf"{_END}(?P<more>(?: +{_NUMBER} ?{UNIT}{_END})*)[\s,;|]*"
)
_LEADING_TIME = re.compile(
    rf"({STAMP}|\d{{10,}}|\d+(?=\s))[\s,;|:-]+(?:\[?(?:INFO|DEBUG)\]?[\s:-]+)?"
)
_INFLUX_MEASUREMENT = re.compile(r"[\w.-]+,(?=\w+=)|[\w.-]+ (?=\w+=\S+ \d{19}$)")
_TRAILING_TIME = re.compile(r"\d{10}(\d{3}){0,3}")
_OWNER = re.compile(rf"{names.SENSOR.pattern}|id", re.IGNORECASE)


def fields_of(line: str) -> Fields | None:
    """Nested fields are named `outer.inner`. None if the line is no such message."""
    if len(line) > MAX_LINE:
        return None
    if line[:1] == "{":
        return _json_fields(line)
    if ":" not in line and "=" not in line:
        return None
    stamp, text = unprefixed(line.strip())
    if leading := _LEADING_TIME.match(text):
        stamp, text = leading[1], text[leading.end() :]
    # `mosquitto_sub -v` and Tasmota's console put the topic first.
    topic, brace, rest = text.partition("{")
    is_json = brace and not re.search("[,;\t]", topic)
    fields = _json_fields(brace + rest) if is_json else _labelled_fields(text)
    return fields | {RECEIVED: stamp} if fields and stamp else fields


def _json_fields(text: str) -> Fields | None:
    fields: Fields = {}
    try:
        _flatten(_DECODER.decode(text.rstrip(", ]")), "", fields)
    except (ValueError, RecursionError):
        return None
    return fields


def _flatten(item: Any, prefix: str, fields: Fields) -> None:
    for key, member in item.items() if isinstance(item, dict) else enumerate(item, 1):
        if isinstance(member, dict | list):
            _flatten(member, f"{prefix}{key}.", fields)
        else:
            fields[f"{prefix}{key}"] = "" if member is None else str(member)


def _labelled_fields(text: str) -> Fields | None:
    if len(text) > _LONGEST_LABELLED or not re.match(r">?[^\W\d].*[:=]", text):
        return None
    if kind_of(text[:30]) is Kind.DATE:  # "Jan 5 2025 10:00,21"
        return None
    fields: Fields = {}
    position = measurement.end() if (measurement := _INFLUX_MEASUREMENT.match(text)) else 0
    while pair := re.compile(_PAIR).match(text, position):
        values = [pair["stamp"] or pair["number"] or pair["quoted"] or pair["word"] or ""]
        for value in values + re.findall(_QUANTITY, pair["more"]):  # "21.0°C 69.8°F"
            label = pair["label"].strip()
            fields[f"{label} {len(fields) + 1}" if label in fields else label] = value
        position = pair.end()
    if fields and _TRAILING_TIME.fullmatch(text, position):
        return fields | {RECEIVED: text[position:]}
    return fields if fields and position == len(text) else None


def find_field(wanted: str, fields: Sequence[str]) -> str | None:
    """By its whole path, or else by the end of the only path that ends so."""
    found = [fields[k] for k in names.matches(wanted, fields)]
    if not found:
        ending = "." + names.folded(wanted)
        found = [f for f in fields if names.folded(f).endswith(ending) and "old_state." not in f]
    if len(found) > 1:
        raise EdgeLstmError(f"{wanted!r} could be any of {names.listed(found)}; name one in full")
    return found[0] if found else None


def time_fields(fields: Fields) -> list[str]:
    """The field that holds a message's time, or the two that hold its date and its time of day."""
    ranks = {}
    for field, value in fields.items():
        kind, leaf = kind_of(value), field.rpartition(".")[2]
        titled = names.TIME.search(leaf)
        if kind is Kind.NUMBER:  # a lamp's "on_time" is a setting
            is_time = bool(titled and titled.start() == 0) or (
                bool(titled or leaf == "t") and len(value.partition(".")[0]) >= 10
            )
        else:
            is_time = kind in (Kind.DATE, Kind.CLOCK) and bool(titled or "." not in field)
        if is_time and "old_state." not in field:
            order = (Kind.DATE, Kind.NUMBER, Kind.CLOCK).index(kind)
            ranks[field] = order, field == RECEIVED, not titled, field.count("."), len(value) < 10
    best = sorted(ranks, key=ranks.__getitem__)
    if best and kind_of(fields[best[0]]) is Kind.DATE and ":" not in fields[best[0]]:
        return [best[0], *(f for f in best if kind_of(fields[f]) is Kind.CLOCK)][:2]
    return best[:1]


def owner_and_value(fields: Sequence[str]) -> tuple[str, str] | None:
    """In Home Assistant's and ESPHome's messages, one field says what another one measures."""
    current = [f for f in fields if "old_state." not in f and "attributes." not in f]
    owners = [f for f in current if _OWNER.fullmatch(f.rpartition(".")[2])]
    values = [f for f in current if names.VALUE.fullmatch(f.rpartition(".")[2])]
    if not (owners and values):
        return None
    return min(owners, key=lambda f: f.count(".")), min(values, key=lambda f: "value" not in f)
