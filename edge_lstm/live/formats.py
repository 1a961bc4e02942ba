"""Results as lines of JSON or CSV."""

from __future__ import annotations

import json
import re
from collections.abc import Callable

import numpy as np

from edge_lstm.live.forecast_times import times_ahead
from edge_lstm.live.sensors import Answers
from edge_lstm.tasks import streaming_for
from edge_lstm.tasks.streaming import Slot
from firmware_ref import EdgeLstmError, Model
from firmware_ref.ir.graph import Array

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_SLOT = "\0"


def _json_text(text: str) -> str:
    return json.encoder.encode_basestring_ascii(text)


def csv_text(text: str) -> str:
    """Quoted where it must be, and never a formula to a spreadsheet."""
    if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[",;\r\n]', text) else text


def _numbers(column: Array) -> list[str]:
    """The shortest decimals that read back as the same numbers."""
    return list(map(str, column))


class Formatter:
    def __init__(self, model: Model, style: str, key: str | None) -> None:
        if style not in ("json", "csv"):
            raise EdgeLstmError(f"no output format is called {style!r}; choose json or csv")
        self._key, self._json = key, style == "json"
        self._text: Callable[[str], str] = _json_text if self._json else csv_text
        self._needs_header, self._has_time = not self._json, False
        self._slots: list[Slot] = []
        steps_ahead = streaming_for(model.task).steps_ahead(model)
        self._ahead, self._has_ticks = model.cadence.period * np.arange(1, steps_ahead + 1), False
        line = streaming_for(model.task).line(model)
        self._shape = json.loads(json.dumps(line, default=self._placeholder))
        labels = model.outputs
        self._titles = [labels[slot.output] for slot in self._slots]

    def _placeholder(self, slot: Slot) -> str:
        self._slots.append(slot)
        return _SLOT

    def _column(self, slot: Slot, results: Array) -> list[str]:
        outputs = results[:, slot.output]
        if slot.is_flag:
            return ["true" if flag else "false" for flag in outputs.tolist()]
        if slot.choices:
            return list(np.array([*map(self._text, slot.choices)], object)[outputs.astype(int)])
        return _numbers(outputs)

    def _times(self, answers: Answers) -> dict[str, list[str]]:
        """In JSON, each time that is forecast; in CSV, the first and the last."""
        if self._json or self._needs_header:
            self._has_ticks = len(self._ahead) > 0 and not np.isnan(answers.ticks).all()
        if not self._has_ticks:
            return {}
        if not self._json:
            ends = times_ahead(answers.ticks, answers.offsets, self._ahead[[0, -1]], quote="")
            return dict(zip(("first_time", "last_time"), ends.T.tolist(), strict=True))
        rows = times_ahead(answers.ticks, answers.offsets, self._ahead, quote='"').tolist()
        return {"times": [f"[{', '.join(row)}]" if row[0] else "null" for row in rows]}

    def lines(self, answers: Answers) -> list[str]:
        results, stamps, keys, warming = (
            answers.results,
            answers.stamps,
            answers.keys,
            answers.warming,
        )
        times = self._times(answers)
        front: dict[str, list[str]] = {}
        if self._json or self._needs_header:  # under a CSV header, the columns stay as they are
            self._has_time = stamps is not None and len(stamps) > 0
        if self._has_time:
            texts = [""] * len(results) if stamps is None else [str(s).strip() for s in stamps]
            numeric = all(map(_NUMBER.fullmatch, filter(None, texts)))
            absent = "null" if self._json else ""
            front["time"] = [(t if numeric else self._text(t)) if t else absent for t in texts]
        if keys is not None and self._key:
            front[self._key if self._key not in (*front, *self._shape) else "key"] = list(
                map(self._text, keys)
            )
        columns = [*front.values(), *(self._column(slot, results) for slot in self._slots)]
        if self._json:
            line = dict.fromkeys(front, _SLOT) | self._shape | dict.fromkeys(times, _SLOT)
            shape = json.dumps(line).replace("%", "%%")
            template = shape.replace(json.dumps(_SLOT), "%s")[:-1] + "%s}"
            ends = np.where(warming, ', "warm_up": true', "").tolist()
            return [template % row for row in zip(*columns, *times.values(), ends, strict=True)]
        last = {"warm_up": np.where(warming, "true", "false").tolist(), **times}
        lines = list(map(",".join, zip(*columns, *last.values(), strict=True)))
        if self._needs_header and lines:
            lines.insert(0, ",".join(map(csv_text, [*front, *self._titles, *last])))
            self._needs_header = False
        return lines
