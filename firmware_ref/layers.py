"""The layers between the features and the head."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firmware_ref.cells import NARROW, Formats, cell_named
from firmware_ref.ir import ops
from firmware_ref.ir.graph import GATE, UNIT, Array, CellSpan, Format, Span, State, Value, ancestors
from firmware_ref.parts import Observed, Part, reach_for
from firmware_ref.tracing import Tracing, spanning

ACTIVATIONS = ("linear", "relu", "tanh", "sigmoid")
_GATE_REACH = 32768 * GATE.scale
_CELL_REACHES = (32.0, 64.0, 128.0, 256.0)
_PRODUCT_RANGES = (1, 2, 4, 8, 16, 32)


class Layer(Part, ABC):
    """A subclass that traces existing ops is trained, quantized, stored and exported as it is."""

    weights: dict[str, Array]  # all that training may change

    @abstractmethod
    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        """One step. A layer that keeps state also adds its span to `tracing`."""

    @property
    def input_weights(self) -> Array:
        """A view of the weights that read the layer's input, which is the last axis."""
        return self.weights["weights"]

    def widened(self) -> Self:
        """The same with 16 bits wherever it has 8; itself if it has none."""
        return self


@dataclass(frozen=True, eq=False)
class Recurrent(Layer, kind="recurrent"):
    cell: str
    weights: dict[str, Array]
    hidden_bits: int = 8
    cell_reach: float = 32.0
    product_range: int = 1  # times the gate format's

    @property
    def hidden(self) -> int:
        return int(self.weights["hidden_weights"].shape[1])

    @property
    def input_weights(self) -> Array:
        return self.weights["input_weights"]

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
        tracing.spans.append(CellSpan(x, states, after[0], self.cell, self.weights))
        inside = {value.name: value for value in ancestors(after, stop=[x])}
        products = {name: inside[name] for name in ("from_input", "from_hidden")}
        tracing.observe(self, memory=after[-1], **products)
        return ops.cast(after[0], formats.hidden)

    def calibrated(self, observed: Observed) -> Self:
        largest = np.abs(observed["memory"]).max()
        cell_reach = next((r for r in _CELL_REACHES if r >= largest), _CELL_REACHES[-1])
        a, b = observed["from_input"], observed["from_hidden"]
        a = a.repeat(len(b) // len(a), axis=0)  # windows share their input

        def harmless(times: int) -> bool:
            """Saturating a product matters only where the other one pulls the gate back."""
            reach = times * _GATE_REACH
            clipped = np.clip(a, -reach, reach) + np.clip(b, -reach, reach)
            return bool(np.abs(np.tanh(clipped / 2) - np.tanh((a + b) / 2)).max() < 0.01)

        product_range = next(filter(harmless, _PRODUCT_RANGES), _PRODUCT_RANGES[-1])
        return replace(self, cell_reach=cell_reach, product_range=product_range)

    def widened(self) -> Self:
        return replace(self, hidden_bits=16) if self.hidden_bits == 8 else self

    def __str__(self) -> str:
        return f"{self.cell}({self.hidden})"


def _aged(state: Value) -> Value:
    """The windows after this step. A window of one reading keeps nothing."""
    if state.rows > 1:
        return ops.retire(state)
    return ops.scaled(state, np.zeros(state.size, np.float32), state.format)


@dataclass(frozen=True, eq=False)
class Dense(Layer, kind="dense"):
    weights: dict[str, Array]  # empty for an activation alone
    activation: str = "linear"
    reach: float = 32.0  # of the product, where no sigmoid or tanh follows

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        ops.require(self.activation in ACTIVATIONS, f"unknown activation {self.activation!r}")
        squash = {"tanh": ops.tanh, "sigmoid": ops.sigmoid}.get(self.activation)
        format = GATE if squash else spanning("dense", self.reach)
        if self.weights:
            tracing.observe(self, product=(y := ops.dense(x, **self.weights, format=format)))
        else:
            y = ops.cast(x, format)
        if self.activation == "relu":
            return ops.maximum(y, ops.filled(0.0, y))
        return squash(y) if squash else y

    def calibrated(self, observed: Observed) -> Self:
        return replace(self, reach=reach_for(observed["product"])) if self.weights else self

    def __str__(self) -> str:
        if not self.weights:
            return self.activation
        activation = "" if self.activation == "linear" else f", {self.activation}"
        return f"dense({len(self.weights['bias'])}{activation})"


@dataclass(frozen=True, eq=False)
class Convolution(Dense, kind="convolution"):
    """Causal and 1-D: a dense layer over `kernel` steps, oldest first. A reset pads with zeros."""

    kernel: int = 1
    dilation: int = 1  # steps from one tap to the next

    @property
    def input_weights(self) -> Array:
        return self.weights["weights"].reshape(len(self.weights["bias"]), self.kernel, -1)

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        ops.require(min(self.kernel, self.dilation) >= 1, "a bad kernel or dilation")
        if self.kernel == 1:
            return super().trace(tracing, x)
        ops.require(not window, "a convolution cannot run in windows")
        kept = (self.kernel - 1) * self.dilation * x.size
        history = ops.state(f"history{len(tracing.spans) + 1}", kept, x.format)
        recent = ops.concat(history, x)
        state = tracing.keep(history, ops.slice_of(recent, x.size, kept))
        starts = np.arange(self.kernel) * self.dilation * x.size
        taps = ops.take(recent, np.add.outer(starts, np.arange(x.size)).reshape(-1))
        tracing.spans.append(Span(x, (state,), taps))
        return super().trace(tracing, taps)

    def __str__(self) -> str:
        return super().__str__().replace("dense(", f"convolution({self.kernel} steps, ")
