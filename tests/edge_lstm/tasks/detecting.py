"""What the detector's tests share."""

import numpy as np
import pandas as pd

from firmware_ref.heads.anomaly.statistics import REASONS

QUICK = {"task": "anomaly", "hidden": 12, "updates": 160}


def room(rows, seed=0):
    """A temperature every 15 minutes."""
    cycle = np.sin(np.arange(rows) * 2 * np.pi / 96)
    noise = np.random.default_rng(seed).normal(0, 0.1, rows)
    times = pd.date_range("2025-01-01", periods=rows, freq="15min")
    return pd.DataFrame({"time": times, "temp": (20 + 2 * cycle + noise).round(2)})


def results(model, readings, **options):
    found = pd.DataFrame(model.stream(**options).run(readings), columns=model.outputs)
    found = found.astype({"alarm": bool, "event": bool, "channel": int, "reason": int})
    return found.assign(reason=np.array(REASONS)[found.reason])
