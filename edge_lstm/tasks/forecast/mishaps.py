"""A copy of some training steps with all that goes wrong in the field, to learn from as well."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from firmware_ref.heads.forecaster import Forecaster
from firmware_ref.ir.graph import Array
from firmware_ref.steps import Steps

_UNTIMED = 0.4  # of the runs between resets
_CYCLES_TO_FILL = 40
_LOST = 0.02  # of the readings
_UNKNOWN = 0.4  # of the steps, at which no coming values are given


def with_mishaps(steps: Steps, head: Forecaster, rng: np.random.Generator) -> Steps:
    """Resets, a clock that nobody sets, lost readings, and known inputs that do not come."""
    count, run = len(steps), 200 + 4 * head.season
    resets = np.union1d(steps.resets, rng.integers(0, count, count // run + 2))
    readings, clock, coming = steps.readings.copy(), steps.clock, steps.coming
    readings[_spells(count, _LOST, 4 + head.season // 16, rng)] = np.nan
    if clock is not None:
        untimed = (np.arange(len(resets) + 1) * _UNTIMED + rng.random()) % 1 < _UNTIMED
        clock = np.where(untimed[np.searchsorted(resets, np.arange(count), "right")], np.nan, clock)
    if coming is not None:
        coming = coming.copy()
        spell = 48 + 2 * head.horizon
        none_comes, none_is_read = (_spells(count, _UNKNOWN / k, spell, rng) for k in (1, 3))
        for column, position in enumerate(head.known):
            coming[none_comes | _spells(count, _UNKNOWN / 3, spell, rng), column] = np.nan
            readings[none_is_read, position] = np.nan
    return replace(steps, readings=readings, resets=resets, clock=clock, coming=coming)


def long_untimed(steps: Steps, head: Forecaster) -> tuple[Steps, int]:
    """The last steps with no clock, and how many pass before the seasons' memories are full.

    Shown only memories that are still filling, a model would overshoot more with every cycle.
    """
    longest = max((s.steps for s in head.seasons if s.table is not None), default=0)
    count = min(len(steps), _CYCLES_TO_FILL * longest + len(steps) // 8 * bool(longest))
    last = steps.between(len(steps) - count, len(steps))
    clock = None if last.clock is None else np.full(count, np.nan)
    return replace(last, clock=clock), max(count - len(steps) // 8, 0)


def _spells(count: int, share: float, length: int, rng: np.random.Generator) -> Array:
    """A mask of about that share of the steps, in spells of that mean length."""
    spell = np.cumsum(rng.random(count) < 1 / length)
    return np.asarray((rng.random(spell[-1] + 1) < share)[spell])
