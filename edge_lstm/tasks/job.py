"""A log, read and checked, from which any number of models can be trained."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.split import Split
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.training_record import TrainingRecord

Names = str | int | Sequence[str | int] | None
FEWEST_ROWS = 64
_FEWEST_VALIDATED = 4


def as_names(given: Names) -> tuple[str, ...]:
    if given is None:
        return ()
    return (str(given),) if isinstance(given, str | int) else tuple(dict.fromkeys(map(str, given)))


@dataclass(frozen=True)
class Columns:
    """Which columns the user chose, and how to read them."""

    targets: tuple[str, ...] = ()  # for a classifier, the label column
    inputs: tuple[str, ...] = ()
    sequence: str | None = None
    read: ReadOptions = field(default_factory=ReadOptions)
    known: tuple[str, ...] = ()  # inputs whose coming values the caller will have
    every: float | None = None  # seconds to resample to


@dataclass(frozen=True)
class Job:
    series: Series
    split: tuple[float, ...] | None  # replaces the one in the settings
    targets: tuple[int, ...] = ()  # the inputs whose next readings are predicted
    record: TrainingRecord = field(default_factory=TrainingRecord)  # so far, how the log was read

    @property
    def fingerprint(self) -> str:
        """Changes whenever anything that training reads does."""
        series, records = self.series, self.series.log.records
        facts = series.log.names, series.cadence, self.targets, self.split, self.record
        digest = hashlib.sha256(f"{facts}{series.fingerprint(series.rows)}".encode())
        digest.update(series.steps.of_row.tobytes() + series.steps.resets.tobytes())
        digest.update("\n".join(text for column in records.texts for text in column).encode())
        if series.targets:
            digest.update(f"{series.targets.names}".encode() + series.target_truth.tobytes())
        return digest.hexdigest()

    def boundaries(self, count: int) -> tuple[int, int]:
        """Of `count` rows or sequences, the first for validation and the first for the test."""
        return Settings(split=self.split).boundaries(count)

    def split_by_time(self) -> Split:
        return Split.by_time(self.series, self.boundaries(self.series.rows))

    def require_rows(self, needed: int = FEWEST_ROWS) -> None:
        rows = self.series.rows
        validation, test = self.boundaries(rows)
        if self.series.cadence.average and (steps := len(self.series.steps)) < needed <= rows:
            raise EdgeLstmError(
                f"resampling leaves {steps} steps, and training needs {needed}; lower --every"
            )
        if rows < needed:
            raise EdgeLstmError(
                f"too few rows: there are {rows}, and training needs {needed} or more"
            )
        if validation < needed // 2 or test - validation < _FEWEST_VALIDATED:
            found = f"{validation} to train on and {test - validation} to validate on"
            raise EdgeLstmError(f"too few rows: this split leaves {found}")
