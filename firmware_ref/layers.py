"""The layers between the features and the head."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firmware_ref.cells import (
    ACTIVATIONS,
    EXCESS,
    FINE_CELL_REACH,
    NARROW,
    UNBOUNDED,
    Form,
    activated,
    cell_named,
)
from firmware_ref.ir import ops
from firmware_ref.ir.graph import GATE, UNIT, Array, CellSpan, Format, Span, State, Value, ancestors
from firmware_ref.parts import Observed, Part, reach_for
from firmware_ref.tracing import Tracing, spanning
from firmware_ref.windows import WindowState, recent

_GATE_REACH = 32768 * GATE.scale
_CELL_REACHES = (32.0, 64.0, 128.0, 256.0)
_LARGEST_CELL_STATE = 2.0**14
_PRODUCT_RANGES = (1, 2, 4, 8, 16, 32)
_PRODUCTS = ("from_input", "from_hidden", "from_reset")


class Layer(Part, ABC):
    """A subclass that traces existing ops is trained, quantized, stored and exported as it is."""

    weights: dict[str, Array]  # all that training may change

    @abstractmethod
    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        """One step. A layer that keeps state also adds its span to `tracing`."""

    def joined(self, tracing: Tracing, inputs: Sequence[Value]) -> Value:
        """What `trace` takes, from the outputs of the layers that this one reads."""
        ops.require(len(inputs) == 1, f"{self} takes one input")
        return inputs[0]

    @property
    def per_window(self) -> bool:
        """Whether, in window mode, it keeps a state for each window that is under way."""
        return False

    @property
    def input_weights(self) -> Array:
        """A view of the weights that read the layer's input, which is the last axis."""
        return self.weights["weights"]

    def widened(self) -> Self:
        """The same with 16 bits wherever it has 8; itself if it has none."""
        return self

    def refined(self, observed: Observed, *, in_two_parts: bool) -> Self:
        """The same with a cell state as fine as it can be; itself if it has none."""
        return self


@dataclass(frozen=True, eq=False)
class Recurrent(Layer, kind="recurrent"):
    cell: str
    weights: dict[str, Array]
    hidden_bits: int = 8
    cell_reach: float = 32.0
    product_range: int = 1  # times the gate format's
    # The forms that other frameworks have; see `Form`.
    activation: str = "tanh"
    hard_gates: bool = False
    cell_clip: float = 0.0
    hidden_reach: float = 32.0  # this and the next apply where the activation has no bound
    product_reach: float = 32.0
    excess_units: Array | None = None  # if the cell state is in two parts
    # Behind a convolution or pooling, a window has fewer steps than readings.
    steps: int = 0  # 0 for one with each reading of the window
    stride: int = 1  # readings from one step to the next
    gives_cell_state: bool = False  # after `h`, for a decoder to start from

    per_window = True

    @property
    def hidden(self) -> int:
        return int(self.weights["hidden_weights"].shape[1])

    @property
    def input_weights(self) -> Array:
        return self.weights["input_weights"]

    @property
    def variations(self) -> list[str]:
        """How it differs from the standard cell, for which runtimes have a fused operator."""
        differences = {
            self.activation: self.activation != "tanh",
            "hard gates": self.hard_gates,
            "reset first": "candidate_weights" in self.weights,
            f"clipped at {self.cell_clip:g}": self.cell_clip,
            "cell state in two parts": self.excess_units is not None,
            f"every {self.stride} readings": self.stride > 1,
        }
        return [words for words, differs in differences.items() if differs]

    def form(self) -> Form:
        ops.require(self.activation in ACTIVATIONS, f"unknown activation {self.activation!r}")
        hidden = NARROW if self.hidden_bits == 8 else UNIT
        product = Format("product", GATE.scale * self.product_range)
        if self.activation in UNBOUNDED:
            hidden = spanning("hidden", self.hidden_reach)
            product = spanning("product", self.product_reach)
        return Form(
            hidden=hidden,
            cell=spanning("cell", self.cell_reach),
            product=product,
            activation=self.activation,
            hard_gates=self.hard_gates,
            cell_clip=self.cell_clip,
            excess_units=self.excess_units,
        )

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        """With a window of N, N copies of the state run side by side, each a step younger."""
        form, number = self.form(), 1 + sum(isinstance(p, Recurrent) for p in tracing.observed)
        windows = window and (self.steps or window)
        kept = [
            WindowState(
                f"{name}{number}",
                self.hidden,
                format,
                windows=windows,
                stride=self.stride,
                channels=x.rows,
            )
            for name, format in cell_named(self.cell).state_formats(form).items()
        ]
        before = [state.before for state in kept]
        after = self.advanced(tracing, x, before)
        stored = tuple(state.keep(tracing, new) for state, new in zip(kept, after, strict=True))
        if self.variations:
            tracing.spans.append(Span(x, stored, after[0]))
        else:
            states = tuple(map(State, before, after))
            tracing.spans.append(CellSpan(x, states, after[0], self.cell, self.weights))
        return self.output_of(after)

    def advanced(
        self, tracing: Tracing, x: Value, before: Sequence[Value], sample: str = ""
    ) -> tuple[Value, ...]:
        """The state after one step. `sample` tells apart the steps of one trace."""
        cell, reset_first = cell_named(self.cell), "candidate_weights" in self.weights
        shapes = {name: array.shape for name, array in self.weights.items()}
        fitting = cell.weight_shapes(x.size, self.hidden, reset_first=reset_first)
        ops.require(shapes == fitting, "weights do not fit a cell")
        after = cell.step(self.weights, self.form(), x, *before)
        seen = {v.name: v for v in ancestors(after, stop=[x, *before]) if v.name in _PRODUCTS}
        seen |= {"memory": after[-1]} | ({"h": after[0]} if self.activation in UNBOUNDED else {})
        tracing.observe(self, **{f"{name}#{sample}": value for name, value in seen.items()})
        return after

    def output_of(self, state: Sequence[Value]) -> Value:
        if self.gives_cell_state:
            return ops.concat(*(ops.cast(part, state[-1].format) for part in state))
        return ops.cast(state[0], self.form().hidden)

    def calibrated(self, observed: Observed) -> Self:
        a = observed["from_input"]
        b = np.hstack([observed[name] for name in _PRODUCTS[1:] if name in observed])

        def harmless(reach: float) -> bool:
            """Saturating a product matters only where the other one pulls the gate back."""
            clipped = np.clip(a, -reach, reach) + np.clip(b, -reach, reach)
            return bool(np.abs(np.tanh(clipped / 2) - np.tanh((a + b) / 2)).max() < 0.01)

        if self.activation not in UNBOUNDED:
            largest = np.abs(observed["memory"]).max()
            cell_reach = next((r for r in _CELL_REACHES if r >= largest), _CELL_REACHES[-1])
            ranges = (times for times in _PRODUCT_RANGES if harmless(times * _GATE_REACH))
            return replace(
                self, cell_reach=cell_reach, product_range=next(ranges, _PRODUCT_RANGES[-1])
            )
        # Gates may saturate, and so may what a ReLU turns to 0, but the rest must be held.
        start = cell_named(self.cell).gates.index("candidate") * self.hidden
        x, h = (product[:, start : start + self.hidden] for product in (a, b))
        passed = (x + h > 0) | (self.activation == "linear")
        held = np.where(passed, np.abs(x) + np.abs(h), np.maximum(np.maximum(x, h), 0))
        reach = max(reach_for(held), min(reach_for(np.abs(a) + np.abs(b)), 16))
        while not harmless(reach):
            reach *= 2
        cell_reach, hidden_reach = (
            max(reach_for(observed[name]), reach * 2.0**-12) for name in ("memory", "h")
        )
        return replace(self, cell_reach=cell_reach, hidden_reach=hidden_reach, product_reach=reach)

    def widened(self) -> Self:
        narrow = self.hidden_bits == 8 and self.activation not in UNBOUNDED
        return replace(self, hidden_bits=16) if narrow else self

    def refined(self, observed: Observed, *, in_two_parts: bool) -> Self:
        cell = cell_named(self.cell)
        if not cell.has_cell_state or self.activation in UNBOUNDED:
            return self
        reach = min(max(reach_for(observed["memory"]), 2.0), _LARGEST_CELL_STATE)
        if self.cell_clip:
            reach = min(reach, reach_for(np.array(self.cell_clip + 1), headroom=1))
        if in_two_parts and reach > FINE_CELL_REACH and self.can_split_cell_state:
            each = np.array([reach_for(column) for column in observed["memory"].T])
            units = np.clip(np.minimum(each, reach) / (32768 * EXCESS.scale), 1, None)
            return replace(self, cell_reach=FINE_CELL_REACH, excess_units=units.astype(np.float32))
        return replace(self, cell_reach=reach) if reach < self.cell_reach else self

    @property
    def can_split_cell_state(self) -> bool:
        """Only where nothing but its activation reads it."""
        return not (cell_named(self.cell).peepholes or self.cell_clip or self.gives_cell_state)

    def __str__(self) -> str:
        return f"{self.cell}({', '.join([str(self.hidden), *self.variations])})"


@dataclass(frozen=True, eq=False)
class Dense(Layer, kind="dense"):
    weights: dict[str, Array]  # empty for an activation alone
    activation: str = "linear"
    reach: float = 32.0  # of the product, where no sigmoid or tanh follows
    steps: int = 1  # the input holds this many, one after another, and each is multiplied

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        ops.require(self.activation in ACTIVATIONS, f"unknown activation {self.activation!r}")
        format = spanning("dense", self.reach) if self.activation in UNBOUNDED else GATE
        x = ops.reshaped(x, self.steps) if self.steps > 1 else x
        if self.weights:
            tracing.observe(self, product=(y := ops.dense(x, **self.weights, format=format)))
        else:
            y = ops.cast(x, format)
        y = activated(y, self.activation)
        return ops.reshaped(y, 1) if self.steps > 1 else y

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
        ops.require(x.rows == 1, "a convolution cannot follow a cell that runs in windows")
        history, state = recent(tracing, x, (self.kernel - 1) * self.dilation + 1)
        starts = np.arange(self.kernel) * self.dilation * x.size
        taps = ops.take(history, np.add.outer(starts, np.arange(x.size)).reshape(-1))
        tracing.spans.append(Span(x, (state,), taps))
        return super().trace(tracing, taps)

    def __str__(self) -> str:
        return super().__str__().replace("dense(", f"convolution({self.kernel} steps, ")
