"""Models that rebuild their window. How badly they do so is what a detector watches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from edge_lstm.build.importing.job import ImportJob
from edge_lstm.build.importing.naming import Meaning
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.build.importing.tape import Cell, Constant
from edge_lstm.build.importing.traced import Traced, joined
from edge_lstm.data.series import Series
from edge_lstm.tasks.anomaly.network import around_import
from edge_lstm.tasks.job import as_names
from firmware_ref import EdgeLstmError
from firmware_ref.heads.readout import Readout
from firmware_ref.heads.rebuilder import Rebuilder
from firmware_ref.ir.graph import Array
from firmware_ref.network import Network


class RebuildingError(Original):
    """For each input of an autoencoder: its last value as rebuilt, and the mean absolute error."""

    def __init__(self, autoencoder: Original, direction: int) -> None:
        self._autoencoder, self._direction = autoencoder, direction
        self.inputs, self.length = autoencoder.inputs, autoencoder.length
        self.runtime, self.tolerance = autoencoder.runtime, autoencoder.tolerance

    def outputs(self, readings: Traced) -> Sequence[Traced]:
        rebuilt = self._autoencoder.outputs(readings)[0].reshape(*readings.shape)[
            :: self._direction
        ]
        error = (rebuilt - readings).leaky(-1).reduced("mean", [0])
        return [joined([rebuilt[-1, :, None], error[:, None]], axis=1)]

    def run(self, windows: Array) -> Array:
        rebuilt = self._autoencoder.run(windows).reshape(windows.shape)[:, :: self._direction]
        pairs = np.stack([rebuilt[:, -1], np.abs(rebuilt - windows).mean(axis=1)], axis=-1)
        return pairs.reshape(len(windows), -1)


def _decodes(job: ImportJob) -> bool:
    """Whether a cell is given one vector again and again, or another cell's state to start from."""
    tape = job.original.recorded(job.length)
    cells = [entry.inputs for entry in tape.entries if isinstance(entry.operation, Cell)]
    repeats = any(len(x) > 1 and (x == x[0]).all() for x, *_ in cells)
    starts = any(
        not isinstance(e.operation, Constant) for _, *s in cells if s for e in tape.makers(s[0])
    )
    return job.original.repeats_its_state or repeats or (starts and job.original.window != 0)


def rebuilding_direction(job: ImportJob) -> int:
    """1 for an autoencoder, -1 for one that rebuilds its window backwards, and 0 for any other.

    A decoder of the next window has the same shape, so the data decides between them.
    """
    original, length, options = job.original, job.length, job.options
    fits = job.trial.answers.shape[1] == length * original.inputs
    if options.horizon or options.task not in (None, "anomaly") or not (fits and _decodes(job)):
        return 0
    every_input, back = Meaning("", (), tuple(range(original.inputs))), np.arange(1 - length, 1)
    errors = {
        direction: job.error_against(job.trial.answers, every_input, offsets)
        for direction, offsets in ((1, back), (-1, back[::-1]), (0, back + length))
        if direction or length > 1  # the next reading is too like this one to tell
    }
    # Most rebuild forwards, which only a clear difference overrules.
    return min(errors, key=lambda direction: errors[direction] / (1.25 if direction == 1 else 1))


def watching(job: ImportJob, own: Readout) -> tuple[Readout, Meaning]:
    """`own` gives what `RebuildingError` does. This gives that in the user's units."""
    some_inputs = 0 < len(as_names(job.options.target)) < job.original.inputs
    if job.options.target_scaler is not None or job.estimated or some_inputs:
        raise EdgeLstmError(
            "an autoencoder rebuilds all its inputs; for its output, say --task regress"
        )
    names, scale = job.series.log.names, job.scaler.scale
    gain = np.column_stack([scale, np.abs(scale)]).reshape(-1)
    offset = np.column_stack([job.scaler.mean, 0 * scale]).reshape(-1)
    targets = tuple(range(len(names)))
    readout = Readout(
        names, targets, 2, floats(own.gain * gain), floats(own.offset * gain + offset)
    )
    return readout, Meaning("anomaly", names, targets, rebuilds=True)


def as_detector(network: Network, series: Series) -> Network:
    assert isinstance(network.output, Readout)
    monitor: Any = around_import(network, network.output, series).output
    settings = {field.name: getattr(monitor, field.name) for field in fields(monitor)}
    return replace(network, output=Rebuilder(**settings, window=network.window))
