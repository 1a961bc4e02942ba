"""Forecasts from the readings, the seasons, the clock and what is known to be coming."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firmware_ref.heads import calendar, coming
from firmware_ref.heads.calendar import Calendar
from firmware_ref.heads.deviations import Deviations
from firmware_ref.heads.forecasting import Forecasting
from firmware_ref.heads.intervals import with_bounds
from firmware_ref.heads.seasons import Outlook, Position, Season
from firmware_ref.heads.units import in_units
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Format, Value
from firmware_ref.parts import Observed, reach_for
from firmware_ref.remainders import RESULT_REMAINDER
from firmware_ref.tracing import (
    FEATURE,
    Feature,
    HeadInput,
    Sensed,
    Tracing,
    spanning,
    unitless,
    vector,
)
from firmware_ref.windows import in_rows

NO_LIMIT = 3e38
_PRESENT, _MATURITY = "1 if it was measured", "share of two cycles since the reset"
_LOOP_FOR_EACH = 16  # steps ahead, from which a loop for each target takes less flash than tables
_FACTOR = spanning("factor", 16.0)


@dataclass(frozen=True)
class Evidence:
    """What the trainable part reads. With shared weights, each has a row for each target."""

    signals: Value  # they grow with the signal: first any levels, then changes and deviations
    context: list[Value]  # they do not: the clock, the time since the reset, what is given
    usual_moves: list[Value]  # by each memory of a season
    known_moves: list[Value]  # beyond those of each memory, for each known input

    @property
    def layer_inputs(self) -> int:
        return sum(value.size for value in (self.signals, *self.context))

    @property
    def values(self) -> tuple[Value, ...]:
        return self.signals, *self.context, *self.usual_moves, *self.known_moves


@dataclass(frozen=True, eq=False)
class Forecaster(Forecasting, kind="forecaster"):
    """Predicts each target's move from its latest reading, at each step ahead.

    The move is a linear function of the layers' output and the signals, plus each season's usual
    move and each known input's unusual one, times factors that the layers set. The result runs over
    targets, then steps ahead; with an interval, all lower and then all upper bounds follow.
    """

    unit: Array  # of the deviations of each target and then each known input; a power of two
    move_gain: Array  # for each target, the head's units to one `unit`; a power of two
    weights: dict[str, Array]
    levels: tuple[int, ...] = ()  # the inputs whose level is a feature
    known: tuple[int, ...] = ()
    shared: bool = False  # the targets run side by side through one set of weights
    deviations: Deviations | None = None
    seasons: tuple[Season, ...] = ()
    calendar: Calendar | None = None
    limits: Array | None = None  # each target's floor, and each one's ceiling
    reach: float = 32.0
    summary_reach: float = 32.0

    @property
    def known_inputs(self) -> tuple[int, ...]:
        return self.known

    @property
    def season(self) -> int:
        return self.seasons[0].steps if self.seasons else 0

    @property
    def gain(self) -> Array:
        """One unit of the head, in each target's own units."""
        return np.asarray(self.unit[: len(self.targets)] / self.move_gain)

    @property
    def rows(self) -> int:
        return len(self.targets) if self.shared else 1

    @property
    def has_context(self) -> bool:
        return bool(self.seasons or self.calendar or self.known)

    def parameters(self) -> dict[str, Array]:
        return self.weights

    def calibrated(self, observed: Observed) -> Self:
        def reach(of_summaries: bool) -> float:
            own = (seen for name, seen in observed.items() if name.endswith("_in") == of_summaries)
            return max([1.0, *map(reach_for, own)])

        return replace(self, reach=reach(False), summary_reach=reach(True))

    def features(self, tracing: Tracing, sensed: Sensed) -> list[Feature]:
        features, watched = [], (*self.targets, *self.known)
        if self.deviations:
            deviations, counted = self.deviations.trace(tracing, sensed)
            each_span = ops.split(deviations, len(self.deviations.spans))
            features += [
                Feature(_deviation_over(span), watched, value, 1 / self.unit, 0 * self.unit)
                for span, value in zip(self.deviations.spans, each_span, strict=True)
            ]
        if self.seasons:
            first = ops.slice_of(counted, counted.size - len(watched), 1)
            age = ops.minimum(first, ops.filled(2 * self.season, first))
            features += [
                unitless(_PRESENT, ops.take(sensed.presence(), watched), inputs=watched),
                unitless(_MATURITY, age, 0.5 / self.season),
            ]
        if self.calendar:
            by_clock = [season.steps for season in self.seasons if season.table is not None]
            features += self.calendar.features(tracing, by_clock)
        if self.known:
            gain = 1 / self.unit[len(self.targets) :]
            features += coming.coming_features(tracing, sensed, self.known, gain, self.horizon)
        return features

    def evidence(self, tracing: Tracing, given: HeadInput) -> Evidence:
        own, count = given.by_meaning, len(self.targets)
        inputs, watched = range(given.sensed.level.size), (*self.targets, *self.known)
        signals = self._by_row(own["level"], self.levels) if self.levels else []
        signals += self._by_row(own["change"], inputs)
        for span in self.deviations.spans if self.deviations else ():
            signals += self._by_row(own[_deviation_over(span)], watched)

        outlooks, usual_moves = self._outlooks(tracing, own), []
        for outlook in outlooks:
            signals += self._by_row(outlook.surprise, watched)
            ahead = outlook.moves.size // len(watched)
            moves = ops.slice_of(outlook.moves, 0, count * ahead)
            moves = ops.clamped(ops.scaled(moves, self.move_gain.repeat(ahead), FEATURE))
            usual_moves.append(ops.reshaped(moves, self.rows))
        for moves in usual_moves[:1]:  # to the next step
            each = count // self.rows
            signals.append(ops.take(moves, np.arange(each) * (moves.size // each)))

        context = [own[name] for name in (calendar.WAVES, calendar.TOLD, _MATURITY) if name in own]
        if self.known:
            starts = np.arange(len(self.known)) * self.horizon
            context.append(
                ops.take(own[coming.GIVEN], np.union1d(starts, starts + self.horizon // 2))
            )
        return Evidence(
            signals=ops.concat(*signals),
            context=[in_rows(ops.concat(*context), self.rows)] if context else [],
            usual_moves=usual_moves,
            known_moves=[in_rows(moves, self.rows) for moves in self._known_moves(own, outlooks)],
        )

    def _by_row(self, x: Value, inputs: Sequence[int]) -> list[Value]:
        """With shared weights, a row has its target's element of `x`, and those of no target."""
        if not self.shared:
            return [x]
        own = [inputs.index(target) for target in self.targets if target in inputs]
        others = [k for k, position in enumerate(inputs) if position not in self.targets]
        parts = [ops.reshaped(ops.take(x, own), self.rows)] if own else []
        return parts + ([in_rows(ops.take(x, others), self.rows)] if others else [])

    def _outlooks(self, tracing: Tracing, own: Mapping[str, Value]) -> list[Outlook]:
        outlooks: list[Outlook] = []
        for number, season in enumerate(self.seasons):
            assert self.deviations is not None
            position = None
            if season.table is not None:  # these come first
                phase, turn = (
                    ops.slice_of(own[n], number, 1) for n in (calendar.PHASES, calendar.TURNS)
                )
                position = Position(phase, turn, own[calendar.TOLD], own[calendar.UNCHANGED])
            deviation = own[_deviation_over(self.deviations.spans[-1])]
            outlooks += season.trace(tracing, deviation, own[_PRESENT], position, self.horizon)
        return outlooks

    def _known_moves(self, own: Mapping[str, Value], outlooks: list[Outlook]) -> list[Value]:
        """Zeros where no value is given, as if it would be as usual."""
        if not self.known:
            return []
        moves, watched = [], len(self.unit)
        for outlook in outlooks:
            usual = ops.split(outlook.moves, watched)[len(self.targets) :]
            usual_moves = self._over_horizon(ops.concat(*usual), len(self.known))
            moves.append(ops.clamped(ops.sub(own[coming.MOVES], usual_moves)))
        return [ops.mul(move, own[coming.GIVEN], FEATURE) for move in moves or [own[coming.MOVES]]]

    def _over_horizon(self, moves: Value, channels: int) -> Value:
        """Past one cycle, a season repeats."""
        ahead = moves.size // channels
        return ops.take(
            moves,
            np.add.outer(np.arange(channels) * ahead, np.arange(self.horizon) % ahead).reshape(-1),
        )

    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        evidence, format = self.evidence(tracing, given), spanning("output", self.reach)
        tracing.learnt_from = evidence.values

        def product(name: str, x: Value, to: Format = format) -> Value:
            weights = self.weights[f"{name}_weights"]
            bias = self.weights.get(f"{name}_bias", np.zeros(len(weights), np.float32))
            y = ops.named(name, ops.dense(x, weights, bias, to))
            tracing.observe(self, **({} if to is _FACTOR else {name: y}))
            return y

        hidden = given.stack(ops.concat(evidence.signals, *evidence.context))
        summary, each = spanning("summary", self.summary_reach), len(self.targets) // self.rows
        move, *reaches = ops.split(product("output", hidden), len(self.parts))
        move = ops.add(move, product("direct", evidence.signals))
        terms = [self._over_horizon(moves, each) for moves in evidence.usual_moves]
        for moves in evidence.known_moves:
            terms += [ops.concat(*[one] * each) for one in ops.split(moves, len(self.known))]
        if terms:
            factors = product("factors", product("factors_in", hidden, summary), _FACTOR)
            for term, factor in zip(terms, ops.split(factors, len(terms)), strict=True):
                move = ops.add(move, ops.mul(factor, term, format))
        if self.known:  # what comes at one step also moves the steps after it
            move = ops.add(
                move, product("known", product("known_in", evidence.known_moves[0], summary))
            )
        tracing.head = ops.named("head", ops.concat(move, *reaches))
        tracing.observe(self, head=tracing.head)
        rows = ops.concat(
            *(ops.reshaped(part, 1) for part in ops.split(tracing.head, len(self.parts)))
        )
        return self._result(tracing, with_bounds(rows) if self.interval else rows, given.sensed)

    def _result(self, tracing: Tracing, rows: Value, sensed: Sensed) -> Value:
        which = np.tile(np.arange(len(self.targets)).repeat(self.horizon), len(self.parts))
        converted = ops.dequantize(rows, self.gain[which])
        groups = rows.size // self.horizon if self.horizon >= _LOOP_FOR_EACH else 1
        made = [
            self._in_units(change, own, sensed)
            for change, own in zip(
                ops.split(converted, groups), np.split(which, groups), strict=True
            )
        ]
        result, *lost = (ops.concat(*pieces) for pieces in zip(*made, strict=True))
        for remainder in lost:
            tracing.keep(ops.state(RESULT_REMAINDER, result.size, FLOAT), remainder)
        return result

    def _in_units(self, change: Value, which: Array, sensed: Sensed) -> list[Value]:
        source = np.array(self.targets)[which]

        def picked(x: Value) -> Value:
            if np.ptp(source):
                return ops.take(x, source)
            return ops.spread(ops.slice_of(x, int(source[0]), 1), len(source))

        trend = np.resize(np.arange(1, self.horizon + 1), len(source)) * sensed.drift[source]
        levels = [picked(part) for part in sensed.level_parts]
        result, *lost = in_units(change, levels, sensed.centre[source], trend)
        if self.limits is None:
            return [result, *lost]
        # A reading past a limit shows that it is none.
        latest = ops.add(levels[0], vector(sensed.centre[source], FLOAT))
        floor, ceiling = self.limits[:, which]
        if floor.max() > -NO_LIMIT:
            result = ops.maximum(result, ops.minimum(latest, vector(floor, FLOAT)))
        if ceiling.min() < NO_LIMIT:
            result = ops.minimum(result, ops.maximum(latest, vector(ceiling, FLOAT)))
        return [result]


def _deviation_over(span: int) -> str:
    return f"level less its mean over {span} steps"
