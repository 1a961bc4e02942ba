"""What a user can choose about training."""

from __future__ import annotations

from dataclasses import dataclass

from firmware_ref import EdgeLstmError
from firmware_ref.cells import cell_named

MAX_HIDDEN, MAX_LAYERS, MAX_HORIZON, MAX_SEASON, MAX_INPUTS = 1024, 8, 1000, 10_080, 512


@dataclass(frozen=True)
class Settings:
    task: str = "forecast"
    cell: str = "lstm"
    hidden: int = 32
    layers: int = 1
    dropout: float = 0.1  # between stacked layers
    horizon: int | str = 1  # steps, or a span such as "6h"
    share_channels: bool | None = None  # one set of weights for all targets; None to try both
    interval: float = 0.0
    season: int | None = None  # steps in a cycle; None to look for one, 0 for none
    budget: str | None = None  # of a detector's false episodes, such as "1/week"
    false_alarm_rate: float = 0.0  # or as a share of normal rows; 0 leaves it to the budget
    split: tuple[float, ...] | None = None  # training, validation, test
    updates: int | None = None  # None for the task's usual budget
    learning_rate: float = 0.01
    weight_decay: float = 0.1
    max_loss: float = 0.005  # of accuracy, from float to int8
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        cell_named(self.cell)
        ranges = {
            "hidden": (1, MAX_HIDDEN),
            "layers": (1, MAX_LAYERS),
            "dropout": (0, 0.9),
            "horizon": (1, MAX_HORIZON),
            "interval": (0, 0.999),
            "false_alarm_rate": (0, 0.5),
            "updates": (0, 10**7),
            "learning_rate": (1e-6, 1),
            "weight_decay": (0, 10),
            "max_loss": (0, 100),
            "seed": (0, 2**32 - 1),
        }
        for name, (low, high) in ranges.items():
            if (
                not isinstance(value := getattr(self, name), str | None)
                and not low <= value <= high
            ):
                what = name.replace("_", " ")
                raise EdgeLstmError(f"{what} must be from {low} to {high:,}, not {value}")
        if self.season and not 2 <= self.season <= MAX_SEASON:
            raise EdgeLstmError(f"a season has 2 to {MAX_SEASON:,} steps, not {self.season}")
        if self.budget and self.false_alarm_rate:
            raise EdgeLstmError("give either a budget or a false-alarm rate")
        split = self.split
        if split and (len(split) != 3 or min(split[:2]) <= 0 or split[2] < 0):
            raise EdgeLstmError(
                "the split is three shares, such as 70,10,20; only the last may be 0"
            )

    def boundaries(self, rows: int) -> tuple[int, int]:
        """The rows at which the validation part and the test part begin."""
        training, validation, test = self.split or (70, 10, 20)
        total = training + validation + test
        first, second = (int(rows * share / total + 1e-6) for share in (training, total - test))
        return first, second
