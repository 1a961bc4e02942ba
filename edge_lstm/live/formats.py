"""Results as lines of JSON or CSV."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from firmware_ref import EdgeLstmError, Model
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.detector import Detector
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
    """The shortest decimals that read back as the same float32."""
    return list(map(str, column))


class Formatter:
    def __init__(self, model: Model, style: str, key: str | None) -> None:
        if style not in ("json", "csv"):
            raise EdgeLstmError(f"no output format is called {style!r}; choose json or csv")
        self._model, self._key, self._json = model, key, style == "json"
        self._text: Callable[[str], str] = _json_text if self._json else csv_text
        self._needs_header = not self._json
        self._shape, self._titles = _shape(model)

    def _columns(self, results: Array) -> list[list[str]]:
        def among(names: Sequence[str], positions: Array) -> list[str]:
            return list(np.array([*map(self._text, names)], object)[positions.astype(int)])

        output = self._model.network.output
        if isinstance(output, Detector):
            channels = [self._model.inputs[k] for k in output.targets]
            alarms = ["true" if alarm else "false" for alarm in results[:, 1].tolist()]
            return [_numbers(results[:, 0]), alarms, among(channels, results[:, 2])]
        if isinstance(output, Classifier):
            return [among(output.classes, results[:, -1]), *map(_numbers, results.T[:-1])]
        return list(map(_numbers, results.T))

    def lines(
        self, results: Array, stamps: Array | None, keys: Array | None, warming: Array
    ) -> list[str]:
        front: dict[str, list[str]] = {}
        if stamps is not None and len(stamps):
            texts = [str(stamp).strip() for stamp in stamps]
            numeric = all(map(_NUMBER.fullmatch, texts))
            front["time"] = texts if numeric else list(map(self._text, texts))
        if keys is not None and self._key:
            front[self._key if self._key not in (*front, *self._shape) else "key"] = list(
                map(self._text, keys)
            )
        columns = [*front.values(), *self._columns(results)]
        if self._json:
            shape = json.dumps(dict.fromkeys(front, _SLOT) | self._shape).replace("%", "%%")
            template = shape.replace(json.dumps(_SLOT), "%s")[:-1] + "%s}"
            ends = np.where(warming, ', "warm_up": true', "").tolist()
            return [template % row for row in zip(*columns, ends, strict=True)]
        lines = list(
            map(",".join, zip(*columns, np.where(warming, "true", "false").tolist(), strict=True))
        )
        if self._needs_header and lines:
            lines.insert(0, ",".join(map(csv_text, [*front, *self._titles, "warm_up"])))
            self._needs_header = False
        return lines


def _shape(model: Model) -> tuple[dict[str, Any], Sequence[str]]:
    """A JSON line with a slot for each column, and the same columns' titles in a CSV."""
    output = model.network.output
    if isinstance(output, Detector):
        return dict.fromkeys(model.outputs, _SLOT), model.outputs
    if isinstance(output, Classifier):
        shape = {"label": _SLOT, "probabilities": dict.fromkeys(output.classes, _SLOT)}
        return shape, (model.outputs[-1], *model.outputs[:-1])
    by_name = {name: [_SLOT] * output.horizon for name in output.names(model.inputs)}
    return dict.fromkeys(output.parts, by_name), model.outputs
