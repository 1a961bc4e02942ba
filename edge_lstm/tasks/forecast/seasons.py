"""Finding the cycle in a series."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir.graph import Array

LONGEST_SOUGHT_SEASON = 400
_SEASON_RATES = (1 / 8, 1 / 4, 1 / 2, 1.0)
_LAGS = 8
_SEASON_SAMPLE = 20_000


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

    def period(self, *, significant: bool = True) -> int:
        """0 if the series is too short, or if none helps and it must be `significant`."""
        steps = self._columns.shape[1]
        periods = range(_LAGS // 2, min(LONGEST_SOUGHT_SEASON, steps // 6) + 1)
        gains = np.array([self._gain(period, _SEASON_RATES[0]) for period in periods])
        # The best of hundreds of periods gains a little by chance.
        if not periods or gains.max() < max(0.015, 25 / steps) * significant:
            return 0
        # Multiples of a period do nearly as well, and cost more memory.
        return periods[np.argmax(gains >= 0.9 * gains.max())]

    def rate(self, period: int) -> float:
        return max(_SEASON_RATES, key=lambda rate: self._gain(period, rate))
