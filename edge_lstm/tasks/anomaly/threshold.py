"""A detector's threshold, from its scores on normal data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edge_lstm.quantize.rounding import round_constant
from edge_lstm.tasks.anomaly.detection import FEW_SAMPLES, GROSS, ordinary_rows
from firmware_ref import EdgeLstmError
from firmware_ref.heads.detector import SCORE_SPREAD, WARM_UP, Detector
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.model import AnyModel
from firmware_ref.network import Network


def detector_of(network: Network) -> Detector:
    if not isinstance(network.output, Detector):
        raise EdgeLstmError("only an anomaly detector has a threshold")
    return network.output


def score_tail(scores: Array) -> dict[str, Any]:
    """Enough of the training scores' distribution to set a threshold for any false-alarm rate."""
    excess = SCORE_SPREAD * np.arctanh(np.minimum(2 * (scores[WARM_UP:] % 0.5), 0.999))
    normal = excess[ordinary_rows(excess > GROSS)]
    rates = np.geomspace(1 / len(normal), 0.5, 64)
    top = np.sort(normal)[-max(len(normal) // 50, 8) :]
    return {
        "rates": rates,
        "levels": np.quantile(normal, 1 - rates) * (1 + FEW_SAMPLES * np.sqrt(5 / len(normal))),
        "decay": float(np.mean(top - top[0])),
        "left_out": len(excess) - len(normal),
    }


def threshold_for(tail: Mapping[str, Any], false_alarm_rate: float) -> float:
    if not 0 < false_alarm_rate <= 0.5:
        raise EdgeLstmError(
            f"a false-alarm rate is above 0 and at most 0.5, not {false_alarm_rate}"
        )
    level = np.interp(np.log(false_alarm_rate), np.log(tail["rates"]), tail["levels"])
    level += tail["decay"] * max(np.log(tail["rates"][0] / false_alarm_rate), 0)  # exponential tail
    return float(np.tanh(max(level, 0.25) / SCORE_SPREAD) / 2)


def with_threshold(model: AnyModel, threshold: float) -> AnyModel:
    if not 0 <= threshold <= 1:
        raise EdgeLstmError(f"a threshold is a score from 0 to 1, not {threshold}")
    format = next(v.format for v in model.integer_graph.values if v.name == "threshold")
    whole = round_constant(np.array([threshold]), format)
    exact = whole * np.float32(format.scale)

    def moved(graph: Graph, numbers: Array) -> Graph:
        def change(value: Value, inputs: tuple[Value, ...]) -> Value:
            arrays = {"values": numbers} if value.name == "threshold" else value.arrays
            return replace(value, inputs=inputs, arrays=arrays)

        return graph.rewritten(change, integer=graph.integer)

    detector = replace(detector_of(model.network), threshold=float(exact[0]))
    return replace(
        model,
        network=replace(model.network, output=detector),
        integer_graph=moved(model.integer_graph, whole),
        float_graph=moved(model.float_graph, exact),
    )
