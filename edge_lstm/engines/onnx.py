"""The exported ONNX file, run by ONNX Runtime."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from edge_lstm.optional import needing, optional_module
from firmware_ref import Stream
from firmware_ref.ir.graph import Array, Graph


def onnx_bytes(graph: Graph, description: str = "") -> bytes:
    with needing("onnx", "writing ONNX"):
        from edge_lstm_export.onnx.graph import write_onnx
    return write_onnx(graph, description)


def onnx_runtime(module: str = "onnxruntime") -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports each model to Microsoft
    return optional_module(module, "running ONNX", "onnxruntime")


def onnx_session(content: bytes, threads: int = 1) -> Any:
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors come as exceptions
    return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class OnnxStream(Stream):
    engine = "onnx"
    _state: list[Array]

    def __init__(self, graph: Graph, content: bytes | None = None) -> None:
        self._session = onnx_session(content or onnx_bytes(graph))
        self._inputs = [port.name for port in self._session.get_inputs()]
        self._outputs = [port.name for port in self._session.get_outputs()]
        super().__init__(graph)

    def _advance(self, readings: Array) -> Array:
        results = np.empty((len(readings), self.graph.result.size), np.float32)
        for time, row in enumerate(readings[:, None]):
            feed = dict(zip(self._inputs, (row, *self._state), strict=True))
            results[time], *self._state = self._session.run(self._outputs, feed)
        return results

    def _read_state(self) -> list[Array]:
        return self._state

    def _write_state(self, state: list[Array]) -> None:
        self._state = [np.atleast_2d(array) for array in state]
