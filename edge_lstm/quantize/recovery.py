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
    yield network, integer_graph(network), "plain rounding"
    yield network, integer_graph(network, moments), "compensated rounding"
    if tuned := _fine_tuned(network, moments, steps, settings):
        yield network, tuned, "quantization-aware fine-tuning"

    wide = replace(network, layers=tuple(layer.widened() for layer in network.layers))
    if wide.layers != network.layers:
        yield wide, integer_graph(wide, moments), "a 16-bit hidden state"
        if tuned := _fine_tuned(wide, moments, steps, settings):
            yield wide, tuned, "a 16-bit hidden state and quantization-aware fine-tuning"


def _fine_tuned(
    network: Network, moments: Mapping[str, Moments], steps: Steps, settings: Settings
) -> Graph | None:
    """Round the matrices in stages, and let what is still free learn to make up for each stage.

    Training through the rounding of every weight at once only sets them flipping between values.
    """
    try:
        from edge_lstm.training.distillation import QUANTIZATION_AWARE, distil
    except ImportError:  # importing from ONNX or Keras works without torch
        return None
    student, settled = copy.deepcopy(network), dict[str, Array]()
    trace = student.trace()
    for recurrent in (True, False):
        for name, product in trace.products.items():
            if name in trace.parameters and name.endswith(".hidden_weights") == recurrent:
                settled[name] = settle(product, moments[name])
        distil(student, network, steps, settings, QUANTIZATION_AWARE, frozen=settled)
    return integer_graph(student, settled=settled)
