"""What a float network's values do over real readings, and the formats that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_lstm.data.timeline import Steps
from edge_lstm.quantize.rounding import Moments
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.network import Network
from firmware_ref.parts import Observed, Part
from firmware_ref.stream import NumpyStream

_MOST_NUMBERS = 1 << 25
_MOST_STEPS = 1 << 14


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


class Calibration:
    def __init__(self, network: Network, steps: Steps) -> None:
        self._network, self._trace = network, (trace := network.trace())
        asked = [value for values in trace.observed.values() for value in values.values()]
        multiplied = [product.inputs[0] for product in trace.products.values()]
        self._seen = observe(trace.graph, steps, list(dict.fromkeys([*asked, *multiplied])))

    def moments(self) -> dict[str, Moments]:
        """Of each product's input, by the product's name."""
        products = self._trace.products.items()
        return {name: Moments.of(self._seen[product.inputs[0]]) for name, product in products}

    def network(self) -> Network:
        """The same weights, with formats that hold what was seen, and some more."""
        layers = tuple(layer.calibrated(self._observed(layer)) for layer in self._network.layers)
        output = self._network.output.with_formats(self._observed)
        return replace(self._network, layers=layers, output=output)

    def _observed(self, part: Part) -> Observed:
        asked = self._trace.observed.get(part, {})
        return {name: self._seen[value] for name, value in asked.items()}
