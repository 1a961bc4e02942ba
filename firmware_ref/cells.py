"""The recurrent cells, each written once. Training, every engine and every export use these.

To port the int8 step, read `lstm` here and the op of each name in `arithmetic.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from firmware_ref.errors import EdgeLstmError
from firmware_ref.ir.graph import GATE, UNIT, Array, Format, Value
from firmware_ref.ir.ops import (
    add,
    cast,
    complement,
    dense,
    mul,
    named,
    scaled,
    sigmoid,
    split,
    tanh,
)

Weights: TypeAlias = Mapping[str, Array]
NARROW = Format("hidden", 2.0**-7, bits=8)


@dataclass(frozen=True)
class Formats:
    hidden: Format  # what matrices multiply: NARROW, or UNIT where 8 bits cost accuracy
    cell: Format  # 2^-10 (±32) unless calibration finds a larger cell state
    product: Format  # GATE, unless calibration finds large products that cancel


def _products(w: Weights, formats: Formats, x: Value, h: Value) -> tuple[Value, Value]:
    from_input = dense(x, w["input_weights"], w["input_bias"], formats.product)
    from_hidden = dense(h, w["hidden_weights"], w["hidden_bias"], formats.product)
    return named("from_input", from_input), named("from_hidden", from_hidden)


def _sum(a: Value, b: Value) -> Value:
    return cast(add(a, b), GATE)


def _gates(w: Weights, formats: Formats, x: Value, h: Value) -> Value:
    return _sum(*_products(w, formats, x, h))


def lstm(w: Weights, formats: Formats, x: Value, h: Value, c: Value) -> tuple[Value, ...]:
    i, f, g, o = split(_gates(w, formats, x, h), 4)
    i = named("input_gate", sigmoid(i))
    f = named("forget_gate", sigmoid(f))
    g = named("candidate", tanh(g))
    o = named("output_gate", sigmoid(o))
    c = add(mul(f, c, formats.cell), mul(i, g, formats.cell))
    h = mul(o, tanh(c), formats.hidden)
    return h, c


def peephole(w: Weights, formats: Formats, x: Value, h: Value, c: Value) -> tuple[Value, ...]:
    """An LSTM whose gates also see the cell state; the output gate sees the new one."""
    i, f, g, o = split(add(*_products(w, formats, x, h)), 4)
    i = named("input_gate", sigmoid(_sum(i, scaled(c, w["input_peephole"], formats.product))))
    f = named("forget_gate", sigmoid(_sum(f, scaled(c, w["forget_peephole"], formats.product))))
    g = named("candidate", tanh(cast(g, GATE)))
    c = add(mul(f, c, formats.cell), mul(i, g, formats.cell))
    o = named("output_gate", sigmoid(_sum(o, scaled(c, w["output_peephole"], formats.product))))
    h = mul(o, tanh(c), formats.hidden)
    return h, c


def cifg(w: Weights, formats: Formats, x: Value, h: Value, c: Value) -> tuple[Value, ...]:
    """An LSTM with coupled gates: it forgets as much as it takes in."""
    i, g, o = split(_gates(w, formats, x, h), 3)
    i = named("input_gate", sigmoid(i))
    g = named("candidate", tanh(g))
    o = named("output_gate", sigmoid(o))
    c = add(mul(complement(i), c, formats.cell), mul(i, g, formats.cell))
    h = mul(o, tanh(c), formats.hidden)
    return h, c


def gru(w: Weights, formats: Formats, x: Value, h: Value) -> tuple[Value, ...]:
    """As in torch, the reset gate applies after the product. The memory `h` keeps 16 bits."""
    from_input, from_hidden = _products(w, formats, x, cast(h, formats.hidden))
    (xr, xz, xn), (hr, hz, hn) = split(from_input, 3), split(from_hidden, 3)
    r = named("reset_gate", sigmoid(_sum(xr, hr)))
    z = named("update_gate", sigmoid(_sum(xz, hz)))
    n = named("candidate", tanh(_sum(xn, mul(r, hn, formats.product))))
    return (add(mul(complement(z), n, UNIT), mul(z, h, UNIT)),)


def rnn(w: Weights, formats: Formats, x: Value, h: Value) -> tuple[Value, ...]:
    """Elman's cell."""
    return (tanh(_gates(w, formats, x, cast(h, formats.hidden))),)


@dataclass(frozen=True)
class Cell:
    """`step(weights, formats, x, *state)` gives the new state, with the output `h` first."""

    step: Callable[..., tuple[Value, ...]]
    gates: tuple[str, ...]  # in the order of the weights' rows
    has_cell_state: bool
    peepholes: tuple[str, ...] = ()
    hidden_bits: int = 8

    def state_formats(self, formats: Formats) -> dict[str, Format]:
        return {"h": formats.hidden, "c": formats.cell} if self.has_cell_state else {"h": UNIT}

    def weight_shapes(self, inputs: int, hidden: int) -> dict[str, tuple[int, ...]]:
        rows = len(self.gates) * hidden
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


def cell_named(name: str) -> Cell:
    if name not in CELLS:
        raise EdgeLstmError(f"no cell is called {name!r}; choose from {', '.join(CELLS)}")
    return CELLS[name]
