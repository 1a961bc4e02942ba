"""torch's files of weights, opened without running anything in them.

A checkpoint is a pickle, which may name any class or function. Only tensors and dictionaries are
rebuilt here. Every other name gets a stand-in that does nothing, and is never imported.
"""

from __future__ import annotations

import io
import math
import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from edge_lstm.build.importing.errors import check_size, check_unpacked_size
from edge_lstm.build.importing.readers.common import floats
from edge_lstm.optional import optional_module
from firmware_ref import EdgeLstmError
from firmware_ref.ir.graph import Array

_STORAGES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "BFloat16": "<u2", "Long": "<i8"}
_STORAGES |= {"Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_NOT_OF_THE_MODEL = re.compile(r"(train_|val_|valid_|test_)?(criterion|loss|loss_fn|metrics?)\.")


@dataclass(frozen=True)
class Checkpoint:
    weights: dict[str, Array]
    settings: Mapping[str, Any] = field(default_factory=dict)  # Lightning's hyperparameters


class _StandIn(dict[Any, Any]):
    """It takes whatever unpickling gives an object, and keeps only a dictionary's items."""

    def __new__(cls, *_: Any, **__: Any) -> _StandIn:
        return super().__new__(cls)

    def __init__(self, items: Any = (), *_: Any, **__: Any) -> None:
        if isinstance(items, list) and all(isinstance(item, list) for item in items):
            self.update(items)  # as Python 2 wrote an OrderedDict

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *_: Any) -> _StandIn:
        return _StandIn()

    def __setstate__(self, _: Any) -> None: ...

    def extend(self, _: Any) -> None: ...

    append = add = extend


@dataclass(frozen=True, slots=True, eq=False)
class _Tensor:
    """Where its numbers lie; they are read only if they turn out to be weights."""

    kind: str
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def numbers(self, storage: bytes) -> Array:
        dtype = np.dtype(_STORAGES[self.kind])
        strides = [stride * dtype.itemsize for stride in self.strides]
        array: Array = np.ndarray(self.shape, dtype, storage, self.offset * dtype.itemsize, strides)
        return (
            (array.astype(np.uint32) << 16).view(np.float32) if self.kind == "BFloat16" else array
        )


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.passed_over: list[str] = []
        self.storages: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.removesuffix("Storage") in _STORAGES:
            return name.removesuffix("Storage")
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, *layout: _Tensor(*storage, *layout[:3])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if (module, name) != ("collections", "OrderedDict"):
            self.passed_over.append(f"{module}.{name}")
        return type("StandIn", (_StandIn,), {})  # of its own, since a pickle can set attributes

    def persistent_load(self, identifier: Any) -> Any:
        if identifier[0] != "storage":  # early versions wrote a module's class this way
            return identifier[1]
        self.storages[identifier[2]] = identifier[1]
        return identifier[1], identifier[2]


def _unpickled(path: Path) -> tuple[Any, dict[str, bytes], list[str]]:
    """What the file holds, the bytes of its tensors, and the names that were passed over."""
    if zipfile.is_zipfile(path):
        check_unpacked_size(path)
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in members or any(name.startswith("models/") for name in members):
                raise EdgeLstmError(f"{path} is a torch program, which is code; export it to ONNX")
            reader = _Unpickler(io.BytesIO(archive.read(members["data.pkl"])))
            content = reader.load()
            storages = {key: archive.read(members[f"data/{key}"]) for key in reader.storages}
        return content, storages, reader.passed_over
    with io.BytesIO(path.read_bytes()) as file:  # as torch wrote them before 1.6
        if (first := (reader := _Unpickler(file)).load()) != _LEGACY_MAGIC:
            return first, {}, reader.passed_over
        for _ in ("protocol", "system"):
            _Unpickler(file).load()
        content, storages = (reader := _Unpickler(file)).load(), {}
        for key in _Unpickler(file).load():
            count = int.from_bytes(file.read(8), "little")
            storages[key] = file.read(count * np.dtype(_STORAGES[reader.storages[key]]).itemsize)
    return content, storages, reader.passed_over


def _state_dicts(item: Any, where: str, depth: int) -> Iterator[tuple[str, dict[str, _Tensor]]]:
    if not isinstance(item, dict) or not depth:
        return
    own = {str(key): value for key, value in item.items() if isinstance(value, _Tensor)}
    if any("weight" in key for key in own):
        yield where, own
    for key, member in item.items():
        yield from _state_dicts(member, str(key), depth - 1)


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        if path.suffix.lower() == ".safetensors":
            loaded = optional_module("safetensors.torch", "reading it", "safetensors").load_file(
                path
            )
            return Checkpoint({key: floats(tensor) for key, tensor in loaded.items()})
        content, storages, passed_over = _unpickled(path)
        tensors = _only_model(path, dict(_state_dicts(content, "", 4)), passed_over)
        check_size(f"{path}, as weights,", 4 * sum(math.prod(t.shape) for t in tensors.values()))
        weights = {
            key: floats(tensor.numbers(storages[tensor.key]))
            for key, tensor in tensors.items()
            if not _NOT_OF_THE_MODEL.match(key)
        }
    except EdgeLstmError:
        raise
    except Exception as error:  # each format's reader has exception classes of its own
        raise EdgeLstmError(
            f"{path} is damaged, or is no kind of model that can be imported"
        ) from error
    settings = content.get("hyper_parameters")
    return Checkpoint(weights, settings if isinstance(settings, dict) else {})


def _only_model(
    path: Path, found: dict[str, dict[str, _Tensor]], passed_over: list[str]
) -> dict[str, _Tensor]:
    if not found and passed_over:
        raise EdgeLstmError(
            f"{path} holds a {passed_over[0]} and no state dict, and loading that could run code; "
            "save it with torch.save(model.state_dict(), ...)"
        )
    recurrent = {name: own for name, own in found.items() if any("weight_hh" in k for k in own)}
    if len(found := recurrent or found) != 1:
        raise EdgeLstmError(f"{path} should hold one model, but has {list(found) or 'none'}")
    return next(iter(found.values()))
