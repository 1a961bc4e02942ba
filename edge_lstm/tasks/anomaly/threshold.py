"""A detector's threshold, from its scores on normal data that it was not fitted to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edge_lstm.quantize.rounding import round_constant
from edge_lstm.tasks.anomaly.budget import Budget
from edge_lstm.tasks.anomaly.metrics import spans
from edge_lstm.tasks.anomaly.probes import labelled
from edge_lstm.tasks.anomaly.recording import Recording
from firmware_ref import EdgeLstmError, Model
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.episodes import EDGE, HOLD, SQUARINGS
from firmware_ref.heads.detector import SCORE_SPREAD, Detector
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.model import AnyModel
from firmware_ref.network import Network

_NO_SCORES = "this detector has no scores on normal data; give --score"
_PEAKS = 8  # the highest, from which the tail is estimated
_DECAYS = 0.02, 0.05  # the least and the most; so few peaks give only a rough estimate
_ALMOST_OUT = 0.95
_MOST_ALARMED = 0.1  # an alarm that never ends is one episode, but keeps no budget


def detector_of(network: Network) -> Monitor | Detector:
    if not isinstance(network.output, Monitor | Detector):
        raise EdgeLstmError("only an anomaly detector has a threshold")
    return network.output


def score_at(excess: Any) -> Any:
    return 2 * EDGE * excess / (1 + excess)


def excess_at(score: Any) -> Any:
    return score / np.maximum(2 * EDGE - score, 1e-9)


def _per_step(alarms: Array) -> Array:
    return np.array([len(spans(alarms)) / len(alarms), alarms.mean()])


def _beyond(excess: Array, levels: Array) -> Array:
    """How often each level is passed, as a share of how often the highest peak is reached."""
    peaks = np.maximum.reduceat(excess, np.arange(0, len(excess), HOLD))
    peaks = np.sort(np.minimum(peaks, _ALMOST_OUT))[-_PEAKS:]
    decay = np.clip(np.mean(peaks - peaks[0]), *_DECAYS)
    return np.asarray(np.exp(-np.maximum(levels - peaks[-1], 0) / decay))


def score_tail(recording: Recording, steps: Array) -> dict[str, Any]:
    """At rising thresholds: false episodes per step, and the share of steps that alarm.

    Both are counted on the held-out `steps`, or on the whole recording if that gives more. Its
    highest peak is taken to come once in that time, and higher ones exponentially less often.
    """
    levels = np.append(np.linspace(1 / 32, 1, 94), 1 + np.arange(1, 100) / 64)
    thresholds, counted = score_at(levels), np.zeros((len(levels), 2))
    # Above this, a peak is one that the ranges left out as a fault, so it sets no threshold.
    for number in np.flatnonzero(levels < _ALMOST_OUT):
        alarms = recording.alarms(thresholds[number])
        counted[number] = np.maximum(_per_step(alarms[steps]), _per_step(alarms))
    steep = np.maximum(levels, levels ** (1 / 2**SQUARINGS))  # as the score treats all but shape
    rare = _beyond(recording.excess[steps, 0], steep) + _beyond(recording.excess[steps, 1], levels)
    # Inside the range, a recording with no alarm shows only that there are under about three.
    unproved = np.outer(levels < 1, [3, HOLD])
    least = np.maximum(np.outer(rare, [1, 2 * HOLD]), unproved) / len(recording.scores)
    estimated = np.maximum(counted, least)
    episodes, rates = np.maximum.accumulate(estimated[::-1])[::-1].T
    return {"thresholds": thresholds, "episodes": episodes, "rates": rates}


def tail_of(model: Model) -> Mapping[str, Any]:
    if not isinstance(detector_of(model.network), Monitor):
        raise EdgeLstmError("this detector is from before alarms were episodes; train it again")
    if not model.training.score_tail:
        raise EdgeLstmError(_NO_SCORES)
    return model.training.score_tail


def budget_of(model: Model) -> Budget:
    """What its threshold was chosen for."""
    return Budget.of(tail_of(model)["budget"], model.cadence.period)


def expected_at(model: Model, threshold: float) -> Budget:
    tail = tail_of(model)
    per_step = np.exp(np.interp(threshold, tail["thresholds"], np.log(tail["episodes"])))
    return budget_of(model).at(float(per_step))


def _lowest(tail: Mapping[str, Any], good: Array) -> float:
    return float(tail["thresholds"][np.argmax(good) if good.any() else -1])


def threshold_for(tail: Mapping[str, Any], budget: Budget) -> float:
    return _lowest(tail, (tail["episodes"] <= budget.per_step) & (tail["rates"] <= _MOST_ALARMED))


def _threshold_at_rate(model: Model, rate: float) -> float:
    if not 0 < rate <= 0.5:
        raise EdgeLstmError(f"a false-alarm rate is above 0 and at most 0.5, not {rate}")
    if isinstance(model.network.output, Monitor):
        return _lowest(tail := tail_of(model), tail["rates"] <= rate)
    if not (old := model.training.score_tail):
        raise EdgeLstmError(_NO_SCORES)
    level = np.interp(np.log(rate), np.log(old["rates"]), old["levels"])
    level += old["decay"] * max(np.log(old["rates"][0] / rate), 0)
    return float(np.tanh(max(level, 0.25) / SCORE_SPREAD) / 2)


def moved(
    model: AnyModel,
    score: float | None = None,
    *,
    budget: str | None = None,
    false_alarm_rate: float | None = None,
) -> AnyModel:
    """With the threshold that one of the three asks for, and a note of the budget that it keeps."""
    if sum(choice is not None for choice in (score, budget, false_alarm_rate)) != 1:
        raise EdgeLstmError("give one of a budget, a score or a false-alarm rate")
    head = detector_of(model.network)
    if budget is not None:
        wanted = Budget.of(budget, model.cadence.period)
        return noted(with_threshold(model, threshold_for(tail_of(model), wanted)), budget=budget)
    if score is None:
        score = _threshold_at_rate(model, false_alarm_rate or 0.0)
    model = with_threshold(model, score)
    has_budget = isinstance(head, Monitor) and model.training.score_tail
    return noted(model, budget=str(expected_at(model, score))) if has_budget else model


def noted(model: AnyModel, **entries: Any) -> AnyModel:
    return model.noting(score_tail={**tail_of(model), **entries})


def with_threshold(model: AnyModel, threshold: float) -> AnyModel:
    if not 0 <= threshold <= 1:
        raise EdgeLstmError(f"a threshold is a score from 0 to 1, not {threshold}")
    format = labelled(model.integer_graph, "threshold").format
    stored = exact = np.array([threshold], np.float32)
    if format.fixed:
        stored = round_constant(exact, format)
        exact = stored * np.float32(format.scale)

    def replaced(graph: Graph, numbers: Array) -> Graph:
        def change(value: Value, inputs: tuple[Value, ...]) -> Value:
            arrays = {"values": numbers} if value.name == "threshold" else value.arrays
            return replace(value, inputs=inputs, arrays=arrays)

        return graph.rewritten(change, integer=graph.integer)

    detector = replace(detector_of(model.network), threshold=float(exact[0]))
    return replace(
        model,
        network=replace(model.network, output=detector),
        integer_graph=replaced(model.integer_graph, stored),
        float_graph=replaced(model.float_graph, exact),
    )
