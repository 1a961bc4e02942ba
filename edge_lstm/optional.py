"""Importing what a small install leaves out."""

from __future__ import annotations

import importlib
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edge_lstm_export.c.toolchain import MissingToolError

# By `sys.platform` and machine: what pyproject.toml leaves out because PyPI has no wheel of it.
_WITHOUT_WHEELS = {
    ("darwin", "x86_64"): ("Intel Macs", {"torch", "ai-edge-litert", "onnxruntime"}),
    ("win32", "ARM64"): ("Windows on Arm", {"torch", "pyarrow"}),
}


@contextmanager
def needing(packages: str, purpose: str) -> Iterator[None]:
    """Around imports: turns a missing or broken package into a line that says what to install."""
    try:
        yield
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        system, absent = _WITHOUT_WHEELS.get((sys.platform, platform.machine()), ("", set()))
        if packages in absent:
            raise MissingToolError(
                f"{purpose} needs {packages}, whose recent releases have no wheels for {system} "
                f"({cause}); do this step on another machine"
            ) from error
        raise MissingToolError(f"{purpose} needs `pip install {packages}` ({cause})") from error


def optional_module(name: str, purpose: str, package: str = "") -> Any:
    with needing(package or name, purpose):
        return importlib.import_module(name)
