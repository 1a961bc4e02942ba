"""Interval arithmetic over an integer graph: the proof that no accumulator overflows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import assert_never

import numpy as np

from firmware_ref.ir import arithmetic, ops
from firmware_ref.ir.graph import Array, Format, Graph, Value
from firmware_ref.ir.op import Op

MAX_MULTIPLIER = 15
MAX_SHIFT = 27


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
    return np.asarray(reach * multiplier + 2.0 ** (shift.astype(np.float64) - 1) < 2**31)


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
    lows, highs = [x.low for x in inputs], [x.high for x in inputs]
    match value.op:
        case Op.STATE | Op.QUANTIZE:
            return Interval(value.format.lowest, value.format.highest)
        case Op.CONSTANT:
            return _spanning(value.arrays["values"])
        case Op.RETIRE:
            return Interval(min(*lows, 0), max(*highs, 0))
        case Op.SLICE | Op.CONCAT | Op.SPREAD | Op.OLDEST | Op.RESHAPE:
            return Interval(min(lows), max(highs))
        case Op.CYCLE:
            return inputs[0]
        case Op.MAXIMUM:
            return Interval(max(lows), max(highs))
        case Op.MINIMUM:
            return Interval(min(lows), min(highs))
        case Op.STEP:
            return Interval(0, ops.step_height(value))
        case Op.ADD:
            return Interval(sum(lows), sum(highs))
        case Op.SUB:
            return Interval(lows[0] - highs[1], highs[0] - lows[1])
        case Op.MUL:
            corners = np.array([[lows[0]], [highs[0]]]), np.array([lows[1], highs[1]])
            return _spanning(arithmetic.mul(*corners, ops.mul_shift(value)))
        case Op.SIGMOID:
            return Interval(0, 32767)
        case Op.TANH:
            return Interval(-32767, 32767)
        case Op.DENSE:
            return _dense_interval(value)
        case Op.READINGS | Op.TAKE | Op.DIV | Op.BELOW | Op.EQUAL | Op.SELECT | Op.DEQUANTIZE:
            raise ValueError(f"{value.op} gives no integers")
    assert_never(value.op)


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
