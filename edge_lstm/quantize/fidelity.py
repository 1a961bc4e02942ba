"""How far int8 strays from an imported model at worst, which a mean error would hide."""

from __future__ import annotations

import numpy as np

from edge_lstm.engines import quickest_for
from edge_lstm.quantize.calibration import affordable_steps, stretches
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.network import Network
from firmware_ref.steps import Steps


class WorstError:
    """Of an integer graph against the network's float twin, as a share of the output's range."""

    def __init__(self, network: Network, steps: Steps) -> None:
        graph, self._output = network.trace().graph, network.output
        self._parts = stretches(steps, affordable_steps(graph), network.window)
        self._unsettled = max(network.window - 1, 0)
        self._exact = self._results(graph)

    def _results(self, graph: Graph) -> Array:
        stream, found = quickest_for(graph, sum(map(len, self._parts))), []
        for part in self._parts:
            stream.reset()
            found.append(part.replay(stream)[min(self._unsettled, len(part) - 1) :])
        results, output = np.concatenate(found).astype(np.float64), self._output
        if isinstance(output, Classifier):
            return results[:, :-1]
        # In the original's own units, where one range suits all its outputs.
        assert isinstance(output, Readout)
        return results if output.softmax else np.asarray((results - output.offset) / output.gain)

    @staticmethod
    def suits(network: Network) -> bool:
        """Whether the network's result is the original's output."""
        return isinstance(network.output, Readout | Classifier)

    def __call__(self, graph: Graph) -> float:
        return float(
            np.abs(self._results(graph) - self._exact).max() / output_ranges(self._exact).max()
        )


def output_ranges(results: Array) -> Array:
    """What each output's error is measured against. Probabilities share one range, and an output
    that never moves takes its size."""
    if results.min() >= 0 and results.max() <= 1 and results.shape[1] > 1:
        return np.full(results.shape[1], max(np.ptp(results), 1e-30))
    ranges, size = np.ptp(results, axis=0), np.abs(results).max()
    return np.asarray(
        np.where(ranges > 1e-6 * np.abs(results).max(axis=0), ranges, max(size, 1e-30))
    )
