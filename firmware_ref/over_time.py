"""Layers through which an imported model reads several steps of its window at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_ref.cells import cell_named
from firmware_ref.elementwise import Calibrated, Weightless, in_16_bits, reach_of
from firmware_ref.ir import ops
from firmware_ref.ir.graph import UNIT, Format, Span, Value
from firmware_ref.layers import Recurrent
from firmware_ref.tracing import Tracing, spanning, vector
from firmware_ref.windows import WindowState, recent

MAX_UNROLLED = 128  # steps: each one is code of its own in every export
_FLAG = Format("flag", 2.0**-14)


@dataclass(frozen=True, eq=False)
class History(Weightless, kind="history"):
    """Its input at the last `length` steps, oldest first.

    With `steps`, the steps in a window, each window has a history of its own that starts as zeros.
    """

    length: int
    steps: int = 0
    stride: int = 1

    @property
    def per_window(self) -> bool:
        return self.steps > 0

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        windows = window and self.steps
        joined, state = recent(tracing, x, self.length, windows=windows, stride=self.stride)
        tracing.spans.append(Span(x, (state,), joined))
        return joined

    def __str__(self) -> str:
        return f"history({self.length} steps)"


@dataclass(frozen=True, eq=False)
class Pool(Calibrated, kind="pool"):
    """The sum or the maximum over the steps of a window."""

    how: str
    steps: int
    stride: int = 1

    per_window = True

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        ops.require(window and self.how in ("sum", "maximum"), "pooling needs a window")
        x, number = in_16_bits(x), len(tracing.spans) + 1

        def state(name: str, format: Format) -> WindowState:
            name = f"{name}{number}"
            return WindowState(name, x.size, format, windows=self.steps, stride=self.stride)

        # A maximum's format has room for the difference of two values.
        format = spanning("pooled", self.reach if self.how == "sum" else 2 * reach_of(x))
        new, pooled, kept = ops.cast(x, format), state("pooled", format), []
        if self.how == "sum":
            y = ops.add(pooled.before, new)
        else:  # the zeros that a window starts from are no candidate
            begun = state("begun", _FLAG)
            so_far = ops.add(new, ops.mul(begun.before, ops.sub(pooled.before, new), format))
            y = ops.maximum(so_far, new)
            kept.append(begun.keep(tracing, ops.clipped(begun.before, 1.0, None)))
        tracing.spans.append(Span(x, (*kept, pooled.keep(tracing, y)), y))
        tracing.observe(self, result=y)
        return y

    def __str__(self) -> str:
        return f"{self.how} over time"


@dataclass(frozen=True, eq=False)
class Unrolled(Recurrent, kind="unrolled"):
    """A cell that takes all its `steps` in one call, as a decoder must. It keeps no state.

    Its input is the state to start from, if `given_state`, and then each step's values, or just
    one step's if all are the same. It gives the output of every step.
    """

    given_state: bool = False

    per_window = False

    @property
    def can_split_cell_state(self) -> bool:
        return super().can_split_cell_state and not self.given_state

    def trace(self, tracing: Tracing, x: Value, window: int = 0) -> Value:
        ops.require(1 <= self.steps <= MAX_UNROLLED, "too many steps to unroll")
        formats = list(cell_named(self.cell).state_formats(self.form()).values())
        skipped = len(formats) * self.hidden * self.given_state
        if self.given_state:
            start = ops.split(ops.slice_of(x, 0, skipped), len(formats))
        else:
            start = [vector(np.zeros(self.hidden), UNIT)] * len(formats)
        state: Sequence[Value] = list(map(ops.cast, start, formats))
        x = ops.slice_of(x, skipped, x.size - skipped)
        inputs, outputs = ops.split(x, x.size // self.input_weights.shape[1]), []
        ops.require(len(inputs) in (1, self.steps), "the input does not fit the steps")
        for step in range(self.steps):
            state = self.advanced(tracing, inputs[step % len(inputs)], state, str(step))
            outputs.append(self.output_of(state))
        return ops.concat(*outputs)

    def __str__(self) -> str:
        return f"{super().__str__()} for {self.steps} steps"
