"""The kinds of file that can be imported. Each reader is loaded only when it is needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from edge_lstm.build.importing.errors import check_size
from edge_lstm.build.importing.original import Original
from edge_lstm.optional import needing
from firmware_ref import EdgeLstmError
from firmware_ref.files import PathLike

_OWN_CLASS = re.compile(r".+\.py:\w+")


@dataclass(frozen=True)
class Source:
    """A model's file, and what the user said about it."""

    path: Path
    own_class: str | None = None  # "model.py:Class", whose weights are in `path`
    arguments: Mapping[str, Any] = field(default_factory=dict)  # for that class
    activation: str | None = None  # between a state dict's dense layers

    @classmethod
    def of(
        cls,
        file: PathLike,
        weights: PathLike | None,
        arguments: Mapping[str, Any],
        activation: str | None,
    ) -> Source:
        own_class = str(file) if _OWN_CLASS.fullmatch(str(file)) else None
        if own_class and weights is None:
            raise EdgeLstmError(f"{file} needs its trained weights: give --weights")
        if not own_class and (weights or arguments):
            raise EdgeLstmError("--weights and --args go with model.py:Class, not with a file")
        if not (path := Path(weights or file)).is_file():
            raise EdgeLstmError(
                f"{path} is {'a folder, not a model file' if path.is_dir() else 'missing'}"
            )
        check_size(path, path.stat().st_size)
        source = cls(path, own_class, arguments, activation)
        if activation and (own_class or source._reader not in (_torch, _json)):
            raise EdgeLstmError("--activation is for a state dict; this model says what it does")
        return source

    @property
    def _reader(self) -> _Reader:
        """By its suffix, or else by how it starts. torch users name their files freely."""
        with self.path.open("rb") as file:
            start = file.read(8)
        by_content = (
            _keras if start.startswith(b"\x89HDF") else _tflite if start[4:] == b"TFL3" else None
        )
        return by_content or FILE_KINDS.get(self.path.suffix.lower(), _torch)

    def read(self, features: int, window: int | None) -> Original:
        return self._reader(self, features, window)


def _onnx(source: Source, features: int, window: int | None) -> Original:
    with needing("onnx", "importing ONNX"):
        from edge_lstm.build.importing.readers.onnx_file import read_onnx
    return read_onnx(source.path, features, window)


def _keras(source: Source, features: int, window: int | None) -> Original:
    from edge_lstm.build.importing.readers.keras_file import read_keras

    return read_keras(source.path, features, window)


def _tflite(source: Source, features: int, window: int | None) -> Original:
    from edge_lstm.build.importing.readers.tflite_file import read_tflite

    return read_tflite(source.path, features, window)


def _json(source: Source, features: int, window: int | None) -> Original:
    from edge_lstm.build.importing.readers.json_file import read_json

    return read_json(source.path, features, source.activation)


def _torch(source: Source, features: int, window: int | None) -> Original:
    from edge_lstm.build.importing.readers.checkpoint import load_checkpoint
    from edge_lstm.build.importing.readers.state_dict import read_state_dict

    checkpoint = load_checkpoint(source.path)
    if not source.own_class:
        return read_state_dict(checkpoint, features, source.activation)
    with needing("torch", "importing a torch model"):
        from edge_lstm.build.importing.readers.torch_module import build_module, read_module
    module = build_module(source.own_class, checkpoint.weights, source.arguments)
    return read_module(module, features, window)


_Reader: TypeAlias = Callable[[Source, int, int | None], Original]
FILE_KINDS: dict[str, _Reader] = {
    ".onnx": _onnx,
    ".tflite": _tflite,
    **dict.fromkeys((".json", ".nam", ".aidax"), _json),
    **dict.fromkeys((".keras", ".h5", ".hdf5"), _keras),
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".safetensors"), _torch),
}


def is_foreign(file: str) -> bool:
    return bool(_OWN_CLASS.fullmatch(file)) or Path(file).suffix.lower() in FILE_KINDS
