"""The exported TFLite file, run by LiteRT or by the older tflite-runtime."""

from __future__ import annotations

from typing import Any

import numpy as np

from edge_lstm.optional import optional_module
from edge_lstm_export.c.toolchain import MissingToolError
from edge_lstm_export.tflite.graph import write_tflite
from firmware_ref import Stream
from firmware_ref.ir.graph import Array, Graph


def tflite_runtime() -> Any:
    def load(package: str) -> Any:
        return optional_module(f"{package}.interpreter", "running TFLite", "ai-edge-litert")

    try:
        return load("ai_edge_litert")
    except MissingToolError as preferred:
        try:
            return load("tflite_runtime")
        except MissingToolError:
            raise preferred from None


class TfliteStream(Stream):
    engine = "tflite"
    _state: list[Array]

    def __init__(self, graph: Graph, content: bytes | None = None) -> None:
        runtime = tflite_runtime()
        # XNNPACK takes none of the integer core, and announces itself on stderr.
        resolver = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._interpreter = runtime.Interpreter(
            model_content=content or write_tflite(graph),
            num_threads=1,
            experimental_op_resolver_type=resolver,
        )
        self._interpreter.allocate_tensors()
        self._inputs = [port["index"] for port in self._interpreter.get_input_details()]
        self._outputs = [port["index"] for port in self._interpreter.get_output_details()]
        super().__init__(graph)

    def _advance(self, readings: Array) -> Array:
        results = np.empty((len(readings), self.graph.result.size), np.float32)
        interpreter = self._interpreter
        for time, row in enumerate(readings[:, None]):
            for index, array in zip(self._inputs, (row, *self._state), strict=True):
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            results[time], *self._state = map(interpreter.get_tensor, self._outputs)
        return results

    def _read_state(self) -> list[Array]:
        return self._state

    def _write_state(self, state: list[Array]) -> None:
        self._state = [np.atleast_2d(array) for array in state]
