"""The output of a model that was trained elsewhere."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firmware_ref.heads.classifier import softmax
from firmware_ref.heads.forecasting import forecast_labels
from firmware_ref.heads.head import Head
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Value
from firmware_ref.parts import Observed, reach_for
from firmware_ref.tracing import HeadInput, Stack, Tracing, spanning


@dataclass(frozen=True, eq=False)
class Readout(Head, kind="readout"):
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
    estimates: bool = False  # it predicts something other than its inputs
    softmaxes: tuple[tuple[int, int], ...] = ()  # the start and size of each, among other outputs

    interval = 0.0
    season = 0

    @property
    def task(self) -> str:
        return "regress" if self.estimates else "forecast"

    @property
    def parts(self) -> tuple[str, ...]:
        return ("estimate",) if self.estimates else ("forecast",)

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return self.labels

    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        if self.estimates:
            return tuple(f"{name} estimate" for name in self.labels)
        return forecast_labels(self.parts, self.labels, self.horizon)

    def calibrated(self, observed: Observed) -> Self:
        return replace(self, reach=reach_for(observed["head"]))

    @property
    def unit(self) -> Array:
        """The power of two that one unit of the head is worth."""
        return np.asarray(2 ** np.ceil(np.log2(np.abs(self.gain))), np.float32)

    def predict(self, tracing: Tracing, features: Value, stack: Stack) -> Value:
        """The output, still in fixed point and without the offset."""
        format, rest = spanning("output", self.reach), self.gain / self.unit
        head = ops.scaled(stack(features), rest, format)
        if self.added_factors is not None:
            added = ops.take(features, self.added_features)
            head = ops.add(head, ops.scaled(added, self.added_factors * rest, format))
        tracing.learnt_from, tracing.head = (features,), ops.named("head", head)
        tracing.observe(self, head=tracing.head)
        return tracing.head

    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        head = self.predict(tracing, given.features, given.stack)
        ops.require(head.size == len(self.labels) * self.horizon, "the outputs do not fit the head")
        if self.softmax:
            return softmax(head, with_label=False)
        result = ops.add(ops.dequantize(head, self.unit), ops.constant(self.offset))
        for start, size in self.softmaxes:
            chances = softmax(ops.slice_of(head, start, size), with_label=False)
            positions = np.arange(head.size)
            positions[start : start + size] = head.size + np.arange(size)
            result = ops.take(ops.concat(result, chances), positions)
        return result
