"""A label and class probabilities from the last layer's logits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.head import Head
from firmware_ref.heads.reductions import POSITION_UNIT, first_peak, fold_max, tiled, total
from firmware_ref.ir import ops
from firmware_ref.ir.graph import GATE, Array, Format, Value
from firmware_ref.tracing import HeadInput, Tracing

MAX_CLASSES = 1000
_RESULT = Format("result", 2.0**-15)


@dataclass(frozen=True, eq=False)
class Classifier(Head, kind="classifier"):
    """The result is each class's probability, and then the position of the likeliest."""

    classes: tuple[str, ...]
    smoothing: float = 1.0  # the weight of the newest logits in their running mean

    task = "classify"

    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return *(f"probability of {name}" for name in self.classes), "label"

    def trace(self, tracing: Tracing, given: HeadInput) -> Value:
        logits = ops.named("logits", given.stack(given.features))
        tracing.learnt_from, tracing.head = (given.features,), logits
        count = len(self.classes)
        ops.require(count == logits.size <= MAX_CLASSES, "the classes do not fit the head")
        if self.smoothing < 1:
            mean = ops.state("evidence", count, logits.format)
            rate: Array = np.full(count, self.smoothing, np.float32)
            logits = ops.add(mean, ops.scaled(ops.sub(logits, mean), rate, logits.format))
            tracing.keep(mean, logits)
        return softmax(logits, with_label=True)


def softmax(logits: Value, *, with_label: bool) -> Value:
    """exp(d) = s / (1 - s) for s = sigmoid(d), so this needs no table of its own."""
    count = logits.size
    shortfall = ops.sub(tiled(fold_max(logits), count), logits)
    parts = [ops.sigmoid(ops.scaled(shortfall, np.full(count, -1, np.float32), GATE))]
    parts += [first_peak(shortfall, _RESULT)] if with_label else []
    converted = ops.dequantize(ops.concat(*parts), [1.0] * count + [1 / POSITION_UNIT] * with_label)
    s = ops.slice_of(converted, 0, count)
    odds = ops.div(s, ops.complement(s))
    chances = ops.div(odds, tiled(total(odds), count))
    return ops.concat(chances, ops.slice_of(converted, count, 1)) if with_label else chances
