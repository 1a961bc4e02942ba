"""`stream --known FILE`: the known inputs' values by time, from a file that may be rewritten."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_lstm.data.columns import Request
from edge_lstm.data.log import read_log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import cadence_for
from edge_lstm.live.readings import Readings
from firmware_ref import EdgeLstmError, Model
from firmware_ref.ir.graph import Array
from firmware_ref.readings import coming_horizon
from firmware_ref.wall_clock import local_offsets

_log = logging.getLogger(__name__)


class Schedule:
    """Each row holds until the next, and the last for as long as the one before it."""

    def __init__(self, path: Path, model: Model, options: ReadOptions) -> None:
        self._path, self._cadence = path, cadence_for(model, options)
        self._horizon, names = coming_horizon(model.graph()), model.graph().signature.known
        if not self._cadence.period:
            raise EdgeLstmError(
                "--known FILE goes by time, and the model was trained without a clock"
            )
        self._request = Request(names, options=replace(options, time=None), optional=names)
        self._positions = list(model.network.output.known_inputs)
        self._version = self._current_version()
        self._read()

    def _current_version(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size

    def _read(self) -> None:
        records = read_log(self._path, self._request).records
        if records.seconds is None or np.isnan(records.seconds).all():
            raise EdgeLstmError(f"{self._path} needs a column of times")
        times = self._on_the_wall(records.seconds, records.offsets)
        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        times, blank = times[order], np.full((1, records.values.shape[1]), np.nan)
        self._times = np.append(
            times, times[-1] + max([self._cadence.period, *np.diff(times[-2:])])
        )
        self._values = np.vstack([blank, records.values[order], blank])

    def _on_the_wall(self, seconds: Array, offsets: Array | None) -> Array:
        assert offsets is not None
        return np.asarray(
            seconds + np.nan_to_num(local_offsets(seconds, offsets, self._cadence.zone))
        )

    def completed(self, readings: Readings) -> Readings:
        """With what is coming, and with the present value of each known input that it lacks."""
        records = readings.records
        if records.seconds is not None:
            planned = self._from_now_on(records.seconds, records.offsets)
        elif readings.arrived:
            planned = self._from_now_on(
                np.full(len(records), readings.arrived), np.zeros(len(records))
            )
        else:
            raise EdgeLstmError("--known FILE goes by time, and these readings have none")
        values, known = records.values.copy(), self._positions
        values[:, known] = np.where(np.isnan(values[:, known]), planned[..., 0], values[:, known])
        return replace(readings, records=replace(records, values=values), coming=planned[..., 1:])

    def _from_now_on(self, seconds: Array, offsets: Array | None) -> Array:
        """(rows, known inputs, 1 + horizon): at each of these times, and at the steps after it."""
        try:
            if self._version != (version := self._current_version()):
                self._version = version
                self._read()
        except (EdgeLstmError, OSError) as error:  # it may be half written
            _log.debug("keeping the last schedule: %s", error)
        ahead = self._cadence.period * (np.arange(self._horizon + 1) + 0.25)  # a stamp may be early
        times = np.add.outer(self._on_the_wall(seconds, offsets), ahead)
        return np.asarray(self._values[np.searchsorted(self._times, times, "right")].swapaxes(1, 2))
