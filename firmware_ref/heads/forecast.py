"""Outputs that are numbers in the user's units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.classifier import softmax
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.tracing import FEATURE, Sensed, Stack, Tracing, spanning, vector


@dataclass(frozen=True)
class Forecast:
    """A head that predicts each target's change from its latest reading.

    Rows run over targets, then steps ahead. With an interval, as many rows again give the
    distance down to the lower bound, and as many the distance up to the upper bound.
    """

    targets: tuple[int, ...]  # positions among the inputs
    horizon: int
    interval: float  # the share of readings that the bounds should cover; 0 for no bounds
    season: int  # steps in the cycle that the model remembers; 0 for none
    gain: Array  # a row's unit, in the target's own units
    weights: dict[str, Array]
    reach: float = 32.0
    season_rate: float = 1 / 8  # the weight of the latest cycle in the profile

    @property
    def parts(self) -> tuple[str, ...]:
        return ("forecast", "lower", "upper") if self.interval else ("forecast",)

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(inputs[position] for position in self.targets)

    def head(self, tracing: Tracing, features: Value, stack: Stack) -> Value:
        format, w = spanning("output", self.reach), self.weights
        tracing.learnt_from = (features,)
        if self.season:
            usual = self._usual_changes(tracing, features)
            features = ops.concat(features, ops.slice_of(usual, 0, len(self.targets)))
            tracing.learnt_from = features, usual
        head = ops.dense(stack(features), w["weights"], w["bias"], format)
        if "season_weights" in w:
            no_bias = np.zeros(head.size, np.float32)
            head = ops.add(head, ops.dense(usual, w["season_weights"], no_bias, format))
        tracing.head = ops.named("head", head)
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

    def result(self, tracing: Tracing, head: Value, sensed: Sensed) -> Value:
        if self.interval:
            middle, down, up = ops.split(head, 3)
            zero = ops.filled(0.0, middle)
            lower = ops.sub(middle, ops.maximum(down, zero))
            head = ops.concat(middle, lower, ops.add(middle, ops.maximum(up, zero)))
        source = np.tile(np.repeat(self.targets, self.horizon), len(self.parts))
        ahead = np.resize(np.arange(1, self.horizon + 1), len(source))
        base = vector(sensed.centre[source] + ahead * sensed.drift[source], FLOAT)
        change = ops.dequantize(head, np.tile(self.gain, len(self.parts)))
        return ops.add(ops.add(ops.take(sensed.level, source), change), base)


@dataclass(frozen=True)
class Readout:
    """An imported model's output: `(last layer + chosen features * factors) * gain + offset`."""

    labels: tuple[str, ...]
    targets: tuple[int, ...]  # the inputs that it forecasts; none if it predicts something else
    horizon: int
    gain: Array
    offset: Array
    added_features: tuple[int, ...] = ()
    added_factors: Array | None = None
    softmax: bool = False  # instead of the gain and the offset
    reach: float = 32.0

    parts = ("forecast",)
    interval = 0.0
    season = 0

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self.labels

    @property
    def unit(self) -> Array:
        """The power of two that one unit of the head is worth."""
        return np.asarray(2 ** np.ceil(np.log2(np.abs(self.gain))), np.float32)

    def head(self, tracing: Tracing, features: Value, stack: Stack) -> Value:
        format, rest = spanning("output", self.reach), self.gain / self.unit
        head = ops.scaled(stack(features), rest, format)
        if self.added_factors is not None:
            added = ops.take(features, self.added_features)
            head = ops.add(head, ops.scaled(added, self.added_factors * rest, format))
        tracing.learnt_from, tracing.head = (features,), ops.named("head", head)
        return tracing.head

    def result(self, tracing: Tracing, head: Value, sensed: Sensed) -> Value:
        ops.require(head.size == len(self.labels) * self.horizon, "the outputs do not fit the head")
        if self.softmax:
            return softmax(head, with_label=False)
        return ops.add(ops.dequantize(head, self.unit), ops.constant(self.offset))
