"""The states through which a detector is told to learn a new normal, and in which it keeps it.

A caller puts a number of steps in `LEARN`. Each step counts it down.
"""

from __future__ import annotations

import numpy as np

from firmware_ref.errors import EdgeLstmError
from firmware_ref.ir.graph import Graph

LEARN, STEPS_LEARNT = "learn", "steps_learnt"
LEARNT_CENTRE, LEARNT_STRETCH = "learnt_centre", "learnt_stretch"
DRIFT, RECENT_LEVEL = "drift", "recent_level"
# They describe the machine and not the moment, so they outlast a long gap in the readings.
LASTING = (LEARN, STEPS_LEARNT, LEARNT_CENTRE, LEARNT_STRETCH, DRIFT, RECENT_LEVEL)
MOST_STEPS = 1 << 24  # float32 counts no further


def check_learning(graph: Graph, steps: int) -> None:
    if all(state.name != LEARN for state in graph.states):
        raise EdgeLstmError("only an anomaly detector can learn; an older one must be retrained")
    if not (isinstance(steps, int | np.integer) and 0 <= steps <= MOST_STEPS):
        raise EdgeLstmError(f"learn takes from 0 to {MOST_STEPS:,} steps, not {steps!r}")
