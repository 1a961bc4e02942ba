"""What the forecasting heads share: which results they give, and their labels."""

from __future__ import annotations

from dataclasses import dataclass

from firmware_ref.heads.head import Head


@dataclass(frozen=True, eq=False)
class Forecasting(Head):
    targets: tuple[int, ...]  # positions among the inputs
    horizon: int
    interval: float  # the share of readings that the bounds should cover; 0 for no bounds

    task = "forecast"

    @property
    def parts(self) -> tuple[str, ...]:
        return ("forecast", "lower", "upper") if self.interval else ("forecast",)

    def names(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(inputs[position] for position in self.targets)

    def output_labels(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        return forecast_labels(self.parts, self.names(inputs), self.horizon)


def forecast_labels(
    parts: tuple[str, ...], names: tuple[str, ...], horizon: int
) -> tuple[str, ...]:
    steps = range(1, horizon + 1)
    return tuple(f"{name} {part} +{ahead}" for part in parts for name in names for ahead in steps)
