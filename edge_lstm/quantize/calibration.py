"""What a float network's values do over real readings, and the formats that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_lstm.quantize.rounding import Moments
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.network import Network
from firmware_ref.parts import Observed, Part
from firmware_ref.steps import Steps
from firmware_ref.stream import NumpyStream

_MOST_NUMBERS = 1 << 25
_MOST_STEPS = 1 << 14
_MOST_WORK = 3 << 34  # multiply-adds
_QUICK_TO_COMPILE = 250  # ops
_MOST_INTERPRETED = 1 << 18  # ops in one replay of a graph that has more
_SAMPLED_WINDOWS = 8


def affordable_steps(graph: Graph) -> int:
    """How many steps of it one replay may take."""
    steps, count = _MOST_WORK // graph.multiply_adds, len(graph.values)
    steps = steps if count <= _QUICK_TO_COMPILE else min(steps, _MOST_INTERPRETED // count)
    return int(np.clip(steps, 256, _MOST_STEPS))


def stretches(steps: Steps, most: int, window: int) -> list[Steps]:
    """Of a long log, parts from all along it, each long enough for the state to build up."""
    most = max(most, 256, 2 * window)
    length = most if len(steps) <= most else max(most // 4, 2 * window)
    starts = np.linspace(0, max(len(steps) - length, 0), most // length).astype(int)
    return [steps.between(start, start + length) for start in np.unique(starts)]


def observe(
    graph: Graph, steps: Steps, values: Sequence[Value], window: int = 0, most: int = _MOST_STEPS
) -> dict[Value, Array]:
    """Each value as (steps, windows, size), with the state carried as it will be on the device.

    Of many windows, a few are kept, from the oldest to the youngest.
    """
    kept = {
        v: np.linspace(0, v.rows - 1, min(v.rows, _SAMPLED_WINDOWS)).astype(int) for v in values
    }
    kept_per_step = sum(len(rows) * value.size for value, rows in kept.items())
    most = min(_MOST_NUMBERS // kept_per_step, most)
    block = _MOST_NUMBERS // sum(value.rows * value.size for value in values) + 1
    stream, seen = NumpyStream(graph), []
    for part in stretches(steps, most, window):
        for segment in part.segments():
            stream.reset()
            for start in range(segment.start, segment.stop, block):
                some = slice(start, min(start + block, segment.stop))
                watched = stream.watch(part.readings[some], values, part.told(some))
                seen.append(
                    [
                        history.reshape(-1, value.rows, value.size)[:, kept[value]]
                        for value, history in zip(values, watched, strict=True)
                    ]
                )
    return dict(zip(values, map(np.concatenate, zip(*seen, strict=True)), strict=True))


def _samples(histories: Sequence[Array], windows: int = 1) -> Array:
    """As (samples, size). What all windows share is repeated for each."""
    each = (np.broadcast_to(h, (len(h), max(windows, h.shape[1]), h.shape[2])) for h in histories)
    return np.concatenate([history.reshape(-1, history.shape[2]) for history in each])


class Calibration:
    def __init__(self, network: Network, steps: Steps) -> None:
        self._network, self._trace = network, (trace := network.trace())
        asked = [value for values in trace.observed.values() for value in values.values()]
        multiplied = [product.inputs[0] for uses in trace.uses.values() for product in uses]
        values = list(dict.fromkeys([*asked, *multiplied]))
        most = affordable_steps(trace.graph) // 2 if network.imported else _MOST_STEPS
        self._seen = observe(trace.graph, steps, values, network.window, min(most, _MOST_STEPS))
        if not all(np.isfinite(history).all() for history in self._seen.values()):
            raise EdgeLstmError("the float model overflows on this data, so no format can hold it")

    def moments(self) -> dict[str, Moments]:
        """Of each product's input, by the product's name."""
        return {
            name: Moments.of(_samples([self._seen[product.inputs[0]] for product in uses]))
            for name, uses in self._trace.uses.items()
        }

    def network(self) -> Network:
        """The same weights, with formats that hold what was seen, and some more."""
        layers = tuple(layer.calibrated(self._observed(layer)) for layer in self._network.layers)
        output = self._network.output.with_formats(self._observed)
        return replace(self._network, layers=layers, output=output)

    def refined(self, network: Network, *, in_two_parts: bool) -> Network:
        """A network that came from `network()`, with its cell states as fine as they can be."""
        layers = (
            layer.refined(self._observed(seen), in_two_parts=in_two_parts)
            for layer, seen in zip(network.layers, self._network.layers, strict=True)
        )
        return replace(network, layers=tuple(layers))

    def _observed(self, part: Part) -> Observed:
        histories: dict[str, list[Array]] = {}
        for name, value in self._trace.observed.get(part, {}).items():
            histories.setdefault(name.partition("#")[0], []).append(self._seen[value])
        windows = max((own[0].shape[1] for own in histories.values()), default=1)
        return {name: _samples(own, windows) for name, own in histories.items()}
