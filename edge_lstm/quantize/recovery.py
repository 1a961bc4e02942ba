"""Quantize within an accuracy budget, trying the cheapest remedy first."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from edge_lstm.data.timeline import Steps
from edge_lstm.quantize.calibration import Calibration
from edge_lstm.quantize.rounding import Moments, integer_graph, settle
from edge_lstm.training.settings import Settings
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.layers import Recurrent
from firmware_ref.network import Network

# How much accuracy an integer graph loses against its float twin, as a fraction.
Loss = Callable[[Graph], float]
# Unseen data will differ a little, and better rounding costs the device nothing.
_COMFORTABLE = 1 / 5


@dataclass(frozen=True)
class Quantized:
    network: Network
    graph: Graph
    method: str
    loss: float


def quantize(network: Network, calibration: Steps, loss: Loss, settings: Settings) -> Quantized:
    """The first attempt that keeps within `settings.max_loss`, or else the best."""
    best = None
    for number, (twin, graph, method) in enumerate(_attempts(network, calibration, settings)):
        attempt = Quantized(twin, graph, method, loss(graph))
        best = attempt if best is None or attempt.loss < best.loss else best
        if best.loss <= settings.max_loss * (1 if number else _COMFORTABLE):
            break
    assert best is not None
    return best


def _attempts(
    network: Network, steps: Steps, settings: Settings
) -> Iterator[tuple[Network, Graph, str]]:
    calibration = Calibration(network, steps)
    network, moments = calibration.network(), calibration.moments()
    yield network, integer_graph(network.trace().graph), "plain rounding"
    yield network, integer_graph(network.trace().graph, moments), "compensated rounding"
    if tuned := _fine_tuned(network, moments, steps, settings):
        yield network, tuned, "quantization-aware fine-tuning"

    layers = (replace(x, hidden_bits=16) if isinstance(x, Recurrent) else x for x in network.layers)
    wide = replace(network, layers=tuple(layers))
    if any(isinstance(x, Recurrent) and x.hidden_bits == 8 for x in network.layers):
        yield wide, integer_graph(wide.trace().graph, moments), "a 16-bit hidden state"
        if tuned := _fine_tuned(wide, moments, steps, settings):
            yield wide, tuned, "a 16-bit hidden state and quantization-aware fine-tuning"


def _fine_tuned(
    network: Network, moments: Mapping[int, Moments], steps: Steps, settings: Settings
) -> Graph | None:
    """Round the matrices in stages, and let what is still free learn to make up for each stage.

    Training through the rounding of every weight at once only sets them flipping between values.
    """
    try:
        from edge_lstm.training.distillation import imitate
    except ImportError:  # importing from ONNX or Keras works without torch
        return None
    student, settled = copy.deepcopy(network), dict[int, Array]()
    original = {
        id(a): id(b) for a, b in zip(student.parameters(), network.parameters(), strict=True)
    }
    products = [value for value in student.trace().graph.values if value.op == "dense"]
    for recurrent in (True, False):
        for dense in products:
            key = id(dense.arrays["weights"])
            if key in original and (dense.name == "from_hidden") == recurrent:
                settled[key] = settle(dense, moments[original[key]])
        free = [array for array in student.parameters() if id(array) not in settled]
        imitate(student, network, free, steps, settings, rounding=True)
    return integer_graph(student.trace().graph, settled=settled)
