"""The detector of older model files, whose float twins are traced on loading. See `anomaly/`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firmware_ref.heads.forecast import Forecast
from firmware_ref.heads.head import Head
from firmware_ref.heads.readout import Readout
from firmware_ref.heads.reductions import POSITION_UNIT, first_peak, fold_max, tiled
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, GATE, Array, Format, Value
from firmware_ref.parts import Observed, Part
from firmware_ref.tracing import FEATURE, Feature, HeadInput, Sensed, Stack, Tracing, vector

WARM_UP = 8  # steps before errors count
HOLD_OFF = 32  # steps after a new record, in which records are learnt but not announced
FADE_EVERY, FADE = 128, 1 / 32  # records fade in jumps, which rounding cannot swallow
SCORE_SPREAD = 8.0  # times the usual range, at which the score nears 0.5
# For each channel. The last is present only where the channels predict one another.
STATISTICS = ("level", "error", "unchanged", "mean level", "noise", "slow noise", "relation")
SMOOTHING = {"mean level": 1 / 16, "noise": 1 / 16, "slow noise": 1 / 64, "relation": 1 / 8}
_SMOOTH = Format("smoothed", 2.0**-13)
_RESULT = Format("result", 2.0**-14)


@dataclass(frozen=True, eq=False)
class Detector(Head, kind="detector"):
    """The result is the score, the alarm (0 or 1), and the position of the channel most to blame.

    A score up to 0.5 says how far the worst statistic lies outside its usual range. Where one
    also sets a new record, 0.5 is added. Arrays over statistics hold the rising side of each,
    then the falling side.
    """

    forecast: Forecast | Readout
    level_gain: Array
    unchanged_gain: Array
    expected_gain: Array  # from the forecaster's head to the feature that it predicts
    expected_offset: Array
    error_gain: Array
    usual_error: Array
    relation: dict[str, Array]  # each channel's level, less what the others say it should be
    smoothed_gain: Array
    sensitivity: Array  # 1 over the usual range
    record: Array  # the extreme in training
    margin: Array  # by which a record must be beaten, as a share of it
    least_margin: Array
    threshold: float

    task = "anomaly"

    @property
    def targets(self) -> tuple[int, ...]:
        return self.forecast.targets

    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return "score", "alarm", "channel"

    def parameters(self) -> dict[str, Array]:
        return self.forecast.parameters()

    def with_formats(self, observed: Callable[[Part], Observed]) -> Self:
        return replace(self, forecast=self.forecast.with_formats(observed))

    def features(self, tracing: Tracing, sensed: Sensed) -> list[Feature]:
        level = ops.take(sensed.level, self.targets)
        zero, one = ops.filled(0, level), ops.filled(1, level)
        inputs = ops.select(
            sensed.present, ops.filled(1, sensed.level), ops.filled(0, sensed.level)
        )
        present = ops.take(inputs, self.targets)
        age, previous, unchanged = (
            ops.state(name, level.size, FLOAT) for name in ("age", "previous", "unchanged")
        )
        # An error counts only if this reading and the one before it were both measured.
        valid = ops.select(ops.below(age, ops.filled(WARM_UP, age)), zero, present)
        interrupted = ops.minimum(age, ops.filled(WARM_UP - 1, age))
        tracing.keep(age, ops.select(ops.equal(present, one), ops.add(age, one), interrupted))
        run = ops.add(unchanged, present)
        befores = previous, ops.state("previous_remainder", level.size, FLOAT)
        for before, part in zip(befores, sensed.level_parts, strict=False):
            now = level if part is sensed.level else ops.take(part, self.targets)
            tracing.keep(before, now)
            run = ops.select(ops.equal(now, before), run, zero)
        tracing.keep(unchanged, run)
        zeros = np.zeros_like(self.level_gain)
        return [
            Feature(
                "level", self.targets, level, self.level_gain, sensed.centre[list(self.targets)]
            ),
            Feature("steps unchanged", self.targets, run, self.unchanged_gain, zeros),
            Feature("1 if the error counts", self.targets, valid, zeros + 1, zeros),
        ]

    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        assert given.own_features is not None
        level, unchanged, valid = ops.split(given.own_features, 3)
        error = self._error(tracing, given.features, level, given.stack)
        error = ops.named("error", ops.mul(error, valid, FEATURE))
        statistics = ops.concat(
            level, error, unchanged, self._smoothed(tracing, level, error, valid)
        )
        sides = ops.named("sides", ops.concat(statistics, ops.negated(statistics)))

        by_channel = fold_max(ops.scaled(sides, self.sensitivity, FEATURE), level.size)
        worst = fold_max(by_channel)
        squashed = ops.tanh(ops.scaled(worst, np.array([1 / SCORE_SPREAD], np.float32), GATE))
        both = ops.concat(ops.cast(squashed, _RESULT), self._new_record(tracing, sides))
        usual, record = ops.split(ops.scaled(both, np.array([0.5, 0.5], np.float32), _RESULT), 2)
        score = ops.named("score", ops.add(usual, record))
        threshold = ops.named("threshold", vector([self.threshold], _RESULT))
        alarm = ops.step(ops.sub(score, threshold), _RESULT)
        channel = first_peak(ops.sub(tiled(worst, level.size), by_channel), _RESULT)
        return ops.dequantize(ops.concat(score, alarm, channel), [1, 1, 1 / POSITION_UNIT])

    def _error(self, tracing: Tracing, features: Value, level: Value, stack: Stack) -> Value:
        forecast = self.forecast
        head = forecast.predict(tracing, features, stack)
        upcoming = ops.take(head, np.arange(level.size) * forecast.horizon)
        upcoming = ops.scaled(upcoming, self.expected_gain, FEATURE)
        expected = ops.state("expected", level.size, FEATURE)
        tracing.keep(expected, ops.add(upcoming, vector(self.expected_offset)))
        observed = ops.take(features, self.targets) if isinstance(forecast, Forecast) else level
        return ops.clamped(ops.scaled(ops.sub(observed, expected), self.error_gain, FEATURE))

    def _smoothed(self, tracing: Tracing, level: Value, error: Value, valid: Value) -> Value:
        noise = ops.sub(ops.maximum(error, ops.negated(error)), vector(self.usual_error))
        parts = [level, noise, noise]
        if self.relation:
            parts.append(ops.dense(level, self.relation["weights"], self.relation["bias"], FEATURE))
        newest = ops.clamped(ops.cast(ops.concat(*parts), _SMOOTH))
        mean = ops.state("smoothed", newest.size, _SMOOTH)
        rates = np.repeat(np.array([*SMOOTHING.values()][: len(parts)], np.float32), level.size)
        pull = ops.scaled(ops.sub(newest, mean), rates, _SMOOTH)
        updated = ops.add(mean, ops.mul(pull, tiled(valid, mean.size), _SMOOTH))
        tracing.keep(mean, updated)
        return ops.clamped(ops.scaled(updated, self.smoothed_gain, FEATURE))

    def _new_record(self, tracing: Tracing, sides: Value) -> Value:
        """1 on the step at which a statistic passes all that it has reached lately."""
        gained = ops.state("records", sides.size, FEATURE)  # beyond the training record
        wait = ops.state("hold_off", 1, FEATURE)
        beyond = ops.sub(sides, vector(self.record))
        needed = ops.add(ops.scaled(gained, 1 + self.margin, FEATURE), vector(self.least_margin))
        beaten = ops.step(fold_max(ops.sub(beyond, needed)), FEATURE)
        announced = ops.maximum(ops.sub(beaten, ops.step(wait, FEATURE)), ops.filled(0, wait))
        remaining = ops.maximum(ops.sub(wait, ops.filled(1 / HOLD_OFF, wait)), announced)
        tracing.keep(wait, remaining)

        countdown = ops.state("until_fade", 1, FEATURE)
        due = ops.complement(ops.step(countdown, FEATURE))
        tracing.keep(countdown, ops.maximum(ops.sub(countdown, vector([1 / FADE_EVERY])), due))
        kept = ops.complement(ops.scaled(due, np.array([FADE], np.float32), FEATURE))
        faded = ops.mul(gained, tiled(kept, sides.size), FEATURE)
        learning = tiled(ops.step(remaining, FEATURE), sides.size)
        learnt = ops.mul(ops.maximum(beyond, ops.filled(0, beyond)), learning, FEATURE)
        tracing.keep(gained, ops.maximum(faded, learnt))
        return ops.cast(announced, _RESULT)
