"""Float cells as ONNX's standard LSTM, GRU and RNN operators, which other tools recognise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from firmware_ref.cells import CELLS
from firmware_ref.ir.graph import Array, CellSpan, Value


@dataclass(frozen=True)
class Operator:
    name: str
    gates: tuple[str, ...]  # in ONNX's order


LSTM = Operator("LSTM", ("input", "output", "forget", "candidate"))
GRU = Operator("GRU", ("update", "reset", "candidate"))
RNN = Operator("RNN", ("candidate",))
PEEPHOLES = ("input", "output", "forget")
_OPERATORS: dict[str, tuple[Operator, dict[str, int]]] = {
    "lstm": (LSTM, {}),
    "peephole": (LSTM, {}),
    "cifg": (LSTM, {}),
    "gru": (GRU, {"linear_before_reset": 1}),
    "rnn": (RNN, {}),
}


class Nodes(Protocol):
    def tensor(self, value: Value) -> str: ...
    def node(self, op: str, *inputs: Any, **attributes: Any) -> str: ...
    def nodes_of(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]: ...


def fused_cell(nodes: Nodes, span: CellSpan) -> dict[Value, str]:
    """Adds the operator, and returns the tensor of each new state."""
    operator, attributes = _OPERATORS[span.cell]
    cell, weights = CELLS[span.cell], span.weights

    def reordered(*names: str) -> Array:
        stacked = []
        for name in names:
            gates = dict(zip(cell.gates, np.split(weights[name], len(cell.gates)), strict=True))
            # 1 - sigmoid(a) = sigmoid(-a) couples the gates without the rarely honoured attribute.
            stacked += [gates[g] if g in gates else -gates["input"] for g in operator.gates]
        return np.concatenate(stacked)[None]

    first_axis, h = np.array([0]), span.states[0].before
    x = nodes.tensor(span.input)
    if span.input.rows < h.rows:
        x = nodes.node("Expand", x, np.array([h.rows, 1]))
    inputs: list[Any] = [
        nodes.node("Unsqueeze", x, first_axis),
        *map(reordered, ("input_weights", "hidden_weights")),
        reordered("input_bias", "hidden_bias"),
        "",
        *(nodes.node("Unsqueeze", nodes.tensor(s.before), first_axis) for s in span.states),
    ]
    if cell.peepholes:
        inputs.append(np.concatenate([weights[f"{gate}_peephole"] for gate in PEEPHOLES])[None])
    count = 1 + len(span.states)
    _, *finals = nodes.nodes_of(operator.name, count, *inputs, hidden_size=h.size, **attributes)
    return {
        state.after: nodes.node("Squeeze", final, first_axis)
        for state, final in zip(span.states, finals, strict=True)
    }
