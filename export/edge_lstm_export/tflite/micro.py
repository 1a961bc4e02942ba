"""The files that put a .tflite into a TFLite Micro build."""

from __future__ import annotations

import numpy as np

from edge_lstm_export.boards.packages import rendered
from edge_lstm_export.tflite.arena import arena_bytes
from edge_lstm_export.tflite.flatbuffer import Program


def micro_files(program: Program, name: str, content: bytes) -> dict[str, str]:
    return rendered(
        {f"{name}_tflite.h": "micro.h", f"{name}_tflite.cpp": "micro.cpp"},
        name,
        program=program,
        adders=[code.title().replace("_", "") for code in program.codes],
        arena32=arena_bytes(program),
        arena64=arena_bytes(program, pointer_bytes=8),
        content=np.frombuffer(content, np.uint8),
    )
