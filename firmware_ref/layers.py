"""The layers between the features and the output."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.cells import NARROW, Formats, cell_named
from firmware_ref.ir import ops
from firmware_ref.ir.graph import GATE, UNIT, Array, CellSpan, Format, State, Value
from firmware_ref.tracing import Tracing, spanning

ACTIVATIONS = ("linear", "relu", "tanh", "sigmoid")


def _aged(state: Value) -> Value:
    """The windows after this step. A window of one reading keeps nothing."""
    if state.rows > 1:
        return ops.retire(state)
    return ops.scaled(state, np.zeros(state.size, np.float32), state.format)


@dataclass(frozen=True)
class Recurrent:
    cell: str
    weights: dict[str, Array]
    hidden_bits: int = 8
    cell_reach: float = 32.0
    product_range: int = 1  # times the gate format's

    @property
    def hidden(self) -> int:
        return int(self.weights["hidden_weights"].shape[1])

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        """With a window of N, N copies of the state run side by side, each a step younger."""
        cell, number = cell_named(self.cell), len(tracing.cells) + 1
        shapes = {name: array.shape for name, array in self.weights.items()}
        ops.require(shapes == cell.weight_shapes(x.size, self.hidden), "weights do not fit a cell")
        formats = Formats(
            hidden=NARROW if self.hidden_bits == 8 else UNIT,
            cell=spanning("cell", self.cell_reach),
            product=Format("product", GATE.scale * self.product_range),
        )
        before = [
            ops.state(f"{name}{number}", self.hidden, format, max(window, 1))
            for name, format in cell.state_formats(formats).items()
        ]
        after = cell.step(self.weights, formats, x, *before)
        for old, new in zip(before, after, strict=True):
            tracing.keep(old, _aged(new) if window else new)
        states = tuple(map(State, before, after))
        tracing.cells.append(CellSpan(self.cell, self.weights, x, states, after[0]))
        return ops.cast(after[0], formats.hidden)

    def __str__(self) -> str:
        return f"{self.cell}({self.hidden})"


@dataclass(frozen=True)
class Dense:
    weights: dict[str, Array]  # empty for an activation alone
    activation: str = "linear"
    reach: float = 32.0  # of the product, where no sigmoid or tanh follows

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        ops.require(self.activation in ACTIVATIONS, f"unknown activation {self.activation!r}")
        squash = {"tanh": ops.tanh, "sigmoid": ops.sigmoid}.get(self.activation)
        format = GATE if squash else spanning("dense", self.reach)
        y = ops.dense(x, **self.weights, format=format) if self.weights else ops.cast(x, format)
        if self.activation == "relu":
            return ops.maximum(y, ops.filled(0.0, y))
        return squash(y) if squash else y

    def __str__(self) -> str:
        if not self.weights:
            return self.activation
        activation = "" if self.activation == "linear" else f", {self.activation}"
        return f"dense({len(self.weights['bias'])}{activation})"
