"""The forecast task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_lstm.data import names, statistics
from edge_lstm.data.columns import Request
from edge_lstm.data.log import Log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.spans import seconds_in, spelt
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
from edge_lstm.tasks.forecast.validation import luck, validation_start
from edge_lstm.tasks.job import FEWEST_ROWS, Columns, Job
from edge_lstm.tasks.task import Charts, LossTerms, Report, TargetKind, Task
from edge_lstm.tasks.warm_up import steps_to_settle
from edge_lstm.training.settings import MAX_HORIZON, Settings
from firmware_ref import EdgeLstmError, Model
from firmware_ref.files import PathLike
from firmware_ref.heads.forecaster import NO_LIMIT, Forecaster
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.model import AnyModel
from firmware_ref.network import Network
from firmware_ref.steps import Steps
from firmware_ref.told import DAY

if TYPE_CHECKING:
    from edge_lstm.training.fit import Objective

_UPDATES_AHEAD = 800
_HARMLESS = 0.1**0.5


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
        series = Series.for_training(log, columns.read, columns.every)
        job = Job(series, settings.split, tuple(targets or range(len(log.names))))
        job.require_rows(FEWEST_ROWS + 2 * (settings.season or 0))
        return job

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


def _steps_in(horizon: int | str, period: float) -> int:
    if isinstance(horizon, int):
        return horizon
    seconds = seconds_in(horizon)
    if not period:
        raise EdgeLstmError(
            f"a horizon of {horizon} needs a log with a clock; give a number of steps"
        )
    if (steps := int(np.ceil(seconds / period - 0.01))) > MAX_HORIZON:
        raise EdgeLstmError(
            f"{horizon} is {steps:,} steps of {spelt(period)}, and the limit is {MAX_HORIZON:,}; "
            "take longer steps with --every"
        )
    return max(steps, 1)


def _longest_season(network: Network) -> int:
    seasons = network.output.seasons if isinstance(network.output, Forecaster) else ()
    return max((season.steps for season in seasons), default=0)


class ForecastTask(PredictingTask):
    usual_updates = 1500
    ranked_by = "int8 RMSE on the validation part, in the target's usual changes"
    options = ("horizon", "interval")

    def request(self, columns: Columns) -> Request:
        if not columns.targets and not columns.inputs:
            return Request(options=columns.read, keep=columns.known)
        listed = (*columns.targets, *columns.inputs)
        extra = [name for name in columns.known if not names.matches(name, listed)]
        return super().request(replace(columns, inputs=(*columns.inputs, *extra)))

    def job(self, log: Log, columns: Columns, settings: Settings) -> Job:
        titles = self.request(columns).columns or log.names
        known = tuple(names.position_of(name, titles) for name in columns.known)
        named = tuple(names.position_of(name, titles) for name in columns.targets)
        targets = named or tuple(k for k in range(len(log.names)) if k not in known)
        if not targets or set(targets) & set(known):
            raise EdgeLstmError(
                "a known input cannot be the target too; there is nothing to forecast"
            )
        series = Series.for_training(log, columns.read, columns.every)
        horizon = _steps_in(settings.horizon, series.cadence.period)
        job = Job(replace(series, known=known, horizon=horizon), settings.split, targets)
        job.require_rows(FEWEST_ROWS + 4 * (horizon - 1) + 2 * (settings.season or 0))
        return job

    def budget(self, settings: Settings) -> int:
        """Given longer, a model that looks far ahead learns the training part's weeks by heart."""
        looks_ahead = settings.updates is None and settings.horizon != 1
        return _UPDATES_AHEAD if looks_ahead else super().budget(settings)

    def variants(self, job: Job, settings: Settings) -> list[tuple[Settings, float]]:
        if len(job.targets) == 1 or settings.share_channels is not None:
            return [(settings, 0.0)]
        # Joined channels have many more weights to be lucky with.
        handicap = luck(job.series.horizon, self.split(job))
        return [
            (replace(settings, share_channels=shared), handicap * (not shared))
            for shared in (False, True)
        ]

    def untrained(
        self, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Network:
        return new_forecaster(job.series, split.end_of(TRAINING), job.targets, settings, rng)

    def objective(
        self, network: Network, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Objective:
        from edge_lstm.tasks.forecast.objective import ForecastObjective

        return ForecastObjective(network, job.series, split, settings, rng)

    def calibration_data(self, network: Network, job: Job, split: Split) -> CalibrationData:
        outputs = len(job.targets) * forecasting_head(network).horizon
        start = validation_start(job.series, job.targets, split)
        data = CalibrationData.until(job.series, start, split.end_of(VALIDATION), outputs)
        return replace(data, lead_in=data.lead_in + 8 * _longest_season(network))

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
        model = model.noting(
            baselines=fit_baselines(data.series, head, validation, len(data.steps))
        )
        if not isinstance(head, Forecaster):
            return model
        truth = data.series.future(data.in_series, head.targets, head.horizon, len(data.steps))
        last = statistics.filled(data.series.truth[: len(data.steps), head.targets])[data.in_series]
        moves = truth.reshape(*last.shape, -1) - last[..., None]
        ours, naive = (
            np.nansum(e**2, axis=(0, 2)) + 1e-30
            for e in (_errors(model.graph(), model.network, data), moves)
        )
        untimed = (
            self._warm_up(model, data, replace(data.steps, clock=None)) if head.calendar else None
        )
        return model.noting(over_last=float(np.sqrt(ours / naive).min()), untimed_warm_up=untimed)

    def warm_up(self, model: Model, data: CalibrationData) -> int:
        return self._warm_up(model, data, data.steps)

    def _warm_up(self, model: Model, data: CalibrationData, steps: Steps) -> int:
        """Until the gap to a stream that kept going adds under a tenth to the squared error."""
        missed = _errors(model.graph(), model.network, data)
        rmse = np.nan_to_num(np.sqrt(np.nanmean(missed**2, axis=0)), nan=np.inf).reshape(-1)
        rmse = np.pad(rmse, (0, len(model.outputs) - len(rmse)), constant_values=np.inf)  # bounds
        span = 128 + 4 * _longest_season(model.network)
        return max(
            steps_to_settle(model.graph(), steps, span, lambda _, own: _HARMLESS * rmse[own]), 1
        )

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
        head = forecasting_head(network)
        facts: dict[str, Any] = {"season": head.season, "horizon": head.horizon}
        if isinstance(head, Forecaster):
            cycles = head.calendar.cycles if head.calendar else ()
            facts["seasons"] = [season.steps for season in head.seasons]
            facts["clock"] = ["day" if cycle == DAY else "week" for cycle in cycles]
            facts["shared_channels"] = head.shared
            bounded = () if head.limits is None else head.limits.T.tolist()
            facts["limits"] = [
                [x if abs(x) < NO_LIMIT / 2 else None for x in pair] for pair in bounded
            ]
        return facts


TASK = ForecastTask()
