"""The recurrent cells, each written once. Training, every engine and every export use these.

To port the int8 step, read `lstm` here and the op of each name in `arithmetic.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from firmware_ref.errors import EdgeLstmError
from firmware_ref.ir.graph import GATE, UNIT, Array, Format, Value
from firmware_ref.ir.ops import (
    add,
    cast,
    clipped,
    complement,
    constant,
    dense,
    filled,
    maximum,
    minimum,
    mul,
    named,
    scaled,
    sigmoid,
    split,
    sub,
    tanh,
    tanh_reads,
)

Weights: TypeAlias = Mapping[str, Array]
NARROW = Format("hidden", 2.0**-7, bits=8)
EXCESS = Format("excess", 2.0**-9)  # times a unit for each element, since a few grow far larger
ACTIVATIONS = ("linear", "relu", "tanh", "sigmoid")
UNBOUNDED = ("linear", "relu")
HARD_SLOPE = 0.2  # Keras 2's; a hard sigmoid of another slope is this one with scaled weights
FINE_CELL_REACH, _TANH_IS_ONE = 8.0, 5.0


def activated(x: Value, activation: str) -> Value:
    if activation in UNBOUNDED:
        return clipped(x, 0.0, None) if activation == "relu" else x
    if activation == "sigmoid":
        return sigmoid(cast(x, GATE))
    return tanh(x if tanh_reads(x.format) else cast(x, GATE))


@dataclass(frozen=True)
class Form:
    """A cell's number formats and activations."""

    hidden: Format  # what matrices multiply: NARROW, or 16 bits where 8 cost accuracy
    cell: Format  # 2^-10 (±32) unless calibration finds another size of cell state
    product: Format  # GATE, unless calibration finds large products that cancel
    activation: str = "tanh"  # of the candidate, and of the cell state on its way out
    hard_gates: bool = False
    cell_clip: float = 0.0  # if not 0, the cell state stays within this
    excess_units: Array | None = None  # powers of two, if the cell state has a second part

    @property
    def memory(self) -> Format:
        """Of `h`, in a cell that has no other state."""
        return self.hidden if self.activation in UNBOUNDED else UNIT

    def sum(self, a: Value, b: Value) -> Value:
        return add(a, b) if self.activation in UNBOUNDED else cast(add(a, b), GATE)

    def gate(self, name: str, x: Value) -> Value:
        if not self.hard_gates:
            return named(name, activated(x, "sigmoid"))
        line = scaled(x, np.full(x.size, HARD_SLOPE, np.float32), UNIT)
        return named(name, clipped(add(line, filled(0.5, line)), 0.0, 1.0))

    def candidate(self, x: Value) -> Value:
        x = x if self.activation in UNBOUNDED else cast(x, GATE)
        return named("candidate", activated(x, self.activation))

    def cell_state(self, f: Value, i: Value, g: Value, c: Value, *excess: Value) -> list[Value]:
        """With an `excess`, the state is the sum of two parts, which makes about 24 bits: `c` has
        fine steps and holds as much as tanh can tell apart, and the excess holds the rest."""
        c = add(mul(f, c, self.cell), mul(i, g, self.cell))
        if self.excess_units is None:
            return [clipped(c, -self.cell_clip, self.cell_clip) if self.cell_clip else c]
        kept, limit = mul(f, excess[0], EXCESS), _TANH_IS_ONE / self.excess_units
        whole = add(kept, scaled(c, 1 / self.excess_units, EXCESS))
        within = maximum(minimum(whole, constant(limit, EXCESS)), constant(-limit, EXCESS))
        beyond = sub(whole, within)
        return [add(c, scaled(sub(kept, beyond), self.excess_units, self.cell)), beyond]

    def output(self, o: Value, c: Value, *excess: Value) -> Value:
        if self.excess_units is not None:
            c = add(cast(c, GATE), scaled(excess[0], self.excess_units, GATE))
        return mul(o, activated(c, self.activation), self.hidden)


def _products(w: Weights, form: Form, x: Value, h: Value) -> tuple[Value, Value]:
    from_input = dense(x, w["input_weights"], w["input_bias"], form.product)
    from_hidden = dense(h, w["hidden_weights"], w["hidden_bias"], form.product)
    return named("from_input", from_input), named("from_hidden", from_hidden)


def _gates(w: Weights, form: Form, x: Value, h: Value) -> Value:
    return form.sum(*_products(w, form, x, h))


def lstm(w: Weights, form: Form, x: Value, h: Value, *c: Value) -> tuple[Value, ...]:
    i, f, g, o = split(_gates(w, form, x, h), 4)
    i, f = form.gate("input_gate", i), form.gate("forget_gate", f)
    state = form.cell_state(f, i, form.candidate(g), *c)
    return form.output(form.gate("output_gate", o), *state), *state


def peephole(w: Weights, form: Form, x: Value, h: Value, c: Value) -> tuple[Value, ...]:
    """An LSTM whose gates also see the cell state; the output gate sees the new one."""

    def gate(name: str, total: Value, c: Value) -> Value:
        seen = scaled(c, w[f"{name}_peephole"], form.product)
        return form.gate(f"{name}_gate", form.sum(total, seen))

    i, f, g, o = split(add(*_products(w, form, x, h)), 4)
    (c,) = form.cell_state(gate("forget", f, c), gate("input", i, c), form.candidate(g), c)
    return form.output(gate("output", o, c), c), c


def cifg(w: Weights, form: Form, x: Value, h: Value, *c: Value) -> tuple[Value, ...]:
    """An LSTM with coupled gates: it forgets as much as it takes in."""
    i, g, o = split(_gates(w, form, x, h), 3)
    i = form.gate("input_gate", i)
    state = form.cell_state(complement(i), i, form.candidate(g), *c)
    return form.output(form.gate("output_gate", o), *state), *state


def gru(w: Weights, form: Form, x: Value, h: Value) -> tuple[Value, ...]:
    """The memory `h` keeps 16 bits. As in torch, the reset gate applies after the product; or
    before it, as in early Keras, where the candidate's rows are a matrix of their own."""
    from_input, from_hidden = _products(w, form, x, cast(h, form.hidden))
    (xr, xz, xn), (hr, hz, *hn) = (
        split(from_input, 3),
        split(from_hidden, from_hidden.size // h.size),
    )
    r, z = form.gate("reset_gate", form.sum(xr, hr)), form.gate("update_gate", form.sum(xz, hz))
    if hn:
        recalled = mul(r, hn[0], form.product)
    else:
        reset = mul(r, h, form.hidden)
        recalled = dense(reset, w["candidate_weights"], w["candidate_bias"], form.product)
        recalled = named("from_reset", recalled)
    n = form.candidate(form.sum(xn, recalled))
    return (add(mul(complement(z), n, form.memory), mul(z, h, form.memory)),)


def rnn(w: Weights, form: Form, x: Value, h: Value) -> tuple[Value, ...]:
    """Elman's cell."""
    return (
        cast(activated(_gates(w, form, x, cast(h, form.hidden)), form.activation), form.memory),
    )


@dataclass(frozen=True)
class Cell:
    """`step(weights, form, x, *state)` gives the new state, with the output `h` first."""

    step: Callable[..., tuple[Value, ...]]
    gates: tuple[str, ...]  # in the order of the weights' rows
    has_cell_state: bool
    peepholes: tuple[str, ...] = ()
    hidden_bits: int = 8

    def state_formats(self, form: Form) -> dict[str, Format]:
        if not self.has_cell_state:
            return {"h": form.memory}
        excess = {} if form.excess_units is None else {"excess": EXCESS}
        return {"h": form.hidden, "c": form.cell, **excess}

    def weight_shapes(
        self, inputs: int, hidden: int, *, reset_first: bool = False
    ) -> dict[str, tuple[int, ...]]:
        rows = len(self.gates) * hidden
        if reset_first and "reset" in self.gates:
            return self.weight_shapes(inputs, hidden) | {
                "hidden_weights": (rows - hidden, hidden),
                "hidden_bias": (rows - hidden,),
                "candidate_weights": (hidden, hidden),
                "candidate_bias": (hidden,),
            }
        return {
            "input_weights": (rows, inputs),
            "hidden_weights": (rows, hidden),
            "input_bias": (rows,),
            "hidden_bias": (rows,),
            **{f"{gate}_peephole": (hidden,) for gate in self.peepholes},
        }


_LSTM_GATES = ("input", "forget", "candidate", "output")
CELLS = {
    "lstm": Cell(lstm, _LSTM_GATES, has_cell_state=True),
    "gru": Cell(gru, ("reset", "update", "candidate"), has_cell_state=False),
    # All of an Elman cell's memory passes through the product, so 8 bits would blur it each step.
    "rnn": Cell(rnn, ("candidate",), has_cell_state=False, hidden_bits=16),
    "peephole": Cell(peephole, _LSTM_GATES, True, peepholes=("input", "forget", "output")),
    "cifg": Cell(cifg, ("input", "candidate", "output"), has_cell_state=True),
}
TORCH_NAMES = {
    "input_weights": "weight_ih",
    "hidden_weights": "weight_hh",
    "input_bias": "bias_ih",
    "hidden_bias": "bias_hh",
}


def cell_named(name: str) -> Cell:
    if name not in CELLS:
        raise EdgeLstmError(f"no cell is called {name!r}; choose from {', '.join(CELLS)}")
    return CELLS[name]
