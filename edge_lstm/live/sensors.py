"""One model state for each sensor."""

from __future__ import annotations

import logging
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from edge_lstm.data.columns import Records
from edge_lstm.data.markers import is_marker
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import cadence_for, steps_of_sequences
from edge_lstm.live.arrival import Pace
from edge_lstm.live.readings import Readings, rows_by_key
from edge_lstm.live.saturation import SaturationWatch
from edge_lstm.live.schedule import Schedule
from edge_lstm.live.tally import Tally
from firmware_ref import EdgeLstmError, Model, Stream
from firmware_ref.cadence import LONG_GAP
from firmware_ref.ir.graph import Array
from firmware_ref.timeline import Position
from firmware_ref.track import Progress, Track, Tracked
from firmware_ref.wall_clock import EARLIEST_EPOCH, zone_offset

MAX_KEYS = 10_000
REPORT_AFTER = 100  # readings in a row that are missing, or out of range
_SILENT_SECONDS = 3600  # at least this long, before a key can make way for a new one
_CLOCK_SET_SECONDS = 3e8  # a jump of ten years is a clock being set, not a loss
_RANGE_SLACK = 0.25  # of the calibrated range's width
_log = logging.getLogger(__name__)


class Answers(NamedTuple):
    """For each row."""

    results: Array
    warming: Array  # whether it is still degraded, after a reset or a gap
    stamps: Array | None  # as they were written
    keys: Array | None
    ticks: Array  # the time of the step that answers it
    offsets: Array  # of that time


@dataclass
class Sensor:
    track: Track
    state: dict[str, Array]
    outside: Array  # for each input, readings in a row beyond the calibrated range
    missing: Array  # likewise
    pace: Pace = field(default_factory=Pace)
    sequence: str | None = None  # the id of its current one, if its readings have ids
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

    def __init__(
        self,
        model: Model,
        stream: Stream,
        tally: Tally,
        read: ReadOptions,
        *,
        schedule: Schedule | None,
        count_gaps: bool,
    ) -> None:
        self._model, self._stream, self._blank, self._tally = model, stream, stream.state, tally
        self._cadence, self._outputs = cadence_for(model, read), len(model.outputs)
        self._signature = replace(model.graph().signature, cadence=self._cadence)
        self._count_gaps = count_gaps and self._cadence.fill and not self._cadence.hold
        self._schedule = schedule
        self._stamps_arrivals = (
            self._cadence.fill and (read.time or model.training.time or "").lower() != "none"
        )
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
        groups = rows_by_key(readings)
        for key in groups.keys() & self._sensors.keys():  # before any can make way for a new one
            self._mark_heard(key, replaying)
        results = np.empty((len(records), self._outputs), self._stream.result_type)
        warming, kept = np.zeros((2, len(records)), bool)
        ticks, offsets = np.full((2, len(records)), np.nan)
        for key, rows in groups.items():
            if keys is not None and not key:
                self._tally.pass_over("a reading", "it has no key", len(rows))
            elif key in self._sensors or self._make_room():
                if key not in self._sensors:
                    self._sensors[key] = self._new()
                    self._mark_heard(key, replaying)
                own = self._completed(self._sensors[key], readings[rows])
                if not replaying:
                    self._count(key, own.records, stamped=records.seconds is not None)
                    self._watch_inputs(key, own.records.values)
                results[rows], warming[rows], ticks[rows] = self._step(self._sensors[key], own)
                offsets[rows] = np.nan if own.records.offsets is None else own.records.offsets
                kept[rows] = True
            else:
                problem = f"{key[:40]!r} is past the limit of {MAX_KEYS:,} keys"
                self._tally.pass_over("a reading", problem, len(records[rows]))
        answers = Answers(results, warming, records.stamps, keys, ticks, offsets)
        return (
            answers if kept.all() else Answers._make(a if a is None else a[kept] for a in answers)
        )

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

    def _new(self) -> Sensor:
        inputs = len(self._model.inputs)
        return Sensor(
            track=Track(self._signature),
            state=self._blank,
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

    def _completed(self, sensor: Sensor, readings: Readings) -> Readings:
        """With its time of arrival if it has no stamp, and with what the schedule holds."""
        records, arrived = readings.records, readings.arrived
        unstamped = records.seconds is None or np.isnan(records.seconds).all()
        if (
            arrived
            and unstamped
            and self._stamps_arrivals
            and sensor.pace.is_live(arrived, len(records), self._cadence.period)
        ):
            now = np.array([arrived])
            records = replace(
                records, seconds=now, offsets=np.array([zone_offset(arrived, self._cadence.zone)])
            )
            if sensor.track.timeline.position.seconds > arrived:  # a backlog ran ahead of the clock
                sensor.track.timeline.position = Position()
        if not self._schedule or (records.seconds is None and not arrived):
            return replace(readings, records=records)
        if records.seconds is None:
            planned = self._schedule.from_now_on(
                np.full(len(records), arrived), np.zeros(len(records))
            )
        else:
            planned = self._schedule.from_now_on(records.seconds, records.offsets)
        values, known = records.values.copy(), list(self._model.network.output.known_inputs)
        values[:, known] = np.where(np.isnan(values[:, known]), planned[..., 0], values[:, known])
        return replace(readings, records=replace(records, values=values), coming=planned[..., 1:])

    def _step(self, sensor: Sensor, readings: Readings) -> Tracked:
        self._switch(sensor)
        records, track = readings.records, sensor.track
        if sensor.sequence is None and not (records.texts and records.texts[-1][0]):
            stamps = records.seconds, records.offsets
            return track.advance(self._stream, records.values, stamps, readings.coming)
        steps, sensor.sequence = steps_of_sequences(records, sensor.sequence), records.texts[-1][-1]
        return Tracked(*track.follow(self._stream, steps), np.full(len(records), np.nan))

    def _count(self, key: str, records: Records, *, stamped: bool) -> None:
        self._tally.taken += len(records)
        if self._count_gaps and stamped and records.seconds is not None:
            gaps = np.diff(
                records.seconds, prepend=self._sensors[key].track.timeline.position.seconds
            )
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
        sensors = self._sensors.values()
        arrays = {
            f"state.{name}": np.array([s.state[name] for s in sensors]) for name in self._blank
        }
        facts = {
            key: {**s.track.to_json(), "sequence": s.sequence, "pace": vars(s.pace).copy()}
            for key, s in self._sensors.items()
        }
        return {**self._stream.owner, "tracks": facts}, arrays

    def restore(self, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        try:
            self._stream.check_owner(header)
        except EdgeLstmError as error:
            raise EdgeLstmError(f"{error}; delete it to start afresh") from error
        for number, (key, facts) in enumerate(header["tracks"].items()):
            self._sensors[key] = sensor = self._new()
            sensor.state = {name: arrays[f"state.{name}"][number] for name in self._blank}
            sensor.sequence, sensor.pace = facts["sequence"], Pace(**facts.get("pace", {}))
            if "timeline" in facts:
                sensor.track.restore(facts)
            else:
                _restore_version_1(sensor.track, facts, {n: a[number] for n, a in arrays.items()})
            self._switch(sensor)  # which checks that the state fits


def _restore_version_1(track: Track, facts: Mapping[str, Any], rows: Mapping[str, Array]) -> None:
    seconds, values = float(rows["seconds"]), rows["values"].tolist()
    elapsed = 0 <= seconds < EARLIEST_EPOCH
    track.timeline.position = Position(seconds, seconds, elapsed, values, was_late=facts["late"])
    track.progress = Progress(rows["result"].tolist(), int(facts["age"]))
