"""Importing what a small install leaves out."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edge_lstm_export.c.toolchain import MissingToolError


@contextmanager
def needing(packages: str, purpose: str) -> Iterator[None]:
    """Around imports: turns a missing or broken package into a line that says what to install."""
    try:
        yield
    except (ImportError, OSError, AttributeError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise MissingToolError(f"{purpose} needs `pip install {packages}` ({cause})") from error


def optional_module(name: str, purpose: str, package: str = "") -> Any:
    with needing(package or name, purpose):
        return importlib.import_module(name)
