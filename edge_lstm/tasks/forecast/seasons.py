"""Finding the cycles in a series, and what usually happens in each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edge_lstm.data.statistics import tamed
from firmware_ref.ir.graph import Array

LONGEST_SOUGHT_SEASON = 400
_RATES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)
_SEARCH_RATE = 1 / 8
_LAGS = 8
_SAMPLE = 20_000
_MOST_COLUMNS = 4


class Seasons:
    """How much a running profile of the moves explains that the latest few moves do not."""

    def __init__(self, levels: Array, lead: int = 1, besides: Sequence[int] = ()) -> None:
        """A move is over `lead` steps of (steps, targets). The seasons `besides` are given."""
        sample = levels[-_SAMPLE:, :: -(-levels.shape[1] // _MOST_COLUMNS)].astype(np.float64)
        moves = np.array([tamed(c - np.median(c)) for c in (sample[lead:] - sample[:-lead]).T])
        moves -= moves.mean(axis=1, keepdims=True)
        self._columns = np.clip(moves / np.maximum(moves.std(axis=1, keepdims=True), 1e-30), -4, 4)
        self._first = min(_LAGS * lead, moves.shape[1] // 2)
        self._lead, self._bases = lead, []
        for column in self._columns:
            lags = [np.roll(column, lead * back) for back in range(1, _LAGS + 1)]
            given = [_running_profile(column, period, _SEARCH_RATE) for period in besides]
            regressors = np.column_stack([*lags, *given, np.ones(len(column))])
            self._bases.append(np.linalg.qr(regressors[self._first :])[0])

    def gain(self, period: int, rate: float = _SEARCH_RATE, primed: bool = False) -> float:
        gains = []
        for moves, basis in zip(self._columns, self._bases, strict=True):
            both = np.stack([moves, _running_profile(moves, period, rate, primed)])[
                :, self._first :
            ]
            rest, usual = both - both @ basis @ basis.T
            gains.append(max(usual @ rest, 0) ** 2 / (usual @ usual * (rest @ rest) + 1e-9))
        return float(np.mean(gains))

    def helps(self, period: int) -> bool:
        """For a period that was not picked from many, as a day is not."""
        gain = max(self.gain(period), self.gain(period, primed=True))
        return gain > max(0.003, 6 * self._lead / self._columns.shape[1])

    def period(self, *, significant: bool = True) -> int:
        """0 if the series is too short, or if none helps and it must be `significant`."""
        steps = self._columns.shape[1]
        periods = range(_LAGS // 2, min(LONGEST_SOUGHT_SEASON, steps // 6) + 1)
        gains = np.array([self.gain(period) for period in periods])
        # The best of hundreds of periods gains a little by chance.
        if not periods or gains.max() < max(0.015, 25 / steps) * significant:
            return 0
        # Multiples of a period do nearly as well, and cost more memory.
        return periods[np.argmax(gains >= 0.9 * gains.max())]

    def rate(self, period: int) -> float:
        return max(_RATES, key=lambda rate: self.gain(period, rate))


def _running_profile(moves: Array, period: int, rate: float, primed: bool = False) -> Array:
    """`primed`, it is whole from the second cycle, like a season with a table."""
    cycles = np.pad(moves, (0, -len(moves) % period)).reshape(-1, period)
    profile = np.zeros_like(cycles)
    for k in range(1, len(cycles)):
        profile[k] = profile[k - 1] + max(rate, primed / k) * (cycles[k - 1] - profile[k - 1])
    return profile.reshape(-1)[: len(moves)]


def mean_cycle(values: Array, phases: Array, period: int) -> Array:
    """The mean at each phase, without the harmonics that are no more than noise.

    `values` is NaN where nothing was measured. The noise is judged from cycle to cycle, since
    neighbouring steps share theirs.
    """
    known = ~np.isnan(values) & ~np.isnan(phases)
    values, phases = values[known], phases[known].astype(int)
    if not len(values):
        return np.zeros(period)
    counts = np.bincount(phases, minlength=period)
    seen = np.flatnonzero(counts)
    mean = np.interp(
        np.arange(period), seen, np.bincount(phases, values)[seen] / counts[seen], period=period
    )
    cycle = np.cumsum(np.diff(phases, prepend=phases[0]) < 0)[-100 * period :]
    rest = np.zeros((cycle[-1] - cycle[0] + 1, period))
    rest[cycle - cycle[0], phases[-len(cycle) :]] = (values - mean[phases])[-len(cycle) :]
    noise = np.mean(np.abs(np.fft.rfft(rest)) ** 2, axis=0) / max(counts.mean() - 1, 0.5)
    harmonics = np.fft.rfft(mean)
    return np.fft.irfft(
        harmonics * np.maximum(1 - noise / (np.abs(harmonics) ** 2 + 1e-30), 0), period
    )
