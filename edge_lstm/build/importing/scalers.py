"""The scaling that a model was trained with, and ours in front of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_lstm.build.importing.readers.common import floats
from edge_lstm.data.statistics import outgrows_float32, spread, trimmed_mean
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array
from firmware_ref.scaling import Scaling, usable_centre


@dataclass(frozen=True)
class Scaler:
    """The model sees `(reading - mean) / scale`."""

    mean: Array
    scale: Array

    @classmethod
    def of(cls, given: Any, width: int) -> Scaler:
        """From a pair of a mean and a scale, or from anything with a linear `inverse_transform`."""
        try:
            if hasattr(given, "inverse_transform"):
                probe = np.outer([0.0, 1.0, -0.5, 0.25], np.ones(width))
                raw = np.asarray(given.inverse_transform(probe.copy()), np.float64)
                if not np.allclose(raw, raw[0] + probe * (raw[1] - raw[0])):
                    raise ValueError(f"{type(given).__name__} is not linear")
                given = raw[0], raw[1] - raw[0]
            mean, scale = (
                np.broadcast_to(np.ravel(x).astype(float), width) for x in given or (0, 1)
            )
            if not (np.isfinite([mean, scale]).all() and scale.all()):
                raise ValueError("a scale is 0, or a number is not finite")
        except (TypeError, ValueError, AttributeError) as error:
            cause = str(error).splitlines()[0]
            raise EdgeLstmError(
                f"a scaler needs a mean and a scale for {width} column(s): {cause}"
            ) from error
        return cls(mean, scale)

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and not self.mean.any())

    def applied(self, readings: Array) -> Array:
        return floats((readings - self.mean) / self.scale)

    def from_features(self, scaling: Scaling) -> tuple[Array, Array]:
        """The gain and offset from our features to what the original was fed."""
        return 1 / (scaling.level_gain * self.scale), (scaling.centre - self.mean) / self.scale


def feature_scaling(scaler: Scaler, truth: Array, markers: Array) -> Scaling:
    """Features are standardised by us, for precision. The layers that read them undo that."""
    means = np.array([trimmed_mean(column) for column in truth.T])
    centre, deviations = usable_centre(means), truth - means
    unit = np.maximum(
        [spread(column) for column in deviations.T], np.nanmax(np.abs(deviations), axis=0) / 4
    )
    gain = floats(1 / np.where(unit > 1e-20, unit, np.abs(scaler.scale)))
    nothing = np.zeros_like(centre)
    scaling = Scaling(centre, nothing, nothing, gain, markers)
    return replace(scaling, remainders=outgrows_float32(scaling))
