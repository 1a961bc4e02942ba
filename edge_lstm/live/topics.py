"""Which of a model's inputs an MQTT message feeds, and for which sensor."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.columns import Request
from edge_lstm.live.readings import LineParser, Readings
from edge_lstm.live.sensors import MAX_KEYS
from edge_lstm.live.tally import Tally
from firmware_ref import EdgeLstmError, Model

_FILTER = re.compile(r"((\+|[^+#/]*)/)*(\+|#|[^+#/]*)")
_TOPIC_AND_FIELD = re.compile(r"(.*[^/])#(.+)")
_MAX_HELD_BACK = 10  # lines
_ONE_VALUE = re.compile(r"[^\s,;{\[]+")


def wildcard_levels(topic_filter: str, topic: str) -> list[str] | None:
    """What each wildcard stands for, or None if the filter does not match the topic."""
    if topic_filter.startswith("$share/"):
        topic_filter = topic_filter.split("/", 2)[-1]
    pattern = re.escape(topic_filter).replace(r"\+", "([^/]*)")
    found = re.fullmatch(pattern.replace(r"/\#", "(/.*|)").replace(r"\#", "(.*)"), topic)
    return list(found.groups()) if found else None


def _wildcards(topic_filter: str) -> int:
    return topic_filter.count("+") + topic_filter.count("#")


class PartialRows:
    """Joins inputs that arrive apart. As in a long-form file, the first input sets the pace.

    A row is done when it has every input, or when the first comes again. No timer decides it, so a
    backlog gives the same rows as a live feed.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._rows: dict[str, dict[str, Any]] = {}
        self._changed: set[str] = set()

    def add(self, sensor: str, inputs: Sequence[int], part: Readings) -> list[Readings]:
        done = []
        for number, values in enumerate(part.records.values.tolist()):
            if 0 in inputs and "first" in self._rows.get(sensor, {}):
                done.append(self._finish(sensor))
            row = self._rows.setdefault(sensor, {"values": [None] * self._width})
            for position, value in zip(inputs, values, strict=True):
                row["values"][position] = value
            if 0 in inputs:
                row["first"] = part[number : number + 1].to_json()
            if None not in row["values"]:
                done.append(self._finish(sensor))
        self._changed.add(sensor)
        if len(self._rows) > MAX_KEYS:
            self._changed.add(oldest := next(iter(self._rows)))
            done += [self._finish(oldest)] if "first" in self._rows[oldest] else []
            self._rows.pop(oldest, None)
        return done

    def _finish(self, sensor: str) -> Readings:
        row = self._rows.pop(sensor)
        return Readings.from_json(row["first"] | {"values": [row["values"]]})  # None becomes NaN

    def bookmark(self) -> dict[str, Any]:
        return self._rows

    def changes(self) -> dict[str, Any]:
        changed, self._changed = self._changed, set()
        return {sensor: self._rows.get(sensor) for sensor in changed}

    def restore(self, rows: Mapping[str, Any]) -> None:
        for sensor, row in rows.items():
            self._rows.pop(sensor, None)
            if row:
                self._rows[sensor] = row


class TopicReader:
    """Each topic has a parser of its own, since each device has its own form of payload."""

    def __init__(
        self,
        model: Model,
        request: Request,
        tally: Tally,
        *,
        topic: str,
        targets: Mapping[str, str],
        key: str | None,
    ) -> None:
        self._request, self._tally = request, tally
        self._has_clock = model.cadence.period > 0
        self._inputs_of: dict[str, tuple[int, ...]] = {}  # by topic filter
        self._fields: list[str] = []
        for position, name in enumerate(model.inputs):
            topic_filter, field = _route(name, targets.get(name), topic)
            self._inputs_of[topic_filter] = (*self._inputs_of.get(topic_filter, ()), position)
            self._fields.append(field)
        self.filters = list(self._inputs_of)
        wildcards = set(map(_wildcards, self.filters))
        self._key_is_field = key is not None and names.folded(key) != "topic"
        if len(wildcards) > 1:
            raise EdgeLstmError(
                f"cannot tell which of the topics {names.listed(self.filters)} belong together; "
                "--map every input to a topic, with the same wildcards in each"
            )
        if self._key_is_field and len(self.filters) > 1:
            raise EdgeLstmError("inputs from several topics are keyed by topic; leave out --key")
        self.key = key or ("topic" if any(wildcards) else None)
        if key and not self._key_is_field:
            self._request = replace(request, texts=request.texts[1:], keys=())
        # Under one wildcard filter, a lone value can be named by its topic, as in room/temp.
        self._named_by_topic = (
            self.filters == [topic]
            and any(wildcards)
            and not self._key_is_field
            and (len(self._fields) > 1 or bool(targets))
        )
        self._parsers: dict[tuple[str, tuple[int, ...]], LineParser] = {}
        self.rows = PartialRows(len(model.inputs))

    def hears(self, topic: str) -> bool:
        return any(wildcard_levels(name, topic) is not None for name in self.filters)

    def read(self, topic: str, payload: str, *, repeated: bool) -> list[Readings]:
        """`repeated` says that a recent message had the same topic and payload."""
        readings = []
        for sensor, inputs in self._destinations(topic, payload):
            for part in self._parse(topic, inputs, payload):
                seconds = part.records.seconds
                timed = self._has_clock and seconds is not None and np.isfinite(seconds).all()
                if repeated and timed:  # its sender missed the broker's acknowledgement
                    self._pass_over(topic, "it repeats an earlier one, time and all")
                elif len(inputs) == len(self._fields):
                    readings.append(part)
                else:
                    readings += self.rows.add(sensor, inputs, part)
        return readings

    def _destinations(self, topic: str, payload: str) -> list[tuple[str, tuple[int, ...]]]:
        """Pairs of an id that one sensor's topics share, and the inputs that this one feeds."""
        if self._named_by_topic and _ONE_VALUE.fullmatch(payload) and self.hears(topic):
            levels = topic.split("/")
            for place in reversed(range(len(levels))):
                if inputs := names.matches(levels[place], self._fields):
                    return [("/".join([*levels[:place], "+", *levels[place + 1 :]]), (*inputs,))]
            self._pass_over(topic, f"the topic names none of {names.listed(self._fields)}")
            return []
        matches = ((wildcard_levels(name, topic), fed) for name, fed in self._inputs_of.items())
        return [("/".join(levels), inputs) for levels, inputs in matches if levels is not None]

    def _parse(self, topic: str, inputs: tuple[int, ...], payload: str) -> list[Readings]:
        parser = self._parsers.pop((topic, inputs), None) or LineParser(
            replace(self._request, columns=tuple(self._fields[k] for k in inputs)),
            lambda _line, problem: self._pass_over(topic, problem),
            keyed=self._key_is_field,
        )
        lines = payload.splitlines()
        try:
            parts = parser.parse([" ".join(lines)] if payload[0] in "{[" else lines)
        except EdgeLstmError as error:  # one device must not end the service for the others
            self._pass_over(topic, str(error))
            return []
        # A topic that never has readings must not pile up lines to look through.
        if parser.held_back <= _MAX_HELD_BACK:
            self._parsers[topic, inputs] = parser
        if len(self._parsers) > MAX_KEYS * len(self._fields):
            del self._parsers[next(iter(self._parsers))]
        if self.key and not self._key_is_field:
            return [replace(part, keys=np.full(len(part.records), topic, object)) for part in parts]
        return parts

    def _pass_over(self, topic: str, problem: str) -> None:
        self._tally.pass_over(f"a message on {topic[:100]}", problem)


def _route(name: str, target: str | None, default_topic: str) -> tuple[str, str]:
    """The topic filter and the field of an input. `target` is FIELD, TOPIC or TOPIC#FIELD."""
    topic_filter, field = default_topic, target or name
    if both := _TOPIC_AND_FIELD.fullmatch(target or ""):
        topic_filter, field = both.groups()
    elif target and ("/" in target or not default_topic):
        topic_filter, field = target, name
    if not topic_filter:
        raise EdgeLstmError(
            f"no topic feeds {name!r}; give mqtt://HOST/TOPIC or --map {name}=TOPIC"
        )
    if not _FILTER.fullmatch(topic_filter):
        raise EdgeLstmError(f"{topic_filter!r} is no topic: + fills a level, and # the last one")
    return topic_filter, field
