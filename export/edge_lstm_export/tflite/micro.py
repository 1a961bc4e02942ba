"""The files that put a .tflite into a TFLite Micro build."""

from __future__ import annotations

import numpy as np

from edge_lstm_export.boards.packages import rendered
from edge_lstm_export.c.memory import round_up
from edge_lstm_export.tflite.graph import operator_names, operators_of
from firmware_ref.ir.graph import Graph


def arena_bytes(graph: Graph) -> int:
    """Enough for TFLite Micro even if no tensor shared memory with another."""
    operators = operators_of(graph)
    tensors = {tensor for op in operators for tensor in (*op.inputs, *op.outputs)}
    variable = sum(
        round_up(int(np.prod(t.shape)) * t.dtype.itemsize, 16) for t in tensors if t.data is None
    )
    per_row = sum(8 * len(t.scales) for t in tensors if t.scales is not None)
    return round_up(variable + per_row + 160 * len(operators) + 48 * len(tensors) + 1024, 256)


def micro_files(graph: Graph, name: str, content: bytes) -> dict[str, str]:
    adders = [name.title().replace("_", "") for name in operator_names(graph)]
    return rendered(
        {f"{name}_tflite.h": "micro.h", f"{name}_tflite.cpp": "micro.cpp"},
        name,
        adders=adders,
        arena=arena_bytes(graph),
        content=np.frombuffer(content, np.uint8),
    )
