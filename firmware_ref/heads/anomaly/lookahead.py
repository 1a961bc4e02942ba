"""The network's predictions of the coming steps, and how wrong they turn out to be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from firmware_ref.heads.anomaly import floats as f
from firmware_ref.ir import ops
from firmware_ref.ir.graph import FLOAT, Array, Value
from firmware_ref.parts import Observed, Part, reach_for
from firmware_ref.tracing import Stack, Tracing, spanning

AHEAD = (1, 4, 8, 12, 16)


@dataclass(frozen=True, eq=False)
class Lookahead(Part, kind="lookahead"):
    """Rows run over the steps ahead, then the channels. Each is a move from the latest signal."""

    ahead: tuple[int, ...]
    unit: Array  # of each row, in the signal's units: a power of two
    weights: dict[str, Array]
    sees_level: tuple[int, ...]  # the channels whose level is steady enough to predict from
    reach: float = 32.0

    def parameters(self) -> dict[str, Array]:
        return self.weights

    def calibrated(self, observed: Observed) -> Self:
        return replace(self, reach=max(1.0, reach_for(observed["head"])))

    def predict(self, tracing: Tracing, features: Value, stack: Stack) -> Value:
        """The rows, still in fixed point."""
        format, w = spanning("output", self.reach), self.weights
        head = ops.named("head", ops.dense(stack(features), w["weights"], w["bias"], format))
        tracing.learnt_from, tracing.head = (features,), head
        tracing.observe(self, head=head)
        return head


def fallen_due(tracing: Tracing, predictions: Value, ahead: tuple[int, ...]) -> Value:
    """Of the predictions made so far, those for this step. 0 stands for none."""
    due = []
    for steps, newest in zip(ahead, ops.split(predictions, len(ahead)), strict=True):
        queue = ops.state(f"predicted{steps}", steps * newest.size, FLOAT)
        later = [ops.slice_of(queue, newest.size, queue.size - newest.size)] if steps > 1 else []
        tracing.keep(queue, ops.concat(*later, newest))
        due.append(ops.slice_of(queue, 0, newest.size))
    return ops.concat(*due)


def errors_of(due: Value, signal: Value) -> Value:
    """Their sizes, or -1 where nothing was predicted."""
    return ops.named("errors", f.when(due, f.magnitude(f.sub(signal, due)), -1))
