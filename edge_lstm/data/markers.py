"""Numbers that loggers write to mean "no reading"."""

from __future__ import annotations

import numpy as np

from firmware_ref.ir.graph import Array

_NINES = [
    sign * (10.0**digits - last)
    for sign in (1, -1)
    for digits in range(2, 8)
    for last in (1, 0.1, 0.01)
]
_CUSTOMARY = np.array(
    [*_NINES, -200, -127, -128, -273.15, -1000, -6999, 6999, -7999, 7999, -32768, 32767, 65535,
     -3276.8, 3276.7, 6553.5, -327.68, 327.67, 655.35, 2**31 - 1, -(2**31), 2**32 - 1],
    np.float32,
)  # fmt: skip


def find_markers(values: Array) -> Array:
    """For each column, a customary marker that stands far from all its other values; or NaN."""
    return np.array([_marker(column[np.isfinite(column)]) for column in values.T], np.float32)


def _marker(column: Array) -> float:
    for extreme in (column.min(), column.max()) if len(column) else ():
        others = column[column != extreme]
        if extreme in _CUSTOMARY and len(others):
            distances = np.abs(others - extreme)
            # A sensor that really reaches this value has readings on the way to it.
            nearest, nearer_tenth, middle = np.quantile(distances, [0, 0.1, 0.5])
            if nearest > max(
                3 * (nearer_tenth - nearest), 0.5 * (middle - nearest), 0.05 * abs(extreme)
            ):
                return float(extreme)
    return np.nan


def without_markers(values: Array, markers: Array) -> Array:
    """What is true of each reading: NaN wherever the model treats it as missing."""
    return np.where((values == markers) | ~(np.abs(values) < 1e30), np.float32(np.nan), values)
