"""Quantize within an accuracy budget, trying the cheapest remedy first."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from edge_lstm.quantize.calibration import Calibration
from edge_lstm.quantize.fidelity import WorstError
from edge_lstm.quantize.rounding import Moments, integer_graph, settle
from edge_lstm.training.settings import Settings
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.layers import Recurrent
from firmware_ref.network import Network
from firmware_ref.steps import Steps

# How much accuracy an integer graph loses against its float twin, as a fraction.
Loss = Callable[[Graph], float]
# Unseen data will differ a little, and better rounding costs the device nothing.
_COMFORTABLE = 1 / 5
_BEYOND_TUNING = 0.03  # fine-tuning is slow, and seldom wins back more than half of a loss
_MOST_GIVEN_BACK = 8  # each trial is a replay
_HEAVY, _MANY_OPS = 1 << 22, 400  # multiply-adds and ops in a step, past which a replay is slow
_PLAIN = "plain rounding"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Quantized:
    network: Network
    graph: Graph
    method: str
    loss: float


def quantize(network: Network, steps: Steps, loss: Loss, settings: Settings) -> Quantized:
    """The first attempt that keeps within `settings.max_loss`, or else the best.

    An imported model's worst error must keep within it too.
    """
    if network.imported and WorstError.suits(network):
        worst, of_task = WorstError(network, steps), loss
        # With no truth to score against, the task's own loss is a milder form of the same.
        has_truth = isinstance(network.output, Readout) and network.output.targets
        loss = (lambda graph: max(worst(graph), of_task(graph))) if has_truth else worst
    attempts = []
    for attempt in _attempts(network, steps, loss, settings):
        attempts.append(attempt)
        best = min(attempts, key=lambda tried: tried.loss)
        if best.loss <= settings.max_loss * (
            _COMFORTABLE if best.method == _PLAIN and not attempts[1:] else 1
        ):
            break
    return best


def _stages(network: Network, calibration: Calibration) -> dict[Network, str]:
    """The network with ever wider states, and what to call each."""
    wide = replace(network, layers=tuple(layer.widened() for layer in network.layers))
    fine = calibration.refined(wide, in_two_parts=False) if network.imported else wide
    stages = {network: ""} | (
        {fine: "a 16-bit hidden state"} if fine.layers != network.layers else {}
    )
    split = calibration.refined(wide, in_two_parts=True) if network.imported else wide
    if any(isinstance(x, Recurrent) and x.excess_units is not None for x in split.layers):
        stages[split] = "a 16-bit hidden state, a cell state in two parts"
    return stages


def _attempts(
    network: Network, steps: Steps, loss: Loss, settings: Settings
) -> Iterator[Quantized]:
    calibration = Calibration(network, steps)
    network, moments = calibration.network(), calibration.moments()

    def tried(twin: Network, graph: Graph, *remedies: str) -> Quantized:
        attempt = Quantized(twin, graph, " and ".join(filter(None, remedies)), loss(graph))
        level = logging.INFO if network.imported else logging.DEBUG
        _log.log(level, "  int8 with %s loses %.2f%%", attempt.method, 100 * attempt.loss)
        return attempt

    stages = _stages(network, calibration)
    if not network.imported:  # each attempt at an import is a long replay, so it makes fewer
        yield tried(network, integer_graph(network), _PLAIN)
    for twin, remedy in stages.items():
        yield (
            rounded := tried(twin, integer_graph(twin, moments), remedy or "compensated rounding")
        )
        hopeful = not network.imported and rounded.loss <= max(
            _BEYOND_TUNING, 2 * settings.max_loss
        )
        if hopeful and (tuned := _fine_tuned(twin, moments, steps, settings)):
            yield tried(twin, tuned, remedy, "quantization-aware fine-tuning")

    def with_precise(twin: Network, names: Sequence[str]) -> Quantized:
        graph = integer_graph(twin, moments, precise=names)
        where = (
            ", ".join(sorted(names))
            if len(names) <= 3
            else f"{len(names)} of {len(moments)} matrices"
        )
        return tried(twin, graph, stages[twin], f"16-bit weights in {where}")

    # Start from 16 bits everywhere, and give back whatever is not needed, the costliest first.
    products = network.trace().products
    precise = sorted(products, key=lambda name: -products[name].arrays["weights"].size)
    best = with_precise(twin, precise)
    enough = settings.max_loss if best.loss <= settings.max_loss else 1.2 * best.loss
    if rounded.loss <= enough:  # the weights are not where the accuracy goes
        return
    if network.imported and best.loss > settings.max_loss:  # it has nothing to spare
        yield best
        return
    is_heavy = best.graph.multiply_adds > _HEAVY or len(best.graph.values) > _MANY_OPS
    for name in precise[: _MOST_GIVEN_BACK // (1 + 2 * is_heavy)]:
        fewer = [other for other in precise if other != name]
        if fewer and (attempt := with_precise(twin, fewer)).loss <= enough:
            best, precise = attempt, fewer
    if len(stages) > 1 and not network.imported:
        attempt = with_precise(network, precise)
        best = attempt if attempt.loss <= enough else best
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
    if any(value.rows > 1 for value in network.trace().features):  # shared by several channels
        return None
    student, settled = copy.deepcopy(network), dict[str, Array]()
    trace = student.trace()
    for recurrent in (True, False):
        for name, product in trace.products.items():
            if name in trace.parameters and name.endswith(".hidden_weights") == recurrent:
                settled[name] = settle(product, moments[name])
        distil(student, network, steps, settings, QUANTIZATION_AWARE, frozen=settled)
    return integer_graph(student, settled=settled)
