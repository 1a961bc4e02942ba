"""Numbers that loggers write to mean "no reading".

Markers are (inputs, most markers of any input), padded with NaN. They are float32, and compared
as float32, because that is how a model compares them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from firmware_ref.ir.graph import Array

_NINES = [10.0**digits - last for digits in range(2, 8) for last in (1, 0.1, 0.01)]
_DS18B20 = [-127, 85, -196.6, 185]  # unplugged and just powered, in Celsius and Fahrenheit
_CUSTOMARY = np.array(
    [*_NINES, *np.negative(_NINES), *_DS18B20, -200, -128, -273.15, -1000, -6999, 6999, -7999,
     7999, -32768, 32767, 65535, -3276.8, 3276.7, 6553.5, -327.68, 327.67, 655.35, 2**31 - 1,
     -(2**31), 2**32 - 1],
    np.float32,
)  # fmt: skip
_FEW_LEVELS = 12  # a signal with no more is a setting, which jumps between levels by nature


def find_markers(values: Array) -> Array:
    """For each column, the customary markers that the log shows are not levels of its signal."""
    columns = list(_single(values).T)
    proved = [_proved_in(column) for column in columns]
    found = [set(own) for own in proved]
    for marker in set().union(*proved):
        marked = np.any(
            [c == marker for c, p in zip(columns, proved, strict=True) if marker in p], 0
        )
        for column, own in zip(columns, found, strict=True):
            if marker not in own and _shares(column, marker, marked):
                own.add(marker)
    return _padded(found)


def pooled_markers(markers: Sequence[Array]) -> Array:
    """For each column, every marker that any of several logs has."""
    return _padded([set(row[~np.isnan(row)].tolist()) for row in np.hstack(markers)])


def is_marker(values: Array, markers: Array) -> Array:
    values, marked = _single(values), np.zeros(values.shape, bool)
    for marker in markers.reshape(len(markers), -1).T:
        marked |= values == marker
    return marked


def without_markers(values: Array, markers: Array) -> Array:
    """What is true of each reading: NaN wherever the model treats it as missing."""
    absent = is_marker(values, markers) | ~(np.abs(values) < 1e30)
    return np.where(absent, np.float32(np.nan), values)


def _single(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def _padded(found: Sequence[Collection[float]]) -> Array:
    markers = np.full((len(found), max(1, *map(len, found))), np.nan, np.float32)
    for row, own in zip(markers, found, strict=True):
        row[: len(own)] = sorted(own)
    return markers


def _ordinary(column: Array) -> Array:
    return np.asarray(column[(np.abs(column) < 1e30) & ~np.isin(column, _CUSTOMARY)], np.float64)


def _could_be_a_level(marker: float) -> bool:
    """Dimmers, percentages and counts do reach 85, 99 or 999."""
    return 0 < marker < 1000


def _gap(marker: float, signal: Array) -> float:
    """How far outside the signal's range the marker lies; negative inside it."""
    return float(max(signal.min() - marker, marker - signal.max()))


def _proved_in(column: Array) -> set[float]:
    candidates = np.unique(column[np.isin(column, _CUSTOMARY)]).tolist()
    if not candidates or not len(signal := _ordinary(column)):
        return set()
    return {marker for marker in candidates if _is_no_level(marker, column == marker, signal)}


def _is_no_level(marker: float, rows: Array, signal: Array) -> bool:
    gap, span = _gap(marker, signal), np.ptp(signal)
    if gap <= 0.05 * abs(marker):  # a sensor that reaches this value has readings on the way to it
        return False
    lone = rows.mean() < 0.05 and (rows[1:] & rows[:-1]).sum() <= rows.sum() / 2
    if len(np.unique(signal)) <= _FEW_LEVELS:
        if _could_be_a_level(marker):
            return bool(span and (gap > 500 * span or (lone and gap > 10 * span)))
        return bool(gap > 20 * span and (span or marker < -900) and marker != -1000)
    low, tenth, high = np.quantile(np.abs(signal - marker), [0.01, 0.1, 0.99])
    if gap > high - low:
        return True
    if _could_be_a_level(marker):
        return bool(lone and gap > 5 * np.quantile(np.abs(np.diff(signal)), 0.95))
    return bool(marker < 0 <= signal.min() or gap > 3 * (tenth - gap))


def _shares(column: Array, marker: float, marked: Array) -> bool:
    """Whether a marker proved in other columns, on the rows `marked`, holds in this one too."""
    rows, signal = column == marker, _ordinary(column)
    if len(signal) and _gap(marker, signal) <= 0:
        return False
    together = 2 * (rows & marked).sum() > (rows | marked).sum()
    return bool(together or not len(signal) or not _could_be_a_level(marker))
