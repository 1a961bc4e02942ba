"""What each op computes. Where a back end disagrees with this file, the back end is wrong.

Integers are worked in 32 bits; `bounds.py` proves that they fit. `>>` rounds towards minus
infinity.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Format, Graph, Value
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
    if value.op == "quantize":
        return gain / np.float32(value.format.scale)
    return gain * np.float32(value.inputs[0].format.scale)


def clamp_range(graph: Graph, value: Value) -> tuple[float, float]:
    """Where a quantize op clamps. The float twin clamps too, so that both treat a spike alike."""
    unit = 1.0 if graph.integer else value.format.scale
    return value.format.lowest * unit, value.format.highest * unit


def kernel(graph: Graph, value: Value) -> Kernel:
    """The function from the value's inputs to the value."""
    match value.op:
        case "slice":
            return lambda x: x[..., value.start : value.start + value.size]
        case "concat":
            return lambda *parts: np.concatenate(parts, axis=-1)
        case "take":
            return lambda x: x[..., value.arrays["indices"]]
        case "spread":
            return lambda x: x.repeat(value.size)
        case "oldest":
            return lambda x: x[0]
        case "retire":
            return lambda x: np.concatenate([x[1:], np.zeros_like(x[:1])])
        case "maximum":
            return np.maximum
        case "minimum":
            return np.minimum
        case "step":
            one = np.int32(ops.step_height(value)) if graph.integer else np.float32(1)
            return lambda x: (x > 0) * one
        case "below":
            return lambda x, limit: np.abs(x) < limit
        case "equal":
            return np.equal
        case "select":
            return np.where
        case "quantize":
            factor, (low, high) = conversion_factor(graph, value), clamp_range(graph, value)

            def clamped(x: Array) -> Array:
                return np.asarray(np.minimum(np.maximum(x * factor, low), high))

            # Ties round to even.
            return (lambda x: np.rint(clamped(x)).astype(np.int32)) if graph.integer else clamped
        case "dequantize":
            factor = conversion_factor(graph, value)
            return lambda x: x.astype(np.float32) * factor
    return _integer_kernel(value) if graph.is_integer(value) else _float_kernel(value)


def _integer_kernel(value: Value) -> Kernel:
    exact: Kernel
    match value.op:
        case "sigmoid":
            return _tabulated(0).__getitem__
        case "tanh":
            return _tabulated(ops.tanh_stretch(value.inputs[0].format)).__getitem__
        case "dense":
            exact = partial(dense, **{k: a.astype(np.int32) for k, a in value.arrays.items()})
        case "mul":
            exact = partial(mul, shift=ops.mul_shift(value))
        case _:
            exact = np.add if value.op == "add" else np.subtract
    return lambda *inputs: saturate(exact(*inputs), value.format)


@cache
def _tabulated(tanh_stretch: int) -> Array:
    """tanh, or for 0 sigmoid, at every int16; negative inputs index from the end."""
    x = np.arange(1 << 16).astype(np.int16).astype(np.int32)
    return (tanh(x, tanh_stretch) if tanh_stretch else sigmoid(x)).astype(np.int32)


def _float_kernel(value: Value) -> Kernel:
    if value.op == "dense":
        weights, bias = value.arrays["weights"].T, value.arrays["bias"]
        return lambda x: x @ weights + bias
    kernels: dict[str, Kernel] = {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
        "div": np.divide,
        "tanh": np.tanh,
        "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    }
    return kernels[value.op]
