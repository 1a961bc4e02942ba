"""One model state for each sensor."""

from __future__ import annotations

import logging
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edge_lstm.data.columns import Records
from edge_lstm.data.markers import is_marker
from edge_lstm.data.series import cadence_of
from edge_lstm.data.timeline import LONG_GAP, Timeline
from edge_lstm.live.readings import Readings
from edge_lstm.live.saturation import SaturationWatch
from edge_lstm.live.tally import Tally
from firmware_ref import EdgeLstmError, Model, Stream
from firmware_ref.ir.graph import Array

MAX_KEYS = 10_000
REPORT_AFTER = 100  # readings in a row that are missing, or out of range
_SILENT_SECONDS = 3600  # at least this long, before a key can make way for a new one
_CLOCK_SET_SECONDS = 3e8  # a jump of ten years is a clock being set, not a loss
_RANGE_SLACK = 0.25  # of the calibrated range's width
_log = logging.getLogger(__name__)


class Answers(NamedTuple):
    """What `Formatter.lines` takes."""

    results: Array
    stamps: Array | None
    keys: Array | None
    warming: Array  # whether each falls in the warm-up after a reset


@dataclass
class Sensor:
    timeline: Timeline
    state: dict[str, Array]
    result: Array  # the latest, for a repeated row
    outside: Array  # for each input, readings in a row beyond the calibrated range
    missing: Array  # likewise
    age: int = 0  # steps since the state was reset
    heard_at: float = -np.inf  # by this process


def _reaching_report(runs: Array, extends: Array, ends: Array) -> list[int]:
    """Updates each input's run in place, and returns the inputs whose run got long enough."""
    if not extends.any():
        runs[ends.any(axis=0)] = 0
        return []
    counts = np.cumsum(extends, axis=0) + runs
    lengths = counts - np.maximum.accumulate(counts * ends, axis=0)
    runs[:] = lengths[-1]
    return list(np.flatnonzero(((lengths == REPORT_AFTER) & extends).any(axis=0)))


class Sensors:
    """With `count_gaps`, readings that a steady clock shows to be absent are counted as lost."""

    def __init__(self, model: Model, stream: Stream, tally: Tally, *, count_gaps: bool) -> None:
        self._model, self._stream, self._blank, self._tally = model, stream, stream.state, tally
        self._cadence, self._outputs = cadence_of(model), len(model.outputs)
        self._count_gaps = count_gaps and self._cadence.fill
        self._sensors = OrderedDict[str, Sensor]()  # the longest silent comes first
        self._loaded: Sensor | None = None
        low, high = model.training.range or (-np.inf, np.inf)
        # A meter is meant to leave its range.
        slack = np.where(model.network.scaling.drift != 0, np.inf, _RANGE_SLACK * (high - low))
        self._low, self._high = low - slack, high + slack
        self._saturation = SaturationWatch(model, stream.graph.precision)

    def advance(self, readings: Readings, *, replaying: bool = False) -> Answers:
        """With `replaying`, an earlier process took these readings and reported on them."""
        records, keys = readings.records, readings.keys
        by_sequence = bool(records.texts and records.texts[-1][0])
        groups: dict[str, Any] = {"": slice(None)} if keys is None else _rows_by_key(keys)
        for key in groups.keys() & self._sensors.keys():  # before any can make way for a new one
            self._mark_heard(key, replaying)
        results = np.empty((len(records), self._outputs), self._stream.result_type)
        warming, kept = np.zeros((2, len(records)), bool)
        for key, rows in groups.items():
            if keys is not None and not key:
                self._tally.pass_over("a reading", "it has no key", len(rows))
            elif key in self._sensors or self._make_room():
                if key not in self._sensors:
                    self._sensors[key] = self._new(by_sequence)
                    self._mark_heard(key, replaying)
                own = records[rows]
                if not replaying:
                    self._count(key, own)
                    self._watch_inputs(key, own.values)
                results[rows], warming[rows] = self._step(self._sensors[key], own)
                kept[rows] = True
            else:
                problem = f"{key[:40]!r} is past the limit of {MAX_KEYS:,} keys"
                self._tally.pass_over("a reading", problem, len(records[rows]))
        if not kept.all():
            readings, results, warming = readings[kept], results[kept], warming[kept]
        return Answers(results, readings.records.stamps, readings.keys, warming)

    def _mark_heard(self, key: str, replaying: bool) -> None:
        self._sensors.move_to_end(key)
        if not replaying:
            self._sensors[key].heard_at = time.monotonic()

    def _make_room(self) -> bool:
        """Only a silent key makes way, or one key too many would reset all the others in turn."""
        if len(self._sensors) < MAX_KEYS:
            return True
        key, sensor = next(iter(self._sensors.items()))
        silence = max(_SILENT_SECONDS, LONG_GAP * self._cadence.period)
        if time.monotonic() - sensor.heard_at < silence:
            return False
        self._tally.warn("forgotten", f"forgot the silent key {key[:40]!r}, to serve a new one")
        del self._sensors[key]
        return True

    def _new(self, by_sequence: bool) -> Sensor:
        inputs = len(self._model.inputs)
        return Sensor(
            timeline=Timeline(self._cadence, by_sequence),
            state=self._blank,
            result=np.zeros(self._outputs, self._stream.result_type),
            outside=np.zeros(inputs, int),
            missing=np.zeros(inputs, int),
        )

    def _switch(self, sensor: Sensor | None) -> None:
        if sensor is not self._loaded:
            if self._loaded:
                self._loaded.state = self._stream.state
            if sensor:
                self._stream.state = sensor.state
            self._loaded = sensor

    def _step(self, sensor: Sensor, records: Records) -> tuple[Array, Array]:
        """Each row's result, and whether it falls in the warm-up after a reset."""
        self._switch(sensor)
        steps = sensor.timeline.steps(records)
        results = np.vstack([steps.replay(self._stream), sensor.result])[steps.of_row]
        births = np.append(-sensor.age, steps.resets)
        ages = steps.of_row - births[np.searchsorted(steps.resets, steps.of_row, side="right")]
        sensor.result, sensor.age = results[-1].copy(), int(ages[-1]) + 1
        return results, ages < self._model.training.warm_up

    def _count(self, key: str, records: Records) -> None:
        sensor = self._sensors[key]
        self._tally.taken += len(records)
        if self._count_gaps and records.seconds is not None:
            gaps = np.diff(records.seconds, prepend=sensor.timeline.seconds)
            periods = np.rint(gaps[gaps < _CLOCK_SET_SECONDS] / self._cadence.period)
            if absent := int((periods[periods > 1] - 1).sum()):
                whose = f" of {key[:40]!r}" if key else ""
                self._tally.lose(absent, f"the times{whose} have a gap of that size")

    def _watch_inputs(self, key: str, values: Array) -> None:
        sensor = self._sensors[key]
        missing = ~np.isfinite(values) | is_marker(values, self._model.network.scaling.markers)
        outside = ((values < self._low) | (values > self._high)) & ~missing
        self._saturation.see(values, missing)
        whose, names = f"{key!r}: " if key else "", self._model.inputs
        for k in _reaching_report(sensor.missing, missing, ~missing):
            _log.warning(
                "%s%s has been missing for %d readings; results rest on a filled-in value",
                *(whose, names[k], REPORT_AFTER),
            )
        for k in _reaching_report(sensor.outside, outside, ~outside & ~missing):
            low, high = (ends[k] for ends in self._model.training["range"])
            _log.warning(
                "%s%s has been outside its calibrated range "
                "(%g to %g) for %d readings; consider retraining",
                *(whose, names[k], low, high, REPORT_AFTER),
            )

    def snapshot(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A header, and arrays with a row for each sensor."""
        self._switch(None)
        sensors, unknown = list(self._sensors.values()), np.full(len(self._model.inputs), np.nan)
        arrays = {
            f"state.{name}": np.array([s.state[name] for s in sensors]) for name in self._blank
        }
        arrays["result"] = np.array([s.result for s in sensors])
        arrays["seconds"] = np.array([s.timeline.seconds for s in sensors])
        arrays["values"] = np.array(
            [unknown if s.timeline.values is None else s.timeline.values for s in sensors]
        )
        facts = {
            key: {"age": s.age, "late": bool(s.timeline.was_late), "sequence": s.timeline.sequence}
            for key, s in self._sensors.items()
        }
        return {**self._stream.owner, "tracks": facts}, arrays

    def restore(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        try:
            self._stream.check_owner(header)
        except EdgeLstmError as error:
            raise EdgeLstmError(f"{error}; delete it to start afresh") from error
        for number, (key, facts) in enumerate(header["tracks"].items()):
            self._sensors[key] = sensor = self._new(facts["sequence"] is not None)
            sensor.state = {name: arrays[f"state.{name}"][number] for name in self._blank}
            sensor.result, sensor.age = arrays["result"][number], int(facts["age"])
            timeline = sensor.timeline
            timeline.seconds, timeline.values = arrays["seconds"][number], arrays["values"][number]
            timeline.was_late, timeline.sequence = facts["late"], facts["sequence"]
            self._switch(sensor)  # which checks that the state fits


def _rows_by_key(keys: Array) -> dict[str, Array]:
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(keys[order][1:] != keys[order][:-1]) + 1)
    return {keys[rows[0]]: rows for rows in groups}
