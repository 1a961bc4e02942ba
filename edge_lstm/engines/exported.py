"""Running an export of a model from its file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from edge_lstm.engines.onnx import OnnxStream
from edge_lstm.engines.tflite import TfliteStream
from edge_lstm_export.c.toolchain import MissingToolError
from firmware_ref import EdgeLstmError, Model, Stream
from firmware_ref.ir.graph import Graph


def open_exported(model: Model, path: Path) -> Stream:
    """An .onnx or .tflite export of `model`, in either precision."""
    kinds: dict[str, Callable[[Graph, bytes], Stream]] = {
        ".onnx": OnnxStream,
        ".tflite": TfliteStream,
    }
    if path.suffix.lower() not in kinds:
        raise EdgeLstmError(f"{path} is neither .onnx nor .tflite")
    for precision in ("int8", "float32"):
        try:
            stream = kinds[path.suffix.lower()](model.graph(precision), path.read_bytes())
            stream.run(np.tile(model.network.scaling.centre, (2, 1)))
        except (MissingToolError, OSError):
            raise
        except Exception as error:  # each runtime has exception classes of its own
            cause = error
        else:
            stream.reset()
            return stream
    raise EdgeLstmError(f"{path} is not an export of this model") from cause
