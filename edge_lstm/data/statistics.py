"""What the training part says about scale and drift."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.scaling import Scaling, usable_centre

_MOST_NUMBERS = 1 << 22
_FEWEST_TO_TRIM = 30


def most_rows(width: int, otherwise: int) -> int:
    """How many rows of `width` numbers to sample, so that a long horizon does not grow memory."""
    return min(otherwise, max(_MOST_NUMBERS // width, 256))


def _tail(count: int) -> float:
    """The share of `count` numbers that may be wild. One glitch is two wild changes."""
    return max(0.001, 1.99 / (count - 1)) if count > _FEWEST_TO_TRIM else 0.001


def tamed(numbers: Array) -> Array:
    """With the wildest thousandth drawn in, so that one glitch cannot set a scale."""
    ceiling = 3 * np.quantile(np.abs(numbers), 1 - _tail(len(numbers)), method="lower")
    return np.asarray(np.clip(numbers, -ceiling, ceiling) if ceiling else numbers)


def spread(numbers: Array) -> float:
    """The root mean square, once `tamed`."""
    finite = numbers[np.isfinite(numbers)].astype(np.float64)
    return float(np.sqrt(np.mean(tamed(finite) ** 2))) if len(finite) else 0.0


def trimmed_mean(column: Array) -> float:
    """Exact for a constant, whose deviations would otherwise be rounding errors and set a scale."""
    tail = _tail(len(column))
    ends = np.nanquantile(column, [tail, 1 - tail], method="nearest")
    return float(np.clip(np.nanmean(np.clip(column, *ends), dtype=np.float64), *ends))


def power_of_two(numbers: Array) -> Array:
    return np.asarray(2 ** np.rint(np.log2(numbers)), np.float32)


def filled(values: Array) -> Array:
    """Each missing reading replaced by the last known one, or at the start by the first."""
    known = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(known.T, np.arange(len(values)), 0), axis=-1).T
    return np.take_along_axis(values, np.maximum(latest, known.argmax(axis=0)), axis=0)


def fit_scaling(names: tuple[str, ...], truth: Array, resets: Array, markers: Array) -> Scaling:
    columns = [_column_scaling(n, column, resets) for n, column in zip(names, truth.T, strict=True)]
    centre, drift, change_gain, level_gain = np.array(columns, np.float32).T.copy()
    scaling = Scaling(usable_centre(centre), drift, change_gain, level_gain, markers)
    # A meter will outgrow float32 one day, however small it is now.
    meters = drift.any() or any(map(_only_rises, truth.T))
    return replace(scaling, remainders=bool(meters or outgrows_float32(scaling)))


def outgrows_float32(scaling: Scaling) -> bool:
    """Whether rounding a usual reading would move a feature by over 1/64 standard deviation."""
    gain = np.maximum(scaling.change_gain, scaling.level_gain)
    return bool((np.spacing(np.abs(scaling.centre)) * gain > 1 / 64).any())


def _only_rises(column: Array) -> bool:
    changes = np.diff(column[~np.isnan(column)])
    return bool((changes > 0).sum() > 20 * (changes < 0).sum() + 8)


def _column_scaling(name: str, column: Array, resets: Array) -> tuple[float, ...]:
    where = np.flatnonzero(~np.isnan(column))
    known = column[where].astype(np.float64)
    if len(known) < 2:
        raise EdgeLstmError(f"the column {name!r} has no readings in the training part")
    centre = trimmed_mean(known)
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
