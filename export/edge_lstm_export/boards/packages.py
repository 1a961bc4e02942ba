"""The files that make an export drop into a firmware build."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from edge_lstm_export.c.memory import round_up
from edge_lstm_export.c.primitives import templates
from edge_lstm_export.c.source import Source
from edge_lstm_export.tflite.graph import operator_names, operators_of
from firmware_ref.ir.graph import Graph

_TEMPLATES = Path(__file__).parent / "templates"


def _rendered(files: dict[str, str], name: str, **context: object) -> dict[str, str]:
    return {
        file: templates()
        .from_string((_TEMPLATES / f"{template}.jinja").read_text())
        .render(name=name, NAME=name.upper(), **context)
        for file, template in files.items()
    }


def library_files(source: Source) -> dict[str, str]:
    """One folder that CMake, ESP-IDF, Zephyr, Arduino and PlatformIO each take as a library."""
    sketch = f"{source.name}_example"
    files = {
        "CMakeLists.txt": "CMakeLists.txt",
        "zephyr/module.yml": "module.yml",
        "library.properties": "library.properties",
        f"examples/{sketch}/{sketch}.ino": "example.ino",
    }
    return _rendered(files, source.name)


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
    return _rendered(
        {f"{name}_tflite.h": "micro.h", f"{name}_tflite.cpp": "micro.cpp"},
        name,
        adders=adders,
        arena=arena_bytes(graph),
        content=np.frombuffer(content, np.uint8),
    )
