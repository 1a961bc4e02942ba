"""From a float network to a model: quantize it, set its threshold, and note its origin."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

import firmware_ref
from edge_lstm.data.markers import without_markers
from edge_lstm.data.series import Series
from edge_lstm.data.statistics import spread
from edge_lstm.data.timeline import Steps
from edge_lstm.engines import quickest_for
from edge_lstm.evaluate.influence import warm_up_steps
from edge_lstm.model import Model
from edge_lstm.quantize.recovery import Loss, quantize
from edge_lstm.tasks.anomaly import detection
from edge_lstm.tasks.classify import metrics as classify
from edge_lstm.tasks.forecast import metrics as forecast
from edge_lstm.tasks.forecast.baselines import fit_baselines
from edge_lstm.training.settings import Settings
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.detector import Detector
from firmware_ref.ir.graph import Array, Graph
from firmware_ref.network import Network

_WARM_UP = 500
_MOST_CHECKED = 50_000
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Known:
    """The steps that a model may learn from: all of `steps`, with `checked` for validation."""

    series: Series
    steps: Steps
    checked: Array

    def at_checked(self, replay: Callable[[Steps], Array]) -> Array:
        start = max(int(self.checked[0]) - _WARM_UP, 0)
        return np.asarray(replay(self.steps.between(start, len(self.steps)))[self.checked - start])

    def results(self, graph: Graph) -> Array:
        return self.at_checked(lambda steps: steps.replay(quickest_for(graph, len(steps))))

    @classmethod
    def first(cls, series: Series, validation: int, end: int) -> Known:
        checked = np.arange(max(validation - 1, end - _MOST_CHECKED, 0), end)
        return cls(series, series.steps.between(0, end), checked)

    def errors(self, graph: Graph, network: Network) -> Array:
        """A forecaster's or a detector's prediction errors, as (steps, targets, ...)."""
        output = network.output
        if isinstance(output, Detector):
            return self.at_checked(lambda steps: detection.watched(graph, "error", steps))
        assert not isinstance(output, Classifier)
        truth = self.series.future(self.checked, output.targets, output.horizon, len(self.steps))
        errors = self.results(graph)[:, : truth.shape[1]] - truth
        return errors.reshape(len(errors), len(output.targets), -1)


def _rounding_loss(network: Network, known: Known) -> Loss:
    twin, output = network.trace().graph, network.output
    if isinstance(output, Classifier) or not output.targets:
        exact = known.results(twin)
        measure = classify.rounding_loss if isinstance(output, Classifier) else forecast.deviation
        return lambda graph: measure(exact, known.results(graph))
    errors = known.errors(twin, network)
    if isinstance(output, Detector):  # its errors are scaled so that the largest is 1
        negligible = np.full(len(output.targets), 0.05)
    else:
        negligible = np.array(
            [spread(np.diff(known.series.truth[: len(known.steps), k])) for k in output.targets]
        )
        negligible = negligible / 100 + 1e-30
    return lambda graph: forecast.rounding_loss(errors, known.errors(graph, network), negligible)


def finish(network: Network, known: Known, settings: Settings, notes: dict[str, Any]) -> Model:
    series, steps = known.series, known.steps
    truth = without_markers(steps.readings, series.markers)
    if settings.task == "anomaly":
        network = detection.with_detector(network, steps, truth)
    quantized = quantize(network, steps, _rounding_loss(network, known), settings)
    network, graph, output = quantized.network, quantized.graph, quantized.network.output
    notes = notes | {
        "cadence": asdict(series.cadence),
        "range": [np.nanmin(truth, axis=0), np.nanmax(truth, axis=0)],
        "quantization": {
            "method": quantized.method,
            "loss": quantized.loss,
            "budget": settings.max_loss,
        },
    }
    if isinstance(output, Detector):
        scores = steps.replay(quickest_for(graph, len(steps)))[np.unique(steps.of_row), 0]
        notes["score_tail"] = tail = detection.score_tail(scores)
        threshold = detection.threshold_for(tail, settings.false_alarm_rate)
        network, graph = detection.with_threshold(network, graph, threshold)
        if tail["left_out"]:
            _log.info(
                "%d training rows look anomalous, and did not set the threshold", tail["left_out"]
            )
    elif not isinstance(output, Classifier) and output.targets:
        notes["baselines"] = fit_baselines(series, output, int(known.checked[0]) + 1, len(steps))
    notes["warm_up"] = warm_up_steps(network, graph, steps)
    return Model(series.log.names, network, graph, notes)


def over_budget(model: firmware_ref.Model) -> str | None:
    """A warning, if no remedy brought int8 close enough to float."""
    record = model.training.get("quantization")
    if not record or record["loss"] <= record["budget"]:
        return None
    return (
        f"int8 loses {record['loss']:.2%} against float even with {record['method']}, over the "
        f"budget of {record['budget']:.2%}; check `compare`, or export with --precision float32"
    )
