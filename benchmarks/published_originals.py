"""Each published model in a runtime that is not ours.

Each function takes the file and (windows, time, inputs). Older TensorFlows need Pythons of their
own, named by EDGE_LSTM_KERAS_2_1 and EDGE_LSTM_TENSORFLOW_2_14.
"""

from __future__ import annotations

import importlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import old_tensorflow
from edge_lstm.engines.onnx import onnx_session
from edge_lstm.engines.tflite import tflite_runtime
from firmware_ref.ir.graph import Array

os.environ.setdefault("KERAS_BACKEND", "torch")


def _in_another_python(variable: str, path: Path, windows: Array) -> Array | None:
    if not (python := os.environ.get(variable)):
        return None
    with tempfile.TemporaryDirectory() as folder:
        np.save(given := Path(folder, "windows.npy"), windows)
        command: list[Any] = [
            python,
            old_tensorflow.__file__,
            path,
            given,
            answers := Path(folder, "answers.npy"),
        ]
        subprocess.run(
            command,
            check=True,
            capture_output=True,
            env=os.environ | {"KERAS_BACKEND": "tensorflow", "PYTHONPATH": ""},
        )
        return np.asarray(np.load(answers))


def keras_2_1(path: Path, windows: Array) -> Array | None:
    return _in_another_python("EDGE_LSTM_KERAS_2_1", path, windows)


def tensorflow_2_14(path: Path, windows: Array) -> Array | None:
    return _in_another_python("EDGE_LSTM_TENSORFLOW_2_14", path, windows)


def keras_3(path: Path, windows: Array) -> Array:
    """Keras 3.5 wrote a name for an initializer that later ones refuse."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(path, Path(folder, path.name))
        if path.suffix == ".h5":
            with importlib.import_module("h5py").File(copy, "r+") as file:
                config = file.attrs["model_config"]
                file.attrs["model_config"] = config.replace("OrthogonalInitializer", "Orthogonal")
        return np.asarray(old_tensorflow.keras_answers(str(copy), windows))


def litert(path: Path, windows: Array) -> Array:
    return np.asarray(
        old_tensorflow.tflite_answers(tflite_runtime().Interpreter(str(path)), windows)
    )


def onnx_runtime(path: Path, windows: Array) -> Array:
    session = onnx_session(path.read_bytes())
    readings, *carried = session.get_inputs()
    if not carried:
        return np.array([session.run(None, {readings.name: window[None]})[0] for window in windows])
    state, answers = np.zeros(carried[0].shape, np.float32), []
    for row in windows[0]:
        answer, state = session.run(None, {readings.name: row[None, None], carried[0].name: state})
        answers.append(answer)
    return np.array(answers)


def keras_from_json(path: Path, windows: Array) -> Array:
    """RTNeural's files are written from Keras models."""
    keras, described = importlib.import_module("keras"), json.loads(path.read_text())["layers"]
    cell, head = (layer["shape"][-1] for layer in described)
    layers = keras.layers.GRU(cell, return_sequences=True), keras.layers.Dense(head)
    model = keras.Sequential([keras.Input(windows.shape[1:]), *layers])
    model.set_weights([np.array(array) for layer in described for array in layer["weights"]])
    return np.asarray(model.predict(windows, verbose=0))


def _weights(path: Path) -> dict[str, Tensor]:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(type("Inert", (), {}), name) for name in names]):
        loaded = torch.load(path, map_location="cpu", weights_only=True)
    return dict(loaded.get("state_dict", loaded))


@torch.no_grad()
def torch_layers(path: Path, windows: Array) -> Array:
    """A stack of cells and a head on its last step, as index.csv describes each file."""
    weights = {name.partition(".")[2]: tensor.float() for name, tensor in _weights(path).items()}
    matrix, bias, (rows, hidden) = (
        weights.pop("weight"),
        weights.pop("bias"),
        weights["weight_hh_l0"].shape,
    )
    kind: Any = nn.LSTM if rows == 4 * hidden else nn.GRU
    stack = kind(windows.shape[-1], hidden, len(weights) // 4, batch_first=True)
    stack.load_state_dict(weights)
    last = stack(torch.tensor(windows))[0][:, -1]
    return np.asarray((last.relu() if "relu" in path.name else last) @ matrix.T + bias)


class Wind(nn.Module):
    """The class of wind_bidirectional.pt, as index.csv describes it."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(31, 128, batch_first=True, bidirectional=True)
        self.norm = nn.LayerNorm(256)
        self.head = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Dropout(), nn.Linear(256, 1))

    def forward(self, x: Tensor) -> Any:
        return self.head(self.norm(self.lstm(x)[0][:, -1]))


@torch.no_grad()
def torch_class(path: Path, windows: Array) -> Array:
    (module := Wind().eval()).load_state_dict(_weights(path))
    return np.asarray(module(torch.tensor(windows)))
