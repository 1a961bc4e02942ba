"""The interface of a task. Nothing outside `tasks/` asks which task it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import numpy as np

from edge_lstm.data.columns import Request
from edge_lstm.data.log import Log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.split import Split
from edge_lstm.quantize.recovery import Loss
from edge_lstm.tasks import errors
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.evaluation import Evaluation, Scoring
from edge_lstm.tasks.job import Columns, Job
from edge_lstm.training.settings import Settings
from firmware_ref import Model
from firmware_ref.files import PathLike
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.model import AnyModel
from firmware_ref.network import Network

if TYPE_CHECKING:
    from edge_lstm.training.fit import Objective

Report: TypeAlias = Mapping[str, Any]  # as `compare --json` prints it
Charts: TypeAlias = dict[str, list[str]]  # SVG pictures by section title


@dataclass(frozen=True)
class LossTerms:
    """int8's loss against float as a function of sums over steps, so that it can be resampled."""

    terms: Array  # (kinds, steps, ...)
    loss_of_sums: Callable[[Array], Array]


class TargetKind(Enum):
    """What `--target` names."""

    INPUT = auto()  # whose next readings are predicted
    VALUE = auto()  # a number that is no input
    LABEL = auto()


class Task(ABC):
    """The methods come in the order of a model's life. Only `objective` may import torch."""

    target_kind: ClassVar[TargetKind]
    usual_updates: ClassVar[int]
    ranked_by: ClassVar[str]  # what `validation_error` is, in words
    options: ClassVar[tuple[str, ...]] = ()  # which of the settings that few tasks have apply

    # Reading

    @abstractmethod
    def request(self, columns: Columns) -> Request:
        """What to read from a log to train on it."""

    @abstractmethod
    def job(self, log: Log, columns: Columns, settings: Settings) -> Job:
        """Raises if the log cannot be trained on."""

    def joins_as_runs(self, logs: int) -> bool:
        """Whether a model shared by this many logs keeps each whole, rather than split by time."""
        return False

    def holds_out_logs(self, logs: int) -> bool:
        """Whether, short of joining them as runs, it validates and tests on the last of them."""
        return False

    # Training

    def budget(self, settings: Settings) -> int:
        return self.usual_updates if settings.updates is None else settings.updates

    def variants(self, job: Job, settings: Settings) -> list[tuple[Settings, float]]:
        """A model is trained with each, and the best on validation is kept, after its handicap."""
        return [(settings, 0.0)]

    def split(self, job: Job) -> Split:
        return job.split_by_time()

    @abstractmethod
    def untrained(
        self, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Network: ...

    @abstractmethod
    def objective(
        self, network: Network, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Objective: ...

    @abstractmethod
    def adopted(self, network: Network, classes: Sequence[str]) -> Network:
        """An imported network, whose head is a `Readout`, made fit for this task."""

    # From a float network to a model

    @abstractmethod
    def calibration_data(self, network: Network, job: Job, split: Split) -> CalibrationData: ...

    def completed(self, network: Network, data: CalibrationData) -> Network:
        """With whatever the head needs that is measured, not learnt."""
        return network

    def rounding_loss(self, network: Network, data: CalibrationData) -> Loss:
        """What a graph loses against this network. With no truth, how far it strays from it."""
        exact = data.results(network.trace().graph)
        return lambda graph: errors.deviation(exact, data.results(graph))

    def change(self, network: Network, other: Graph, data: CalibrationData) -> str:
        """In words, what running `other` in place of the network does to the results."""
        wanted = data.results(network.trace().graph)
        moved = np.sqrt(np.mean((data.results(other) - wanted) ** 2)) / (np.ptp(wanted) or 1)
        return f"its output moves by {moved:.1%} of its range"

    def finished(self, model: AnyModel, data: CalibrationData, settings: Settings) -> AnyModel:
        """With what can be set only once there is an int8 graph: baselines, a threshold."""
        return model

    @abstractmethod
    def warm_up(self, model: Model, data: CalibrationData) -> int:
        """How many results after a reset are worse than those of a stream that kept going."""

    @abstractmethod
    def validation_error(self, model: Model, data: CalibrationData) -> float:
        """Of the int8 model. It ranks models of the same job; lower is better."""

    # Scoring

    @abstractmethod
    def read_scoring(
        self, model: Model, data: Any, read: ReadOptions, labels: PathLike | None
    ) -> Scoring:
        """`labels` is what the user gave to `compare --labels`."""

    @abstractmethod
    def scored(self, model: Model, scoring: Scoring, rows: Array) -> tuple[Array, Array | None]:
        """Given a mask of the rows that count: the steps to score, and the truth at them."""

    @abstractmethod
    def score(self, evaluation: Evaluation) -> dict[str, Any]:
        """Metrics for each stream and under `baselines`, with `loss` and `scored`."""

    @abstractmethod
    def loss_terms(self, evaluation: Evaluation) -> LossTerms | None: ...

    def corrected(self, model: AnyModel, held_out: Evaluation) -> AnyModel:
        """With any promise mended that the test part shows to be broken."""
        return model

    # Showing

    @abstractmethod
    def headline(self, report: Report) -> tuple[str, float]:
        """The one figure that says most, and its name."""

    @abstractmethod
    def shortfall(self, ours: Report, baseline: Report) -> str | None:
        """None if our metrics beat the baseline's; else any detail to add to saying so."""

    def tables(self, report: Report) -> list[list[list[object]]]:
        """To print below the metrics."""
        return []

    @abstractmethod
    def charts(self, evaluation: Evaluation, report: Report) -> Charts: ...

    def facts(self, network: Network) -> dict[str, Any]:
        """For `inspect`."""
        return {}
