"""State in window mode, where a copy is kept for each window that is under way."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir import ops
from firmware_ref.ir.graph import Format, State, Value
from firmware_ref.tracing import Tracing


class WindowState:
    """A row for each window, oldest first; with no `windows`, one for each channel, never dropped.

    A layer that steps once in `stride` readings has that many sets of windows, which take turns.
    """

    def __init__(
        self,
        name: str,
        size: int,
        format: Format,
        *,
        windows: int = 0,
        stride: int = 1,
        channels: int = 1,
    ) -> None:
        ops.require(stride >= 1 and windows >= 0, "a bad stride or window")
        self._sets, self._windows = (
            ops.state(name, stride * size, format, windows or channels),
            windows,
        )
        self.before = ops.slice_of(self._sets, 0, size)

    def keep(self, tracing: Tracing, new: Value) -> State:
        if self._windows > 1:
            new = ops.retire(new)
        elif self._windows:  # a window of one step keeps nothing
            new = ops.scaled(new, np.zeros(new.size, np.float32), new.format)
        if waiting := self._sets.size - new.size:
            new = ops.concat(ops.slice_of(self._sets, new.size, waiting), new)
        return tracing.keep(self._sets, new)


def recent(
    tracing: Tracing, x: Value, steps: int, *, windows: int = 0, stride: int = 1
) -> tuple[Value, State]:
    """`x` at its last `steps` steps, oldest first, with zeros from before its start."""
    name, kept = f"history{len(tracing.spans) + 1}", (steps - 1) * x.size
    history = WindowState(name, kept, x.format, windows=windows, stride=stride)
    joined = ops.concat(history.before, in_rows(x, history.before.rows))
    return joined, history.keep(tracing, ops.slice_of(joined, x.size, kept))


def in_rows(x: Value, rows: int) -> Value:
    """What all windows share, once for each."""
    return x if x.rows == rows else ops.reshaped(ops.concat(*[x] * rows), rows)
