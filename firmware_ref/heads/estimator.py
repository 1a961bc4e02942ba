"""Estimates of quantities that the device does not measure."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firmware_ref.heads.head import Head
from firmware_ref.heads.intervals import with_bounds
from firmware_ref.heads.reductions import tiled
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.parts import Observed, reach_for
from firmware_ref.tracing import FEATURE, Feature, HeadInput, Sensed, Tracing, spanning, vector

AGE_GAIN = 3.0  # a usual run's age spans this many standard deviations


@dataclass(frozen=True, eq=False)
class Estimator(Head, kind="estimator"):
    """The result is each target's estimate; with an interval, then lower and upper bounds.

    Beside each input's level, the layers see its running means. These reach much further back than
    a small cell learns to, and they are floats because 16 bits would stall at such slow rates.
    """

    labels: tuple[str, ...]
    interval: float  # the share of true values that the bounds should cover; 0 for no bounds
    gain: Array  # a power of two for each target: its unit in the head
    offset: Array
    weights: dict[str, Array]
    level_gain: Array  # as in `Scaling`
    spans: tuple[int, ...]  # steps that each running mean covers
    run_length: int = 0  # if not 0, the layers also see the steps since the reset, up to this many
    reach: float = 32.0

    task = "regress"

    @property
    def parts(self) -> tuple[str, ...]:
        return ("estimate", "lower", "upper") if self.interval else ("estimate",)

    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"{name} {part}" for part in self.parts for name in self.labels)

    def parameters(self) -> dict[str, Array]:
        return self.weights

    def calibrated(self, observed: Observed) -> Self:
        return replace(self, reach=max(1.0, reach_for(observed["head"])))

    def features(self, tracing: Tracing, sensed: Sensed) -> list[Feature]:
        width, age = sensed.level.size, ops.state("age", 1, FLOAT)
        longest = ops.filled(max(*self.spans, self.run_length), age)
        steps = ops.minimum(ops.add(age, ops.filled(1, age)), longest)
        tracing.keep(age, steps)
        means = self._running_means(tracing, sensed.level, steps)
        inputs, each_span = tuple(range(width)), ops.split(means, len(self.spans))
        features = [
            Feature(f"mean level over {span} steps", inputs, mean, self.level_gain, sensed.centre)
            for span, mean in zip(self.spans, each_span, strict=True)
        ]
        if self.run_length:
            capped = ops.minimum(steps, ops.filled(self.run_length, steps))
            gain = np.array([AGE_GAIN / self.run_length], np.float32)
            meaning = f"steps since the reset, up to {self.run_length}"
            features.append(Feature(meaning, (0,), capped, gain, np.zeros(1, np.float32)))
        return features

    def _running_means(self, tracing: Tracing, level: Value, steps: Value) -> Value:
        """The plain mean of all readings until there are `span`, and an exponential one after."""
        limit = FEATURE.highest * FEATURE.scale / self.level_gain  # so that a spike does not linger
        level = ops.maximum(ops.minimum(level, vector(limit, FLOAT)), vector(-limit, FLOAT))
        # A mean that decayed towards exactly 0 would become subnormal, which some runtimes flush.
        level = ops.add(level, vector(np.maximum(limit * 2.0**-40, 2.0**-90), FLOAT))
        means = ops.state("means", len(self.spans) * level.size, FLOAT)
        spans = vector(np.repeat(self.spans, level.size), FLOAT)
        counts = ops.minimum(tiled(steps, means.size), spans)
        updated = ops.add(means, ops.div(ops.sub(tiled(level, means.size), means), counts))
        return tracing.keep(means, updated).after

    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        format = spanning("output", self.reach)
        head = ops.named(
            "head", ops.dense(given.stack(given.all_features), **self.weights, format=format)
        )
        tracing.learnt_from, tracing.head = (given.all_features,), head
        tracing.observe(self, head=head)
        gain, offset = (np.tile(array, len(self.parts)) for array in (self.gain, self.offset))
        rows = with_bounds(head) if self.interval else head
        return ops.add(ops.dequantize(rows, gain), ops.constant(offset))
