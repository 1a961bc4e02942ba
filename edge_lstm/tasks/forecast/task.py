"""The forecast task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_lstm.data import names, statistics
from edge_lstm.data.columns import Request
from edge_lstm.data.log import Log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.quantize.recovery import Loss
from edge_lstm.tasks import errors
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.evaluation import Evaluation, Scoring
from edge_lstm.tasks.forecast import metrics
from edge_lstm.tasks.forecast.baselines import fit_baselines
from edge_lstm.tasks.forecast.charts import forecast_charts
from edge_lstm.tasks.forecast.metrics import forecasting_head
from edge_lstm.tasks.forecast.network import new_forecaster
from edge_lstm.tasks.job import FEWEST_ROWS, Columns, Job
from edge_lstm.tasks.task import Charts, LossTerms, Report, TargetKind, Task
from edge_lstm.tasks.warm_up import steps_to_settle, usual_change
from edge_lstm.training.settings import Settings
from firmware_ref import EdgeLstmError, Model
from firmware_ref.files import PathLike
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.model import AnyModel
from firmware_ref.network import Network

if TYPE_CHECKING:
    from edge_lstm.training.fit import Objective


class PredictingTask(Task):
    """A task whose network is trained to predict the next readings of some of its inputs."""

    target_kind = TargetKind.INPUT

    def request(self, columns: Columns) -> Request:
        # A target's own past is what predicts it best, so it is always an input.
        unlisted = [name for name in columns.targets if not names.matches(name, columns.inputs)]
        return Request((*unlisted, *columns.inputs), (), columns.read)

    def job(self, log: Log, columns: Columns, settings: Settings) -> Job:
        wanted = self.request(columns).columns
        targets = [names.position_of(name, wanted) for name in columns.targets]
        series = Series.for_training(log, columns.read)
        job = Job(series, settings.split, tuple(targets or range(len(log.names))))
        job.require_rows(FEWEST_ROWS + 4 * (settings.horizon - 1) + 2 * (settings.season or 0))
        return job

    def untrained(
        self, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Network:
        return new_forecaster(job.series, split.end_of(TRAINING), job.targets, settings, rng)

    def objective(
        self, network: Network, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Objective:
        from edge_lstm.tasks.forecast.objective import ForecastObjective

        return ForecastObjective(network, job.series, split, settings, rng)

    def adopted(self, network: Network, classes: Sequence[str]) -> Network:
        if not forecasting_head(network).targets:
            raise EdgeLstmError("say which of its inputs the model predicts, with --target")
        return network

    def calibration_data(self, network: Network, job: Job, split: Split) -> CalibrationData:
        outputs = len(job.targets) * forecasting_head(network).horizon
        return CalibrationData.until(
            job.series, split.end_of(TRAINING), split.end_of(VALIDATION), outputs
        )

    def change(self, network: Network, other: Graph, data: CalibrationData) -> str:
        graphs = network.trace().graph, other
        was, now = (np.sqrt(np.nanmean(_errors(graph, network, data) ** 2)) for graph in graphs)
        return f"RMSE on your data goes from {was:.4g} to {now:.4g}, {now / was - 1:+.1%}"


def _errors(graph: Graph, network: Network, data: CalibrationData) -> Array:
    """On the validation part, as (steps, targets, horizon)."""
    head = forecasting_head(network)
    truth = data.series.future(data.in_series, head.targets, head.horizon, len(data.steps))
    missed = data.results(graph)[:, : truth.shape[1]] - truth
    return missed.reshape(len(missed), len(head.targets), -1)


class ForecastTask(PredictingTask):
    usual_updates = 1500
    ranked_by = "int8 RMSE on the validation part, in the target's usual changes"
    options = ("horizon", "interval")

    def rounding_loss(self, network: Network, data: CalibrationData) -> Loss:
        exact, truth = (
            _errors(network.trace().graph, network, data),
            data.series.truth[: len(data.steps)],
        )
        usual_changes = [
            statistics.spread(np.diff(truth[:, k])) for k in forecasting_head(network).targets
        ]
        negligible = np.array(usual_changes) / 100 + 1e-30
        return lambda graph: errors.rounding_loss(exact, _errors(graph, network, data), negligible)

    def finished(self, model: AnyModel, data: CalibrationData, settings: Settings) -> AnyModel:
        head, validation = forecasting_head(model.network), int(data.validation[0]) + 1
        return model.noting(baselines=fit_baselines(data.series, head, validation, len(data.steps)))

    def warm_up(self, model: Model, data: CalibrationData) -> int:
        span = 128 + 8 * forecasting_head(model.network).season
        return steps_to_settle(model.graph(), data.steps, span, usual_change)

    def validation_error(self, model: Model, data: CalibrationData) -> float:
        network = model.network
        rmse = np.sqrt(np.nanmean(np.square(_errors(model.graph(), network, data)), axis=(0, 2)))
        return float(
            np.nanmean(rmse * network.scaling.change_gain[list(forecasting_head(network).targets)])
        )

    def read_scoring(
        self, model: Model, data: Any, read: ReadOptions, labels: PathLike | None
    ) -> Scoring:
        if labels is not None:
            raise EdgeLstmError("a forecast is scored against the readings themselves, not labels")
        return Scoring(Series.for_model(model, data, read))

    def scored(self, model: Model, scoring: Scoring, rows: Array) -> tuple[Array, None]:
        series, head = scoring.series, forecasting_head(model.network)
        steps = series.steps.of_row[rows]
        if head.targets:
            steps = metrics.scorable(series, head, int(steps[0]), len(series.steps))
        return steps, None

    def score(self, evaluation: Evaluation) -> dict[str, Any]:
        # Version 1 took any imported model for a forecaster, even of what it does not read.
        if not forecasting_head(evaluation.model.network).targets:
            return errors.against_float(evaluation.results)
        return metrics.score(evaluation)

    def loss_terms(self, evaluation: Evaluation) -> LossTerms | None:
        if not (targets := forecasting_head(evaluation.model.network).targets):
            return None
        blocks = []
        for steps, results in evaluation.blocks():
            truth = metrics.what_followed(evaluation, steps)
            missed = np.array(
                [results[name][:, : truth.shape[1]] - truth for name in ("float", "int8")], float
            )
            blocks.append(np.nansum(missed.reshape(2, len(steps), len(targets), -1) ** 2, axis=-1))
        return LossTerms(np.concatenate(blocks, axis=1), errors.rise_in_rmse)

    def headline(self, report: Report) -> tuple[str, float]:
        last = report["baselines"]["same_as_last"]
        return "RMSE over same as last", errors.relative_rmse(report["int8"], last)

    def shortfall(self, ours: Report, baseline: Report) -> str | None:
        return errors.shortfall(ours, baseline)

    def charts(self, evaluation: Evaluation, report: Report) -> Charts:
        return forecast_charts(evaluation, report)

    def facts(self, network: Network) -> dict[str, Any]:
        return {"season": forecasting_head(network).season}


TASK = ForecastTask()
