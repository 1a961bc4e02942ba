"""Warns of readings that int8 clamps, so that their results are not the float model's."""

from __future__ import annotations

import logging

import numpy as np

from edge_lstm.evaluate.saturation import input_limits
from firmware_ref import Model
from firmware_ref.ir.graph import Array

_log = logging.getLogger(__name__)


class SaturationWatch:
    """For each input, at its first such reading and then at each tenfold count."""

    def __init__(self, model: Model, precision: str) -> None:
        self._names, (self._low, self._high) = model.inputs, input_limits(model.network.scaling)
        self._clamps = precision == "int8" or not model.network.imported
        self._counts, self._next = np.zeros(len(self._names), int), np.ones(len(self._names), int)

    def see(self, readings: Array, missing: Array) -> None:
        clamped = ((readings < self._low) | (readings > self._high)) & ~missing
        if not (self._clamps and clamped.any()):
            return
        self._counts += clamped.sum(axis=0)
        for k in np.flatnonzero(self._counts >= self._next):
            self._next[k] = 10 ** len(str(self._counts[k]))
            _log.warning(
                "%s saturates: %s reading(s) so far lay outside %.4g to %.4g, and were clamped; "
                "if they are normal, calibrate on them",
                *(self._names[k], f"{self._counts[k]:,}", self._low[k], self._high[k]),
            )
