"""How a model expects readings to be spaced in time."""

from __future__ import annotations

from dataclasses import dataclass

LONG_GAP = 100  # periods; after more, the state is reset


@dataclass(frozen=True)
class Cadence:
    period: float = 0.0  # seconds; 0 where rows are simply steps
    fill: bool = False  # whether steps keep to the period, whatever the readings do
    average: bool = False  # a step is the mean of its period's readings, and not the nearest one
    hold: float = 0.0  # seconds for which a reading stands if no other comes
    zone: str | None = None  # of the local time, for stamps in UTC; None for this machine's

    @property
    def longest_gap(self) -> float:
        """In periods."""
        return max(LONG_GAP, self.hold / self.period) if self.period else LONG_GAP
