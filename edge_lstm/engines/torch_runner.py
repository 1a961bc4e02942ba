"""A step graph on torch tensors of (streams, rows, size): op by op, or as one Triton kernel."""

from __future__ import annotations

import importlib.util
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edge_lstm_export.triton.kernel import STREAMS_PER_PROGRAM, TritonSource
from firmware_ref.ir import arithmetic, ops
from firmware_ref.ir.graph import Array, Graph, Value

ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "equal": torch.eq,
    "select": torch.where,
    "below": lambda x, limit: x.abs() < limit,
    "concat": lambda *parts: torch.cat(parts, -1),
}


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
            v: self._kernel(v) for v in graph.values if v.op not in ("readings", "state")
        }
        self._state = [self._zeros(state.before) for state in graph.states]

    def _zeros(self, value: Value) -> Tensor:
        dtype = torch.int32 if self.graph.is_integer(value) else torch.float32
        return torch.zeros(self.count, value.rows, value.size, dtype=dtype, device=self.device)

    def state(self) -> list[Tensor]:
        return self._state

    def run(self, readings: Tensor) -> Tensor:
        graph, results = self.graph, self._results(readings)
        for time in range(readings.shape[1]):
            known = dict(zip((s.before for s in graph.states), self._state, strict=True))
            known[graph.readings] = readings[:, time, None]
            for value, compute in self._kernels.items():
                known[value] = compute(*(known[source] for source in value.inputs))
            results[:, time] = known[graph.result][:, 0]
            self._state = [known[state.after].clone() for state in graph.states]
        return results

    def _kernel(self, value: Value) -> Callable[..., Tensor]:
        graph, integer = self.graph, self.graph.is_integer(value)
        arrays = {name: self.tensor(array) for name, array in value.arrays.items()}
        match value.op:
            case "constant":
                constant = (arrays["values"].int() if integer else arrays["values"]).expand(
                    self.count, 1, -1
                )
                return lambda: constant
            case "slice":
                return lambda x: x[..., value.start : value.start + value.size]
            case "take":
                return lambda x: x[..., arrays["indices"]]
            case "spread":
                return lambda x: x.expand(-1, -1, value.size)
            case "oldest":
                return lambda x: x[:, :1]
            case "retire":
                return lambda x: torch.cat([x[:, 1:], torch.zeros_like(x[:, :1])], 1)
            case "step":
                return lambda x: (x > 0).to(x.dtype) * (ops.step_height(value) if integer else 1)
            case "quantize":
                factor, ends = (
                    self.tensor(arithmetic.conversion_factor(graph, value)),
                    arithmetic.clamp_range(graph, value),
                )
                return lambda x: (
                    (x * factor).clamp(*ends).round().int()
                    if integer
                    else (x * factor).clamp(*ends)
                )
            case "dequantize":
                factor = self.tensor(arithmetic.conversion_factor(graph, value))
                return lambda x: x.float() * factor
            case "dense" if not integer:
                return lambda x: torch.nn.functional.linear(x, arrays["weights"], arrays["bias"])
        return self._integer_kernel(value, arrays) if integer else ELEMENTWISE[value.op]

    def _integer_kernel(self, value: Value, arrays: dict[str, Tensor]) -> Callable[..., Tensor]:
        exact = ELEMENTWISE.get(value.op)
        if value.op in ("sigmoid", "tanh"):
            table = self.tensor(arithmetic.kernel(self.graph, value)(np.arange(1 << 16)))
            return lambda x: table[x]
        if value.op == "mul":
            shift = ops.mul_shift(value)

            def exact(a: Tensor, b: Tensor) -> Tensor:
                return (a * b + (a * b).sign() + (1 << (shift - 1))) >> shift

        if value.op == "dense":
            weights, shifts = arrays["weights"].double().T, arrays["shift"].int()

            def exact(
                x: Tensor,
            ) -> Tensor:  # CUDA has no int32 product; doubles hold these sums exactly
                total = (x.double() @ weights).int() + arrays["bias"]
                return (total * arrays["multiplier"] + (1 << (shifts - 1))) >> shifts

        assert exact is not None
        return lambda *inputs: exact(*inputs).clamp(value.format.lowest, value.format.highest)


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
