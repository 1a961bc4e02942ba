"""The floor or ceiling that a quantity has in training."""

from __future__ import annotations

import numpy as np

from firmware_ref.heads.forecaster import NO_LIMIT
from firmware_ref.ir.graph import Array

_NEAR, _AWAY = 0.005, 0.2  # of the range
_PILE = 0.01  # the least share of readings that rest at a limit
_VISITS = 3


def limits_of(truth: Array) -> Array | None:
    """(floor and ceiling, targets), or None if no target has either."""
    limits = np.array([_limits(column[~np.isnan(column)]) for column in truth.T], np.float32).T
    return limits if (np.abs(limits) < NO_LIMIT / 2).any() else None


def _limits(readings: Array) -> tuple[float, float]:
    low, high = np.quantile(readings, [0.001, 0.999])
    floor, ceiling = _resting_level(readings, high - low), -_resting_level(-readings, high - low)
    # What comes close to 0 and never crosses it is an amount, and with 100 too, a percentage.
    if floor == -NO_LIMIT and 0 <= readings.min() < 0.1 * (high - low):
        floor = 0.0
    if (
        ceiling == NO_LIMIT
        and readings.min() >= 0
        and 100 - 0.1 * (high - low) < readings.max() <= 100
    ):
        ceiling = 100.0
    return floor, ceiling


def _resting_level(readings: Array, span: float) -> float:
    """The lowest reading, if the signal keeps coming back to rest there."""
    above = readings - np.quantile(readings, 0.001)
    near, away = above <= _NEAR * span, above > _AWAY * span
    visits = np.count_nonzero(np.diff(near[near | away].astype(int)) > 0)
    rests = span and (near[1:] & near[:-1]).mean() >= _PILE and visits >= _VISITS
    return float(readings[near].min()) if rests else -NO_LIMIT
