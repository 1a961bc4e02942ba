"""Quantize within an accuracy budget, trying the cheapest remedy first."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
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
_BEYOND_TUNING = 0.03  # fine-tuning is slow, and seldom wins back more than half of a loss
_MOST_GIVEN_BACK = 8  # each trial is a replay


@dataclass(frozen=True)
class Quantized:
    network: Network
    graph: Graph
    method: str
    loss: float


def quantize(network: Network, steps: Steps, loss: Loss, settings: Settings) -> Quantized:
    """The first attempt that keeps within `settings.max_loss`, or else the best."""
    attempts = []
    for attempt in _attempts(network, steps, loss, settings):
        attempts.append(attempt)
        best = min(attempts, key=lambda tried: tried.loss)
        if best.loss <= settings.max_loss * (1 if attempts[1:] else _COMFORTABLE):
            break
    return best


def _attempts(
    network: Network, steps: Steps, loss: Loss, settings: Settings
) -> Iterator[Quantized]:
    calibration = Calibration(network, steps)
    network, moments = calibration.network(), calibration.moments()

    def tried(twin: Network, graph: Graph, method: str) -> Quantized:
        return Quantized(twin, graph, method, loss(graph))

    yield tried(network, integer_graph(network), "plain rounding")
    wide = replace(network, layers=tuple(layer.widened() for layer in network.layers))
    stages = [(network, "compensated rounding", "")]
    if wide.layers != network.layers:
        stages.append((wide, "a 16-bit hidden state", "a 16-bit hidden state and "))
    for twin, method, prefix in stages:
        yield (rounded := tried(twin, integer_graph(twin, moments), method))
        hopeful = rounded.loss <= max(_BEYOND_TUNING, 2 * settings.max_loss)
        if hopeful and (tuned := _fine_tuned(twin, moments, steps, settings)):
            yield tried(twin, tuned, f"{prefix}quantization-aware fine-tuning")

    def with_precise(twin: Network, names: Sequence[str]) -> Quantized:
        wider = "a 16-bit hidden state and " * (twin.layers != network.layers)
        method = f"{wider}16-bit weights in {', '.join(names) or 'no layer'}"
        return tried(twin, integer_graph(twin, moments, precise=names), method)

    # Start from 16 bits everywhere, and give back whatever is not needed, the costliest first.
    products = network.trace().products
    precise = sorted(products, key=lambda name: -products[name].arrays["weights"].size)
    best = with_precise(wide, precise)
    enough = max(settings.max_loss, 1.2 * best.loss)
    for name in precise[:_MOST_GIVEN_BACK]:
        fewer = [other for other in precise if other != name]
        if (attempt := with_precise(wide, fewer)).loss <= enough:
            best, precise = attempt, fewer
    if len(stages) > 1 and (attempt := with_precise(network, precise)).loss <= enough:
        best = attempt
    yield best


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
