"""Built-in readings for checking a model where the user gives none."""

from __future__ import annotations

import numpy as np

from firmware_ref import Model
from firmware_ref.ir.graph import Array


def plausible_readings(model: Model, steps: int) -> Array:
    """A wandering signal with the level and the liveliness of the training data."""
    scaling, rng = model.network.scaling, np.random.default_rng(0)
    with np.errstate(divide="ignore"):
        change, level = 1 / scaling.change_gain, 1 / scaling.level_gain
    change = np.where(np.isfinite(change), change, level / 4)
    level = np.where(np.isfinite(level), level, 4 * change)
    time = np.arange(steps)[:, None]
    swing = level * np.sin(time * np.minimum(change / level, 0.3) + rng.uniform(0, 6, len(level)))
    noise = change / 2 * rng.standard_normal((steps, len(level)))
    return np.asarray(scaling.centre + scaling.drift * time + swing + noise, np.float32)


def hard_readings(model: Model, steps: int) -> Array:
    """Plausible ones, then spikes of both signs, missing readings and a stuck sensor."""
    readings, rng = plausible_readings(model, steps), np.random.default_rng(1)
    centre, later = model.network.scaling.centre, readings[steps // 2 :]
    factors = rng.choice(
        np.array([1, 10, -10, 1e6, -1e6, np.nan, np.inf], np.float32),
        later.shape,
        p=[0.94, *[0.01] * 6],
    )
    with np.errstate(all="ignore"):
        later[:] = np.where(factors == 1, later, centre + (later - centre) * factors)
    readings[-(steps // 10 + 1) :] = readings[0]
    return readings
