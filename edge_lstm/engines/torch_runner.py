"""A step graph on torch tensors of (streams, rows, size): op by op, or as one Triton kernel."""

from __future__ import annotations

import importlib.util
import os
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edge_lstm.engines.torch_ops import torch_kernel
from edge_lstm_export.triton.kernel import STREAMS_PER_PROGRAM, TritonSource
from firmware_ref.ir.graph import Array, Graph, Value
from firmware_ref.ir.op import Op


class Runner(ABC):
    def __init__(self, graph: Graph, count: int) -> None:
        self.graph, self.count = graph, count
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.device)

    def _results(self, readings: Tensor) -> Tensor:
        return readings.new_empty(*readings.shape[:2], self.graph.result.size)

    @abstractmethod
    def run(self, readings: Tensor) -> Tensor:
        """float32 (streams, time, inputs) to (streams, time, outputs), both on `device`."""

    @abstractmethod
    def state(self) -> list[Tensor]:
        """Writing to these changes the streams."""


class EagerRunner(Runner):
    def __init__(self, graph: Graph, count: int) -> None:
        super().__init__(graph, count)
        self._kernels = {
            value: torch_kernel(graph, value, self._arrays(value))
            for value in graph.values
            if value.inputs
        }
        self._constants = {
            value: self._zeros(value) + self.tensor(value.arrays["values"])
            for value in graph.values
            if value.op == Op.CONSTANT
        }
        self._state = [self._zeros(state.before) for state in graph.states]

    def _arrays(self, value: Value) -> dict[str, Tensor]:
        return {name: self.tensor(array) for name, array in value.arrays.items()}

    def _zeros(self, value: Value) -> Tensor:
        dtype = torch.int32 if self.graph.is_integer(value) else torch.float32
        return torch.zeros(self.count, value.rows, value.size, dtype=dtype, device=self.device)

    def state(self) -> list[Tensor]:
        return self._state

    def run(self, readings: Tensor) -> Tensor:
        graph, results = self.graph, self._results(readings)
        for time in range(readings.shape[1]):
            known = dict(zip((s.before for s in graph.states), self._state, strict=True))
            known |= {graph.readings: readings[:, time, None], **self._constants}
            for value, compute in self._kernels.items():
                known[value] = compute(*(known[source] for source in value.inputs))
            results[:, time] = known[graph.result][:, 0]
            self._state = [known[state.after].clone() for state in graph.states]
        return results


class FusedRunner(Runner):
    def __init__(self, graph: Graph, count: int) -> None:
        super().__init__(graph, count)
        self.source = source = TritonSource(graph)
        self._folder = tempfile.TemporaryDirectory()  # Triton reads a kernel's text from its file
        path = Path(self._folder.name) / "kernel.py"
        path.write_text(source.text)
        spec = importlib.util.spec_from_file_location(f"edge_lstm_kernel_{graph.digest}", path)
        assert spec is not None and spec.loader is not None
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        self.kernel: Any = module.replay
        self._programs = -(-count // STREAMS_PER_PROGRAM)
        rows = self._programs * STREAMS_PER_PROGRAM
        self._memory = {
            kind: self.tensor(np.zeros((rows, width), kind))
            for kind, width in source.widths.items()
        }
        self._tables = [self.tensor(np.concatenate(parts)) for parts in source.tables.values()]

    def state(self) -> list[Tensor]:
        views = []
        for value in (state.before for state in self.graph.states):
            kind, start, stride = self.source.places[value]
            block = self._memory[kind][: self.count, start : start + value.rows * stride]
            views.append(block.unflatten(1, (value.rows, stride))[..., : value.size])
        return views

    def run(self, readings: Tensor) -> Tensor:
        results = self._results(readings)
        arguments = readings.contiguous(), results, *self._memory.values(), *self._tables
        self.kernel[(self._programs,)](
            *arguments, self.count, readings.shape[1], enable_fp_fusion=False, num_stages=1
        )
        return results


def open_runner(graph: Graph, count: int) -> Runner:
    can_fuse = torch.cuda.is_available() or os.environ.get("TRITON_INTERPRET") == "1"
    fused = graph.integer and can_fuse and importlib.util.find_spec("triton")
    return FusedRunner(graph, count) if fused else EagerRunner(graph, count)
