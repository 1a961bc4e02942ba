"""From forecast changes to readings in the user's units."""

from __future__ import annotations

from collections.abc import Sequence

from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.remainders import two_sum
from firmware_ref.tracing import vector


def in_units(
    change: Value, level_parts: Sequence[Value], centre: Array, trend: Array
) -> list[Value]:
    """The result, and if the level has two parts, what rounding took from it."""
    level, *small = level_parts
    if not small:
        return [ops.add(ops.add(level, change), vector(centre + trend, FLOAT))]
    reading, lost = two_sum(level, vector(centre, FLOAT))
    rest = ops.add(ops.add(ops.add(lost, *small), change), vector(trend, FLOAT))
    return list(two_sum(reading, rest))
