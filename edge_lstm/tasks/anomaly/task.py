"""The anomaly task."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_lstm.data.log import Log
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, VALIDATION, Split
from edge_lstm.quantize.recovery import Loss
from edge_lstm.tasks import plotting
from edge_lstm.tasks.anomaly import correction, metrics, threshold
from edge_lstm.tasks.anomaly.budget import Budget
from edge_lstm.tasks.anomaly.fitting import fitted
from edge_lstm.tasks.anomaly.network import around_import, new_detector
from edge_lstm.tasks.anomaly.probes import probe
from edge_lstm.tasks.anomaly.reaches import mean_where
from edge_lstm.tasks.anomaly.recording import Recording
from edge_lstm.tasks.anomaly.threshold import detector_of
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.evaluation import Evaluation, Scoring
from edge_lstm.tasks.forecast.task import PredictingTask
from edge_lstm.tasks.job import Columns, Job
from edge_lstm.tasks.task import Charts, LossTerms, Report
from edge_lstm.training.settings import Settings
from firmware_ref import Model
from firmware_ref.files import PathLike
from firmware_ref.heads.anomaly import Monitor
from firmware_ref.heads.anomaly.episodes import EDGE
from firmware_ref.heads.anomaly.head import WARM_UP
from firmware_ref.heads.anomaly.lookahead import AHEAD
from firmware_ref.heads.readout import Readout
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.model import AnyModel
from firmware_ref.network import Network

if TYPE_CHECKING:
    from edge_lstm.training.fit import Objective

_SPLIT = (60, 20, 20)  # the threshold needs more validation than early stopping does
_NEGLIGIBLE_ERROR = 0.1  # standard deviations
_MANY_LOGS = 10
_log = logging.getLogger(__name__)


def _mean_error(graph: Graph, data: CalibrationData) -> float:
    """Of all predictions on the validation part, in standard deviations of their signals."""
    errors = data.results(probe(graph, "errors"))
    return float(mean_where(errors, errors >= 0).mean())


class AnomalyTask(PredictingTask):
    usual_updates = 600
    ranked_by = "how well the int8 model predicts the validation part, since there are no labels"
    options = ("budget",)

    def job(self, log: Log, columns: Columns, settings: Settings) -> Job:
        job = super().job(log, columns, replace(settings, split=settings.split or _SPLIT))
        Budget.of(settings.budget, job.series.cadence.period)  # before training, not after
        return job

    def holds_out_logs(self, logs: int) -> bool:
        return logs >= _MANY_LOGS

    def untrained(
        self, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Network:
        return new_detector(job.series, split.end_of(TRAINING), job.targets, settings, rng)

    def objective(
        self, network: Network, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Objective:
        from edge_lstm.tasks.anomaly.objective import LookaheadObjective

        return LookaheadObjective(network, job.series, split, settings, rng)

    def calibration_data(self, network: Network, job: Job, split: Split) -> CalibrationData:
        ends = split.end_of(TRAINING), split.end_of(VALIDATION)
        return CalibrationData.until(job.series, *ends, outputs=len(job.targets) * len(AHEAD))

    def completed(self, network: Network, data: CalibrationData) -> Network:
        if isinstance(network.output, Readout):
            network = around_import(network, network.output, data.series)
        return fitted(network, data.steps, max(int(data.validation[0]), len(data.steps) // 2))

    def rounding_loss(self, network: Network, data: CalibrationData) -> Loss:
        exact = _mean_error(network.trace().graph, data)
        return lambda graph: abs(_mean_error(graph, data) - exact) / (exact + _NEGLIGIBLE_ERROR)

    def finished(self, model: AnyModel, data: CalibrationData, settings: Settings) -> AnyModel:
        budget = Budget.of(settings.budget, model.cadence.period)
        tail = threshold.score_tail(Recording.of(model, data.steps), data.validation)
        model = model.noting(score_tail=tail | {"budget": str(budget)})
        if settings.false_alarm_rate:
            return threshold.moved(model, false_alarm_rate=settings.false_alarm_rate)
        # The default budget is a ceiling, and no reason to alarm inside the normal range.
        least = 0.0 if settings.budget else EDGE
        level = max(threshold.threshold_for(tail, budget), least)
        _log.info("it alarms above %.3f, for a budget of false episodes of %s", level, budget)
        return threshold.with_threshold(model, level)

    def corrected(self, model: AnyModel, held_out: Evaluation) -> AnyModel:
        return correction.corrected(model, held_out)

    def warm_up(self, model: Model, data: CalibrationData) -> int:
        return WARM_UP

    def validation_error(self, model: Model, data: CalibrationData) -> float:
        return _mean_error(model.graph(), data)

    def read_scoring(
        self, model: Model, data: Any, read: ReadOptions, labels: PathLike | None
    ) -> Scoring:
        if labels is not None and not Path(labels).is_file():
            series = Series.for_model(model, data, read, (str(labels),))
            return Scoring(series, metrics.anomalous(series.log.records.texts[0]))
        series = Series.for_model(model, data, read)
        if labels is None:
            return Scoring(series)
        name = Path(data).name if isinstance(data, str | os.PathLike) else "the data"
        return Scoring(series, metrics.in_windows(Path(labels), name, series.log.records.seconds))

    def scored(self, model: Model, scoring: Scoring, rows: Array) -> tuple[Array, Array | None]:
        labels = None if scoring.labels is None else scoring.labels[rows]
        return scoring.series.steps.of_row[rows], labels

    def score(self, evaluation: Evaluation) -> dict[str, Any]:
        return metrics.score(evaluation.results, evaluation.truth)

    def loss_terms(self, evaluation: Evaluation) -> LossTerms:
        exact, rounded = (evaluation.results[name][:, 1] for name in ("float", "int8"))
        if (labels := evaluation.truth) is None or not labels.any():
            disagreements = np.array([exact != rounded, np.ones(len(exact))])
            return LossTerms(disagreements, lambda sums: sums[0] / sums[1])
        f1 = [
            term
            for alarms in (exact, rounded)
            for term in (2 * alarms * labels, alarms + labels + 1e-9)
        ]
        return LossTerms(np.array(f1), lambda sums: sums[0] / sums[1] - sums[2] / sums[3])

    def headline(self, report: Report) -> tuple[str, float]:
        return "alarm rate", report["int8"]["alarm_rate"]

    def shortfall(self, ours: Report, baseline: Report) -> str | None:
        return None if ours.get("f1") is None or ours["f1"] > (baseline["f1"] or -1) else ""

    def charts(self, evaluation: Evaluation, report: Report) -> Charts:
        results, level = evaluation.results, detector_of(evaluation.model.network).threshold
        with plotting.drawing(drawn := list[str](), height=3.2) as axes:
            if evaluation.truth is not None:
                plotting.shade(axes, evaluation.truth, (0, 1), color="#fce8e6", label="labelled")
            plotting.shade(
                axes, results["int8"][:, 1], (0.96, 1), color="#d93025", label="int8 alarm"
            )
            axes.axhline(level, color="black", lw=0.8, ls="--", label="threshold")
            plotting.plot_series(axes, {name: results[name][:, 0] for name in ("float", "int8")})
        return {"Scores and alarms": drawn}

    def facts(self, network: Network) -> dict[str, Any]:
        detector = detector_of(network)
        if not isinstance(detector, Monitor):
            return {"season": detector.forecast.season, "threshold": detector.threshold}
        return {name: getattr(detector, name) for name in ("season", "threshold", "delay_steps")}


TASK = AnomalyTask()
