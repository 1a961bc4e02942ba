"""Forecasts of the next readings, in the user's units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firmware_ref.heads.forecasting import Forecasting
from firmware_ref.heads.intervals import with_bounds
from firmware_ref.heads.units import in_units
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.parts import Observed, reach_for
from firmware_ref.remainders import RESULT_REMAINDER
from firmware_ref.tracing import FEATURE, HeadInput, Sensed, Stack, Tracing, spanning


@dataclass(frozen=True, eq=False)
class Forecast(Forecasting, kind="forecast"):
    """A head that predicts each target's change from its latest reading.

    Rows run over targets, then steps ahead. With an interval, as many rows again give the
    distance down to the lower bound, and as many the distance up to the upper bound.
    """

    season: int  # steps in the cycle that the model remembers; 0 for none
    gain: Array  # a row's unit, in the target's own units
    weights: dict[str, Array]
    reach: float = 32.0
    season_rate: float = 1 / 8  # the weight of the latest cycle in the profile

    def parameters(self) -> dict[str, Array]:
        return self.weights

    def calibrated(self, observed: Observed) -> Self:
        return replace(self, reach=max(1.0, *map(reach_for, observed.values())))

    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        predicted = self.predict(tracing, given.features, given.stack)
        return self._in_units(tracing, predicted, given.sensed)

    def predict(self, tracing: Tracing, features: Value, stack: Stack) -> Value:
        """The rows, still in fixed point."""
        format, w = spanning("output", self.reach), self.weights
        tracing.learnt_from = (features,)
        if self.season:
            usual = self._usual_changes(tracing, features)
            features = ops.concat(features, ops.slice_of(usual, 0, len(self.targets)))
            tracing.learnt_from = features, usual
        head = ops.dense(stack(features), w["weights"], w["bias"], format)
        tracing.observe(self, product=head)
        if "season_weights" in w:
            no_bias = np.zeros(head.size, np.float32)
            head = ops.add(head, ops.dense(usual, w["season_weights"], no_bias, format))
        tracing.head = ops.named("head", head)
        tracing.observe(self, head=tracing.head)
        return tracing.head

    def _usual_changes(self, tracing: Tracing, features: Value) -> Value:
        """The targets' usual changes over the coming steps, from a running mean per phase."""
        width = len(self.targets)
        profile = ops.state("season", self.season * width, FEATURE)
        usual = ops.slice_of(profile, 0, width)
        surprise = ops.sub(ops.take(features, self.targets), usual)
        learnt = ops.scaled(surprise, np.full(width, self.season_rate, np.float32), FEATURE)
        later = ops.slice_of(profile, width, profile.size - width)
        tracing.keep(profile, ops.concat(later, ops.add(usual, learnt)))
        return ops.slice_of(profile, width, min(self.horizon, self.season - 1) * width)

    def _in_units(self, tracing: Tracing, head: Value, sensed: Sensed) -> Value:
        if self.interval:
            head = with_bounds(head)
        source = np.tile(np.repeat(self.targets, self.horizon), len(self.parts))
        ahead = np.resize(np.arange(1, self.horizon + 1), len(source))
        change = ops.dequantize(head, np.tile(self.gain, len(self.parts)))
        levels = [ops.take(part, source) for part in sensed.level_parts]
        result, *lost = in_units(
            change, levels, sensed.centre[source], ahead * sensed.drift[source]
        )
        for remainder in lost:
            tracing.keep(ops.state(RESULT_REMAINDER, result.size, FLOAT), remainder)
        return result
