"""Keras `.keras` and `.h5` files, read without Keras: their weights, and their graph of layers."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edge_lstm.build.importing.errors import (
    check_size,
    check_unpacked_size,
    first_line,
    unreadable,
)
from edge_lstm.build.importing.original import Original
from edge_lstm.build.importing.readers.graph_file import Program, fed
from edge_lstm.build.importing.readers.keras_layers import MODELS, Findings, KerasLayer, Weights
from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_OUTSIDE = "the Keras file links to data outside itself"


def _arrays(h5py: Any, file: Any) -> dict[str, Array]:
    """By path. On Windows, some versions join the parts of one with backslashes."""
    members: dict[str, Any] = {"": file}
    file.visititems(members.__setitem__)
    for group in (member for member in members.values() if isinstance(member, h5py.Group)):
        if not all(isinstance(group.get(name, getlink=True), h5py.HardLink) for name in group):
            raise EdgeLstmError(_OUTSIDE)
    datasets = {
        name.replace("\\", "/"): member
        for name, member in members.items()
        if isinstance(member, h5py.Dataset) and not name.startswith("optimizer")
    }
    if any(dataset.external or dataset.is_virtual for dataset in datasets.values()):
        raise EdgeLstmError(_OUTSIDE)
    check_size("the file's weights", sum(dataset.nbytes for dataset in datasets.values()))
    return {name: np.asarray(dataset) for name, dataset in datasets.items()}


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class _Archived(Weights):
    """A `.keras` archive has a folder for each layer, named for its class and numbered."""

    def __init__(self, arrays: dict[str, Array], folder: str = "") -> None:
        self._arrays, self._folder = arrays, folder

    def of_layer(self, kind: str, name: str, earlier: int) -> Weights:
        words = re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", kind))
        return self.part(f"layers/{words.lower()}{f'_{earlier}' if earlier else ''}")

    def part(self, attribute: str) -> Weights:
        return _Archived(self._arrays, f"{self._folder}{attribute}/")

    def own(self) -> list[Array]:
        paths = (path for path in self._arrays if path.startswith(f"{self._folder}vars/"))
        return [self._arrays[path] for path in sorted(paths)]


class _Listed(Weights):
    """An `.h5` file lists the weights of each of the model's own layers, by name and in order."""

    def __init__(self, named: list[tuple[str, Array]], depth: int = 0) -> None:
        self._named, self._depth = named, depth

    def of_layer(self, kind: str, name: str, earlier: int) -> Weights:
        def holds(path: str) -> bool:
            return (
                f"/{name}/" in path[path.index("/") :]
                if self._depth
                else path.startswith(f"{name}/")
            )

        return _Listed([pair for pair in self._named if holds(pair[0])], self._depth + 1)

    def part(self, attribute: str) -> Weights:
        for group in (
            ("forward_layer", "backward_layer"),
            ("query_dense", "key_dense", "value_dense", "output_dense"),
        ):
            if attribute in group:
                count = len(self._named) // len(group)
                return _Listed(self._named[group.index(attribute) * count :][:count], self._depth)
        return self

    def own(self) -> list[Array]:
        return [array for _, array in self._named]


def _opened(path: Path) -> tuple[Any, str, Weights]:
    """The model's configuration, the version of Keras that wrote it, and its weights."""
    h5py = optional_module("h5py", "reading Keras files")
    if zipfile.is_zipfile(path):
        check_unpacked_size(path)
        with zipfile.ZipFile(path) as archive:
            config, facts = (json.loads(archive.read(f"{n}.json")) for n in ("config", "metadata"))
            with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
                arrays = {
                    re.sub(
                        r"/_(?=\w+_dense/)",
                        "/",
                        name.replace("_layer_checkpoint_dependencies", "layers"),
                    ): array
                    for name, array in _arrays(h5py, file).items()
                }
        return config, facts.get("keras_version", "3"), _Archived(arrays)
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise EdgeLstmError(f"{path} holds weights but no model; save it with model.save()")
        arrays = _arrays(h5py, file)
        names = [
            f"{layer}/{_text(name)}".replace("\\", "/")
            for layer, group in file["model_weights"].items()
            for name in group.attrs.get("weight_names", ())
        ]
        named = [(name, arrays[f"model_weights/{name}"]) for name in names]
        version = _text(file.attrs.get("keras_version", "2.0"))
        return json.loads(file.attrs["model_config"]), version, _Listed(named)


def _layers_of(config: Any) -> list[Any]:
    """Before Keras 2.2.3, a Sequential model's configuration was just the list."""
    return list(config if isinstance(config, list) else config["layers"])


def _stated_shape(layer: Any) -> tuple[int | None, ...] | None:
    options = layer["config"]
    if layer["class_name"] in MODELS:
        return _stated_shape(_layers_of(options)[0])
    shape = options.get("batch_shape") or options.get("batch_input_shape")
    return tuple(shape) if shape else None


def _references(item: Any) -> list[Sequence[Any]]:
    """The tensors that a model lists as its inputs or outputs, however they are nested."""
    if isinstance(item, list) and item and isinstance(item[0], str):
        return [item]
    members = item.values() if isinstance(item, dict) else item
    return [reference for member in members for reference in _references(member)]


class _Call:
    """One call of a model, which may be a layer of another."""

    def __init__(self, model: KerasLayer, inputs: Sequence[Any]) -> None:
        self._config, met, self._layers = model.config, Counter[str](), dict[str, KerasLayer]()
        for layer in _layers_of(model.config):
            kind, name = layer["class_name"], layer["config"]["name"]
            weights = model.weights.of_layer(kind, name, met[kind])
            self._layers[name] = replace(model, description=layer, weights=weights)
            met[kind] += 1
        self._inputs, self._results = inputs, dict[tuple[str, int], Any]()

    def outputs(self) -> list[Any]:
        if "input_layers" not in self._config:
            (x,) = self._inputs
            for layer in self._layers.values():
                x = layer(x)
            return [x]
        for (name, *_), x in zip(
            _references(self._config["input_layers"]), self._inputs, strict=True
        ):
            self._results[name, 0] = x
        return [
            self._tensor(*reference) for reference in _references(self._config["output_layers"])
        ]

    def _tensor(self, name: str, call: int, position: int, *_: Any) -> Any:
        layer = self._layers[name]
        calls = layer.description["inbound_nodes"]
        if len(calls) > 1 and layer.kind in MODELS:
            unreadable("a Keras model that is called twice inside another")
        call = call if len(calls) > 1 else 0  # a nested model's calls are counted from 1
        if (name, call) not in self._results:
            node = calls[call]
            if isinstance(node, dict):  # Keras 3
                arguments, keywords = self._resolved(node["args"]), self._resolved(node["kwargs"])
            else:
                references = _references(node)
                tensors = [self._tensor(*reference) for reference in references]
                arguments = [tensors if tensors[1:] else tensors[0]]
                keywords = self._resolved(references[0][3] if references[0][3:] else {})
            self._results[name, call] = layer(*arguments, **keywords)
        result = self._results[name, call]
        return result[position] if isinstance(result, list) else result

    def _resolved(self, item: Any) -> Any:
        if isinstance(item, list):
            is_reference = len(item) >= 3 and isinstance(item[0], str) and item[0] in self._layers
            return self._tensor(*item) if is_reference else list(map(self._resolved, item))
        if not isinstance(item, dict):
            return item
        match item.get("class_name"):
            case "__keras_tensor__":
                return self._tensor(*item["config"]["keras_history"])
            case "__tuple__":
                return tuple(self._resolved(item["config"]["value"]))
            case "__slice__":
                return slice(*map(item["config"].get, ("start", "stop", "step")))
            case "__ellipsis__":
                return ...
        return {key: self._resolved(member) for key, member in item.items()}


class _Keras(Program):
    def __init__(self, description: Any, version: str, weights: Weights) -> None:
        if description["class_name"] not in MODELS:
            unreadable(
                f"the Keras class {description['class_name']}, whose code is not in the file"
            )
        numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if numbers < (2,):
            unreadable(f"a file of Keras {version}", "load it in Keras 2 and save it again")
        self.findings = Findings(numbers, lambda model, inputs: _Call(model, inputs).outputs())
        self._model = KerasLayer(description, weights, self.findings)
        config = description["config"]
        layers = {layer["config"]["name"]: layer for layer in _layers_of(config)}
        if "input_layers" in config:
            shapes = [
                _stated_shape(layers[name]) for name, *_ in _references(config["input_layers"])
            ]
        else:
            built = description.get("build_config", {}).get("input_shape")
            built = built or (config.get("build_input_shape") if isinstance(config, dict) else None)
            shapes = [_stated_shape(description) or built]
        self.inputs = [(1, *(shape or (None, None, None))[1:]) for shape in shapes]

    def interpret(self, feeds: Sequence[Any]) -> list[Any]:
        return _Call(self._model, feeds).outputs()


def read_keras(path: Path, features: int, window: int | None) -> Original:
    try:
        opened = _opened(path)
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
    try:
        program = _Keras(*opened)
        original = fed(program, features, window, batch_first=True)
    except EdgeLstmError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        unreadable(
            f"{path}, which Keras {opened[1]} laid out in an unknown way ({first_line(error)})"
        )
    findings = program.findings
    original.repeats_its_state, original.padding = findings.repeats, findings.padding
    if findings.stateful:
        original.window = 0
    original.notes = ("read without Keras, so the original was not run beside it",)
    return original
