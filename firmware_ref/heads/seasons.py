"""What usually happens at each position of a cycle: as in training, and as of late."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref.heads.reductions import each_repeated, tiled
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Value
from firmware_ref.parts import Part
from firmware_ref.tracing import FEATURE, Tracing


@dataclass(frozen=True)
class Position:
    """Where the clock puts a step in a season."""

    phase: Value
    turn: Value  # positions skipped since the last step
    told: Value  # 1 if the time is known
    unchanged: Value  # 0 at the step where it becomes known


@dataclass(frozen=True)
class Outlook:
    """What one memory of a season says, channel after channel."""

    surprise: Value  # the deviation now, less the usual one
    moves: Value  # the usual move from now to each step ahead, for at most one cycle


@dataclass(frozen=True, eq=False)
class Season(Part, kind="season"):
    """Each memory holds a running mean of the deviation at each position, the present one first.

    With a `table`, the season follows the clock, and its memories hold only what differs from it.
    """

    steps: int
    rates: tuple[float, ...]  # the weight of the latest cycle, in each memory
    table: Array | None = None  # (channels, steps): the mean in training

    def trace(
        self,
        tracing: Tracing,
        deviation: Value,
        present: Value,
        position: Position | None,
        horizon: int,
    ) -> list[Outlook]:
        channels, ahead, outlooks = deviation.size, min(horizon, self.steps), []
        trained = self._trained(position, ahead) if position else None
        for number, rate in enumerate(self.rates, 1):
            memory = before = ops.state(
                f"season{self.steps}_{number}", self.steps, FEATURE, channels
            )
            if position:  # what it learnt without the table would count twice with it
                memory = ops.cycle(memory, position.turn, self.steps)
                memory = ops.mul(memory, tiled(position.unchanged, self.steps), FEATURE)
            remembered = ops.slice_of(memory, 0, 1)
            usual = ops.add(remembered, ops.slice_of(trained, 0, 1)) if trained else remembered
            usual = ops.reshaped(usual, 1)
            surprise = ops.clamped(ops.mul(ops.sub(deviation, usual), present, FEATURE))
            learnt = ops.scaled(surprise, np.full(channels, rate, np.float32), FEATURE)
            newest = ops.add(remembered, ops.reshaped(learnt, channels))
            after = ops.concat(ops.slice_of(memory, 1, self.steps - 1), newest)
            coming = ops.slice_of(tracing.keep(before, after).after, 0, ahead)
            coming = ops.add(coming, ops.slice_of(trained, 1, ahead)) if trained else coming
            moves = ops.sub(ops.reshaped(coming, 1), each_repeated(usual, ahead))
            outlooks.append(Outlook(surprise, moves))
        return outlooks

    def _trained(self, position: Position, ahead: int) -> Value:
        """The table from now to `ahead` steps on; zeros until the time is known."""
        assert self.table is not None
        table = ops.constant(self.table if len(self.table) > 1 else self.table[0], FEATURE)
        part = ops.cycle(table, position.phase, min(ahead + 1, self.steps))
        if ahead == self.steps:
            part = ops.concat(part, ops.slice_of(part, 0, 1))
        return ops.mul(part, tiled(position.told, part.size), FEATURE)
