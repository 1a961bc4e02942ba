"""A model: its two graphs, the network that they came from, and the names of the columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from firmware_ref import heads
from firmware_ref.cadence import Cadence
from firmware_ref.errors import EdgeLstmError
from firmware_ref.files import PathLike, archive_bytes, reading_archive, write_atomically
from firmware_ref.ir import ops
from firmware_ref.ir.graph import Array, Graph, Signature
from firmware_ref.ir.record import from_record, to_record
from firmware_ref.model_file import packed, unpacked
from firmware_ref.network import Network
from firmware_ref.stream import NumpyStream, Stream
from firmware_ref.training_record import TrainingRecord

PRECISIONS = ("int8", "float32")


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """The graphs alone decide the answers, so no change to a layer or a head alters a model."""

    inputs: tuple[str, ...]
    network: Network
    integer_graph: Graph
    float_graph: Graph
    training: TrainingRecord
    name: str = "model"  # the stem of the file that it was loaded from

    @property
    def task(self) -> str:
        return self.network.output.task

    @property
    def outputs(self) -> tuple[str, ...]:
        """A label for each value that a step returns."""
        return self.network.output.output_labels(self.inputs)

    @property
    def cadence(self) -> Cadence:
        return Cadence(**self.training.cadence)

    def graph(self, precision: str = "int8") -> Graph:
        if precision not in PRECISIONS:
            choices = " or ".join(PRECISIONS)
            raise EdgeLstmError(f"no precision is called {precision!r}; choose {choices}")
        return self._graphs[precision]

    @cached_property
    def _graphs(self) -> dict[str, Graph]:
        signature = Signature(
            inputs=self.inputs,
            outputs=self.outputs,
            model_id=self.integer_graph.digest,
            known=tuple(self.inputs[position] for position in self.network.output.known_inputs),
            cadence=self.cadence,
            markers=self.network.scaling.markers,
            warm_up=self.training.warm_up,
            untimed_warm_up=max(self.training.untimed_warm_up or 0, self.training.warm_up),
            episode=self.network.output.episode_outputs,
        )
        graphs = self.integer_graph, self.float_graph
        return {graph.precision: replace(graph, signature=signature) for graph in graphs}

    def stream(self, *, precision: str = "int8") -> Stream:
        return NumpyStream(self.graph(precision))

    def noting(self, **findings: Any) -> Self:
        """A copy with these fields of the training record changed."""
        return replace(self, training=replace(self.training, **findings))

    def save(self, path: PathLike) -> None:
        write_atomically({Path(path): self.to_bytes()})

    def to_bytes(self) -> bytes:
        arrays: dict[str, Array] = {}
        header = {
            "inputs": self.inputs,
            "network": self.network,
            "integer_graph": to_record(self.integer_graph),
            "float_graph": to_record(self.float_graph),
            "training": self.training,
        }
        return archive_bytes("model", packed(header, arrays), arrays)

    @classmethod
    def load(cls, path: PathLike, content: bytes | None = None) -> Self:
        """With `content`, `path` only names the model."""
        heads.import_all()
        with reading_archive(path, "model", content) as (header, arrays):
            stored = unpacked(header, arrays)
            if stored["version"] == 1:  # it has no float graph; tests/stored pins what this gives
                stored["float_graph"] = to_record(stored["network"].trace().graph)
                stored["training"]["count_unit"] = "s"  # so its period counts minutes as seconds
            model = cls(
                inputs=tuple(map(str, stored["inputs"])),
                network=stored["network"],
                integer_graph=from_record(stored["integer_graph"], integer=True),
                float_graph=from_record(stored["float_graph"], integer=False),
                training=TrainingRecord(**stored["training"]),
                name=Path(path).stem,
            )
            for graph in model._graphs.values():
                sizes = graph.readings.size, graph.result.size
                wanted = len(model.inputs), len(model.outputs)
                ops.require(sizes == wanted, "the columns do not fit the graph")
            return model

    def __reduce__(self) -> tuple[Any, ...]:
        return self.load, (f"{self.name}.elstm", self.to_bytes())

    def __repr__(self) -> str:
        layers = ", ".join(map(str, self.network.layers))
        return f"<edge-lstm {self.task} model of {list(self.inputs)}: {layers}>"


AnyModel = TypeVar("AnyModel", bound=Model)
