"""Finding how long a signal takes to repeat its shape."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir.graph import Array

_SHORTEST, _LONGEST = 8, 400
_SAMPLE = 20_000
_LEAST_LIKENESS, _LEAST_RISE = 0.15, 0.25  # of a peak of the autocorrelation


def strongest_cycle(signals: Array) -> int:
    """In steps, of the column that repeats most clearly; 0 if none does."""
    return max(map(_cycle, signals[-_SAMPLE:].T))[1]


def _cycle(column: Array) -> tuple[float, int]:
    known, count = ~np.isnan(column), len(column)
    if known.sum() < 2 * _SHORTEST:
        return 0.0, 0
    times = np.flatnonzero(known)
    tamed = np.clip(column[known], *np.quantile(column[known], [0.01, 0.99]))
    wave = np.zeros(count)
    wave[known] = tamed - np.polyval(np.polyfit(times, tamed, 1), times)
    if np.ptp(tamed) == 0 or not wave.any():
        return 0.0, 0
    likeness = np.fft.irfft(np.abs(np.fft.rfft(wave, 2 * count)) ** 2)
    likeness = likeness[: min(_LONGEST + 2, count * 2 // 3)] / likeness[0]
    rise = likeness - np.minimum.accumulate(likeness)
    lags = np.arange(_SHORTEST, len(likeness) - 1)
    is_peak = (likeness[lags] > likeness[lags - 1]) & (likeness[lags] >= likeness[lags + 1])
    lags = lags[is_peak & (likeness[lags] > _LEAST_LIKENESS) & (rise[lags] > _LEAST_RISE)]
    if not len(lags):
        return 0.0, 0
    best = float(likeness[lags].max())
    return best, int(lags[np.argmax(likeness[lags] >= 0.95 * best)])  # not a multiple of it
