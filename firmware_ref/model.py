"""The model file: float parameters, the integer graph, and the names of the columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from firmware_ref.errors import EdgeLstmError
from firmware_ref.files import PathLike, archive_bytes, reading_archive, write_atomically
from firmware_ref.heads.classifier import Classifier
from firmware_ref.heads.detector import Detector
from firmware_ref.heads.forecast import Forecast, Readout
from firmware_ref.ir import ops, record
from firmware_ref.ir.graph import Array, Graph, Signature
from firmware_ref.layers import Dense, Recurrent
from firmware_ref.network import Network
from firmware_ref.scaling import Scaling
from firmware_ref.stream import NumpyStream, Stream

PRECISIONS = ("int8", "float32")
_PARTS = {
    part.__name__: part
    for part in (Network, Scaling, Recurrent, Dense, Forecast, Readout, Detector, Classifier)
}


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    inputs: tuple[str, ...]
    network: Network
    integer_graph: Graph
    training: Mapping[str, Any]  # how the model was made; no step depends on it
    name: str = "model"  # the stem of the file that it was loaded from

    @property
    def task(self) -> str:
        return self.network.task

    @property
    def outputs(self) -> tuple[str, ...]:
        """A label for each value that a step returns."""
        return self.network.output_labels(self.inputs)

    def graph(self, precision: str = "int8") -> Graph:
        if precision not in PRECISIONS:
            choices = " or ".join(PRECISIONS)
            raise EdgeLstmError(f"no precision is called {precision!r}; choose {choices}")
        return self._graphs[precision]

    @cached_property
    def _graphs(self) -> dict[str, Graph]:
        signature = Signature(self.inputs, self.outputs, self.integer_graph.digest)
        graphs = self.integer_graph, self.network.trace().graph
        return {graph.precision: replace(graph, signature=signature) for graph in graphs}

    def stream(self, *, precision: str = "int8") -> Stream:
        return NumpyStream(self.graph(precision))

    def save(self, path: PathLike) -> None:
        write_atomically({Path(path): self.to_bytes()})

    def to_bytes(self) -> bytes:
        arrays: dict[str, Array] = {}
        header = {
            "inputs": self.inputs,
            "network": _packed(self.network, arrays),
            "integer_graph": _packed(record.to_record(self.integer_graph), arrays),
            "training": _packed(dict(self.training), arrays),
        }
        return archive_bytes("model", header, arrays)

    @classmethod
    def load(cls, path: PathLike, content: bytes | None = None) -> Self:
        """With `content`, `path` only names the model."""
        with reading_archive(path, "model", content) as (header, arrays):
            integer = record.from_record(_unpacked(header["integer_graph"], arrays))
            network = _unpacked(header["network"], arrays)
            training = _unpacked(header["training"], arrays)
            model = cls(
                tuple(map(str, header["inputs"])), network, integer, training, Path(path).stem
            )
            for graph in model._graphs.values():
                sizes = graph.readings.size, graph.result.size
                wanted = len(model.inputs), len(model.outputs)
                ops.require(sizes == wanted, "the columns do not fit the graph")
            floats = (a for v in model.graph("float32").values for a in v.arrays.values())
            ops.require(all(a.dtype in ("f4", "i4") for a in floats), "a weight is not float32")
            return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self.load, (f"{self.name}.elstm", self.to_bytes())

    def __repr__(self) -> str:
        layers = ", ".join(map(str, self.network.layers))
        return f"<edge-lstm {self.task} model of {list(self.inputs)}: {layers}>"


def _packed(item: Any, arrays: dict[str, Array]) -> Any:
    """`item` as JSON, with its arrays moved out into `arrays`."""
    if isinstance(item, np.ndarray):
        name = f"array{len(arrays)}"
        arrays[name] = np.ascontiguousarray(item)
        return {"$array": name}
    if is_dataclass(item):
        members = {field.name: getattr(item, field.name) for field in fields(item)}
        return {"$part": type(item).__name__, **_packed(members, arrays)}
    if isinstance(item, dict):
        return {key: _packed(member, arrays) for key, member in item.items()}
    if isinstance(item, list | tuple):
        return [_packed(member, arrays) for member in item]
    return item


def _unpacked(item: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(item, list):
        return tuple(_unpacked(member, arrays) for member in item)
    if not isinstance(item, dict):
        return item
    if "$array" in item:
        return arrays[item["$array"]]
    members = {key: _unpacked(member, arrays) for key, member in item.items() if key != "$part"}
    return _PARTS[item["$part"]](**members) if "$part" in item else members
