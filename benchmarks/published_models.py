"""22 models as people published them: what imports, how exactly, and how close int8 stays.

Three quarters of the readings calibrate. The errors are on the rest, against the original in
its own runtime, as a share of the range of its output there.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import edge_lstm
from benchmarks import published_originals as originals
from benchmarks import published_readings as readings
from benchmarks.common import Row, data, record
from edge_lstm.build.importing.trial import windows_of
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array


@dataclass(frozen=True)
class Published:
    file: str
    inputs: int
    window: int  # 0 if it streams
    readings: Callable[[int], Array]
    original: Callable[[Path, Array], Array | None]
    options: Mapping[str, Any] = field(default_factory=dict)


UNIT, STANDARD = readings.from_0_to_1, readings.standardised
TF2, TORCH, ONNX = originals.tensorflow_2_14, originals.torch_layers, originals.onnx_runtime
MODELS = [
    Published("solar_relu.h5", 10, 1, UNIT, originals.keras_3),
    Published("rain.h5", 8, 3, UNIT, originals.keras_3),
    Published("oxygen_relu.h5", 1, 1, UNIT, originals.keras_3),
    Published("battery_two_inputs.keras", 10, 100, UNIT, TF2),
    Published("activity.keras", 6, 100, readings.motions, originals.keras_3),
    Published("traffic_old_gru.h5", 1, 12, UNIT, originals.keras_2_1),
    Published("autoencoder.h5", 1, 30, UNIT, originals.keras_3),
    Published("bearing_autoencoder.h5", 7, 1, STANDARD, TF2),
    Published("soft_sensor.pth", 6, 10, STANDARD, TORCH),
    Published("slip.pth", 51, 30, STANDARD, TORCH),
    Published("air_quality.pth", 1, 30, UNIT, TORCH),
    Published("wind_bidirectional.pt", 31, 24, STANDARD, originals.torch_class, {"distill": True}),
    Published("energy_relu_head.pt", 5, 90, UNIT, TORCH, {"activation": "relu"}),
    Published("darts_rnn.ckpt", 14, 14, UNIT, TORCH),
    Published("water_30_ahead.onnx", 5, 120, UNIT, ONNX),
    Published("weather.onnx", 14, 168, STANDARD, ONNX),
    Published("lettuce.tflite", 9, 10, UNIT, TF2),
    Published("silero_vad.onnx", 576, 0, readings.sound, ONNX),
    Published("dtln.onnx", 257, 0, readings.spectra, ONNX),
    Published("rnnoise.hdf5", 42, 0, STANDARD, TF2),
    Published("mnist_lstm.tflite", 28, 28, readings.strokes, originals.litert),
    Published("centaur.json", 1, 0, readings.sound, originals.keras_from_json),
]


def _cpu_seconds() -> float:
    """With the C compiler's."""
    return sum(os.times()[:4])


def _imported(published: Published, path: Path, calibration: Array) -> edge_lstm.Model:
    options = {"window": published.window, "task": "regress", **published.options}
    if published.original is originals.torch_class:
        return edge_lstm.import_model(
            f"{originals.__file__}:Wind", calibration, weights=path, **options
        )
    return edge_lstm.import_model(path, calibration, **options)


def measured(published: Published) -> Row:
    path, window = data("models", published.file), published.window
    calibration, later = np.split(
        published.readings(published.inputs).astype("f4"), [readings.ROWS * 3 // 4]
    )
    started = _cpu_seconds()
    try:
        model = _imported(published, path, calibration)
    except EdgeLstmError as error:
        return {"model": published.file, "imported": f"no: {str(error).partition(';')[0]}"}
    seconds, first = _cpu_seconds() - started, max(window - 1, 0)
    windows = windows_of(later, np.arange(first, len(later)), window) if window else later[None]
    exact, rounded = (model.stream(precision=p).run(later)[first:] for p in ("float32", "int8"))
    theirs = published.original(path, windows)
    wanted = exact if theirs is None else theirs.reshape(exact.shape)
    span, quantization = np.ptp(wanted), model.training["quantization"]
    return {
        "model": published.file,
        "imported": "distilled" if published.options.get("distill") else "exactly",
        "against": "our float twin"
        if theirs is None
        else published.original.__name__.replace("_", " "),
        "float error, of range": None
        if theirs is None
        else float(np.abs(exact - wanted).max() / span),
        "worst int8 error, % of range": float(100 * np.abs(rounded - wanted).max() / span),
        "RMS int8 error, % of range": float(100 * np.sqrt(np.mean((rounded - wanted) ** 2)) / span),
        "warns": "yes" if quantization["loss"] > quantization["budget"] else "no",
        "quantized with": quantization["method"],
        "CPU s": seconds,
    }


def rows(names: list[str]) -> list[Row]:
    logging.getLogger("edge_lstm").setLevel(logging.ERROR)
    return [measured(model) for model in MODELS if not names or model.file in names]


if __name__ == "__main__":
    record("published_models", rows(sys.argv[1:]))
