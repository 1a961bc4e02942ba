"""What each op computes. Where a back end disagrees with this file, the back end is wrong.

Integers are worked in 32 bits; `bounds.py` proves that they fit. `>>` rounds towards minus
infinity.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias, assert_never

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Format, Graph, Value
from firmware_ref.ir.op import Op
from firmware_ref.ir.table import SLOPE, TABLE

Kernel: TypeAlias = Callable[..., Array]


def saturate(x: Array, format: Format) -> Array:
    return np.minimum(np.maximum(x, format.lowest), format.highest)


def dense(x: Array, weights: Array, bias: Array, multiplier: Array, shift: Array) -> Array:
    return ((x @ weights.T + bias) * multiplier + (1 << (shift - 1))) >> shift  # type: ignore[no-any-return]


def mul(a: Array, b: Array, shift: int) -> Array:
    product = a * b
    return (product + np.sign(product) + (1 << (shift - 1))) >> shift  # type: ignore[no-any-return]


def sigmoid(x: Array) -> Array:
    u = np.minimum(np.abs(x), 255 * 128 - 1)
    k = u >> 7
    y = (128 * TABLE[k] + (u & 127) * SLOPE[k] + 128) >> 8
    return np.asarray(np.where(x < 0, 32768 - y, y))


def tanh(x: Array, stretch: int) -> Array:
    u = np.minimum(np.abs(x) * stretch, 255 * 64)
    k = u >> 6
    y = TABLE[k] - 32768 + (((u & 63) * SLOPE[k] + 32) >> 6)
    return np.asarray(np.where(x < 0, -y, y))


def conversion_factor(graph: Graph, value: Value) -> Array:
    """The one float32 factor that a quantize or dequantize op multiplies by."""
    gain = value.arrays["gain"]
    if not graph.integer:
        return gain
    if value.op == Op.QUANTIZE:
        return gain / np.float32(value.format.scale)
    return gain * np.float32(value.inputs[0].format.scale)


def clamp_range(graph: Graph, value: Value) -> tuple[float, float]:
    """Where a quantize op clamps. A float twin that we trained clamps there too, so that both
    treat a spike alike."""
    if not graph.integer and (limit := value.arrays.get("float_limit")) is not None:
        return -float(limit[0]), float(limit[0])
    unit = 1.0 if graph.integer else value.format.scale
    return value.format.lowest * unit, value.format.highest * unit


def position_unit(graph: Graph, cycle: Value) -> float:
    """What a cycle op's start is for the position 1."""
    return 1.0 if graph.integer else cycle.inputs[1].format.scale


def kernel(graph: Graph, value: Value) -> Kernel:
    """The function from the value's inputs to the value."""
    integer = graph.is_integer(value)

    def saturating(exact: Kernel) -> Kernel:
        return (lambda *inputs: saturate(exact(*inputs), value.format)) if integer else exact

    match value.op:
        case Op.READINGS | Op.STATE | Op.CONSTANT:
            raise ValueError(f"{value.op} has no inputs to compute from")
        case Op.SLICE:
            return lambda x: x[..., value.start : value.start + value.size]
        case Op.CONCAT:
            return lambda *parts: np.concatenate(parts, axis=-1)
        case Op.TAKE:
            return lambda x: x[..., value.arrays["indices"]]
        case Op.SPREAD:
            return lambda x: x.repeat(value.size)
        case Op.OLDEST:
            return lambda x: x[0]
        case Op.RETIRE:
            return lambda x: np.concatenate([x[1:], np.zeros_like(x[:1])])
        case Op.RESHAPE:
            return lambda x: x.reshape(value.shape)
        case Op.CYCLE:
            unit, length = position_unit(graph, value), value.inputs[0].size
            return lambda x, start: x.take(
                np.arange(value.size) + int(min(max(start[0] / unit, 0), length)), -1, mode="wrap"
            )
        case Op.ADD:
            return saturating(np.add)
        case Op.SUB:
            return saturating(np.subtract)
        case Op.MUL:
            return saturating(partial(mul, shift=ops.mul_shift(value)) if integer else np.multiply)
        case Op.DIV:
            return np.divide
        case Op.MAXIMUM:
            return np.maximum
        case Op.MINIMUM:
            return np.minimum
        case Op.STEP:
            one = np.int32(ops.step_height(value)) if integer else np.float32(1)
            return lambda x: (x > 0) * one
        case Op.SIGMOID:
            return _tabulated(0).__getitem__ if integer else lambda x: 0.5 + 0.5 * np.tanh(0.5 * x)
        case Op.TANH:
            stretch = ops.tanh_stretch(value.inputs[0].format)
            return _tabulated(stretch).__getitem__ if integer else np.tanh
        case Op.BELOW:
            return lambda x, limit: np.abs(x) < limit
        case Op.EQUAL:
            return np.equal
        case Op.SELECT:
            return np.where
        case Op.DENSE:
            if integer:
                arrays = {name: array.astype(np.int32) for name, array in value.arrays.items()}
                return saturating(partial(dense, **arrays))
            weights, bias = value.arrays["weights"].T, value.arrays["bias"]
            return lambda x: x @ weights + bias
        case Op.QUANTIZE:
            factor, (low, high) = conversion_factor(graph, value), clamp_range(graph, value)

            def clamped(x: Array) -> Array:
                return np.asarray(np.minimum(np.maximum(x * factor, low), high))

            # Ties round to even.
            return (lambda x: np.rint(clamped(x)).astype(np.int32)) if integer else clamped
        case Op.DEQUANTIZE:
            factor = conversion_factor(graph, value)
            return lambda x: x.astype(np.float32) * factor
    assert_never(value.op)


@cache
def _tabulated(tanh_stretch: int) -> Array:
    """tanh, or for 0 sigmoid, at every int16; negative inputs index from the end."""
    x = np.arange(1 << 16).astype(np.int16).astype(np.int32)
    return (tanh(x, tanh_stretch) if tanh_stretch else sigmoid(x)).astype(np.int32)
