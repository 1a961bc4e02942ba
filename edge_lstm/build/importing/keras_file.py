"""Keras `.keras` and `.h5` files, read without Keras.

The original cannot be run here, so every option that changes its result is honoured or refused.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.build.importing.blueprint import (
    MAX_FILE_BYTES,
    Blueprint,
    check_unpacked_size,
    refuse,
    regated,
)
from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_CELLS = {
    "LSTM": ("lstm", ("input", "forget", "candidate", "output")),
    "GRU": ("gru", ("update", "reset", "candidate")),
    "SimpleRNN": ("rnn", ("candidate",)),
}
_FOLDERS = {"SimpleRNN": "simple_rnn", "TimeDistributed": "time_distributed"}
_IDLE = ("InputLayer", "Dropout", "SpatialDropout1D", "GaussianNoise", "GaussianDropout")
_REQUIRED = {
    "activation": "tanh",
    "recurrent_activation": "sigmoid",
    "reset_after": True,
    "go_backwards": False,
    "time_major": False,
    "return_state": False,
}
_PLAIN = {
    "max_value": None,
    "negative_slope": 0,
    "threshold": 0,
    "axis": -1,
    "lora_rank": None,
    "quantization_config": None,
}


def read_keras(path: Path) -> Blueprint:
    h5py = optional_module("h5py", "reading Keras files")
    try:
        if zipfile.is_zipfile(path):
            check_unpacked_size(path)
            with zipfile.ZipFile(path) as archive:
                config, content = (
                    json.loads(archive.read("config.json")),
                    archive.read("model.weights.h5"),
                )
            with h5py.File(io.BytesIO(content)) as file:
                return _blueprint(config, _Weights(h5py, file, zipped=True))
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise EdgeLstmError(f"{path} holds weights but no model; save it with model.save()")
            return _blueprint(
                json.loads(file.attrs["model_config"]), _Weights(h5py, file, zipped=False)
            )
    except EdgeLstmError:
        raise
    except (
        OSError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
        zipfile.BadZipFile,
    ) as error:
        raise EdgeLstmError(f"{path} is damaged, or is not a Keras model") from error


class _Weights:
    def __init__(self, h5py: Any, file: Any, *, zipped: bool) -> None:
        self._h5py, self._file, self._zipped, self._met = h5py, file, zipped, Counter[str]()

    def _member(self, group: Any, path: str) -> Any:
        """HDF5 can point into other files, which a model has no reason to do."""
        for name in path.split("/"):
            if not isinstance(group.get(name, getlink=True), self._h5py.HardLink | None):
                raise EdgeLstmError("the Keras file links to data outside itself")
            group = group[name]
        return group

    def _array(self, group: Any, path: str) -> Array:
        dataset = self._member(group, path)
        if dataset.external or dataset.is_virtual:
            raise EdgeLstmError("the Keras file links to data outside itself")
        if dataset.nbytes > MAX_FILE_BYTES:
            raise EdgeLstmError(f"a weight is larger than {MAX_FILE_BYTES >> 20} MB, the limit")
        return np.asarray(dataset)

    def of(self, kind: str, name: str) -> list[Array]:
        if not self._zipped:
            group = self._member(self._file, f"model_weights/{name}")
            paths = (p.decode() if isinstance(p, bytes) else p for p in group.attrs["weight_names"])
            return [self._array(group, path) for path in paths]
        # The archive numbers layers by their class, whatever they were named.
        folder = _FOLDERS.get(kind, kind.lower()) + (
            f"_{self._met[kind]}" if self._met[kind] else ""
        )
        self._met[kind] += 1
        root = "layers" if "layers" in self._file else "_layer_checkpoint_dependencies"
        inner = "/cell" if kind in _CELLS else "/layer" if kind == "TimeDistributed" else ""
        group = self._member(self._file, f"{root}/{folder}{inner}/vars")
        return [self._array(group, str(number)) for number in range(len(group))]


def _strings(item: Any) -> Iterator[str]:
    if isinstance(item, str):
        yield item
    elif isinstance(item, list | dict):
        for member in item.values() if isinstance(item, dict) else item:
            yield from _strings(member)


def _chain(config: Any) -> list[Any]:
    if config["class_name"] not in ("Sequential", "Functional", "Model"):
        refuse(f"the Keras class {config['class_name']}")
    layers = list(config["config"]["layers"])
    for layer in layers:
        if not str(layer.get("module", "keras")).startswith("keras") or layer["class_name"] not in (
            *_CELLS,
            *_IDLE,
            "Dense",
            "TimeDistributed",
            "Activation",
            "ReLU",
            "Softmax",
        ):
            refuse(f"the Keras layer {layer['class_name']}")
    if config["class_name"] != "Sequential":
        names = [layer["config"]["name"] for layer in layers]
        sources = [[s for s in _strings(layer["inbound_nodes"]) if s in names] for layer in layers]
        ends = [s for s in _strings(config["config"]["output_layers"]) if s in names]
        if [*sources, ends] != [[], *([name] for name in names)]:
            refuse("a Keras model that branches")
    return layers


def _insist(kind: str, options: Any, required: dict[str, Any]) -> None:
    for option, value in required.items():
        if options.get(option, value) != value:
            refuse(f"a Keras {kind} with {option}={options[option]}")


def _blueprint(config: Any, weights: _Weights) -> Blueprint:
    blueprint, stateful = Blueprint(), False
    for layer in _chain(config):
        kind, options = layer["class_name"], layer["config"]
        if shape := options.get("batch_shape") or options.get("batch_input_shape"):
            blueprint.window = blueprint.window or shape[1]
        if kind in _CELLS:
            _insist(kind, options, _REQUIRED)
            (cell, gates), (kernel, recurrent, *bias) = (
                _CELLS[kind],
                weights.of(kind, options["name"]),
            )
            biases = dict(
                zip(
                    ("input_bias", "hidden_bias"),
                    np.atleast_2d(*bias) if bias else (),
                    strict=False,
                )
            )
            arrays = {"input_weights": kernel.T, "hidden_weights": recurrent.T, **biases}
            blueprint.add_recurrent(
                cell, {name: regated(a, gates, cell) for name, a in arrays.items()}
            )
            stateful |= bool(options.get("stateful"))
        elif kind in ("Dense", "TimeDistributed"):
            kernel, *bias = weights.of(kind, options["name"])
            if kind == "TimeDistributed":
                if options["layer"]["class_name"] != "Dense":
                    refuse(f"the Keras layer {options['layer']['class_name']}")
                options = options["layer"]["config"]
            _insist(kind, options, _PLAIN)
            blueprint.add_dense(kernel.T, bias[0] if bias else None)
            blueprint.add_activation(str(options.get("activation", "linear")))
        elif kind not in _IDLE:
            _insist(kind, options, _PLAIN)
            blueprint.add_activation(str(options.get("activation", kind.lower())))
    blueprint.window = 0 if stateful else blueprint.window
    blueprint.notes.append("read without Keras, so the original was not run beside it")
    return blueprint
