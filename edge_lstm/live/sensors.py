"""One model state for each sensor."""

from __future__ import annotations

import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from edge_lstm.data.columns import Records
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import cadence_for, steps_of_sequences
from edge_lstm.live.arrival import Pace, stamped_if_live
from edge_lstm.live.forecast_times import times_ahead
from edge_lstm.live.input_watch import InputWatch
from edge_lstm.live.readings import Readings, rows_by_key
from edge_lstm.live.schedule import Schedule
from edge_lstm.live.silence import Silence
from edge_lstm.live.tally import Tally
from firmware_ref import EdgeLstmError, Model, Stream
from firmware_ref.cadence import LONG_GAP
from firmware_ref.ir.graph import Array
from firmware_ref.timeline import Position
from firmware_ref.track import Progress, Track, Tracked, with_events
from firmware_ref.wall_clock import EARLIEST_EPOCH

MAX_KEYS = 10_000
_SILENT_SECONDS = 3600  # at least this long, before a key can make way for a new one
_CLOCK_SET_SECONDS = 3e8  # a jump of ten years is a clock being set, not a loss
_LISTEN_SECONDS = 1.0  # between looks for silent sensors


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
    runs: Array  # for `InputWatch`
    pace: Pace = field(default_factory=Pace)
    sequence: str | None = None  # the id of its current one, if its readings have ids
    offset: float = np.nan  # of its last stamp
    silence: Silence | None = None
    heard_at: float = -np.inf  # by this process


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
        self._started_at = self._listened_at = time.monotonic()
        self._stamps_arrivals = (
            self._cadence.fill and (read.time or model.training.time or "").lower() != "none"
        )
        self._sensors = OrderedDict[str, Sensor]()  # the longest silent comes first
        self._loaded: Sensor | None = None
        self._watch = InputWatch(model, stream.graph.precision)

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
                sensor = self._sensors[key]
                own = self._completed(sensor, readings[rows])
                if not replaying:
                    self._count(key, own.records, stamped=records.seconds is not None)
                    self._watch.see(key, sensor.runs, own.records.values)
                before = (sensor.silence or sensor.track.progress).result
                stepped, warming[rows], ticks[rows] = self._step(sensor, own)
                results[rows] = with_events(stepped, before, self._signature)
                offsets[rows] = np.nan if own.records.offsets is None else own.records.offsets
                sensor.offset, sensor.silence = offsets[rows][-1], None
                kept[rows] = True
            else:
                problem = f"{key[:40]!r} is past the limit of {MAX_KEYS:,} keys"
                self._tally.pass_over("a reading", problem, len(records[rows]))
        answers = Answers(results, warming, records.stamps, keys, ticks, offsets)
        return (
            answers if kept.all() else Answers._make(a if a is None else a[kept] for a in answers)
        )

    def learn(self, steps: int) -> None:
        """Every sensor, known or yet to come, takes its next readings as normal."""
        self._switch(None)

        def learning(state: dict[str, Array]) -> dict[str, Array]:
            self._stream.state = state
            self._stream.learn(steps)
            return self._stream.state

        self._blank = learning(self._blank)
        for sensor in self._sensors.values():
            sensor.state = learning(sensor.state)

    def silent_alarms(self) -> Iterator[Answers]:
        """A detector's alarm for each period in which a sensor has sent nothing."""
        episode, now, period = self._signature.episode, time.monotonic(), self._cadence.period
        if not episode or not period or now - self._listened_at < _LISTEN_SECONDS:
            return
        self._listened_at = now
        for key, sensor in self._sensors.items():
            silent_for = now - max(sensor.heard_at, self._started_at) - self._cadence.hold
            if not (steps := Silence.steps_due(silent_for, period)):
                break
            if sensor.silence and steps == sensor.silence.steps:
                continue
            self._switch(None)
            silence = sensor.silence = sensor.silence or Silence(
                sensor.state, sensor.track.progress.result
            )
            result = with_events(
                silence.result_after(steps, self._stream), silence.result, self._signature
            )
            silence.result = result[0].tolist()
            if result[0, episode[0]]:
                ticks = np.array(
                    [sensor.track.timeline.position.tick + self._cadence.hold + steps * period]
                )
                offsets, keys = np.array([sensor.offset]), np.array([key], object) if key else None
                stamps = times_ahead(ticks, offsets, np.zeros(1), quote="")[0]
                yield Answers(result, np.zeros(1, bool), stamps, keys, ticks, offsets)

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
        return Sensor(Track(self._signature), self._blank, self._watch.new_runs())

    def _switch(self, sensor: Sensor | None) -> None:
        if sensor is not self._loaded:
            if self._loaded:
                self._loaded.state = self._stream.state
            if sensor:
                self._stream.state = sensor.state
            self._loaded = sensor

    def _completed(self, sensor: Sensor, readings: Readings) -> Readings:
        """With its time of arrival if it has no stamp, and with what the schedule holds."""
        if self._stamps_arrivals:
            readings = stamped_if_live(readings, sensor.pace, sensor.track.timeline)
        return self._schedule.completed(readings) if self._schedule else readings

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
