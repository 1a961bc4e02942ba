"""A memory of the shapes that each channel's latest cycle normally has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.anomaly import floats as f
from firmware_ref.heads.reductions import fold_max
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.parts import Part
from firmware_ref.tracing import FEATURE, Tracing, spanning

MATCH = spanning("match", 8)
FURTHEST = 7.5  # from the usual level, so that the difference of two points fits their format


@dataclass(frozen=True, eq=False)
class Shapes(Part, kind="shapes"):
    """A window has `points`, each the mean of `stride` steps, less the mean of them all.

    The mean squared distance from `x` to a shape `c` is `(x.x - (2 c.x - c.c)) / points`, so one
    product and a maximum find the nearest.
    """

    points: int
    stride: int
    gain: Array  # for each channel: a power of two that brings its largest windows to about 1
    matches: tuple[dict[str, Array], ...]  # for each channel, the weights and bias of that product

    @property
    def steps(self) -> int:
        return self.points * self.stride

    def next_points(self, tracing: Tracing, deviation: Value) -> tuple[Value, Value]:
        """In floats: each channel's newest point, and a flag for whether it is complete."""
        bounded = f.clipped(deviation, -FURTHEST, FURTHEST)
        phase, pool = ops.state("phase", 1, FLOAT), ops.state("pool", deviation.size, FLOAT)
        filling = tracing.keep(phase, f.if_equal(phase, self.stride - 1, 0, f.add(phase, 1))).after
        pooled = f.add(pool, bounded)
        tracing.keep(pool, f.when(filling, pooled, 0))
        return f.div(pooled, self.stride), f.when(filling, 0, 1)

    def distances(self, tracing: Tracing, newest: Value, complete: Value) -> Value:
        """In fixed point: from each channel's window to its nearest shape."""
        moves, distances = ops.spread(complete, self.points), []
        for channel, match in enumerate(self.matches):
            before = ops.state(f"window{channel + 1}", self.points, FEATURE)
            older = ops.slice_of(before, 1, self.points - 1)
            shifted = ops.concat(older, ops.slice_of(newest, channel, 1))
            window = ops.add(before, ops.mul(ops.sub(shifted, before), moves, FEATURE))
            tracing.keep(before, window)
            centred = ops.sub(window, ops.spread(self._mean(window), self.points))
            shape = ops.scaled(centred, np.full(self.points, self.gain[channel]), FEATURE)
            energy = ops.cast(self._mean(ops.clamped(ops.mul(shape, shape, FEATURE))), MATCH)
            likeness = ops.named("match", ops.dense(shape, match["weights"], match["bias"], MATCH))
            distances.append(ops.sub(energy, fold_max(likeness)))
        return ops.concat(*distances)

    def _mean(self, x: Value) -> Value:
        """The weights are a power of two, which int8 holds exactly."""
        weights = np.full((1, self.points), 1 / 32, np.float32)
        part = ops.dense(x, weights, np.zeros(1, np.float32), spanning("sum", 16))
        return ops.scaled(part, np.array([32 / self.points], np.float32), FEATURE)
