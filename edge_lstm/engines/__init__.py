"""Engines: ways to run a step graph behind one interface. In int8 they give the same bytes."""

from __future__ import annotations

import importlib
import logging
from collections import Counter

from firmware_ref import EdgeLstmError, Stream
from firmware_ref.ir.graph import Graph

# Fastest first. Each is imported only when it is asked for.
ENGINES = {
    "native": "edge_lstm.engines.native.NativeStream",
    "tflite": "edge_lstm.engines.tflite.TfliteStream",
    "onnx": "edge_lstm.engines.onnx.OnnxStream",
    "numpy": "firmware_ref.stream.NumpyStream",
    "torch": "edge_lstm.engines.batch.TorchStream",
}

_WORTH_COMPILING = 4000  # steps
_WORK_OF_COMPILING = 1 << 24  # an op, as the multiply-adds that NumPy does in that time
_replayed = Counter[str]()  # steps, by digest
_log = logging.getLogger(__name__)


def quickest_for(graph: Graph, steps: int) -> Stream:
    """For a replay, where compiling can take longer than NumPy would."""
    if graph.integer:  # replays of one graph add up, and here the engine cannot change a result
        _replayed[graph.digest] += steps
        steps = _replayed[graph.digest]
    heavy = steps * graph.multiply_adds > _WORK_OF_COMPILING * len(graph.values)
    return open_stream(graph, "auto" if heavy or steps > _WORTH_COMPILING else "numpy")


def open_stream(graph: Graph, engine: str = "auto") -> Stream:
    if engine == "auto":
        for candidate in ("native", "tflite", "onnx"):
            try:
                return open_stream(graph, candidate)
            except EdgeLstmError as error:
                _log.debug("passing over the %s engine: %s", candidate, error)
        engine = "numpy"
    if engine not in ENGINES:
        choices = ", ".join(["auto", *ENGINES])
        raise EdgeLstmError(f"no engine is called {engine!r}; choose from {choices}")
    module, _, name = ENGINES[engine].rpartition(".")
    stream: Stream = getattr(importlib.import_module(module), name)(graph)
    return stream
