"""The regression task."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_lstm.data import names
from edge_lstm.data.columns import Request
from edge_lstm.data.log import Log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.split import VALIDATION, Split
from edge_lstm.quantize.recovery import Loss
from edge_lstm.tasks import errors, plotting
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.evaluation import Evaluation, Scoring
from edge_lstm.tasks.job import Columns, Job
from edge_lstm.tasks.regress import metrics
from edge_lstm.tasks.regress.baselines import fit_baselines
from edge_lstm.tasks.regress.labelled import FEWEST_RUNS, labelled_steps, split_labelled
from edge_lstm.tasks.regress.network import estimating_head, new_regressor
from edge_lstm.tasks.regress.streaming import STREAMING
from edge_lstm.tasks.task import Charts, LossTerms, Report, TargetKind, Task
from edge_lstm.tasks.warm_up import steps_to_settle, usual_change
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError, Model
from firmware_ref.files import PathLike
from firmware_ref.heads.estimator import Estimator
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.model import AnyModel
from firmware_ref.network import Network
from firmware_ref.training_record import TrainingRecord

if TYPE_CHECKING:
    from edge_lstm.training.fit import Objective

_NEGLIGIBLE = 0.002  # of a target's standard deviation: errors are never taken as smaller
_LONGEST_WARM_UP = 1024
_MOST_CHARTS = 4
_log = logging.getLogger(__name__)


class RegressTask(Task):
    target_kind = TargetKind.VALUE
    usual_updates = 2400
    ranked_by = "int8 RMSE on the validation part, in the target's standard deviations"
    options = ("interval",)

    def request(self, columns: Columns) -> Request:
        if not columns.targets:
            raise EdgeLstmError("say which column to estimate, with --target")
        for name in columns.targets:
            if names.matches(name, columns.inputs):
                raise EdgeLstmError(f"{name!r} is the target, so it cannot be an input too")
        wanted = (*columns.inputs, *columns.targets) if columns.inputs else ()
        texts = (columns.sequence or names.SEQUENCE,)
        return Request(wanted, texts, columns.read, keep=columns.targets)

    def job(self, log: Log, columns: Columns, settings: Settings) -> Job:
        series = Series.for_training(log, columns.read, columns.every).with_targets_apart(
            columns.targets
        )
        if not series.log.names:
            raise EdgeLstmError("there is no other column to estimate the target from")
        if columns.sequence or len(set(log.records.texts[-1])) > 1:
            series = series.as_sequences()
        assert series.targets is not None
        record = TrainingRecord(sequence=log.text_names[-1] if series.by_sequence else None)
        return Job(series, settings.split, record=record)

    def joins_as_runs(self, logs: int) -> bool:
        return logs >= FEWEST_RUNS

    def split(self, job: Job) -> Split:
        return split_labelled(job)

    def untrained(
        self, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Network:
        return new_regressor(job.series, split, settings, rng)

    def objective(
        self, network: Network, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Objective:
        from edge_lstm.tasks.regress.objective import RegressObjective

        return RegressObjective(network, job.series, split, settings, rng)

    def adopted(self, network: Network, classes: Sequence[str]) -> Network:
        assert isinstance(network.output, Readout)
        return replace(network, output=replace(network.output, estimates=True))

    def calibration_data(self, network: Network, job: Job, split: Split) -> CalibrationData:
        validation = np.intersect1d(labelled_steps(job.series), split.steps(VALIDATION))
        data = CalibrationData.of_split(job.series, split, validation)
        return replace(data, lead_in=len(data.steps))  # the running means look far back

    def rounding_loss(self, network: Network, data: CalibrationData) -> Loss:
        if not isinstance(head := network.output, Estimator):
            return super().rounding_loss(network, data)
        exact = _errors(network.trace().graph, data)
        return lambda graph: errors.rounding_loss(
            exact, _errors(graph, data), _NEGLIGIBLE * head.gain
        )

    def finished(self, model: AnyModel, data: CalibrationData, settings: Settings) -> AnyModel:
        if data.series.targets is None:
            return model
        baselines = fit_baselines(data, model.network.scaling)
        return model.noting(baselines=baselines, target_markers=data.series.target_markers)

    def warm_up(self, model: Model, data: CalibrationData) -> int:
        """Until a reset no longer adds as much as the usual error. A run starts from one anyway."""
        head = estimating_head(model.network)
        if isinstance(head, Readout):
            return steps_to_settle(model.graph(), data.steps, 128, usual_change)
        if head.run_length:
            return 0
        graph = model.graph()
        usual = _rmse(_errors(graph, data)) + _NEGLIGIBLE * head.gain
        return steps_to_settle(
            graph, data.steps, _LONGEST_WARM_UP, lambda _, outputs: usual[outputs % len(usual)]
        )

    def validation_error(self, model: Model, data: CalibrationData) -> float:
        known = data.series.target_truth[: len(data.steps)]
        return float(
            np.mean(_rmse(_errors(model.graph(), data)) / (np.nanstd(known, axis=0) + 1e-30))
        )

    def read_scoring(
        self, model: Model, data: Any, read: ReadOptions, labels: PathLike | None
    ) -> Scoring:
        targets = estimating_head(model.network).labels
        if labels is not None:
            given = (str(labels),) if len(targets) == 1 else tuple(str(labels).split(","))
            if len(given) != len(targets):
                raise EdgeLstmError(
                    f"the model gives {len(targets)} values; name a column for each, with commas"
                )
            targets = given
        texts = tuple(filter(None, [STREAMING.sequence_column(model)]))
        try:
            series = Series.for_model(model, data, read, texts, targets)
        except EdgeLstmError as error:
            if labels is not None:
                raise
            series = Series.for_model(model, data, read, texts)
            _log.warning(
                "comparing with float alone, since %s; name the truth with --target", error
            )
        return Scoring(series.as_sequences() if texts else series)

    def scored(self, model: Model, scoring: Scoring, rows: Array) -> tuple[Array, Array | None]:
        series = scoring.series
        steps = np.unique(series.steps.of_row[rows])
        if series.targets is None:
            return steps, None
        if not len(steps := np.intersect1d(steps, labelled_steps(series))):
            raise EdgeLstmError(
                f"no row to score has a value of {names.listed(series.targets.names)}"
            )
        return steps, series.target_truth[steps]

    def score(self, evaluation: Evaluation) -> dict[str, Any]:
        if evaluation.truth is None:
            return errors.against_float(evaluation.results)
        return metrics.score(evaluation, evaluation.truth)

    def loss_terms(self, evaluation: Evaluation) -> LossTerms | None:
        if (truth := evaluation.truth) is None:
            return None
        missed = [
            evaluation.results[name][:, : truth.shape[1]] - truth for name in ("float", "int8")
        ]
        return LossTerms(np.nan_to_num(np.array(missed, float)) ** 2, errors.rise_in_rmse)

    def headline(self, report: Report) -> tuple[str, float]:
        return "RMSE over the mean's", errors.relative_rmse(
            report["int8"], report["baselines"]["mean"]
        )

    def shortfall(self, ours: Report, baseline: Report) -> str | None:
        return errors.shortfall(ours, baseline)

    def charts(self, evaluation: Evaluation, report: Report) -> Charts:
        truth = {} if evaluation.truth is None else {"actual": evaluation.truth}
        lines = truth | {name: evaluation.results[name] for name in ("float", "int8")}
        labels = estimating_head(evaluation.model.network).labels[:_MOST_CHARTS]
        return {"Estimates": plotting.whole_and_close_up(labels, lines)}


def _errors(graph: Graph, data: CalibrationData) -> Array:
    truth = data.series.target_truth[data.in_series]
    return np.asarray(data.results(graph)[:, : truth.shape[1]] - truth)


def _rmse(missed: Array) -> Array:
    """For each target; 0 for one that has no truth."""
    squares = np.nansum(np.square(missed, dtype=np.float64), axis=0)
    return np.asarray(np.sqrt(squares / np.maximum((~np.isnan(missed)).sum(axis=0), 1)))


TASK = RegressTask()
