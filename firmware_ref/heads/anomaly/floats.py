"""Shorthand for float ops. A flag is 0 or 1, and a short operand repeats to fit a long one."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from firmware_ref.heads.reductions import tiled
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Value

Operand: TypeAlias = Value | Array | float


def _fitted(*operands: Operand) -> list[Value]:
    size = max(np.size(x) if not isinstance(x, Value) else x.size for x in operands)
    return [
        tiled(x, size) if isinstance(x, Value) else ops.constant(np.resize(np.float32(x), size))
        for x in operands
    ]


def _lenient(op: Callable[[Value, Value], Value]) -> Callable[[Operand, Operand], Value]:
    return lambda a, b: op(*_fitted(a, b))


add, sub, mul, div = map(_lenient, (ops.add, ops.sub, ops.mul, ops.div))
maximum, minimum = map(_lenient, (ops.maximum, ops.minimum))


def clipped(x: Value, low: Operand, high: Operand) -> Value:
    return maximum(minimum(x, high), low)


def magnitude(x: Value) -> Value:
    return ops.maximum(x, ops.negated(x))


def if_above(x: Operand, limit: Operand, then: Operand, otherwise: Operand) -> Value:
    """`limit` must not be negative."""
    x, limit, then, otherwise = _fitted(x, limit, then, otherwise)
    return ops.select(ops.below(limit, x), then, otherwise)


def if_equal(a: Operand, b: Operand, then: Operand, otherwise: Operand) -> Value:
    a, b, then, otherwise = _fitted(a, b, then, otherwise)
    return ops.select(ops.equal(a, b), then, otherwise)


def when(flag: Operand, then: Operand, otherwise: Operand) -> Value:
    """Any number but 0 counts as set."""
    return if_equal(flag, 0, otherwise, then)
