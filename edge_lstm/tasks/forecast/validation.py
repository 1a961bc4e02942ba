"""How far the training and validation parts can be trusted."""

from __future__ import annotations

import numpy as np

from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from firmware_ref.heads.forecaster import Forecaster

_QUIET = 0.1  # of the training part's mean squared change
_FEW_HORIZONS, _LONG_HORIZON = 200, 24
_LUCK = 0.2  # of the RMSE, between two models that are judged on one horizon


def sees_few_horizons(head: Forecaster, steps: int) -> bool:
    """Then a model would take the way that the level happened to wander for a law.

    So it is not shown the level, and it also learns from the series upside down.
    """
    is_long = head.horizon >= max(_LONG_HORIZON, head.season + 1)
    return is_long and steps < _FEW_HORIZONS * head.horizon and head.limits is None


def luck(horizon: int, split: Split) -> float:
    """The share of its validation error by which one model may beat another by chance."""
    return float(_LUCK * np.sqrt(horizon / len(split.steps(VALIDATION))))


def validation_start(series: Series, targets: tuple[int, ...], split: Split) -> int:
    """Where the validation part starts; or if little happens in it, as far back as enough does.

    On a quiet part alone, no model would do better than an untrained one.
    """
    start, end = split.end_of(TRAINING), split.end_of(VALIDATION)
    energy = np.nan_to_num(np.diff(series.truth[:end, targets], axis=0, prepend=np.nan)) ** 2
    energy = np.minimum(energy, np.quantile(energy[:start], 0.999, axis=0))
    usual = energy[:start].mean(axis=0)
    if not (usual > 0).any():
        return start
    energy = (energy[:, usual > 0] / usual[usual > 0]).mean(axis=1)
    if energy[start:].mean() >= _QUIET:
        return start
    return max(end - 1 - int(np.searchsorted(np.cumsum(energy[::-1]), end - start)), end // 4)
