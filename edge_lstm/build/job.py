"""A log, read and checked, from which any number of models can be trained."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_lstm.data import names, sequences
from edge_lstm.data.columns import Request
from edge_lstm.data.log import Log, read_log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.training.settings import MAX_INPUTS, Settings
from firmware_ref import EdgeLstmError
from firmware_ref.heads.classifier import MAX_CLASSES

Names = str | int | Sequence[str | int] | None
FEWEST_ROWS = 64
_FEWEST_VALIDATED = 4


def as_names(given: Names) -> tuple[str, ...]:
    if given is None:
        return ()
    return (str(given),) if isinstance(given, str | int) else tuple(dict.fromkeys(map(str, given)))


@dataclass(frozen=True)
class Columns:
    """Which columns to use, and how to read them."""

    targets: tuple[str, ...] = ()  # for a classifier, the label column
    inputs: tuple[str, ...] = ()
    sequence: str | None = None
    read: ReadOptions = ReadOptions()  # noqa: RUF009 - it is frozen

    def request(self, task: str, *more_texts: str) -> Request:
        if task == "classify":
            if len(self.targets) > 1:
                raise EdgeLstmError("a classifier has one label column")
            texts = (
                self.targets[0] if self.targets else names.CLASS,
                self.sequence or names.SEQUENCE,
            )
            return Request(self.inputs, (*texts, *more_texts), self.read)
        # A target's own past is what predicts it best, so it is always an input.
        unlisted = [name for name in self.targets if not names.matches(name, self.inputs)]
        return Request((*unlisted, *self.inputs), more_texts, self.read)


@dataclass(frozen=True)
class Job:
    series: Series
    targets: tuple[int, ...]
    classes: tuple[str, ...]
    split: tuple[float, ...] | None
    notes: dict[str, Any]

    @property
    def fingerprint(self) -> str:
        """Changes whenever anything that training reads does."""
        series, records = self.series, self.series.log.records
        facts = series.log.names, series.cadence, self.targets, self.split, self.notes
        digest = hashlib.sha256(f"{facts}{series.fingerprint(series.rows)}".encode())
        digest.update(series.steps.of_row.tobytes() + series.steps.resets.tobytes())
        digest.update("\n".join(text for column in records.texts for text in column).encode())
        return digest.hexdigest()

    @classmethod
    def read(cls, data: Any, columns: Columns, settings: Settings) -> Job:
        job = cls.of(read_log(data, columns.request(settings.task)), columns, settings)
        if sequences.is_ts_file(data) and not settings.split:  # its test set is a file of its own
            return replace(job, split=(90, 10, 0))
        return job

    @classmethod
    def of(cls, log: Log, columns: Columns, settings: Settings) -> Job:
        if len(log.names) > MAX_INPUTS:
            raise EdgeLstmError(f"{len(log.names)} inputs are past the limit of {MAX_INPUTS}")
        if len(set(log.names)) < len(log.names):
            raise EdgeLstmError(f"a column appears twice among {names.listed(log.names)}")
        series, notes = Series.for_training(log, columns.read), {"time": columns.read.time}
        if settings.task == "classify":
            notes |= dict(zip(("label", "sequence"), log.text_names, strict=False))
            return cls(series.as_sequences(), (), _classes(log), settings.split, notes)
        _check_length(series.rows, settings)
        wanted = columns.request(settings.task).columns
        targets = [names.position_of(name, wanted) for name in columns.targets]
        return cls(series, tuple(targets or range(len(log.names))), (), settings.split, notes)


def _classes(log: Log) -> tuple[str, ...]:
    if log.text_names[0] is None:
        raise EdgeLstmError("say which column holds the labels, with --target")
    classes = tuple(name for name in np.unique(log.records.texts[0]).tolist() if name)
    if not 2 <= len(classes) <= MAX_CLASSES:
        found = f"{log.text_names[0]!r} has {len(classes):,}"
        raise EdgeLstmError(f"a classifier needs 2 to {MAX_CLASSES:,} different labels; {found}")
    return classes


def _check_length(rows: int, settings: Settings) -> None:
    validation, test = settings.boundaries(rows)
    needed = FEWEST_ROWS + 4 * (settings.horizon - 1) + 2 * (settings.season or 0)
    if rows < needed:
        raise EdgeLstmError(f"too few rows: there are {rows}, and training needs {needed} or more")
    if validation < needed // 2 or test - validation < _FEWEST_VALIDATED:
        found = f"{validation} to train on and {test - validation} to validate on"
        raise EdgeLstmError(f"too few rows: this split leaves {found}")
