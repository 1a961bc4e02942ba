"""How far back a model remembers."""

from __future__ import annotations

import numpy as np

from edge_lstm.engines import open_stream
from firmware_ref import Model
from firmware_ref.ir.graph import Array

LAGS = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500)
_TRIALS = 8


def influence(model: Model, readings: Array) -> dict[str, dict[int, float]]:
    """The mean move of the outputs when all inputs are nudged by one usual change, k steps back."""
    scaling = model.network.scaling
    nudge = 1 / np.where(scaling.change_gain > 0, scaling.change_gain, scaling.level_gain)
    span = min(LAGS[-1] + 1, len(readings) // 2)
    places = np.linspace(len(readings) // 4, len(readings) - span, _TRIALS).astype(int)
    found = {}
    for name, precision in (("float", "float32"), ("int8", "int8")):
        stream, moves = open_stream(model.graph(precision)), []
        for place in places:
            stream.reset()
            stream.run(readings[max(place - 2000, 0) : place])
            state, later = stream.state, readings[place : place + span].astype(np.float64)
            plain = stream.run(later).astype(np.float64)
            stream.state, later[0] = state, later[0] + nudge
            moves.append(np.abs(stream.run(later) - plain).mean(axis=1))
        found[name] = {lag: float(np.mean(moves, axis=0)[lag]) for lag in LAGS if lag < span}
    return found
