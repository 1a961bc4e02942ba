"""One state for each sensor, and keeping them all across restarts."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.data.columns import Records
from edge_lstm.data.markers import is_marker
from edge_lstm.data.series import cadence_of
from edge_lstm.data.timeline import Timeline
from firmware_ref import EdgeLstmError, Model, Stream
from firmware_ref.files import reading_archive, write_archive
from firmware_ref.ir.graph import Array

MAX_KEYS = 10_000
REPORT_AFTER = 100  # readings in a row that are missing, or out of range
_RANGE_SLACK = 0.25  # of the calibrated range's width
_log = logging.getLogger(__name__)


@dataclass
class Track:
    timeline: Timeline
    state: dict[str, Array]
    result: Array  # the latest, for a repeated row
    outside: Array  # for each input, readings in a row beyond the calibrated range
    missing: Array  # likewise
    age: int = 0  # steps since the state was reset


def _reaching_report(runs: Array, extends: Array, ends: Array) -> list[int]:
    """Updates each input's run in place, and returns the inputs whose run got long enough."""
    if not extends.any():
        runs[ends.any(axis=0)] = 0
        return []
    counts = np.cumsum(extends, axis=0) + runs
    lengths = counts - np.maximum.accumulate(counts * ends, axis=0)
    runs[:] = lengths[-1]
    return list(np.flatnonzero(((lengths == REPORT_AFTER) & extends).any(axis=0)))


class Tracks:
    def __init__(self, model: Model, stream: Stream) -> None:
        self._model, self._stream, self._blank = model, stream, stream.state
        self.outputs = len(model.outputs)
        self._tracks: dict[str, Track] = {}
        self._loaded: Track | None = None
        low, high = model.training.get("range", (-np.inf, np.inf))
        # A meter is meant to leave its range.
        slack = np.where(model.network.scaling.drift != 0, np.inf, _RANGE_SLACK * (high - low))
        self._low, self._high = low - slack, high + slack

    def admits(self, key: str) -> bool:
        return key in self._tracks or len(self._tracks) < MAX_KEYS

    def _new(self, by_sequence: bool) -> Track:
        timeline, model = Timeline(cadence_of(self._model), by_sequence), self._model
        result, outside = np.zeros(self.outputs, np.float32), np.zeros(len(model.inputs), int)
        return Track(timeline, self._blank, result, outside, outside.copy())

    def _switch(self, track: Track | None) -> None:
        if track is not self._loaded:
            if self._loaded:
                self._loaded.state = self._stream.state
            if track:
                self._stream.state = track.state
            self._loaded = track

    def advance(self, key: str, records: Records, by_sequence: bool) -> tuple[Array, Array]:
        """Each row's result, and whether it falls in the warm-up after a reset."""
        if key not in self._tracks:
            self._tracks[key] = self._new(by_sequence)
        self._switch(track := self._tracks[key])
        steps = track.timeline.steps(records)
        results = np.vstack([steps.replay(self._stream), track.result])[steps.of_row]
        births = np.append(-track.age, steps.resets)
        ages = steps.of_row - births[np.searchsorted(steps.resets, steps.of_row, side="right")]
        track.result, track.age = results[-1].copy(), int(ages[-1]) + 1
        self._watch_inputs(key, track, records.values)
        return results, ages < self._model.training.get("warm_up", 0)

    def _watch_inputs(self, key: str, track: Track, values: Array) -> None:
        missing = ~np.isfinite(values) | is_marker(values, self._model.network.scaling.markers)
        outside = ((values < self._low) | (values > self._high)) & ~missing
        sensor, names = f"{key!r}: " if key else "", self._model.inputs
        for k in _reaching_report(track.missing, missing, ~missing):
            _log.warning(
                "%s%s has been missing for %d readings; results rest on a filled-in value",
                *(sensor, names[k], REPORT_AFTER),
            )
        for k in _reaching_report(track.outside, outside, ~outside & ~missing):
            low, high = (ends[k] for ends in self._model.training["range"])
            _log.warning(
                "%s%s has been outside its calibrated range "
                "(%g to %g) for %d readings; consider retraining",
                *(sensor, names[k], low, high, REPORT_AFTER),
            )

    def save(self, path: Path, bookmark: dict[str, Any]) -> None:
        self._switch(None)
        tracks, unknown = list(self._tracks.values()), np.full(len(self._model.inputs), np.nan)
        arrays = {
            f"state.{name}": np.array([t.state[name] for t in tracks]) for name in self._blank
        }
        arrays["result"] = np.array([t.result for t in tracks])
        arrays["seconds"] = np.array([t.timeline.seconds for t in tracks])
        arrays["values"] = np.array(
            [unknown if t.timeline.values is None else t.timeline.values for t in tracks]
        )
        facts = {
            key: {"age": t.age, "late": bool(t.timeline.was_late), "sequence": t.timeline.sequence}
            for key, t in self._tracks.items()
        }
        write_archive(
            path, "stream", {**self._stream.owner, "tracks": facts, "bookmark": bookmark}, arrays
        )

    def load(self, path: Path) -> dict[str, Any]:
        """Returns the bookmark that was saved with them."""
        with reading_archive(path, "stream") as (header, arrays):
            try:
                self._stream.check_owner(header)
            except EdgeLstmError as error:
                raise EdgeLstmError(f"{error}; delete it to start afresh") from error
            for number, (key, facts) in enumerate(header["tracks"].items()):
                self._tracks[key] = track = self._new(facts["sequence"] is not None)
                track.state = {name: arrays[f"state.{name}"][number] for name in self._blank}
                track.result, track.age = arrays["result"][number], int(facts["age"])
                timeline = track.timeline
                timeline.seconds, timeline.values = (
                    arrays["seconds"][number],
                    arrays["values"][number],
                )
                timeline.was_late, timeline.sequence = facts["late"], facts["sequence"]
                self._switch(track)  # which checks that the state fits
            return dict(header["bookmark"])
