"""The time of day and of week, from the clock that a model keeps in its state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.reductions import tiled
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.parts import Part
from firmware_ref.told import CLOCK, DAY, WEEK, into_week
from firmware_ref.tracing import FEATURE, Feature, Tracing, unitless, vector

WAVES, TOLD, UNCHANGED = "wave of the clock", "1 if the time is known", "1 unless it was just set"
PHASES, TURNS = "position in a season", "positions that the clock has skipped"
_ROUNDER = 1.5 * 2**23  # adding it leaves float32 no digits for a fraction
_WAVE_GAIN = 22.0  # gives a wave a standard deviation of 1


@dataclass(frozen=True, eq=False)
class Calendar(Part, kind="calendar"):
    """A step that is not told the time takes one period to have passed."""

    period: float  # seconds
    cycles: tuple[int, ...]  # a day, a week or both, in seconds
    lag: float = 0.0  # of the usual stamp after a whole period, in periods

    @property
    def steps_a_day(self) -> int:
        return round(DAY / self.period)

    def features(self, tracing: Tracing, seasons: Sequence[int]) -> list[Feature]:
        """`seasons` are the lengths, in steps, of those that follow the clock."""
        clock = ops.state(CLOCK, 2, FLOAT)
        given, flag = ops.split(clock, 2)
        zero, one, week = (ops.filled(number, given) for number in (0, 1, WEEK))
        now = ops.select(ops.below(given, ops.filled(2 * WEEK, given)), given, zero)
        told = ops.select(ops.equal(flag, one), one, zero)
        later = ops.add(now, ops.filled(self.period, now))
        tracing.keep(
            clock, ops.concat(ops.select(ops.below(later, week), later, ops.sub(later, week)), told)
        )
        waves = ops.concat(*(_waves(now, told, cycle) for cycle in self.cycles))
        features = [unitless(WAVES, waves, _WAVE_GAIN), unitless(TOLD, told)]
        if not seasons:
            return features

        slot = ops.sub(
            ops.mul(now, ops.filled(self.steps_a_day / DAY, now)), ops.filled(self.lag, now)
        )
        phases = _modulo(tiled(_rounded(slot), len(seasons)), seasons)
        expected, was_told = (
            ops.state("phases", len(seasons), FLOAT),
            ops.state("was_told", 1, FLOAT),
        )
        tracing.keep(expected, ops.add(phases, ops.filled(1, phases)))
        tracing.keep(was_told, told)
        return [
            *features,
            unitless(UNCHANGED, ops.select(ops.equal(told, was_told), one, zero)),
            unitless(PHASES, phases, FEATURE.scale),
            unitless(TURNS, _modulo(ops.sub(phases, expected), seasons), FEATURE.scale),
        ]

    def phases_at(self, local_seconds: Array, season: int) -> Array:
        """For training, which sorts readings by their position before there is a graph."""
        return np.asarray(
            np.rint(into_week(local_seconds) * self.steps_a_day / DAY - self.lag) % season
        )


def _rounded(x: Value) -> Value:
    return ops.sub(ops.add(x, ops.filled(_ROUNDER, x)), ops.filled(_ROUNDER, x))


def _modulo(whole: Value, divisors: Sequence[int]) -> Value:
    by = np.array(divisors, np.float32)
    turns = _rounded(ops.mul(ops.sub(whole, vector((by - 1) / 2, FLOAT)), vector(1 / by, FLOAT)))
    return ops.sub(whole, ops.mul(turns, vector(by, FLOAT)))


def _waves(now: Value, told: Value, cycle: int) -> Value:
    """A sine and a cosine, made of parabolas."""
    turns = ops.add(tiled(ops.mul(now, ops.filled(1 / cycle, now)), 2), vector([0, 0.25], FLOAT))
    part = ops.sub(turns, _rounded(turns))
    to_half = ops.sub(ops.filled(0.5, part), ops.maximum(part, ops.negated(part)))
    return ops.mul(ops.mul(part, to_half), tiled(told, 2))
