"""Warns of an input that stays missing, or stays outside the range of training."""

from __future__ import annotations

import logging

import numpy as np

from edge_lstm.data.markers import is_marker
from edge_lstm.live.saturation import SaturationWatch
from firmware_ref import Model
from firmware_ref.ir.graph import Array

REPORT_AFTER = 100  # readings in a row
_RANGE_SLACK = 0.25  # of the calibrated range's width
_log = logging.getLogger(__name__)


class InputWatch:
    def __init__(self, model: Model, precision: str) -> None:
        self._model, self._saturation = model, SaturationWatch(model, precision)
        low, high = model.training.range or (-np.inf, np.inf)
        # A meter is meant to leave its range.
        slack = np.where(model.network.scaling.drift != 0, np.inf, _RANGE_SLACK * (high - low))
        self._low, self._high = low - slack, high + slack

    def new_runs(self) -> Array:
        """For one sensor: each input's readings in a row that are missing, and that are outside."""
        return np.zeros((2, len(self._model.inputs)), int)

    def see(self, key: str, runs: Array, values: Array) -> None:
        missing = ~np.isfinite(values) | is_marker(values, self._model.network.scaling.markers)
        outside = ((values < self._low) | (values > self._high)) & ~missing
        self._saturation.see(values, missing)
        whose, names = f"{key!r}: " if key else "", self._model.inputs
        for k in _reaching_report(runs[0], missing, ~missing):
            _log.warning(
                "%s%s has been missing for %d readings; results rest on a filled-in value",
                *(whose, names[k], REPORT_AFTER),
            )
        for k in _reaching_report(runs[1], outside, ~outside & ~missing):
            low, high = (ends[k] for ends in self._model.training["range"])
            _log.warning(
                "%s%s has been outside its calibrated range "
                "(%g to %g) for %d readings; consider retraining",
                *(whose, names[k], low, high, REPORT_AFTER),
            )


def _reaching_report(runs: Array, extends: Array, ends: Array) -> list[int]:
    """Updates each input's run in place, and returns the inputs whose run got long enough."""
    if not extends.any():
        runs[ends.any(axis=0)] = 0
        return []
    counts = np.cumsum(extends, axis=0) + runs
    lengths = counts - np.maximum.accumulate(counts * ends, axis=0)
    runs[:] = lengths[-1]
    return list(np.flatnonzero(((lengths == REPORT_AFTER) & extends).any(axis=0)))
