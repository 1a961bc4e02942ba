"""The kinds of file that can be imported. Each reader is loaded only when it is needed."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_lstm.build.importing.blueprint import MAX_FILE_BYTES, Blueprint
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
        path = Path(weights if own_class and weights else file)
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise EdgeLstmError(
                f"{path} is missing, or larger than {MAX_FILE_BYTES >> 20} MB, the limit"
            )
        return cls(path, own_class, arguments, activation)

    def read(self, features: int) -> Blueprint:
        """torch users name their files freely, so any other suffix is tried as torch's."""
        return FILE_KINDS.get(self.path.suffix.lower(), _torch)(self, features)


def _onnx(source: Source, features: int) -> Blueprint:
    with needing("onnx", "importing ONNX"):
        from edge_lstm.build.importing.onnx_file import read_onnx
    return read_onnx(source.path, features)


def _keras(source: Source, features: int) -> Blueprint:
    from edge_lstm.build.importing.keras_file import read_keras

    return read_keras(source.path)


def _torch(source: Source, features: int) -> Blueprint:
    with needing("torch", "importing a torch model"):
        from edge_lstm.build.importing import state_dict, torch_module
    if source.own_class:
        module = state_dict.build_module(source.own_class, source.path, source.arguments)
        return torch_module.read_module(module, features)
    return state_dict.read_state_dict(source.path, features, source.activation)


FILE_KINDS: dict[str, Callable[[Source, int], Blueprint]] = {
    ".onnx": _onnx,
    **dict.fromkeys((".keras", ".h5", ".hdf5"), _keras),
    **dict.fromkeys((".pt", ".pth", ".ckpt", ".safetensors"), _torch),
}


def is_foreign(file: str) -> bool:
    return bool(_OWN_CLASS.fullmatch(file)) or Path(file).suffix.lower() in FILE_KINDS
