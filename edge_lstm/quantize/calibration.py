"""What a float network's values do over real readings, and the formats that follow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_lstm.data.timeline import Steps
from edge_lstm.quantize.rounding import Moments
from firmware_ref.heads.detector import Detector
from firmware_ref.heads.forecast import Forecast, Readout
from firmware_ref.ir.graph import GATE, Array, Graph, Value
from firmware_ref.layers import Dense, Recurrent
from firmware_ref.network import Network
from firmware_ref.stream import NumpyStream

_MOST_NUMBERS = 1 << 25
_MOST_STEPS = 1 << 14
_GATE_REACH = 32768 * GATE.scale
_CELL_REACHES = (32.0, 64.0, 128.0, 256.0)
_PRODUCT_RANGES = (1, 2, 4, 8, 16, 32)


def observe(graph: Graph, steps: Steps, values: Sequence[Value]) -> dict[Value, Array]:
    """Each value as (samples, size), with the state carried as it will be on the device."""
    per_step = sum(value.rows * value.size for value in values)
    most = min(max(_MOST_NUMBERS // per_step, 256), _MOST_STEPS)
    # Of a long log, stretches from all along it, each long enough for the state to build up.
    stretch = most if len(steps) <= most else most // 4
    starts = np.unique(np.linspace(0, max(len(steps) - stretch, 0), most // stretch).astype(int))
    stream, seen = NumpyStream(graph), []
    for part in (steps.between(start, start + stretch) for start in starts):
        for segment in part.segments():
            stream.reset()
            seen.append(stream.watch(part.readings[segment], values))
    histories = map(np.concatenate, zip(*seen, strict=True))
    return {v: history.reshape(-1, v.size) for v, history in zip(values, histories, strict=True)}


def _reach(numbers: Array, headroom: float) -> float:
    return 2.0 ** math.ceil(math.log2(max(float(np.abs(numbers).max()) * headroom, 2.0**-6)))


class Calibration:
    def __init__(self, network: Network, steps: Steps) -> None:
        trace = network.trace()
        graph, self._network, self._head = trace.graph, network, trace.head
        products = [value for value in graph.values if value.op == "dense"]
        self._product_of = {id(value.arrays["weights"]): value for value in products}
        self._cell_state = {id(span.weights): span.states[-1].after for span in graph.cells}
        watched = [
            *products,
            *(p.inputs[0] for p in products),
            *self._cell_state.values(),
            trace.head,
        ]
        self._seen = observe(graph, steps, list(dict.fromkeys(watched)))

    def _product(self, weights: Array) -> Array:
        return self._seen[self._product_of[id(weights)]]

    def moments(self) -> dict[int, Moments]:
        """Of each matrix's input, by the `id` of its weights."""
        inputs = {key: self._seen[product.inputs[0]] for key, product in self._product_of.items()}
        return {
            key: Moments(x.mean(axis=0, dtype=np.float64), np.atleast_2d(np.cov(x.T, bias=True)))
            for key, x in inputs.items()
        }

    def network(self) -> Network:
        """The same weights, with formats that hold what was seen, and some more."""
        layers = tuple(
            self._recurrent(layer) if isinstance(layer, Recurrent) else self._dense(layer)
            for layer in self._network.layers
        )
        output, predictor = self._network.output, self._network.predictor
        if isinstance(predictor, Forecast | Readout):
            parts = [self._seen[self._head]]
            if isinstance(predictor, Forecast):
                parts.append(self._product(predictor.weights["weights"]))
            predictor = replace(predictor, reach=max(1.0, *(_reach(part, 4) for part in parts)))
            output = (
                replace(output, forecast=predictor) if isinstance(output, Detector) else predictor
            )
        return replace(self._network, layers=layers, output=output)

    def _dense(self, layer: Dense) -> Dense:
        if not layer.weights:
            return layer
        return replace(layer, reach=_reach(self._product(layer.weights["weights"]), 4))

    def _recurrent(self, layer: Recurrent) -> Recurrent:
        largest = np.abs(self._seen[self._cell_state[id(layer.weights)]]).max()
        cell_reach = next((r for r in _CELL_REACHES if r >= largest), _CELL_REACHES[-1])
        a, b = (self._product(layer.weights[f"{side}_weights"]) for side in ("input", "hidden"))
        a = a.repeat(len(b) // len(a), axis=0)

        def harmless(times: int) -> bool:
            """Saturating a product matters only where the other one pulls the gate back."""
            reach = times * _GATE_REACH
            clipped = np.clip(a, -reach, reach) + np.clip(b, -reach, reach)
            return bool(np.abs(np.tanh(clipped / 2) - np.tanh((a + b) / 2)).max() < 0.01)

        product_range = next(filter(harmless, _PRODUCT_RANGES), _PRODUCT_RANGES[-1])
        return replace(layer, cell_reach=cell_reach, product_range=product_range)
