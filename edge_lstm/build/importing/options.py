"""What a user can say about an import. An option that would have no effect is refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from edge_lstm.data.options import ReadOptions
from edge_lstm.tasks import task_named
from edge_lstm.tasks.job import Names
from edge_lstm.tasks.task import TargetKind
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError
from firmware_ref.network import MAX_WINDOW


@dataclass(frozen=True)
class ImportOptions:
    inputs: Names = None  # in the order that the model takes them
    target: Names = None  # inputs whose next readings it predicts, or else what it estimates
    sequence: str | None = None  # the column of run ids, if the data holds several runs
    scaler: Any = None  # scikit-learn's, or a pair of a mean and a scale
    target_scaler: Any = None  # by default, the targets' columns of `scaler`
    window: int | None = None  # 0 to stream; by default, what the source says
    horizon: int | None = None  # the steps ahead that it forecasts; by default, what its shape says
    fine_tune: bool = False  # teach a streaming copy to answer as the windows do
    distill: bool = False  # teach a new streaming model to answer as the original does
    hidden: int | None = None  # that model's units
    updates: int | None = None  # and its training budget
    task: str | None = None  # by default, what its output looks like
    classes: Sequence[str] = ()
    false_alarm_rate: float | None = None
    budget: str | None = None  # of a detector's false episodes
    max_loss: float = Settings.max_loss
    read: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        if self.window and not 1 <= self.window <= MAX_WINDOW:
            raise EdgeLstmError(
                f"a window has 1 to {MAX_WINDOW:,} readings, not {self.window}; 0 streams"
            )
        if self.fine_tune and self.distill:
            raise EdgeLstmError("choose one of --fine-tune and --distill")
        if not self.distill and (self.hidden, self.updates) != (None, None):
            raise EdgeLstmError("--hidden and --updates apply only with --distill")

    @property
    def target_kind(self) -> TargetKind:
        return task_named(self.task or Settings.task).target_kind

    def settings(self, task: str) -> Settings:
        """`task` is the one that the model turned out to have."""
        labels = task_named(task).target_kind is TargetKind.LABEL
        unused = {
            "--classes": self.classes and not labels,
            "--target-mean or --target-scale": self.target_scaler is not None and labels,
            "--false-alarm-rate": self.false_alarm_rate is not None and task != "anomaly",
            "--budget": self.budget is not None and task != "anomaly",
            "--horizon": self.horizon and task_named(task).target_kind is not TargetKind.INPUT,
        }
        for option in filter(unused.get, unused):
            raise EdgeLstmError(f"{option} does not apply to the {task} task; see --task")
        given = {
            name: vars(self)[name] for name in ("false_alarm_rate", "budget", "hidden", "updates")
        }
        chosen = {name: value for name, value in given.items() if value is not None}
        return Settings(task, max_loss=self.max_loss, **chosen)
