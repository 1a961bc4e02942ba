"""Bounds around a prediction."""

from __future__ import annotations

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Value


def with_bounds(rows: Value) -> Value:
    """Predictions, distances down and distances up become predictions, lower and upper bounds."""
    middle, down, up = ops.split(rows, 3)
    zero = ops.filled(0.0, middle)
    lower = ops.sub(middle, ops.maximum(down, zero))
    return ops.concat(middle, lower, ops.add(middle, ops.maximum(up, zero)))
