"""How far back a model remembers."""

from __future__ import annotations

import numpy as np

from edge_lstm.data.timeline import Steps
from edge_lstm.engines import open_stream, quickest_for
from firmware_ref import Model
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.detector import WARM_UP, Detector
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.network import Network

LAGS = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500)
_TRIALS = 8
_SETTLED = 0.1  # of the result's usual change from one step to the next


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
            state, later = stream.state, readings[place : place + span].copy()
            plain = stream.run(later).astype(np.float64)
            stream.state, later[0] = state, later[0] + nudge
            moves.append(np.abs(stream.run(later) - plain).mean(axis=1))
        found[name] = {lag: float(np.mean(moves, axis=0)[lag]) for lag in LAGS if lag < span}
    return found


def warm_up_steps(network: Network, graph: Graph, steps: Steps) -> int:
    """How many results after a reset differ noticeably from those of a stream that kept going."""
    output = network.output
    if network.window:
        return network.window - 1
    if isinstance(output, Detector):
        return WARM_UP
    if isinstance(output, Classifier):
        return max(round(2 / output.smoothing), WARM_UP)
    span = min(128 + 8 * output.season, len(steps) // 2)
    readings = steps.readings[-8 * span :]
    stream = quickest_for(graph, len(readings) + _TRIALS * span)
    warm, gaps = stream.run(readings).astype(np.float64), []
    for place in np.linspace(len(readings) // 2, len(readings) - span, _TRIALS).astype(int):
        stream.reset()
        gaps.append(np.abs(stream.run(readings[place : place + span]) - warm[place : place + span]))
    unsettled = np.median(gaps, axis=0) > _SETTLED * np.diff(warm, axis=0).std(axis=0)
    return int(np.flatnonzero(np.append(True, unsettled.any(axis=1)))[-1])
