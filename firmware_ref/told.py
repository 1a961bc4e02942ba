"""What a caller can tell a model before a step, beside the readings, by writing to its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from firmware_ref.ir.graph import Array, Graph

DAY, WEEK = 86_400, 7 * 86_400
# The next reading's local time in seconds since Monday 00:00, and then 1 if that is known.
CLOCK = "clock"
# Each known input's values at the steps after the next reading, and 1 for each that is given.
COMING, COMING_GIVEN = "coming", "coming_given"
_FIRST_MONDAY = 4 * DAY  # after 1 January 1970

# For some of those states, (steps, size). A row that starts with NaN leaves the state as it is.
Told: TypeAlias = Mapping[str, Array]


def into_week(local_seconds: Any) -> Any:
    return (local_seconds - _FIRST_MONDAY) % WEEK


def told_in(graph: Graph) -> list[str]:
    return [state.name for state in graph.states if state.name in (CLOCK, COMING, COMING_GIVEN)]


def told_states(local_seconds: Array | None, coming: Array | None) -> dict[str, Array]:
    """From each step's local time since 1970, and its (known inputs, horizon). NaN is unknown."""
    told = {}
    if local_seconds is not None:
        told[CLOCK] = np.stack(
            [into_week(local_seconds), np.ones_like(local_seconds)], axis=-1
        ).astype(np.float32)
    if coming is not None:
        values = coming.reshape(len(coming), -1)
        given = np.abs(values) < 1e30
        told[COMING] = np.where(given, values, 0).astype(np.float32, order="C")
        told[COMING_GIVEN] = given.astype(np.float32, order="C")
        for name in (COMING, COMING_GIVEN):
            told[name][~given.any(axis=1), 0] = np.nan
    return told
