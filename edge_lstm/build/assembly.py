"""From a float network to a model: complete it, quantize it, and record what was found."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edge_lstm.data.markers import without_markers
from edge_lstm.model import Model
from edge_lstm.quantize.recovery import quantize
from edge_lstm.tasks import task_named
from edge_lstm.tasks.calibration_data import CalibrationData
from edge_lstm.training.settings import Settings
from firmware_ref.network import Network
from firmware_ref.training_record import Quantization, TrainingRecord


def assemble(
    network: Network, data: CalibrationData, settings: Settings, record: TrainingRecord
) -> Model:
    task, series = task_named(settings.task), data.series
    network = task.completed(network, data)
    quantized = quantize(network, data.steps, task.rounding_loss(network, data), settings)
    truth = without_markers(data.steps.readings, series.markers)
    record = replace(
        record,
        range=(np.nanmin(truth, axis=0), np.nanmax(truth, axis=0)),
        quantization=Quantization(
            method=quantized.method, loss=quantized.loss, budget=settings.max_loss
        ),
    )
    network = quantized.network
    model = Model(series.log.names, network, quantized.graph, network.trace().graph, record)
    model = task.finished(model, data, settings)
    return model.noting(warm_up=network.window - 1 if network.window else task.warm_up(model, data))
