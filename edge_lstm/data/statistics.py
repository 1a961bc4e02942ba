"""What the training part says about scale, drift and seasons."""

from __future__ import annotations

import numpy as np

from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.scaling import Scaling, usable_centre

LONGEST_SOUGHT_SEASON = 400
_SEASON_RATES = (1 / 8, 1 / 4, 1 / 2, 1.0)
_LAGS = 8
_SEASON_SAMPLE = 20_000


def spread(numbers: Array) -> float:
    """The root mean square, with the wildest thousandth tamed so that one glitch cannot set it."""
    sizes = np.abs(numbers[np.isfinite(numbers)], dtype=np.float64)
    if not len(sizes):
        return 0.0
    ceiling = 3 * np.quantile(sizes, 0.999, method="lower") or np.inf
    return float(np.sqrt(np.mean(np.minimum(sizes, ceiling) ** 2)))


def filled(values: Array) -> Array:
    """Each missing reading replaced by the last known one, or at the start by the first."""
    known = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(known.T, np.arange(len(values)), 0), axis=-1).T
    return np.take_along_axis(values, np.maximum(latest, known.argmax(axis=0)), axis=0)


def fit_scaling(names: tuple[str, ...], truth: Array, resets: Array, markers: Array) -> Scaling:
    columns = [_column_scaling(n, column, resets) for n, column in zip(names, truth.T, strict=True)]
    centre, drift, change_gain, level_gain = np.array(columns, np.float32).T.copy()
    return Scaling(usable_centre(centre), drift, change_gain, level_gain, markers)


def _column_scaling(name: str, column: Array, resets: Array) -> tuple[float, ...]:
    where = np.flatnonzero(~np.isnan(column))
    known = column[where].astype(np.float64)
    if len(known) < 2:
        raise EdgeLstmError(f"the column {name!r} has no readings in the training part")
    centre = np.clip(known, *np.quantile(known, [0.001, 0.999], method="nearest")).mean()
    joined = np.diff(np.searchsorted(resets, where, side="right")) == 0
    changes, lapses = np.diff(known)[joined], np.diff(where)[joined]
    size = spread(changes)
    drift = np.clip(changes, -8 * size, 8 * size).sum() / max(lapses.sum(), 1)
    drift = drift if abs(drift) > max(size / 2, 2.0**-60) else 0.0
    unit = max(spread(changes - drift * lapses), size / 64) or max(abs(centre), 1) / 1000

    level = spread(known - centre)
    periods = [np.mean(part) for part in np.array_split(known, min(6, len(known)))]
    steady = level > 0 and np.std(periods) < level / 2
    return centre, drift, 1 / max(unit, 1e-25), 1 / max(level, 1e-25) if steady else 0.0


class Seasons:
    """How much a running profile of the changes explains that the latest few changes do not."""

    def __init__(self, changes: Array) -> None:
        """`changes` is (steps, targets), in standard deviations."""
        self._columns = np.clip(changes[-_SEASON_SAMPLE:, :4], -4, 4).astype(np.float64).T
        lags = (np.lib.stride_tricks.sliding_window_view(c[:-1], _LAGS) for c in self._columns)
        self._bases = [np.linalg.qr(np.column_stack([x, np.ones(len(x))]))[0] for x in lags]

    def _gain(self, period: int, rate: float) -> float:
        gains = []
        for changes, basis in zip(self._columns, self._bases, strict=True):
            cycles = np.pad(changes, (0, -len(changes) % period)).reshape(-1, period)
            profile = np.zeros_like(cycles)
            for k in range(1, len(cycles)):
                profile[k] = profile[k - 1] + rate * (cycles[k - 1] - profile[k - 1])
            both = np.stack([changes, profile.reshape(-1)[: len(changes)]])[:, _LAGS:]
            rest, usual = both - both @ basis @ basis.T
            gains.append(max(usual @ rest, 0) ** 2 / (usual @ usual * (rest @ rest) + 1e-9))
        return float(np.mean(gains))

    def period(self) -> int:
        """0 if none helps."""
        steps = self._columns.shape[1]
        periods = range(_LAGS // 2, min(LONGEST_SOUGHT_SEASON, steps // 6) + 1)
        gains = np.array([self._gain(period, _SEASON_RATES[0]) for period in periods])
        # The best of hundreds of periods gains a little by chance.
        if gains.max(initial=0) < max(0.015, 25 / steps):
            return 0
        # Multiples of a period do nearly as well, and cost more memory.
        return periods[np.argmax(gains >= 0.9 * gains.max())]

    def rate(self, period: int) -> float:
        return max(_SEASON_RATES, key=lambda rate: self._gain(period, rate))
