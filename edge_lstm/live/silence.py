"""What a detector would say of a sensor from which nothing comes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from firmware_ref import Stream
from firmware_ref.ir.graph import Array

_LEAST_SECONDS = 5.0  # before a pause can be a silence, and not a busy network
_MOST_STEPS = 1000  # at a time


@dataclass
class Silence:
    """It steps a copy of the state, since the readings may yet come, late but with their stamps."""

    state: dict[str, Array]
    result: list[float]
    steps: int = 0

    @staticmethod
    def steps_due(seconds: float, period: float) -> int:
        """After so long with no reading. The one that is due now may still be on its way."""
        return int(seconds / period - 0.5) if seconds >= _LEAST_SECONDS else 0

    def result_after(self, steps: int, stream: Stream) -> Array:
        stream.state = self.state
        missing = np.full(
            (min(steps - self.steps, _MOST_STEPS), stream.graph.readings.size), np.nan
        )
        result = stream.run(missing)[-1:]
        self.state, self.steps = stream.state, steps
        return result
