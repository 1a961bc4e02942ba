"""How far each reading lies from its running means."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.parts import Part
from firmware_ref.tracing import Sensed, Tracing, vector


@dataclass(frozen=True, eq=False)
class Deviations(Part, kind="deviations"):
    """They are summed from changes, so a level far from that of training costs no digits."""

    inputs: tuple[int, ...]
    spans: tuple[int, ...]  # steps that each mean covers; seasons are about the last
    limit: Array  # for each input, a deviation past which its means start afresh
    steady: Array  # whether its last mean starts as in training, and not at the first reading

    def trace(self, tracing: Tracing, sensed: Sensed) -> tuple[Value, Value]:
        """For each span and then each input: the deviation, and the readings that its mean has."""
        assert sensed.change is not None
        source, count = np.tile(self.inputs, len(self.spans)), len(self.inputs)
        spans = np.repeat(self.spans, count)
        steady = np.append(np.zeros(len(source) - count), self.steady)
        limit = vector(np.tile(self.limit, len(self.spans)), FLOAT)
        before, counted = (
            ops.state(name, len(source), FLOAT) for name in ("deviations", "counted")
        )
        zero = ops.filled(0, before)

        moved = ops.add(before, ops.take(sensed.change, source))
        readings = ops.select(ops.below(moved, limit), counted, zero)
        start = zero
        if steady.any():
            level = ops.mul(ops.take(sensed.level, source), vector(steady, FLOAT))
            start = ops.select(ops.below(level, limit), level, zero)
        moved = ops.select(ops.equal(readings, zero), start, moved)
        readings = ops.minimum(
            ops.add(readings, ops.take(sensed.presence(), source)), vector(spans, FLOAT)
        )
        share = ops.div(moved, ops.maximum(readings, vector(np.where(steady, spans, 1), FLOAT)))
        # One that decayed towards exactly 0 would become subnormal, which some runtimes flush.
        tiny = ops.filled(max(float(self.limit.min()) * 2.0**-40, 2.0**-90), moved)
        after = ops.add(ops.sub(moved, share), tiny)
        return tracing.keep(before, after).after, tracing.keep(counted, readings).after
