"""Made-up sensor logs."""

import numpy as np
import pandas as pd


def daily_frame(rows=1500, seed=0):
    rng, hour = np.random.default_rng(seed), np.arange(rows)
    cycle = np.sin(hour * 2 * np.pi / 24)
    return pd.DataFrame({
        "time": pd.date_range("2024-01-05", periods=rows, freq="h"),
        "temp": (20 + 4 * cycle + rng.normal(0, 0.3, rows)).round(2),
        "pressure": (101325 + 60 * cycle + rng.normal(0, 9, rows)).round(1),
    })  # fmt: skip


def plant(rows, seed=0):
    """Three channels: a cycle, one that follows it, and a steady one."""
    rng = np.random.default_rng(seed)
    load = np.sin(np.arange(rows) * 2 * np.pi / 50)
    return np.column_stack([10 + 2 * load, 5 + load, np.full(rows, 50.0)]) + rng.normal(
        0, 0.1, (rows, 3)
    )
