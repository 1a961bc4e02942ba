"""Recurrent models for small devices: one int8 answer, bit for bit, on every runtime."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from edge_lstm.data.options import ReadOptions
from edge_lstm.model import Model
from firmware_ref import EdgeLstmError, Stream

if TYPE_CHECKING:
    from edge_lstm.build.importing.importer import from_torch, import_model
    from edge_lstm.build.train import train
    from edge_lstm.deploy.export import export
    from edge_lstm.deploy.verification import verify
    from edge_lstm.evaluate.inspection import inspect
    from edge_lstm.report.compare import compare

load = Model.load

# Imported on first use, so that streaming never waits for torch.
_HOMES = {
    "compare": "report.compare",
    "export": "deploy.export",
    "from_torch": "build.importing.importer",
    "import_model": "build.importing.importer",
    "inspect": "evaluate.inspection",
    "train": "build.train",
    "verify": "deploy.verification",
}
__all__ = [
    "EdgeLstmError",
    "Model",
    "ReadOptions",
    "Stream",
    "compare",
    "export",
    "from_torch",
    "import_model",
    "inspect",
    "load",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edge_lstm' has no attribute {name!r}")
    return getattr(importlib.import_module(f"edge_lstm.{_HOMES[name]}"), name)
