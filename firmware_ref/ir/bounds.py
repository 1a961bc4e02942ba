"""Interval arithmetic over an integer graph: the proof that no accumulator overflows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.ir import arithmetic, ops
from firmware_ref.ir.graph import Array, Format, Graph, Value

MAX_MULTIPLIER = 15
MAX_SHIFT = 27
# TFLite is exact on 8-bit inputs only with the sum scaled by this, so the bound leaves room for it.
NARROW_SPREAD = 32


@dataclass(frozen=True)
class Interval:
    low: int
    high: int

    def within(self, format: Format) -> Interval:
        low, high = np.clip([self.low, self.high], format.lowest, format.highest)
        return Interval(int(low), int(high))


def rows_fit(source: Format, weights: Array, bias: Array, multiplier: Array, shift: Array) -> Array:
    """For each row, whether every partial sum fits 32 bits, whatever the input."""
    reach = _reach(source, weights) + np.abs(bias.astype(np.float64))
    factor = NARROW_SPREAD if source.bits == 8 else multiplier
    return np.asarray(reach * factor + 2.0 ** (shift.astype(np.float64) - 1) < 2**31)


def pairs_fit(weights: Array) -> Array:
    """For each row, whether neighbouring weights times 255 sum to an int16, as AVX2 needs."""
    even = np.pad(weights.astype(np.float64), ((0, 0), (0, weights.shape[1] % 2)))
    return np.asarray((np.abs(even[:, 0::2] + even[:, 1::2]) <= 128).all(axis=1))


def _reach(source: Format, weights: Array) -> Array:
    return np.asarray(np.abs(weights.astype(np.float64)).sum(axis=1) * -source.lowest)


def prove(graph: Graph) -> dict[Value, Interval]:
    """The range of each integer value before it saturates. Raises if one can overflow."""
    unsaturated: dict[Value, Interval] = {}
    for value in filter(graph.is_integer, graph.values):
        inputs = [unsaturated[v].within(v.format) for v in value.inputs if v in unsaturated]
        unsaturated[value] = _interval(value, inputs)
    return unsaturated


def _interval(value: Value, inputs: list[Interval]) -> Interval:
    match value.op, inputs:
        case "constant", _:
            return _spanning(value.arrays["values"])
        case "retire", [x]:
            return Interval(min(x.low, 0), max(x.high, 0))
        case "slice" | "concat" | "spread" | "oldest", _:
            return Interval(min(x.low for x in inputs), max(x.high for x in inputs))
        case "maximum", [a, b]:
            return Interval(max(a.low, b.low), max(a.high, b.high))
        case "minimum", [a, b]:
            return Interval(min(a.low, b.low), min(a.high, b.high))
        case "step", _:
            return Interval(0, ops.step_height(value))
        case "add", [a, b]:
            return Interval(a.low + b.low, a.high + b.high)
        case "sub", [a, b]:
            return Interval(a.low - b.high, a.high - b.low)
        case "mul", [a, b]:
            corners = np.array([[a.low], [a.high]]), np.array([b.low, b.high])
            return _spanning(arithmetic.mul(*corners, ops.mul_shift(value)))
        case "sigmoid", _:
            return Interval(0, 32767)
        case "tanh", _:
            return Interval(-32767, 32767)
        case "dense", _:
            return _dense_interval(value)
    return Interval(value.format.lowest, value.format.highest)


def _dense_interval(value: Value) -> Interval:
    source = value.inputs[0].format
    weights, bias = value.arrays["weights"], value.arrays["bias"]
    multiplier, shift = value.arrays["multiplier"], value.arrays["shift"]
    ops.require(weights.min() >= -127, "a weight is -128")
    ops.require(1 <= multiplier.min() <= multiplier.max() <= MAX_MULTIPLIER, "a bad multiplier")
    ops.require(1 <= shift.min() <= shift.max() <= MAX_SHIFT, "a bad shift")
    ops.require(rows_fit(source, **value.arrays).all(), "an accumulator can overflow")
    reach = _reach(source, weights)
    ends = np.array([bias - reach, bias + reach]) * multiplier / 2.0**shift
    return _spanning(np.floor(ends + 0.5))


def _spanning(numbers: Array) -> Interval:
    return Interval(int(numbers.min()), int(numbers.max()))
