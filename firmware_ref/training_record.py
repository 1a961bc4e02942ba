"""How a model was made. No step depends on it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NotRequired, TypedDict

from firmware_ref.cadence import Cadence
from firmware_ref.ir.graph import Array


class Quantization(TypedDict):
    method: str
    loss: float  # against float, on the validation part
    budget: float


class SeenRows(TypedDict):
    """Lets `compare` recognise the training log, and score only the rest of it."""

    rows: int
    fingerprint: str
    held_out_rows: NotRequired[Array]  # those of the first `rows` that were kept for the test


@dataclass(frozen=True, eq=False)
class TrainingRecord(Mapping[str, Any]):
    """The fields that are set can also be read as keys, as in `training["results"]`."""

    # How the log was read:
    time: str | None = None  # the time column, if the user had to name it
    count_unit: str | None = None  # what elapsed time was taken to be in, if that was a guess
    label: str | None = None  # a classifier's label column
    sequence: str | None = None  # the column of sequence ids
    target_markers: Array | None = None  # what means "no value" in targets that are not inputs
    cadence: Mapping[str, Any] = field(default_factory=lambda: asdict(Cadence()))
    range: Sequence[Array] | None = None  # each input's lowest, and each one's highest
    seen: SeenRows | None = None
    # Training:
    settings: Mapping[str, Any] | None = None
    updates: int = 0
    recipe: str | None = None  # a digest of data and settings, by which a fleet skips a rerun
    quantization: Quantization | None = None
    # What was found:
    warm_up: int = 0  # results after a reset that are still degraded
    untimed_warm_up: int | None = None  # the same for a model whose clock is not set
    over_last: float | None = None  # a forecaster's validation RMSE over "same as last", at best
    validation: float | None = None  # the task's error on the validation part; lower is better
    results: Mapping[str, Any] | None = None  # what `compare` gave on the test part
    baselines: Mapping[str, Any] = field(default_factory=dict)  # as the task fitted them
    score_tail: Mapping[str, Any] | None = None  # of a detector's scores on normal data

    def __iter__(self) -> Iterator[str]:
        return (f.name for f in fields(self) if getattr(self, f.name) is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if (value := vars(self)[key]) is None:
            raise KeyError(key)
        return value
