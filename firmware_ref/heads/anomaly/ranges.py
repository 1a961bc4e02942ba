"""The normal range of each statistic, and the three ways in which it changes on the device.

It follows slow drift. It widens for a while after a brief excursion. And it is learnt afresh on
request. None of this depends on the threshold, so neither does the score.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.anomaly import floats as f
from firmware_ref.heads.anomaly.statistics import STATISTICS, Statistic
from firmware_ref.heads.reductions import fold_max
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.learning import DRIFT, LEARN, LEARNT_CENTRE, LEARNT_STRETCH, STEPS_LEARNT
from firmware_ref.parts import Part
from firmware_ref.tracing import Tracing

UNWATCHED = 2.0**40  # a reach that nothing passes
LEASH = 2.0  # reaches by which a range may drift
BRIEF = 64  # steps; a longer excursion widens nothing
MOST_GROWTH, HEADROOM = 2.0, 1.125  # of a range by one excursion; and over its peak
CALM = 0.85  # share of the range within which an excursion is over
NARROWING = 8192  # steps in which a widened range shrinks by a factor of e
_SLIGHT = 2.0**-60  # stands in for 0, whose sign runtimes disagree on
_SIZES_SLOWER = 8  # a growing noise or error is more often wear than weather
_FORGETFUL = 4  # how strongly a learnt average favours late steps, once the change has worn off


@dataclass(frozen=True)
class Normal:
    """Where the ranges are centred at the start of a step."""

    learnt: Value  # states, as offsets
    drift: Value
    home: Value  # as trained or learnt
    centre: Value  # and drifted

    @classmethod
    def among(cls, named: Mapping[str, Value]) -> Normal:
        return cls(named[LEARNT_CENTRE], named[DRIFT], named["home"], named["usual"])


@dataclass(frozen=True)
class Learning:
    active: Value  # the steps left, with this one; 0 when not learning
    steps: Value  # so far, with this one

    @classmethod
    def traced(cls, tracing: Tracing) -> Learning:
        asked, done = ops.state(LEARN, 1, FLOAT), ops.state(STEPS_LEARNT, 1, FLOAT)
        left = ops.named("learning", f.maximum(asked, 0))
        steps = ops.named("learning_step", f.add(done, 1))
        after = tracing.keep(asked, f.maximum(f.sub(left, 1), 0)).after
        tracing.keep(done, f.when(after, steps, 0))
        return cls(left, steps)

    @classmethod
    def among(cls, named: Mapping[str, Value]) -> Learning:
        return cls(named["learning"], named["learning_step"])

    def mean(self, before: Value, newest: Value, memory: f.Operand) -> Value:
        """One step of a running mean, which starts afresh when learning does."""
        steps = f.when(self.active, f.minimum(self.steps, memory), memory)
        return f.if_equal(steps, 1, newest, f.add(before, f.div(f.sub(newest, before), steps)))


@dataclass(frozen=True, eq=False)
class Ranges(Part, kind="ranges"):
    """Arrays run over statistics, then channels."""

    names: tuple[str, ...]  # of the statistics
    centre: Array
    limit: Array  # how far from the centre one step may count in an average
    up: Array  # the reach from the centre to each edge; for a size, as a ratio less 1
    down: Array
    margin: Array  # the reach over the extreme that it was measured from
    patience: float  # steps in which a level follows a change by 63%

    @property
    def width(self) -> int:
        return len(self.centre) // len(self.names)

    def each(self, trait: Callable[[Statistic], float]) -> Array:
        return np.array([trait(STATISTICS[name]) for name in self.names], "f4").repeat(self.width)

    def of(self, name: str, statistics: Value) -> Value:
        return ops.slice_of(statistics, self.names.index(name) * self.width, self.width)

    def normal(self) -> Normal:
        learnt, drift = (ops.state(n, len(self.centre), FLOAT) for n in (LEARNT_CENTRE, DRIFT))
        home = ops.named("home", f.add(learnt, self.centre))
        return Normal(learnt, drift, home, ops.named("usual", f.add(home, drift)))

    def averaged(
        self, tracing: Tracing, measured: Value, counts: Value, normal: Normal, learning: Learning
    ) -> Value:
        """The statistics: running means of what was `measured`, on the steps where it `counts`."""
        state = ops.state("statistics", measured.size, FLOAT)
        before, memory = f.when(state, state, normal.centre), self.each(lambda s: s.memory)
        limited = f.clipped(
            measured, f.sub(normal.centre, self.limit), f.add(normal.centre, self.limit)
        )
        newest = f.when(learning.active, measured, limited)
        mean = learning.mean(before, newest, memory)
        return tracing.keep(state, ops.named("statistics", f.when(counts, mean, before))).after

    def excess(
        self, tracing: Tracing, statistics: Value, counts: Value, normal: Normal, learning: Learning
    ) -> Value:
        """For each statistic, 0 at the centre of its range and 1 at the edge."""
        # The edge that drift leaves behind hardly follows, so going back home is never an alarm.
        is_size = self.each(lambda s: s.is_size)
        slack = np.where(is_size, 0, 1 / 4)
        upper = f.maximum(normal.centre, f.sub(normal.home, slack * self.up))
        lower = f.minimum(normal.centre, f.add(normal.home, slack * self.down))
        rise = f.div(f.sub(statistics, upper), f.when(is_size, upper, 1))
        fall = f.div(f.sub(lower, statistics), f.when(is_size, statistics, 1))
        trained = f.maximum(f.maximum(f.div(rise, self.up), f.div(fall, self.down)), _SLIGHT)
        plain = f.div(trained, self._learnt_stretch(tracing, trained, learning))
        gap = f.when(counts, f.sub(statistics, normal.centre), 0)
        self._follow(tracing, gap, plain, normal, learning)
        return self._widened(tracing, f.when(learning.active, 0, plain))

    def _learnt_stretch(self, tracing: Tracing, excess: Value, learning: Learning) -> Value:
        """Learning can make a range wider than it was trained, but no narrower."""
        stretch = ops.state(LEARNT_STRETCH, excess.size, FLOAT)
        widest = f.maximum(stretch, f.mul(excess, self.margin))
        seen = f.if_above(learning.steps, learning.active, widest, 0)  # in the second half
        return f.maximum(tracing.keep(stretch, f.when(learning.active, seen, stretch)).after, 1)

    def _follow(
        self, tracing: Tracing, gap: Value, excess: Value, normal: Normal, learning: Learning
    ) -> None:
        """Moves the centres: freely while learning, and otherwise only while in range."""
        favour = self.each(lambda s: 1 if s.reason == "level" else _FORGETFUL)
        steps = f.add(f.div(f.sub(learning.steps, 1), favour), 1)
        is_size = self.each(lambda s: s.is_size)
        # A size must stay positive, though it is stored as an offset from the trained centre.
        least = np.where(is_size, self.centre / 4096, -UNWATCHED)
        learnt = f.sub(f.maximum(f.add(normal.centre, f.div(gap, steps)), least), self.centre)
        tracing.keep(normal.learnt, f.when(learning.active, learnt, normal.learnt))

        leash = LEASH * self.each(lambda s: s.drifts) * np.where(is_size, self.centre, 1) + _SLIGHT
        patience = self.patience * np.where(is_size, _SIZES_SLOWER, 1)
        followed = f.sub(f.add(normal.centre, f.div(gap, patience)), normal.home)
        followed = f.clipped(followed, -leash * self.down, leash * self.up)
        drift = f.if_above(excess, 1, normal.drift, followed)
        tracing.keep(normal.drift, f.when(learning.active, 0, drift))

    def _widened(self, tracing: Tracing, plain: Value) -> Value:
        """A brief excursion has had its alarm. Once it is over, the range makes room for it."""
        extra, peak = (ops.state(name, plain.size, FLOAT) for name in ("widening", "peak"))
        outside = ops.state("steps_outside", self.width, FLOAT)
        wider = f.add(extra, 1)
        excess = f.div(plain, wider)
        count = f.add(outside, f.if_above(fold_max(excess, self.width), 1, 1, -1))
        lasted = tracing.keep(outside, f.clipped(count, 0, 2 * BRIEF)).after
        highest = f.if_above(lasted, BRIEF, 0, f.maximum(peak, plain))
        tracing.keep(peak, f.if_above(excess, CALM, highest, 0))

        widest = self.each(lambda s: s.widest)
        room = f.minimum(f.minimum(f.mul(highest, HEADROOM), f.mul(wider, MOST_GROWTH)), widest)
        narrowed = f.sub(wider, f.div(wider, NARROWING))
        after = f.maximum(f.maximum(narrowed, f.if_above(excess, CALM, 1, room)), 1)
        tracing.keep(extra, f.when(plain, f.sub(after, 1), 0))  # learning starts it afresh
        return excess
