"""Watching values inside a detector."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_lstm.engines import quickest_for
from firmware_ref.heads.anomaly.head import LEVEL_ABNORMAL
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.learning import DRIFT, LEARNT_CENTRE
from firmware_ref.steps import Steps


def labelled(graph: Graph, name: str) -> Value:
    return next(value for value in graph.values if value.name == name and value.op != Op.STATE)


def probe(graph: Graph, name: str) -> Graph:
    """The graph whose result is one labelled value. Its ranges stay as they were trained."""

    def without_drift(value: Value, inputs: tuple[Value, ...]) -> Value:
        is_fed_back = value.op == Op.STATE and value.name in (DRIFT, LEARNT_CENTRE, LEVEL_ABNORMAL)
        return ops.filled(0, value) if is_fed_back else replace(value, inputs=inputs)

    still = graph.rewritten(without_drift, integer=graph.integer)
    states = tuple(state for state in still.states if state.before.op == Op.STATE)
    return replace(still, states=states).returning(labelled(still, name))


def replayed(graph: Graph, steps: Steps) -> Array:
    return np.asarray(steps.replay(quickest_for(graph, len(steps))))
