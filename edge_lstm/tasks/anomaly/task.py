"""The anomaly task."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_lstm.data.markers import without_markers
from edge_lstm.data.options import ReadOptions
from edge_lstm.data.series import Series
from edge_lstm.data.split import TRAINING, Split
from edge_lstm.engines import quickest_for
from edge_lstm.quantize.recovery import Loss
from edge_lstm.tasks import errors, plotting
from edge_lstm.tasks.anomaly import metrics
from edge_lstm.tasks.anomaly.detection import probe, with_detector
from edge_lstm.tasks.anomaly.one_step_network import new_forecaster
from edge_lstm.tasks.anomaly.threshold import detector_of, score_tail, threshold_for, with_threshold
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.tasks.evaluation import Evaluation, Scoring
from edge_lstm.tasks.forecast.task import PredictingTask
from edge_lstm.tasks.job import Job
from edge_lstm.tasks.task import Charts, LossTerms, Report
from edge_lstm.training.settings import Settings
from firmware_ref import Model
from firmware_ref.files import PathLike
from firmware_ref.heads.detector import WARM_UP
from firmware_ref.ir.graph import Array
from firmware_ref.model import AnyModel
from firmware_ref.network import Network

if TYPE_CHECKING:
    from edge_lstm.training.fit import Objective

_NEGLIGIBLE_ERROR = 0.05  # a detector's errors are scaled so that the largest in training is 1
_log = logging.getLogger(__name__)


class AnomalyTask(PredictingTask):
    usual_updates = 600
    ranked_by = "how well the int8 model predicts the validation part, since there are no labels"

    def untrained(
        self, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Network:
        return new_forecaster(job.series, split.end_of(TRAINING), job.targets, settings, rng)

    def objective(
        self, network: Network, job: Job, split: Split, settings: Settings, rng: np.random.Generator
    ) -> Objective:
        from edge_lstm.tasks.anomaly.one_step_objective import ForecastObjective

        return ForecastObjective(network, job.series, split, settings, rng)

    def completed(self, network: Network, data: CalibrationData) -> Network:
        truth = without_markers(data.steps.readings, data.series.markers)
        return with_detector(network, data.steps, truth)

    def rounding_loss(self, network: Network, data: CalibrationData) -> Loss:
        exact = data.results(probe(network.trace().graph, "error"))
        negligible = np.full(exact.shape[1], _NEGLIGIBLE_ERROR)
        return lambda graph: errors.rounding_loss(
            exact, data.results(probe(graph, "error")), negligible
        )

    def finished(self, model: AnyModel, data: CalibrationData, settings: Settings) -> AnyModel:
        steps = data.steps
        scores = steps.replay(quickest_for(model.graph(), len(steps)))[np.unique(steps.of_row), 0]
        tail = score_tail(scores)
        if left_out := tail["left_out"]:
            _log.info("%d training rows look anomalous, and did not set the threshold", left_out)
        threshold = threshold_for(tail, settings.false_alarm_rate)
        return with_threshold(model.noting(score_tail=tail), threshold)

    def warm_up(self, model: Model, data: CalibrationData) -> int:
        return WARM_UP

    def validation_error(self, model: Model, data: CalibrationData) -> float:
        rmse = np.sqrt(np.mean(np.square(data.results(probe(model.graph(), "error"))), axis=0))
        return float(np.mean(rmse / detector_of(model.network).error_gain))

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
        results, threshold = evaluation.results, detector_of(evaluation.model.network).threshold
        with plotting.drawing(drawn := list[str](), height=3.2) as axes:
            if evaluation.truth is not None:
                plotting.shade(axes, evaluation.truth, (0, 1), color="#fce8e6", label="labelled")
            plotting.shade(
                axes, results["int8"][:, 1], (0.96, 1), color="#d93025", label="int8 alarm"
            )
            axes.axhline(threshold, color="black", lw=0.8, ls="--", label="threshold")
            plotting.plot_series(axes, {name: results[name][:, 0] for name in ("float", "int8")})
        return {"Scores and alarms": drawn}

    def facts(self, network: Network) -> dict[str, Any]:
        detector = detector_of(network)
        return {"season": detector.forecast.season, "threshold": detector.threshold}


TASK = AnomalyTask()
