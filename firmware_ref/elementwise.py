"""Layers with no matrix and no state, which imported models have between the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import UNIT, Array, Value
from firmware_ref.layers import Layer
from firmware_ref.parts import Observed, reach_for
from firmware_ref.tracing import Tracing, spanning, vector
from firmware_ref.windows import in_rows

FOLDS = {"sum": ops.add, "maximum": ops.maximum, "minimum": ops.minimum}


def reach_of(x: Value) -> float:
    return -x.format.lowest * x.format.scale


def in_16_bits(x: Value) -> Value:
    return ops.cast(x, UNIT) if x.format.bits == 8 else x


@dataclass(frozen=True, eq=False)
class Weightless(Layer):
    weights: dict[str, Array] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, eq=False)
class Calibrated(Weightless):
    """Its result's format holds all that it showed to calibration."""

    reach: float = field(default=32.0, kw_only=True)

    def calibrated(self, observed: Observed) -> Self:
        return replace(self, reach=max(map(reach_for, observed.values())))


@dataclass(frozen=True, eq=False)
class Gather(Weightless, kind="gather"):
    """Chosen values from its inputs, which are laid end to end. Position -1 is a zero."""

    positions: Array

    def joined(self, tracing: Tracing, inputs: Sequence[Value]) -> Value:
        if len({x.format for x in inputs}) > 1 or self.positions.min() < 0:
            format = spanning("joined", max(map(reach_of, inputs)))
            inputs = [ops.cast(x, format) for x in inputs]
        if longest_gap := max(map(len, np.split(self.positions, self._cuts()))) * self._pads:
            inputs = [*inputs, vector(np.zeros(longest_gap), inputs[0].format)]
        rows = max(x.rows for x in inputs)
        return ops.concat(*(in_rows(x, rows) for x in inputs))

    @property
    def _pads(self) -> bool:
        return bool(self.positions.min() < 0)

    def _cuts(self) -> Array:
        return np.flatnonzero(np.diff(self.positions < 0)) + 1

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        runs = np.split(self.positions, self._cuts())
        filled = [np.arange(x.size - len(run), x.size) if run[0] < 0 else run for run in runs]
        return ops.take(x, np.concatenate(filled))

    def __str__(self) -> str:
        return f"gather({len(self.positions)})"


@dataclass(frozen=True, eq=False)
class Affine(Calibrated, kind="affine"):
    """`x * gain + offset`, where no matrix next to it can take that in."""

    gain: Array
    offset: Array

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        format = spanning("affine", self.reach)
        product = ops.scaled(x, self.gain, format)
        y = ops.add(product, vector(self.offset, format))
        tracing.observe(self, product=product, result=y)
        return y

    def __str__(self) -> str:
        return f"affine({len(self.gain)})"


@dataclass(frozen=True, eq=False)
class Rectifier(Weightless, kind="rectifier"):
    """Negative values times `slopes`, and then a clip: ReLU, LeakyReLU, PReLU and their kin."""

    slopes: Array | None = None
    low: float | None = None
    high: float | None = None

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        x, ends = in_16_bits(x), [self.low or 0, self.high or 0]
        steepest = 1.0 if self.slopes is None else max(float(np.abs(self.slopes).max()), 1.0)
        needed = np.array([reach_of(x) * steepest, max(ends[0], 0), min(ends[1], 0)])
        x = ops.cast(x, spanning("rectified", reach_for(needed, headroom=1)))
        if self.slopes is not None:
            positive = ops.clipped(x, 0.0, None)
            x = ops.add(positive, ops.scaled(ops.sub(x, positive), self.slopes, x.format))
        return ops.clipped(x, self.low, self.high)

    def __str__(self) -> str:
        if self.slopes is not None:
            return "leaky relu"
        return "relu" if (self.low, self.high) == (0, None) else "clip"


@dataclass(frozen=True, eq=False)
class Fold(Calibrated, kind="fold"):
    """The sum, product, maximum or minimum of the equal parts of its input."""

    how: str
    parts: int

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        ops.require(self.how in (*FOLDS, "product") and self.parts > 1, "a bad fold")
        x = in_16_bits(x)
        if self.how == "product":
            ops.require(self.parts == 2, "a product has two factors")
            possible = reach_of(x) ** 2 * np.array([2.0**-13, 1])  # for the shifts that `mul` has
            a, b = ops.split(x, 2)
            y = ops.mul(a, b, spanning("product", float(np.clip(self.reach, *possible))))
        else:
            if self.how == "sum":
                tracing.observe(self, parts=x)
                x = ops.cast(x, spanning("sum", self.reach))
            y = reduce(FOLDS[self.how], ops.split(x, self.parts))
        tracing.observe(self, result=y)
        return y

    def __str__(self) -> str:
        return f"{self.how} of {self.parts}"
