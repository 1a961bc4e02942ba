"""The times that a forecast is for, written as the stamps of its readings were."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir.graph import Array
from firmware_ref.told import DAY
from firmware_ref.wall_clock import ELAPSED, offset_name

_UNDATED = 366 * DAY  # a time of day alone counts from day 0


def times_ahead(ticks: Array, offsets: Array, ahead: Array, quote: str) -> Array:
    """(rows, len(ahead)) texts, empty for a row that has no time. `ahead` is in seconds."""
    texts = np.full((len(ticks), len(ahead)), "", object)
    for offset in np.unique(offsets[~np.isnan(ticks)]):
        rows = ((offsets == offset) | (np.isnan(offsets) & np.isnan(offset))) & ~np.isnan(ticks)
        times, which = np.unique(np.add.outer(ticks[rows], ahead).round(6), return_inverse=True)
        texts[rows] = np.array(_written(times, float(offset), quote), object)[
            which.reshape(-1, len(ahead))
        ]
    return texts


def _written(times: Array, offset: float, quote: str) -> list[str]:
    if offset == ELAPSED:
        return [f"{time:.15g}" for time in times.tolist()]
    suffix = "" if np.isnan(offset) else offset_name(offset) if offset else "Z"
    micros = np.rint((times + np.nan_to_num(offset)) * 1e6).astype(np.int64)
    start = len("1970-01-01T") if times.min() >= 0 and times.max() < _UNDATED else 0
    texts = np.datetime_as_string(micros.astype("M8[us]"), "ms" if (micros % 10**6).any() else "s")
    return [f"{quote}{text[start:]}{suffix}{quote}" for text in texts.tolist()]
