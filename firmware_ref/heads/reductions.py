"""Reductions, built from slices so that they need no op of their own and have one fixed order."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Format, Value
from firmware_ref.tracing import vector

POSITION_UNIT = 2.0**-10  # `first_peak` counts in these


def fold_max(x: Value, size: int = 1) -> Value:
    """The elementwise maximum of the blocks of `size` that make up `x`."""
    while x.size > size:
        half = (x.size // size + 1) // 2 * size  # an odd block counts twice, which is harmless
        x = ops.maximum(ops.slice_of(x, 0, half), ops.slice_of(x, x.size - half, half))
    return x


def total(x: Value, size: int = 1) -> Value:
    """The elementwise sum of the blocks of `size` that make up `x`."""
    if x.size == size:
        return x
    blocks = x.size // size
    half = blocks // 2 * size
    paired = total(ops.add(ops.slice_of(x, 0, half), ops.slice_of(x, half, half)), size)
    return ops.add(paired, ops.slice_of(x, x.size - size, size)) if blocks % 2 else paired


def tiled(x: Value, size: int) -> Value:
    return ops.spread(x, size) if x.size == 1 else ops.take(x, np.arange(size) % x.size)


def each_repeated(x: Value, times: int) -> Value:
    if times == 1:
        return x
    return ops.concat(*(ops.spread(one, times) for one in ops.split(x, x.size)))


def first_peak(shortfall: Value, format: Format) -> Value:
    """The first position at which `shortfall`, which is nowhere negative, is 0."""
    lowered = ops.step(shortfall, format)
    rank = vector(-np.arange(shortfall.size) * POSITION_UNIT, format)
    return ops.negated(fold_max(ops.sub(rank, lowered)))
