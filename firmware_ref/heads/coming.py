"""The known inputs' coming values, which a caller writes to the state."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array
from firmware_ref.scaling import READING_LIMIT
from firmware_ref.told import COMING, COMING_GIVEN
from firmware_ref.tracing import Feature, Sensed, Tracing, unitless, vector

MOVES, GIVEN = "coming value less the level", "1 if the coming value is given"


def coming_features(
    tracing: Tracing, sensed: Sensed, known: tuple[int, ...], gain: Array, horizon: int
) -> list[Feature]:
    """Each step moves the values on by one, so they serve until they run out or are replaced."""
    source = np.repeat(known, horizon)
    values, flags = (ops.state(name, len(source), FLOAT) for name in (COMING, COMING_GIVEN))
    zero = ops.filled(0, values)
    usable = ops.below(values, ops.filled(READING_LIMIT, values))
    given = ops.select(usable, ops.select(ops.equal(flags, zero), zero, ops.filled(1, zero)), zero)
    safe = ops.select(usable, values, zero)
    for state, now in ((values, safe), (flags, given)):
        later = np.arange(1, len(source) + 1)
        later[horizon - 1 :: horizon] = len(source)
        tracing.keep(state, ops.take(ops.concat(now, vector([0], FLOAT)), later))
    trend = np.resize(np.arange(1, horizon + 1), len(source)) * sensed.drift[source]
    offset = (sensed.centre[source] + trend).astype(np.float32)
    moves = ops.sub(ops.sub(safe, vector(offset, FLOAT)), ops.take(sensed.level, source))
    return [
        Feature(MOVES, tuple(source.tolist()), moves, gain.repeat(horizon), offset),
        unitless(GIVEN, given, inputs=tuple(source.tolist())),
    ]
