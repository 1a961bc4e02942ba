"""Lines of text to readings, each with the key of its sensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from edge_lstm.data import log, names
from edge_lstm.data.columns import Records, Request
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import options_for
from edge_lstm.data.text import TextReader
from edge_lstm.tasks import streaming_for
from firmware_ref import EdgeLstmError, Model
from firmware_ref.ir.graph import Array


@dataclass(frozen=True)
class Readings:
    records: Records  # if they have a text column, it holds sequence ids
    keys: Array | None = None
    arrived: float | None = None  # seconds since 1970, on a live feed
    coming: Array | None = None  # (rows, known inputs, horizon), in a finished file

    @classmethod
    def of(cls, records: Records, *, keyed: bool) -> Readings:
        """If `keyed`, the keys are the first text column."""
        if not keyed:
            return cls(records)
        return cls(replace(records, texts=records.texts[1:]), records.texts[0])

    def __getitem__(self, rows: slice | Array) -> Readings:
        keys, coming = (None if a is None else a[rows] for a in (self.keys, self.coming))
        return Readings(self.records[rows], keys, self.arrived, coming)

    def to_json(self) -> dict[str, Any]:
        records = self.records
        arrays = {
            "seconds": records.seconds,
            "stamps": records.stamps,
            "offsets": records.offsets,
            "keys": self.keys,
        }
        return {
            "values": records.values.tolist(),
            "arrived": self.arrived,
            "texts": [text.tolist() for text in records.texts],
            **{name: array.tolist() for name, array in arrays.items() if array is not None},
        }

    @classmethod
    def from_json(cls, item: Mapping[str, Any]) -> Readings:
        def array(name: str, dtype: type) -> Array | None:
            return np.array(item[name], dtype) if name in item else None

        records = Records(
            values=np.array(item["values"], float),
            seconds=array("seconds", float),
            stamps=array("stamps", object),
            texts=tuple(np.array(text, object) for text in item["texts"]),
            offsets=array("offsets", float),
        )
        return cls(records, array("keys", object), item.get("arrived"))


def merged(parts: Iterable[Readings]) -> list[Readings]:
    """The same rows in fewer parts, since most of the cost of answering is per part."""
    joined = []
    for _, group in groupby(parts, lambda part: part.records.seconds is None):
        alike = list(group)
        keys = [part.keys for part in alike if part.keys is not None]
        records = Records.joined([part.records for part in alike])
        joined.append(Readings(records, np.concatenate(keys) if keys else None))
    return joined


def rows_by_key(readings: Readings) -> dict[str, Any]:
    if (keys := readings.keys) is None:
        return {"": slice(None)}
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1)
    return {keys[rows[0]]: rows for rows in groups}


def input_map(inputs: Sequence[str], entries: Iterable[str]) -> dict[str, str]:
    """From each `INPUT=TARGET` of `--map`, the target of that input."""
    targets: dict[str, str] = {}
    for entry in entries:
        name, _, target = (part.strip() for part in entry.partition("="))
        found = names.matches(name, inputs)
        if len(found) != 1 or not target:
            raise EdgeLstmError(
                f"--map takes INPUT=FIELD_OR_TOPIC, not {entry!r}; "
                f"the model's inputs are {names.listed(inputs)}"
            )
        if targets.setdefault(inputs[found[0]], target) != target:
            raise EdgeLstmError(f"--map names {name!r} twice")
    return targets


def request_for(
    model: Model, targets: Mapping[str, str], key: str | None, options: ReadOptions
) -> Request:
    texts: list[Any] = [key] if key else []
    if sequence := streaming_for(model.task).sequence_column(model):
        texts.append(sequence)
    columns = tuple(targets.get(name, name) for name in model.inputs)
    keys = (key,) if key else ()
    known = tuple(columns[position] for position in model.network.output.known_inputs)
    options = options_for(model, options)
    return Request(columns, tuple(texts), options, keep_stamps=True, keys=keys, optional=known)


class LineParser:
    """One feed of lines, oldest first."""

    def __init__(
        self, request: Request, on_fault: Callable[[int, str], None], *, keyed: bool
    ) -> None:
        self._on_fault, self._keyed = on_fault, keyed
        self.reader = TextReader(request, lambda line, problem: self._on_fault(line, problem))
        self.held_back = 0  # lines, until later ones show what they are
        self._first = True

    def relearn(self, head: Iterable[str]) -> None:
        """Takes the layout from an earlier reader's `head`, whose lines were dealt with then."""
        on_fault, self._on_fault = self._on_fault, lambda _line, _problem: None
        self.reader.feed(list(head))
        self._on_fault = on_fault

    def parse(self, lines: list[str], *, last: bool = False) -> list[Readings]:
        if not lines and not (last and self.held_back):
            return []
        records = self.reader.feed(lines, last=last)
        columns = self.reader.columns
        self.held_back = 0 if columns else self.held_back + sum(map(bool, map(str.strip, lines)))
        if records is None or not len(records):
            return []
        long_form = columns is not None and columns.sensor is not None
        if long_form or (self._first and log.newest_first(records)):
            raise EdgeLstmError(
                "rows that come newest first, or one sensor to a row, can be read only from a "
                "finished file; for many alike sensors, use --key"
            )
        self._first = False
        return [Readings.of(records, keyed=self._keyed)]
