"""The classification task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.columns import Request
from edge_lstm.data.log import Log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.quantize.recovery import Loss
from edge_lstm.tasks import plotting
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.classify import metrics
from edge_lstm.tasks.classify.labels import classes_in, classifier_of, split_by_class, step_labels
from edge_lstm.tasks.classify.network import imported_classifier, new_classifier
from edge_lstm.tasks.classify.streaming import STREAMING
from edge_lstm.tasks.evaluation import Evaluation, Scoring
from edge_lstm.tasks.job import Columns, Job
from edge_lstm.tasks.task import Charts, LossTerms, Report, TargetKind, Task
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError, Model
from firmware_ref.files import PathLike
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.network import Network
from firmware_ref.training_record import TrainingRecord

if TYPE_CHECKING:
    from edge_lstm.training.fit import Objective

_LEAST_WARM_UP = 8


class ClassifyTask(Task):
    target_kind = TargetKind.LABEL
    usual_updates = 1000
    ranked_by = "int8 log loss on the validation part"

    def request(self, columns: Columns) -> Request:
        if len(columns.targets) > 1:
            raise EdgeLstmError("a classifier has one label column")
        label = columns.targets[0] if columns.targets else names.CLASS
        return Request(columns.inputs, (label, columns.sequence or names.SEQUENCE), columns.read)

    def job(self, log: Log, columns: Columns, settings: Settings) -> Job:
        series, (label, sequence) = (
            Series.for_training(log, columns.read, columns.every),
            log.text_names,
        )
        classes_in(series)
        record = TrainingRecord(label=label, sequence=sequence)
        return Job(series.as_sequences(), settings.split, record=record)

    def split(self, job: Job) -> Split:
        return split_by_class(job) if job.series.by_sequence else job.split_by_time()

    def untrained(
        self, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Network:
        return new_classifier(job.series, split, classes_in(job.series), settings, rng)

    def objective(
        self, network: Network, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Objective:
        from edge_lstm.tasks.classify.objective import ClassifyObjective

        return ClassifyObjective(network, job.series, split, settings, rng)

    def adopted(self, network: Network, classes: Sequence[str]) -> Network:
        return imported_classifier(network, classes)

    def calibration_data(self, network: Network, job: Job, split: Split) -> CalibrationData:
        series = job.series
        labels = step_labels(series, classes_in(series))

        def labelled(part: int) -> Array:
            steps = split.last_steps(part) if series.by_sequence else split.steps(part)
            return np.asarray(steps[labels[steps] >= 0])

        validation = labelled(VALIDATION)
        return CalibrationData.of_split(
            series, split, validation if len(validation) else labelled(TRAINING)
        )

    def rounding_loss(self, network: Network, data: CalibrationData) -> Loss:
        exact = data.results(network.trace().graph)
        return lambda graph: metrics.rounding_loss(exact, data.results(graph))

    def change(self, network: Network, other: Graph, data: CalibrationData) -> str:
        was, now = (data.results(graph)[:, -1] for graph in (network.trace().graph, other))
        return f"{np.mean(was != now):.1%} of labels change"

    def warm_up(self, model: Model, data: CalibrationData) -> int:
        return max(round(2 / classifier_of(model.network).smoothing), _LEAST_WARM_UP)

    def validation_error(self, model: Model, data: CalibrationData) -> float:
        labels = step_labels(data.series, classifier_of(model.network).classes)[data.in_series]
        chances = data.results(model.graph())[np.arange(len(labels)), labels]
        return float(-np.log(np.maximum(chances, 1e-4)).mean())

    def read_scoring(
        self, model: Model, data: Any, read: ReadOptions, labels: PathLike | None
    ) -> Scoring:
        column = labels or model.training.label or names.CLASS
        series = Series.for_model(model, data, read, (column, STREAMING.sequence_column(model)))
        if series.log.text_names[0] is None:
            raise EdgeLstmError("say which column holds the labels, with --labels")
        return Scoring(series.as_sequences())

    def scored(self, model: Model, scoring: Scoring, rows: Array) -> tuple[Array, Array]:
        series = scoring.series
        classes = classifier_of(model.network).classes
        labels, steps = step_labels(series, classes), series.steps.of_row[rows]
        if series.by_sequence:
            steps = np.intersect1d(steps, [run.stop - 1 for run in series.steps.segments()])
        steps = steps[labels[steps] >= 0]
        if not (labels[steps] < len(classes)).any():
            raise EdgeLstmError(f"the data has none of the model's labels: {', '.join(classes)}")
        return steps, labels[steps]

    def score(self, evaluation: Evaluation) -> dict[str, Any]:
        assert evaluation.truth is not None
        classes = classifier_of(evaluation.model.network).classes
        return metrics.score(evaluation.results, evaluation.truth, classes)

    def loss_terms(self, evaluation: Evaluation) -> LossTerms:
        right = [evaluation.results[name][:, -1] == evaluation.truth for name in ("float", "int8")]
        terms = np.array([*right, np.ones(len(evaluation.steps))])
        return LossTerms(terms, lambda sums: (sums[0] - sums[1]) / sums[2])

    def headline(self, report: Report) -> tuple[str, float]:
        return "accuracy", report["int8"]["accuracy"]

    def shortfall(self, ours: Report, baseline: Report) -> str | None:
        return None if ours["accuracy"] > baseline["accuracy"] else ""

    def tables(self, report: Report) -> list[list[list[object]]]:
        classes = report["classes"]
        return [
            [
                [f"{name}: true \\ predicted", *classes],
                *(
                    [c, *row]
                    for c, row in zip(
                        [*classes, "(other)"], report[name]["confusion"], strict=False
                    )
                ),
            ]
            for name in ("float", "int8")
        ]

    def charts(self, evaluation: Evaluation, report: Report) -> Charts:
        with plotting.drawing(drawn := list[str](), 2, 3.8) as panels:
            for axes, name in zip(panels, ("float", "int8"), strict=True):
                _plot_confusion(axes, np.array(report[name]["confusion"]), report["classes"], name)
        return {"Confusion": drawn}


def _plot_confusion(axes: Any, matrix: Array, classes: Sequence[str], title: str) -> None:
    axes.pcolormesh(
        matrix, cmap="Blues", vmax=max(matrix.max(), 1) * 1.8, rasterized=len(classes) > 20
    )
    axes.set(title=title, xlabel="predicted", ylabel="true", ylim=(len(matrix), 0))
    if len(classes) <= 20:
        axes.set_xticks(np.arange(len(classes)) + 0.5, classes, rotation=30, ha="right")
        axes.set_yticks(np.arange(len(matrix)) + 0.5, [*classes, "(other)"][: len(matrix)])
        for (row, column), count in np.ndenumerate(matrix):
            axes.text(column + 0.5, row + 0.5, count or "", ha="center", va="center")


TASK = ClassifyTask()
