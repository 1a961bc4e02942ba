"""The original's answers for some windows of the user's data, and what they show."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edge_lstm.build.importing.errors import untranslatable
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.scalers import Scaler
from edge_lstm.build.importing.translation.blueprint import Blueprint
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.stream import NumpyStream

_STRETCHES = 4
_WINDOWS_IN_A_STRETCH = 8


def windows_of(readings: Array, ends: Array, length: int) -> Array:
    """(windows, time, inputs), each with its last reading at one of `ends`."""
    return np.asarray(readings[ends[:, None] + np.arange(1 - length, 1)])


@dataclass(frozen=True)
class Trial:
    readings: Array  # raw, with none missing
    length: int
    ends: Array  # (stretches, windows): each stretch is of windows that follow one another
    answers: Array  # (stretches * windows, values)

    @classmethod
    def of(cls, original: Original, readings: Array, scaler: Scaler, length: int) -> Trial:
        if len(readings) < length:
            raise EdgeLstmError(
                f"too few rows: there are {len(readings)}, and a window has {length}"
            )
        count = min(_WINDOWS_IN_A_STRETCH, len(readings) - length + 1)
        firsts = np.linspace(length - 1, len(readings) - count, _STRETCHES).astype(int)
        ends = firsts[:, None] + np.arange(count)
        answers = original.run(scaler.applied(windows_of(readings, ends.reshape(-1), length)))
        if not np.isfinite(answers).all():
            raise EdgeLstmError("the original gives no finite answer on this data; is it scaled?")
        return cls(readings, length, ends, answers.astype(np.float64))

    @property
    def windows(self) -> Array:
        return windows_of(self.readings, self.ends.reshape(-1), self.length)


def check(blueprint: Blueprint, trial: Trial, tolerance: float) -> float:
    """Compares every value of the original's output with ours, and returns the largest gap."""
    network, count = blueprint.network, trial.ends.shape[1]
    stream, results = NumpyStream(network.trace().graph), []
    for first in trial.ends[:, 0]:
        stream.reset()
        results.append(
            stream.run(trial.readings[first + 1 - trial.length : first + count])[-count:]
        )
    ours = np.concatenate(results)[:, blueprint.columns].astype(np.float64)
    if blueprint.answers_every_step:
        stream = NumpyStream(replace(network, window=0).trace().graph)
        earlier = blueprint.times < trial.length - 1
        for row, window in zip(ours, trial.windows, strict=True):
            stream.reset()
            row[earlier] = stream.run(window)[blueprint.times, blueprint.columns][earlier]
    theirs = np.exp(trial.answers) if blueprint.log_softmax else trial.answers
    gap = float(np.abs(theirs - ours).max()) if theirs.shape == ours.shape else np.inf
    if not gap <= tolerance * max(np.abs(theirs).max(), 1e-2):
        layers = " -> ".join(map(str, network.layers))
        untranslatable(f"all that the original does: it differs by {gap:.2g} from {layers}")
    return gap
